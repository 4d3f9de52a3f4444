"""Points far beyond anything in the data, where a curved model may only approach its infimum or its feasible set."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Program
from karush.compiler.certificate.pinning import unpinned
from karush.compiler.certificate.rays import Recession
from karush.compiler.certificate.scales import FAR, Scales
from karush.function import Array

# A point is distant beyond this multiple of the data's level.
DISTANT = 1e3
# A distant point gives its direction only roughly: smaller entries, drifts and slopes than this share count as none.
ROUGHLY = 1e-3


def may_run_off(program: Program) -> bool:
    """A piecewise quadratic on a polyhedron attains its infimum, and a loss that fades has a search of its own."""
    kinks = [term.function.piecewise for constraint in program.constraints for term in constraint.terms]
    wide = [term.function for term in program.terms if term.width > 1]
    is_curved = (
        any(function.has_domain or (function.degree and program.linear.any()) for function in wide)
        or any(kink is None or kink.softness for kink in kinks)
        or any(constraint.kind == "semidefinite" for constraint in program.constraints)
    )
    return is_curved and bool(unpinned(program).any())


def level_direction(program: Program, scales: Scales, x: Array) -> Array | None:
    """The direction of a distant point, if going further that way neither breaks a constraint nor costs anything."""
    levels = scales.levels_of(x)
    if not levels.max() > DISTANT * scales.level:
        return None
    direction = np.where(levels > ROUGHLY * levels.max(), x, 0.0) / np.abs(x).max()
    along = Recession(program, scales, direction)
    is_level = along.slope <= ROUGHLY * along.own_slope_size
    return along.direction if along.error <= ROUGHLY and is_level and along.direction.any() else None


def boxed(program: Program, scales: Scales, x: Array, direction: Array) -> Program:
    """The Program with the entries that run off held to halfway, in orders of magnitude, from the data to the point."""
    multiple = min(np.sqrt(scales.levels_of(x).max() / scales.level), FAR)
    radius = np.where(direction != 0, multiple * scales.level * scales.units, np.inf)
    return replace(program, lower=np.maximum(program.lower, -radius), upper=np.minimum(program.upper, radius))
