"""Thinning a ray of infeasibility to rows that conflict only all together.

An interior-point ray uses every row that it can. A vertex of the set of rays uses an irreducible set of them,
which is what a reader wants named.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse

from karush.backends.highs import Rows
from karush.backends.program import Candidate, Program

MOST_ENTRIES = 1_000_000


def thinnest_ray(program: Program, seconds: float) -> Candidate | None:
    """One that uses the linear constraints and the bounds alone, if it can be had in that time."""
    linear = tuple(c for c in program.constraints if not c.terms and c.kind != "semidefinite")
    if not 0 < sum(constraint.affine.matrix.entries for constraint in linear) <= MOST_ENTRIES:
        return None
    from scipy.optimize import linprog

    equal, below = (Rows(replace(program, constraints=linear), kind) for kind in ("equality", "inequality"))
    identity = scipy.sparse.eye_array(program.size, format="csr")
    has_lower, has_upper = np.isfinite(program.lower), np.isfinite(program.upper)
    rows = [below.matrix, equal.matrix, -equal.matrix, -identity[has_lower], identity[has_upper]]
    sides = [below.side, equal.side, -equal.side, -program.lower[has_lower], program.upper[has_upper]]
    matrix = scipy.sparse.vstack(rows, format="csr")
    combined = scipy.sparse.vstack([matrix.T, -np.concatenate(sides)[None, :]])
    target = np.append(np.zeros(program.size), 1.0)
    sizes = abs(matrix).sum(axis=1)
    result = linprog(sizes, A_eq=combined, b_eq=target, method="highs-ds", options={"time_limit": seconds})
    if not result.success:
        return None
    on_below, forwards, backwards, _ = np.split(result.x, np.cumsum([len(side) for side in sides[:3]]))
    return Candidate(np.zeros(program.size), below.multipliers(-on_below) | equal.multipliers(backwards - forwards))
