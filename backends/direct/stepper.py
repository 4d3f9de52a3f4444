"""One step: Mehrotra's predictor and corrector (1992), Gondzio's further correctors (1996), and a line search."""

from __future__ import annotations

import numpy as np

from karush.backends.direct.state import Direction, State
from karush.backends.linalg.layout import ENTRY, product_seconds
from karush.backends.linalg.system import NewtonSystem
from karush.backends.run import Run
from karush.backends.smooth import Line, Point, is_square
from karush.function import Array

TO_BOUNDARY = 0.99
HALVINGS = 50
LOOSEST_ACCURACY = 3e-2  # of conjugate gradients
MOST_CORRECTORS = 3
CENTRAL = 0.1  # products within this factor of their target need no further correction
ROUNDING = 1e-13


def longest_step(values: Array, changes: Array) -> float:
    steepest = (changes / values).min(initial=0.0)
    return -1 / steepest if steepest < 0 else np.inf


class Stepper:
    def __init__(self, state: State, run: Run) -> None:
        self.state = state
        state.linearise()
        self.system = NewtonSystem(state.program.blocks, state.pieces, run)
        self.is_linear = not state.point.arguments and all(kink.softness is None for kink in state.kinks)
        self.is_quadratic = all(map(is_square, state.terms)) and not state.is_bent
        solve_seconds = 2 * product_seconds(state.pieces) + 10 * ENTRY * state.count + 1e-4
        affordable = 0 if self.system.is_iterative else int(self.system.layout.seconds / solve_seconds)
        self.correctors = min(MOST_CORRECTORS, affordable) if self.is_quadratic else 0
        self.cg_accuracy = LOOSEST_ACCURACY
        self.model_error = 0.0  # by how much the Lagrangian missed its model in the last step

    def lengths(self, direction: Direction, share: float = 1.0) -> tuple[float, float]:
        primal = min(1.0, share * longest_step(self.state.s, direction.s))
        dual = min(1.0, share * longest_step(self.state.z, direction.z))
        return (primal, dual) if self.is_linear else (min(primal, dual),) * 2

    def solve(self, shift: Array, extra: Array | float = 0.0, is_rough: bool = False) -> Direction:
        accuracy = LOOSEST_ACCURACY if is_rough else self.cg_accuracy
        return self.state.direction(self.system, shift, accuracy, extra)

    def direction(self, gap: float) -> tuple[Direction, float]:
        """The corrected direction, and the share of the gap that it aims to leave."""
        state, s, z = self.state, self.state.s, self.state.z
        self.system.factor(state.diagonal, state.pieces)
        predictor = self.solve(-s, is_rough=True)
        primal, dual = self.lengths(predictor)
        centring = min(1.0, float((s + primal * predictor.s) @ (z + dual * predictor.z)) / gap) ** 3
        centring = max(centring, min(0.5, self.model_error / gap))
        target, reach = centring * gap / state.count, min(primal, dual)
        extra: Array | float = 0.0
        if state.is_bent:
            extra = np.nan_to_num(state.remainders(state.line(predictor).at(reach).arguments) / reach, posinf=0.0)
        # After a short predictor its second-order term is mostly noise.
        shift = (target - min(1.0, 3 * reach) * predictor.s * predictor.z) / z - s
        return self._recentred(self.solve(shift, extra), shift, target), centring

    def _recentred(self, direction: Direction, shift: Array, target: float) -> Direction:
        s, z = self.state.s, self.state.z
        lengths = self.lengths(direction) if self.correctors else (1.0, 1.0)
        for _ in range(self.correctors):
            if min(lengths) > 0.9:
                break
            primal, dual = (min(1.0, 1.5 * length + 0.1) for length in lengths)
            products = (s + primal * direction.s) * (z + dual * direction.z)
            change = np.maximum(np.clip(products, CENTRAL * target, target / CENTRAL) - products, -target / CENTRAL)
            shift = shift + change / z
            trial = self.solve(shift)
            longer = self.lengths(trial)
            if sum(longer) < 1.01 * sum(lengths):
                break
            direction, lengths = trial, longer
        return direction

    def step(self, gap: float) -> float:
        state = self.state
        direction, centring = self.direction(gap)
        primal, dual = self.lengths(direction, max(TO_BOUNDARY, 1 - max(centring**0.5, 1e-4)))
        line = state.line(direction)
        if self.is_quadratic:
            state.advance(direction, line.at(primal), primal, dual)
            return min(primal, dual)
        step, point = self._search(line, primal, gap)
        remainders = state.remainders(point.arguments) if state.is_bent else None
        state.advance(direction, point, step, step)
        if remainders is not None:
            # A row with room to spare takes its own curvature out of its slack, and so stays as feasible as it was.
            state.s = np.where(remainders < state.s / 2, state.s - remainders, state.s)
        return step

    def _search(self, line: Line, step: float, gap: float) -> tuple[float, Point]:
        """Shortens the step until the Lagrangian bends no more than twice as much as its model, or than the gap."""
        origin = line.origin
        slope, bend = line.slope(origin), line.bend(origin)
        has_domain = any(term.function.has_domain for term in self.state.terms)
        for _ in range(HALVINGS):
            point = line.at(step)
            remainder = point.value - origin.value - step * slope
            is_modelled = remainder <= step**2 * bend + step * gap / 2 + ROUNDING * abs(origin.value)
            if is_modelled and (not has_domain or line.at(step * (2 - TO_BOUNDARY) ** (step == 1)).value < np.inf):
                self.model_error = abs(remainder - step**2 * bend / 2)
                return step, point
            step *= 0.7 if step > 0.3 else 0.3
        return 0.0, origin
