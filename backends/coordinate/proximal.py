"""For penalties that the compiled sweeps do not know: every block steps at once, by its Function's own prox.

The steps are accelerated, and restarted when they turn uphill (O'Donoghue and Candes, 2015).
"""

from __future__ import annotations

import numpy as np

from karush.backends.boxed.split import LINEAR, RIDGE, Selection, selection_of, split_of
from karush.backends.coordinate.losses import losses_of, starting_point
from karush.backends.program import Candidate, Program, Term
from karush.backends.run import Run
from karush.function import Array

ROUNDS = 2000
ROUTED_ROUNDS = 10
STEPS_PER_ROUND = 25
# The curvature is lowered by this factor at each step, and doubled whenever a step shows it to be too low.
RELAXATION = 0.95
DOUBLINGS = 200
# The certificate is asked once the error is within this factor of the tolerance, since its sizes may be larger.
HOPE = 10.0


def penalties_of(program: Program) -> list[tuple[Term, Selection]] | None:
    """The terms that are not smooth, if each has a prox and acts on unbounded variables of its own."""
    split, found = split_of(program), []
    is_taken = np.isfinite(program.lower) | np.isfinite(program.upper)
    for term in (*split.rough, *(term for term, _ in (*split.kinks, *split.norms))):
        selection = selection_of(term.argument)
        if selection is None or len(selection.scale) < term.argument.rows or is_taken[selection.variables].any():
            return None
        order = np.argsort(np.arange(term.argument.rows)[selection.rows])
        variables, scale = np.arange(program.size)[selection.variables][order], selection.scale[order]
        sizes = np.abs(scale).reshape(term.groups, -1)
        if (sizes != sizes[:, :1]).any() or term.function.prox(np.zeros(sizes.shape), sizes[:, :1]) is None:
            return None
        is_taken[variables] = True
        found.append((term, Selection(slice(None), variables, scale)))
    return found


class _Steps:
    def __init__(self, program: Program, x: Array) -> None:
        self.program, split = program, split_of(program)
        self.table, self.penalties = split.table, penalties_of(program) or []
        self.losses = losses_of(split)
        self.x, self.ahead, self.momentum = x, x, 1.0
        self.slopes: dict[Term, Array] = {}
        gradient = self.gradient(x)
        bend = np.linalg.norm(self.gradient(x - gradient) - gradient) / np.linalg.norm(gradient)
        self.curvature = float(bend) if 0 < bend < np.inf else 1.0

    def gradient(self, x: Array) -> Array:
        total = self.table[LINEAR] + self.table[RIDGE] * x
        for loss in self.losses:
            loss.z = loss.argument_at(x)
            total += loss.matrix.T @ loss.slope()
        return total

    def _prox(self, wanted: Array) -> Array:
        x = np.clip(wanted, self.program.lower, self.program.upper)
        for term, (_, variables, scale) in self.penalties:
            z = (scale * wanted[variables] + term.argument.offset).reshape(term.groups, -1)
            reach = scale[:: term.width, None] ** 2 / self.curvature
            nearest = term.function.prox(z, term.weight[:, None] * reach)
            assert nearest is not None
            x[variables] = (nearest.ravel() - term.argument.offset) / scale
            self.slopes[term] = (z - nearest) / reach
        return x

    def step(self) -> float:
        """Returns the residual of stationarity at the new point, beside the size of the gradient."""
        before = self.gradient(self.ahead)
        self.curvature *= RELAXATION
        for _ in range(DOUBLINGS):
            x = self._prox(self.ahead - before / self.curvature)
            move, after = x - self.ahead, self.gradient(x)
            if move @ (after - before) <= self.curvature * (move @ move):
                break
            self.curvature *= 2
        momentum = 1.0 if move @ (x - self.x) < 0 else self.momentum
        self.momentum = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        self.x, self.ahead = x, x + (momentum - 1) / self.momentum * (x - self.x)
        return float(np.abs(after - before - self.curvature * move).max() / (np.abs(after).max() or 1.0))


def descend_together(program: Program, run: Run) -> str | None:
    from karush.backends.boxed.progress import Patience

    with np.errstate(all="ignore"):
        steps = _Steps(program, starting_point(program, run.start))
        patience, complaint = Patience(run, steps.table, ROUTED_ROUNDS), None
        for _ in run.iterations(ROUNDS):
            for _ in range(STEPS_PER_ROUND):
                run.check_clock()
                if (error := steps.step()) <= run.settings.tol / HOPE:
                    break
            value = program.objective(steps.x)
            complaint = patience.complaint(steps.x, value, error)
            if (complaint or error <= HOPE * run.settings.tol) and run.offer(
                Candidate(steps.x, {}, dict(steps.slopes))
            ):
                return None
            if complaint:
                break
            run.record(steps.x, value, error, 1 / steps.curvature)
    return complaint or f"it did not converge in {ROUNDS} rounds"
