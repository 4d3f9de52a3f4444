"""Losses with a scale that is itself a variable: t huber(x / t, M) and t log_sum_exp(x / t)."""

from __future__ import annotations

from typing import Any

from karush.dsl.atoms.base import Entrywise, Reduction
from karush.dsl.atoms.log_sum_exp import LogSumExp, SmoothMaximum
from karush.dsl.atoms.perspective import HasPerspective, Perspective, PerspectiveOf
from karush.dsl.atoms.piecewise import Absolute, Huber, HuberLoss
from karush.dsl.atoms.square_over import SquaredLength
from karush.dsl.nodes import Shape
from karush.dsl.properties import Facts, Monotonicity
from karush.function import Cones, Function


class ScalableHuber(HuberLoss, HasPerspective):
    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        inner = cones.variable(*z.shape)
        outer = Absolute().cone_form(cones, z - inner) * (2 * self.threshold[:, 0])
        return SquaredLength().perspective_form(cones, inner, scale) + outer


class HuberPerspective(Perspective, Entrywise):
    name = "persp_huber"
    summary = "persp_huber(x, t, M): t huber(x / t, M), for t >= 0"
    template = "np.clip({0} / np.maximum({1}, 1e-300), -{2}, {2}) * (2 * {0} - np.clip({0}, -{2} * {1}, {2} * {1}))"
    of = Huber

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.DECREASING if index else super().monotonicity(index, facts)

    def function(self, *settings: Any) -> tuple[Function, float]:
        return PerspectiveOf(ScalableHuber(settings[0])), 1.0


class LogSumExpPerspective(Perspective, Reduction):
    name = "persp_log_sum_exp"
    summary = "persp_log_sum_exp(x, t): t log_sum_exp(x / t), for a scalar t >= 0"
    template = "np.max({0}) + {1} * scipy.special.logsumexp(({0} - np.max({0})) / np.maximum({1}, 1e-300))"
    of = LogSumExp

    def infer_shape(self) -> Shape:
        if self.axis or self.args[1].shape:
            raise self.misfit("persp_log_sum_exp takes all the entries of x together, and a scalar t.")
        return ()

    def function(self, *settings: Any) -> tuple[Function, float]:
        function = PerspectiveOf(SmoothMaximum())
        function.smooth = False  # its Hessian would be stored dense, so the cone form serves better
        return function, 1.0
