"""From model text to an untyped syntax tree."""

from karush.dsl.syntax.parser import parse
from karush.dsl.syntax.tree import Syntax
from karush.dsl.syntax.unicode import canonical_name

__all__ = ["Syntax", "canonical_name", "parse"]
