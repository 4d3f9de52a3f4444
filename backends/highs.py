"""Linear programs, by the simplex method of HiGHS as SciPy ships it. It ends on a vertex.

SciPy hands over no rays, so each is found as the solution of one more linear program.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.loading import loading_time
from karush.backends.program import Candidate, Constraint, Program
from karush.backends.run import Run
from karush.function import Array

OPTIONS: dict[str, Any] = {}
TIGHTEST_TOL = 1e-10  # the least that HiGHS takes; its tolerances are absolute
# A routed solve stops here: so many pivots take as long as the interior-point method's whole run.
ROUTED_PIVOTS = 1500
SOLVED, AT_LIMIT = 0, 1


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
    def __init__(self, program: Program, run: Run) -> None:
        self.program, self.run = program, run
        self.equal, self.below = Rows(program, "equality"), Rows(program, "inequality")

    def _solve(
        self, cost: Array, equal: tuple[Any, Array], below: tuple[Any, Array], lower: Array, upper: Array
    ) -> Any:
        from scipy.optimize import linprog

        self.run.check_clock()
        settings = self.run.settings
        tol = max(settings.tol / 10, TIGHTEST_TOL)
        options: dict[str, Any] = {"primal_feasibility_tolerance": tol, "dual_feasibility_tolerance": tol}
        options["simplex_dual_edge_weight_strategy"] = "devex"
        options["maxiter"] = ROUTED_PIVOTS if settings.routed else settings.max_iter or np.iinfo(np.int32).max
        options["time_limit"] = max(settings.deadline - time.perf_counter(), 0.0)
        scaled = cost / (np.abs(cost).max() or 1.0)
        return linprog(scaled, *below, *equal, np.column_stack([lower, upper]), method="highs-ds", options=options)

    def candidate(self, result: Any, scale: float) -> Candidate:
        multipliers = self.equal.multipliers(scale * result.eqlin.marginals)
        multipliers |= self.below.multipliers(scale * result.ineqlin.marginals)
        return Candidate(result.x[: self.program.size], multipliers)

    def optimum(self) -> Any:
        program, equal, below = self.program, self.equal, self.below
        rows = (equal.matrix, equal.side), (below.matrix, below.side)
        return self._solve(program.linear, *rows, program.lower, program.upper)

    def proves_infeasible(self) -> bool:
        """The multipliers of the least total violation are a ray."""
        program, equal, below = self.program, self.equal, self.below
        count, extra = len(equal.side), 2 * len(equal.side) + len(below.side)
        slack = scipy.sparse.eye_array(extra, format="csr")
        result = self._solve(
            np.concatenate([np.zeros(program.size), np.ones(extra)]),
            (scipy.sparse.hstack([equal.matrix, slack[:count] - slack[count : 2 * count]]), equal.side),
            (scipy.sparse.hstack([below.matrix, -slack[2 * count :]]), below.side),
            np.concatenate([program.lower, np.zeros(extra)]),
            np.concatenate([program.upper, np.full(extra, np.inf)]),
        )
        return result.status == SOLVED and self.run.judge.infeasible(self.candidate(result, 1.0))

    def proves_unbounded(self) -> bool:
        """The best direction in the unit box."""
        program, rows = self.program, [(part.matrix, 0 * part.side) for part in (self.equal, self.below)]
        result = self._solve(
            program.linear, rows[0], rows[1], -1.0 * np.isinf(program.lower), 1.0 * np.isinf(program.upper)
        )
        return result.status == SOLVED and self.run.judge.unbounded(result.x)


def solve(program: Program, run: Run) -> str | None:
    linear = Linear(program, run)
    result = linear.optimum()
    if result.status == SOLVED:
        candidate = linear.candidate(result, np.abs(program.linear).max())
        error = run.judge.optimal(candidate)
        run.record(candidate.x, program.objective(candidate.x), error, 1.0)
        return None if error <= run.settings.tol else "its vertex is not accurate enough"
    run.check_clock()
    if result.status == AT_LIMIT:
        return "it reached its limit on iterations"
    # The interior-point method, which follows a routed solve, finds rays sooner.
    if not run.settings.routed and (linear.proves_infeasible() or linear.proves_unbounded()):
        return None
    return "it found neither an optimum nor a ray"
