"""From a disciplined model and its data to a Program, with the way back to the user's names."""

from karush.compiler.lowering.assembly import lower
from karush.compiler.lowering.expressions import Lowering
from karush.compiler.lowering.lowered import Lowered

__all__ = ["Lowered", "Lowering", "lower"]
