"""Judging answers by points alone. CVXPY's status is never trusted: it only supplies points and evaluates them."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from karush import BackendError, KarushError, compile_model
from karush.compiler.router import AUTOMATIC, MODULES

from .models import RandomModel

TEXTBOOK = [name for name in MODULES if name not in AUTOMATIC]
TEXTBOOK_ITERATIONS, TURNS = 40, 6
# An answer may be off by this many times its tolerance, on data of size 1.
ALLOWANCE = 200
# A point that refutes an answer is feasible to this.
WITNESS_VIOLATION = 1e-9
BOX = 1e3
# Along a curved cone the direction of an infimum is read off a distant point, and is only this accurate.
ROUGH_DIRECTION = 1e-4
DUAL_STATUSES = {
    "optimal": {"optimal", "unattained"},
    "unattained": {"optimal", "unattained"},
    "unbounded": {"infeasible"},
}


class Finding(NamedTuple):
    route: str
    outcome: str  # a status, "refused", "wrong" or "crash"
    detail: str = ""


class Measure(NamedTuple):
    value: float
    violation: float


class Referee:
    def __init__(self, seed):
        self.seed, self.model = seed, RandomModel(seed)
        self.findings, self.answers, self.witnesses = [], {}, []

    def measure(self, point):
        """A point on the edge of a domain is first nudged towards the anchor."""
        model = self.model
        for share in (0.0, 1e-13, 1e-11, 1e-9, 1e-7):
            for name, variable in model.variables.items():
                variable.save_value(np.asarray(point[name] + share * (model.anchor[name] - point[name])))
            with suppress(np.linalg.LinAlgError):  # a singular matrix is the edge of the domain of its inverse
                value = float(model.objective.peer.value)
                violation = np.max([0.0, *(np.abs(row.residual).max() for row in model.constraints + model.domain)])
                if np.isfinite(value + violation):
                    return Measure(value, violation)
        return Measure(np.inf, np.inf)

    def ask_peer(self):
        """Where CVXPY finds no optimum, the best point in a large box stands in."""
        model = self.model
        self.witnesses.append(self.measure(model.anchor))
        box = [cp.abs(variable) <= BOX for variable in model.variables.values()]
        for extra in ([], box):
            problem = cp.Problem(cp.Minimize(model.objective.peer), model.constraints + extra)
            with suppress(cp.SolverError):
                problem.solve(solver="CLARABEL")
            if problem.status in cp.settings.SOLUTION_PRESENT:
                point = {name: np.array(variable.value) for name, variable in model.variables.items()}
                self.witnesses.append(self.measure(point))
            if problem.status in (cp.OPTIMAL, cp.INFEASIBLE):
                return

    def attempt(self, route, solve):
        try:
            self.answers[route] = solve()
        except BackendError:
            pass
        except KarushError as error:
            self.findings.append(Finding(route, "refused", str(error)))
        except Exception as error:
            self.findings.append(Finding(route, "crash", f"{type(error).__name__}: {error}"))

    def run(self):
        """Every exact back end that takes the model, and other units; the slower routes take turns."""
        model, turn = self.model, self.seed % TURNS
        compiled = compile_model(model.text(), model.data)
        self.attempt("auto", compiled.solve)
        for name in AUTOMATIC:
            if name != getattr(self.answers.get("auto"), "backend", None):
                self.attempt(name, partial(compiled.solve, backend=name))
        for name in TEXTBOOK[turn::TURNS]:
            self.attempt(name, partial(compiled.solve, backend=name, max_iter=TEXTBOOK_ITERATIONS))
        self.attempt("rescaled", lambda: compile_model(model.text(rescaled=True)).solve(model.rescaled_data()))
        if turn % 3 == 2:
            self.attempt("dual", lambda: compile_model(str(compiled.dual())).solve(model.data))
        self.ask_peer()
        return self.judge()

    def judge(self):
        dual = self.answers.pop("dual", None)
        measures = {route: self.measure(self.original(route, s.variables)) for route, s in self.answers.items()}
        self.witnesses += measures.values()
        faults = {route: self.fault(route, solution, measures[route]) for route, solution in self.answers.items()}
        if dual:
            self.answers["dual"], faults["dual"] = dual, self.dual_fault(dual)
        for route, solution in self.answers.items():
            outcome = "wrong" if faults[route] else solution.status
            self.findings.append(Finding(route, outcome, faults[route] or solution.message))
        return self.findings

    def original(self, route, values):
        return {name: values[name] * (unit if route == "rescaled" else 1) for name, unit in self.model.units.items()}

    def fault(self, route, solution, measure):
        status, slack = solution.status, ALLOWANCE * solution.certificate.tol
        best = min((w.value for w in self.witnesses if w.violation <= WITNESS_VIOLATION), default=None)
        if status == "unfinished":
            return None
        if status == "infeasible":
            return None if best is None else "infeasible, but a feasible point is known"
        point = self.original(route, solution.variables)
        size = max(1.0, *(np.abs(part).max() for part in point.values()))
        if not measure.violation <= slack * min(size, BOX):
            return f"{status}, but its point breaks a constraint by {measure.violation:.1e}"
        if status != "optimal":
            return self.ray_fault(route, solution, point, measure)
        value = self.model.sign * solution.value / (self.model.worth if route == "rescaled" else 1)
        if not abs(value - measure.value) <= slack * max(1, abs(value)):
            return f"the value is {value}, but its point gives {measure.value}"
        if best is not None and best < value - slack * max(1, abs(value)):
            return f"optimal at {value}, but a feasible point gives {best}"
        others = {other.status for other in self.answers.values()} & {"unattained", "unbounded"}
        return f"optimal, but another route finds it {others.pop()}" if others else None

    def ray_fault(self, route, solution, point, here):
        """Along the direction the objective must not rise, and if it is unbounded it must fall."""
        direction = self.original(route, solution.direction)
        size, length = (max(np.abs(part).max() for part in values.values()) for values in (point, direction))
        reach = 100 * max(size, 1.0)
        there = self.measure({name: point[name] + reach / length * direction[name] for name in point})
        slack = max(ALLOWANCE * solution.certificate.tol, ROUGH_DIRECTION * (solution.status == "unattained")) * reach
        if there.violation > slack or not there.value < here.value + (solution.status == "unattained") * slack:
            return f"{solution.status}, but its direction leads from {here} to {there}"
        return None

    def dual_fault(self, dual):
        primal = self.answers.get("auto")
        if primal is None or "unfinished" in (primal.status, dual.status):
            return None
        if dual.status not in DUAL_STATUSES.get(primal.status, {"unbounded", "infeasible"}):
            return f"the dual is {dual.status} and the primal {primal.status}"
        slack = 10 * ALLOWANCE * primal.certificate.tol * max(1, abs(primal.value))
        if primal.status == dual.status == "optimal" and abs(dual.value - primal.value) > slack:
            return f"the dual gives {dual.value} and the primal {primal.value}"
        return None
