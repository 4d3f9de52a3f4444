"""Linear programs, by the dual simplex method of HiGHS. It ends on a vertex, or on an extreme ray."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.loading import loading_time
from karush.backends.program import Candidate, Program
from karush.backends.run import Run, Settings
from karush.function import Array

OPTIONS: dict[str, Any] = {}
TIGHTEST_TOL = 1e-10  # the least that HiGHS takes; its tolerances are absolute
# A routed solve stops here: so many pivots take as long as the interior-point method's whole run.
ROUTED_PIVOTS = 1500
MOST_PIVOTS = 2**31 - 1
BY_ROWS, MINIMISE, DEVEX = 2, 1, 1  # in HiGHS's numbering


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
    return loading_time("highspy") + 2e-3 + 5e-7 * entries + 1e-9 * rows * entries


class Simplex:
    """One run of HiGHS on a Program that it does not refuse."""

    def __init__(self, program: Program, settings: Settings) -> None:
        import highspy

        self.program, self.highs = program, highspy.Highs()
        self.scale = np.abs(program.linear).max() or 1.0
        tol = max(settings.tol / 10, TIGHTEST_TOL)
        options = {
            "output_flag": False,
            "primal_feasibility_tolerance": tol,
            "dual_feasibility_tolerance": tol,
            "simplex_dual_edge_weight_strategy": DEVEX,
            "simplex_iteration_limit": ROUTED_PIVOTS
            if settings.routed
            else min(settings.max_iter or MOST_PIVOTS, MOST_PIVOTS),
            "time_limit": max(settings.seconds_left, 0.0),
        }
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        if self._pass_program() != highspy.HighsStatus.kError:
            self.highs.run()
        self.status: str = self.highs.getModelStatus().name.removeprefix("k")

    def _pass_program(self) -> Any:
        program, constraints = self.program, self.program.constraints
        parts = [constraint.affine.matrix.sparse() for constraint in constraints]
        matrix = scipy.sparse.vstack(parts or [scipy.sparse.csr_array((0, program.size))], format="csr")
        matrix.sum_duplicates()
        upper = -np.concatenate([np.zeros(0), *(constraint.affine.offset for constraint in constraints)])
        is_equality = np.repeat([c.kind == "equality" for c in constraints], [c.rows for c in constraints] or 0)
        return self.highs.passModel(
            *(program.size, len(upper), matrix.nnz, BY_ROWS, MINIMISE, 0.0, program.linear / self.scale),
            *(program.lower, program.upper, np.where(is_equality, upper, -np.inf), upper),
            *(matrix.indptr, matrix.indices, matrix.data, np.zeros(program.size, np.int32)),
        )

    def _candidate(self, x: Array, duals: Array) -> Candidate:
        constraints = self.program.constraints
        return Candidate(x, dict(zip(constraints, np.split(-duals, np.cumsum([c.rows for c in constraints])))))

    def vertex(self) -> Candidate:
        solution = self.highs.getSolution()
        return self._candidate(np.array(solution.col_value), self.scale * np.array(solution.row_dual))

    def conflict(self) -> Candidate | None:
        """A ray of infeasibility. It comes from a basis, so its rows conflict only all together."""
        _, is_found, ray = self.highs.getDualRay() if "Infeasible" in self.status else (None, False, None)
        return self._candidate(np.zeros(self.program.size), ray) if is_found else None

    def descent(self) -> Array | None:
        _, is_found, ray = self.highs.getPrimalRay() if "Unbounded" in self.status else (None, False, None)
        return ray if is_found else None


def solve(program: Program, run: Run) -> str | None:
    run.check_clock()
    simplex = Simplex(program, run.settings)
    if simplex.status == "Optimal":
        vertex = simplex.vertex()
        error = run.judge.optimal(vertex)
        run.record(vertex.x, program.objective(vertex.x), error, 1.0)
        return None if error <= run.settings.tol else "its vertex is not accurate enough"
    run.check_clock()
    if simplex.status == "IterationLimit":
        return "it reached its limit on iterations"
    if (ray := simplex.conflict()) and run.judge.infeasible(ray):
        return None
    if (direction := simplex.descent()) is not None and run.judge.unbounded(direction):
        return None
    return "it found neither an optimum nor a ray"
