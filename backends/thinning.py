"""Thinning a ray of infeasibility to rows that conflict only all together.

An interior-point ray uses every row that it can. A vertex of the set of rays uses an irreducible set of them,
which is what a reader wants named.
"""

from __future__ import annotations

import time
from dataclasses import replace

from karush.backends.highs import Linear
from karush.backends.program import Candidate, Program
from karush.backends.run import Settings

MOST_ENTRIES = 1_000_000


def thinnest_ray(program: Program, seconds: float) -> Candidate | None:
    """One that uses the linear constraints and the bounds alone, if it can be had in that time."""
    linear = tuple(c for c in program.constraints if not c.terms and c.kind != "semidefinite")
    if not 0 < sum(constraint.affine.matrix.entries for constraint in linear) <= MOST_ENTRIES:
        return None
    return Linear(replace(program, constraints=linear), Settings(deadline=time.perf_counter() + seconds)).conflict()
