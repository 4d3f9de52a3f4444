"""Proximal Newton on a growing working set: check every variable, model the losses on the urgent ones, and step."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.backends.boxed import CALL, ENTRY, count
from karush.backends.boxed.progress import AIM, Patience, assess, penalty, relative_error
from karush.backends.boxed.split import LINEAR, LOWER, RIDGE, UPPER, split_of
from karush.backends.coordinate.columns import ONE
from karush.backends.coordinate.losses import Equality, losses_of, starting_point
from karush.backends.coordinate.model import Model, Pace
from karush.backends.coordinate.store import Store
from karush.backends.linalg.dense import end_to_end
from karush.backends.program import Candidate, Constraint, Program
from karush.backends.run import Run
from karush.function import Array

ROUNDS = 1000
ROUTED_ROUNDS = 10
FIRST_NEWCOMERS = 64
# The share of its first gain at which a model is left, while the working set or the curvature may still change.
ROUGH_SHARE = 0.1
NEAR_AIM = 0.4  # the error aimed at, as a share of the tolerance
STIFFNESS = 0.3
# The most entries of the dense matrix that makes a wide loss's Hessian exact.
LARGEST_DOWNDATE = 1 << 24
# A working set is settled if few want to join it, beside those that are free. A warm start foretells it better.
SETTLED_SHARE, WARM_SHARE = 0.01, 0.5
# If as few as this want to join, those outside it are not checked again until the end.
QUIET_SHARE = 0.05
# The time for an unsettled working set, in checks of all the variables.
CHECKS_ALLOWED = 3
# The sum of |entry slope| down a column, as a share of the product of their lengths.
TYPICAL_OVERLAP = 0.2
SUFFICIENT_DECREASE = 1e-3
HALVINGS = 40
VALUE_ROUNDING = 1e-14
LEAST_DAMPING = 1e-12


class Descent:
    def __init__(self, program: Program, run: Run, is_dual: bool) -> None:
        self.run, self.split, self.is_dual = run, split_of(program), is_dual
        self.table, self.group = self.split.table, self.split.group
        self.x = starting_point(program, run.start)
        self.losses = losses_of(self.split)
        self.equalities = [Equality(row, self._stiffness(row)) for row in program.constraints]
        self.losses += self.equalities
        self.stored = [loss for loss in self.losses if loss.is_stored]
        self.store = Store.shared([loss.matrix for loss in self.stored], program.blocks, run.cache)
        for loss in self.losses:
            loss.z = loss.argument_at(self.x)
        self.is_quadratic = not self.split.smooth
        self.value = self.split.constant + penalty(self.table, self.group, self.x)
        self.value += sum(loss.value(loss.z) for loss in self.losses)
        # In a finite box the answer is seldom sparse, so all variables start in the working set.
        is_boxed = not self.split.kinks and np.isfinite(self.table[UPPER] - self.table[LOWER]).all()
        layers = self.store.layers
        first = max(FIRST_NEWCOMERS, min(4 * FIRST_NEWCOMERS, program.size // layers // 16, self.store.span // 4))
        self.newcomers = program.size if is_boxed and len(self.stored) == len(self.losses) else layers * first
        self.damping, self.pace = LEAST_DAMPING, Pace()
        self.watched: Array | None = None  # where set, the next check looks at these variables alone
        self.check_time = 6 * CALL + sum(loss.matrix.work for loss in self.losses) * ENTRY

    def _stiffness(self, row: Constraint) -> float:
        """So that the equality adds a share of the curvature that the losses give a typical variable."""
        normal = row.affine.matrix.T @ np.ones(1)
        signs = np.random.default_rng(self.run.settings.seed).choice((-1.0, 1.0), len(normal))
        trace = self.table[RIDGE].sum() + sum(2 * loss.value(loss.matrix @ signs) for loss in self.losses)
        return float(STIFFNESS * (trace or 1.0) / (normal @ normal or 1.0))

    def measure(self, tol: float) -> tuple[float, float]:
        """Update the gradient and the urgencies. Returns the relative error and the duality gap."""
        slopes = [loss.slope() for loss in self.stored]
        if self.watched is None:
            self.force = np.zeros(len(self.x))
            for loss, slope in zip(self.stored, slopes):
                loss.matrix.add_transposed(slope, self.force)
        else:
            self.force[self.watched] = self.store.transposed_times(self.watched, np.concatenate(slopes))
        self.gradient = self.table[LINEAR] + self.table[RIDGE] * self.x + self.force
        spread = TYPICAL_OVERLAP * sum(slope.dot(slope) for slope in slopes) ** 0.5 * self.store.lengths
        for force in (loss.matrix.T @ loss.slope() for loss in self.losses if not loss.is_stored):
            self.gradient += force
            spread += np.abs(force)
        # In the primal's gap even a small slope counts over all the room that its variable has.
        self.urgency, stationarity, gap = assess(
            self.table, self.group, self.split.groups, self.x, self.gradient, spread, 0.0 if self.is_dual else tol
        )
        self.inner_error = relative_error(stationarity, gap, self.value)
        for row in self.equalities:
            if row.residual:
                stationarity = max(stationarity, abs(row.residual) / row.matrix.magnitude(np.abs(self.x))[0])
                gap += abs(row.residual * row.slope()[0])
        error, is_partial, self.watched = relative_error(stationarity, gap, self.value), self.watched is not None, None
        return self.measure(tol) if is_partial and error <= tol else (error, gap)

    def candidate(self) -> Candidate:
        multipliers = {row.constraint: row.slope() for row in self.equalities}
        return Candidate(self.x.copy(), multipliers, self.split.slopes(self.x, self.gradient))

    def advance(self, error: float, tol: float) -> float:
        for row in self.equalities:
            slope, value = row.slope(), row.value(row.z)
            row.update_multiplier(is_lagging=error > 2 * self.inner_error)
            self.gradient += row.matrix.T @ (row.slope() - slope)
            self.value += row.value(row.z) - value
        free, wanting = count(self.urgency == np.inf), count(self.urgency > 0)
        # Beyond those that want to move, it takes a few that nearly do.
        size = min(free + max(self.newcomers, free // 2), wanting + max(FIRST_NEWCOMERS // 2, wanting // 8))
        fine = min(ROUGH_SHARE, (NEAR_AIM * tol / error) ** 2 if error else 0.0) if size >= wanting else ROUGH_SHARE
        if not self.is_quadratic or self.equalities:
            fine = max(fine, min(ROUGH_SHARE, error / 10))
        # Digits are wasted on a working set that will change again, unless they are as cheap as finding out.
        is_warm = self.run.start is not None and not self.run.history
        is_settled = wanting - free <= (WARM_SHARE if is_warm else SETTLED_SHARE) * free
        model = self.model(self.working_set(size))
        share = model.minimise(ROUGH_SHARE, fine, np.inf if is_settled else CHECKS_ALLOWED * self.check_time, self.run)
        foreseen = error * max(share**0.5, 0.0 if self.is_quadratic else error)
        may_be_last = foreseen <= tol and size >= wanting
        if self.stored and not may_be_last and size >= wanting and wanting - free <= QUIET_SHARE * free:
            self.watched = model.variables
        return self.step_towards(model, may_be_last)

    def working_set(self, size: int) -> Array:
        """The free variables and the most urgent others, with their groups whole and together."""
        urgency = self.urgency
        chosen = np.sort(np.argpartition(urgency, -size)[-size:]) if size < len(urgency) else np.arange(len(urgency))
        if self.split.groups:
            groups = self.group[chosen]
            members = np.flatnonzero(np.isin(self.group, groups[groups >= 0]))
            chosen = np.concatenate([chosen[groups < 0], members[np.argsort(self.group[members], kind="stable")]])
        return chosen

    def model(self, variables: Array) -> Model:
        table = np.asfortranarray(self.table.take(variables, axis=1))  # each variable's numbers side by side
        diagonal = table[RIDGE].copy()
        forms: list[Any] = []
        for loss in self.losses:
            loss.add_curvature(variables, self.damping, diagonal, forms)
        start = 0
        for loss in self.stored:
            rows, start = slice(start, start + len(loss.z)), start + len(loss.z)
            vectors = loss.downdate()
            if vectors is not None and len(variables) * max(len(vectors), 8 * len(variables)) <= LARGEST_DOWNDATE:
                mixed = self.store.by_groups(variables, rows, vectors)
                forms.append(-(mixed.T @ mixed))
        weights = np.concatenate([loss.weights(self.damping) for loss in self.stored]) if self.stored else ONE
        weights = self.store.by_layers(weights) if count(weights != weights[0]) else weights[:1]
        x, gradient = self.x[variables], self.gradient[variables]
        return Model(
            self.store, variables, table, self.group[variables], x, gradient, weights, diagonal, forms, self.pace
        )

    def _arguments_at(self, model: Model, afresh: bool) -> list[Array]:
        """At the model's minimiser. Products that are made afresh are those that the certificate will ask for."""
        goal = self.x.copy()
        goal[model.variables] = model.x
        if afresh:
            return [loss.argument_at(goal) for loss in self.losses]
        stacked = self.store.times(model.variables, model.x - self.x[model.variables])
        moves = (stacked[rows] for rows in end_to_end([len(loss.z) for loss in self.stored]))
        return [loss.z + next(moves) if loss.is_stored else loss.argument_at(goal) for loss in self.losses]

    def step_towards(self, model: Model, may_be_last: bool) -> float:
        """Move to the model's minimiser, or part of the way if the losses are not quadratic. Returns the share."""
        variables, table, group = model.variables, model.table, model.group
        x = self.x[variables]
        move = model.x - x
        arguments = self._arguments_at(model, afresh=may_be_last)
        before = penalty(table, group, x)
        others = self.value - before - sum(loss.value(loss.z) for loss in self.losses)
        promised = 0.0
        if not self.is_quadratic:
            smooth_slope = self.gradient[variables] - table[LINEAR] - table[RIDGE] * x
            promised = smooth_slope @ move + penalty(table, group, model.x) - before
        allowance = VALUE_ROUNDING * (abs(self.value) + abs(before) + abs(others))
        step, trial = 1.0, model.x
        for _ in range(HALVINGS):
            value = (
                others + penalty(table, group, trial) + sum(loss.value(z) for loss, z in zip(self.losses, arguments))
            )
            if self.is_quadratic or value <= self.value + SUFFICIENT_DECREASE * step * promised + allowance:
                self.x[variables], self.value = trial, value
                for loss, z in zip(self.losses, arguments):
                    loss.z = z
                break
            step /= 2
            trial, arguments = x + step * move, [(loss.z + z) / 2 for loss, z in zip(self.losses, arguments)]
        self.damping = max(self.damping / 10, LEAST_DAMPING) if step == 1 else min(self.damping / step**2, 1.0)
        joined = count(move[self.urgency[variables] < np.inf])
        self.newcomers = max(FIRST_NEWCOMERS, 4 * joined if 2 * joined > self.newcomers else 2 * joined)
        return step


def descend(program: Program, run: Run, is_dual: bool = False) -> str | None:
    with np.errstate(all="ignore"):
        return _descend(Descent(program, run, is_dual), run)


def _descend(descent: Descent, run: Run) -> str | None:
    if not np.isfinite(descent.value):
        return "its starting point is outside the domain of the objective"
    patience, tol, step = Patience(run, descent.table, ROUTED_ROUNDS), run.settings.tol, 0.0
    reason: str | None = f"it did not converge in {ROUNDS} rounds"
    for _ in run.iterations(ROUNDS):
        error, gap = descent.measure(tol)
        if error <= tol:
            if run.offer(descent.candidate()):
                return None
            tol = AIM * min(tol, error or tol)
        if complaint := patience.complaint(descent.x, descent.value, error):
            reason = complaint
            break
        step = descent.advance(error, tol)
        run.record(descent.x, descent.value, error, step, gap)
    descent.watched = None
    descent.measure(tol)
    return None if run.offer(descent.candidate()) else reason
