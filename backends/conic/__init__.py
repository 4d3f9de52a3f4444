"""The general engine: any convex Program, as a cone program, by a homogeneous interior-point method."""

from karush.backends.conic.driver import OPTIONS, cost, refusal, solve

__all__ = ["OPTIONS", "cost", "refusal", "solve"]
