"""Is a model convex? The proof, the conditions that it puts on the data, and the model rewritten into atoms."""

from karush.compiler.convexity import curves, whole_quadratics  # noqa: F401 (they register their rules)
from karush.compiler.convexity.analysis import Analysis, analyse, analyse_with_data
from karush.compiler.convexity.facts import ModelFacts
from karush.dsl.atoms.quadratic import ConvexQuadratic

__all__ = ["Analysis", "ConvexQuadratic", "ModelFacts", "analyse", "analyse_with_data"]
