"""Linear programs, by the simplex method of HiGHS as SciPy ships it. It ends on a vertex.

SciPy hands over no rays, so each is found as the solution of one more linear program.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.loading import loading_time
from karush.backends.program import Candidate, Constraint, Program
from karush.backends.run import Run, Settings
from karush.function import Array

OPTIONS: dict[str, Any] = {}
TIGHTEST_TOL = 1e-10  # the least that HiGHS takes; its tolerances are absolute
# A routed solve stops here: so many pivots take as long as the interior-point method's whole run.
ROUTED_PIVOTS = 1500
SOLVED, AT_LIMIT, INFEASIBLE, UNBOUNDED = range(4)


def refusal(program: Program) -> str | None:
    if program.terms or program.quadratics:
        return "the objective is not linear"
    if any(constraint.terms or constraint.kind == "semidefinite" for constraint in program.constraints):
        return "a constraint is not linear"
    return None


def cost(program: Program, tol: float) -> float:
    rows = sum(constraint.rows for constraint in program.constraints)
    entries = sum(constraint.affine.matrix.entries for constraint in program.constraints)
    # About one pivot for each row, and each pivot reads a share of the entries.
    return loading_time("scipy.optimize") + 3e-3 + 8e-7 * entries + 1e-9 * rows * entries


class Rows:
    """The constraints of one kind, stacked: matrix x = side, or matrix x <= side."""

    def __init__(self, program: Program, kind: str) -> None:
        self.constraints = [constraint for constraint in program.constraints if constraint.kind == kind]
        parts = [constraint.affine.matrix.sparse() for constraint in self.constraints]
        side = -np.concatenate([np.zeros(0), *(constraint.affine.offset for constraint in self.constraints)])
        self.is_finite = np.isfinite(side)
        parts = parts or [scipy.sparse.csr_array((0, program.size))]
        matrix = parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")
        self.matrix, self.side = matrix if self.is_finite.all() else matrix[self.is_finite], side[self.is_finite]

    def multipliers(self, marginals: Array) -> dict[Constraint, Array]:
        full = np.zeros(len(self.is_finite))
        full[self.is_finite] = -marginals
        return dict(zip(self.constraints, np.split(full, np.cumsum([c.rows for c in self.constraints]))))


class Linear:
    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings = program, settings
        self.equal, self.below = Rows(program, "equality"), Rows(program, "inequality")

    def _solve(self, cost: Array, equal: tuple[Any, Any], below: tuple[Any, Any], lower: Array, upper: Array) -> Any:
        from scipy.optimize import linprog

        settings = self.settings
        tol = max(settings.tol / 10, TIGHTEST_TOL)
        options = {
            "primal_feasibility_tolerance": tol,
            "dual_feasibility_tolerance": tol,
            "simplex_dual_edge_weight_strategy": "devex",
            "maxiter": ROUTED_PIVOTS if settings.routed else settings.max_iter,
            "time_limit": max(settings.seconds_left, 0.0),
        }
        scaled = cost / (np.abs(cost).max() or 1.0)
        return linprog(scaled, *below, *equal, np.column_stack([lower, upper]), method="highs-ds", options=options)

    def candidate(self, result: Any) -> Candidate:
        scale = np.abs(self.program.linear).max()
        multipliers = self.equal.multipliers(scale * result.eqlin.marginals)
        multipliers |= self.below.multipliers(scale * result.ineqlin.marginals)
        return Candidate(result.x, multipliers)

    def optimum(self) -> Any:
        program, equal, below = self.program, self.equal, self.below
        rows = (equal.matrix, equal.side), (below.matrix, below.side)
        return self._solve(program.linear, *rows, program.lower, program.upper)

    def conflict(self) -> Candidate | None:
        """A vertex of the set of rays of infeasibility, whose rows conflict only all together."""
        program, equal, below = self.program, self.equal, self.below
        identity = scipy.sparse.eye_array(program.size, format="csr")
        has_lower, has_upper = np.isfinite(program.lower), np.isfinite(program.upper)
        rows = [below.matrix, equal.matrix, -equal.matrix, -identity[has_lower], identity[has_upper]]
        sides = [below.side, equal.side, -equal.side, -program.lower[has_lower], program.upper[has_upper]]
        matrix = scipy.sparse.vstack(rows, format="csr")
        combined = scipy.sparse.vstack([matrix.T, -np.concatenate(sides)[None, :]])
        target, zeros = np.append(np.zeros(program.size), 1.0), np.zeros(matrix.shape[0])
        result = self._solve(abs(matrix).sum(axis=1), (combined, target), (None, None), zeros, zeros + np.inf)
        if result.status != SOLVED:
            return None
        on_below, forwards, backwards, _ = np.split(result.x, np.cumsum([len(side) for side in sides[:3]]))
        return Candidate(np.zeros(program.size), below.multipliers(-on_below) | equal.multipliers(backwards - forwards))

    def descent(self) -> Array | None:
        """The best direction in the unit box."""
        program, rows = self.program, [(part.matrix, 0 * part.side) for part in (self.equal, self.below)]
        result = self._solve(
            program.linear, rows[0], rows[1], -1.0 * np.isinf(program.lower), 1.0 * np.isinf(program.upper)
        )
        return result.x if result.status == SOLVED else None


def solve(program: Program, run: Run) -> str | None:
    run.check_clock()
    linear = Linear(program, run.settings)
    result = linear.optimum()
    if result.status == SOLVED:
        candidate = linear.candidate(result)
        error = run.judge.optimal(candidate)
        run.record(candidate.x, program.objective(candidate.x), error, 1.0)
        return None if error <= run.settings.tol else "its vertex is not accurate enough"
    run.check_clock()
    if result.status == AT_LIMIT:
        return "it reached its limit on iterations"
    if result.status != UNBOUNDED and (ray := linear.conflict()) and run.judge.infeasible(ray):
        return None
    if result.status != INFEASIBLE and (direction := linear.descent()) is not None and run.judge.unbounded(direction):
        return None
    run.check_clock()
    return "it found neither an optimum nor a ray"
