"""Rules that turn what people write into atoms. Rules of one stage are tried in the order of these imports."""

# ruff: noqa: F401, I001

from karush.compiler.rewriting import spellings, quadratic_forms, sums, logarithms, products, polynomials
from karush.compiler.rewriting.rules import RULES, Context, Rule, Stage
