"""Functions that derivatives are written in. They apply to data; of a variable they are neither convex nor concave."""

from __future__ import annotations

from karush.dsl import atoms
from karush.dsl.algebra import NUMPY_AXIS, broadcast_shape, gather, reduced_shape
from karush.dsl.arrays import Zeros
from karush.dsl.atoms.base import AlongAxis
from karush.dsl.atoms.settings import ONE, folded, literal
from karush.dsl.nodes import Node, Number, Shape, Size
from karush.dsl.properties import Facts, Sign


def zeros(shape: Shape) -> Node:
    return Zeros(*map(Size, shape)) if shape else Number(0)


class PerEntry(Node):
    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)


class PerGroup(AlongAxis):
    """An array shaped like the first argument, in which each group depends on the same group of that."""

    def infer_shape(self) -> Shape:
        reduced_shape(self, self.args[0])
        return self.args[0].shape


class Flat(Node):
    """Constant between its jumps."""

    def pullback(self, index: int, weight: Node) -> Node:
        return zeros(self.args[index].shape)


class Mask(Flat):
    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE


class Signum(Flat, PerEntry):
    name = "sign"
    summary = "-1, 0 or 1; on data and in derivatives"
    template = "np.sign({0})"

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0])


class Step(Mask, PerEntry):
    name = "step"
    summary = "1 where x > 0, and 0 elsewhere; on data and in derivatives"
    template = "np.heaviside({0}, 0.0)"


class MaxMask(Mask, PerGroup):
    name = "max_mask"
    summary = "1 at the largest entry, shared among ties, and 0 elsewhere; also by rows or cols; in derivatives"
    _largest = "({0} == np.max({0}, AXIS, keepdims=True))"
    template = f"{_largest} / np.sum({_largest}, AXIS, keepdims=True)"


class TopMask(Mask, PerGroup):
    name = "top_mask"
    summary = "top_mask(x, k): 1 at the k largest entries, and 0 elsewhere; in derivatives"

    def numpy(self) -> str:
        axis = NUMPY_AXIS[self.axis]
        return (
            f"np.clip({{1}} - np.argsort(np.argsort(-{{0}}, axis={axis}), axis={axis}), 0, 1).reshape(np.shape({{0}}))"
        )


class Clip(PerEntry):
    name = "clip"
    summary = "clip(x, low, high): x moved into the interval; on data and in derivatives"
    template = "np.clip({0}, {1}, {2})"

    def pullback(self, index: int, weight: Node) -> Node:
        x, low, high = self.args
        share = (Step(x - low) * Step(high - x), ONE - Step(x - low), ONE - Step(high - x))[index]
        return gather(share * weight, self.args[index])


class Sigmoid(PerEntry):
    name = "sigmoid"
    summary = "1 / (1 + exp(-x)); on data and in derivatives"
    template = "scipy.special.expit({0})"

    def pullback(self, index: int, weight: Node) -> Node:
        return self * (1 - self) * weight

    def sign(self, facts: Facts) -> Sign:
        return Sign.POSITIVE


class SignedPower(PerEntry):
    name = "signed_power"
    summary = "signed_power(x, p): sign(x) |x|^p; on data and in derivatives"
    template = "np.sign({0}) * np.abs({0}) ** {1}"

    def pullback(self, index: int, weight: Node) -> Node:
        x, p = self.args
        slope = p * atoms.AbsPower(x, folded(p - 1)) if index == 0 else self * atoms.Log(atoms.Abs(x))
        return gather(slope * weight, self.args[index])


def signed_power(x: Node, p: Node) -> Node:
    value = literal(p)
    return Signum(x) if value == 0 else x if value == 1 else SignedPower(x, folded(p))


class Softmax(PerGroup):
    name = "softmax"
    summary = "exp(x) / sum(exp(x)); also by rows or cols; on data and in derivatives"
    template = "scipy.special.softmax({0}, AXIS)"

    def pullback(self, index: int, weight: Node) -> Node:
        return self * weight - self.repeated(self.summed(self * weight)) * self

    def sign(self, facts: Facts) -> Sign:
        return Sign.POSITIVE


class Unit(PerGroup):
    name = "unit"
    summary = "x / ||x||, and 0 at x = 0; also by rows or cols; on data and in derivatives"
    template = "{0} / np.maximum(np.linalg.norm({0}, AXIS, keepdims=True), np.finfo(float).tiny)"

    def pullback(self, index: int, weight: Node) -> Node:
        length = atoms.Norm(self.args[0], 2, axis=self.axis)
        return (weight - self.repeated(self.summed(self * weight)) * self) / self.repeated(length)


class NormSlope(PerGroup):
    name = "norm_slope"
    summary = "norm_slope(x, p): sign(x) (|x| / ||x||_p)^(p - 1), the gradient of the p-norm; in derivatives"
    template = "np.sign({0}) * (np.abs({0}) / np.maximum(LENGTH, np.finfo(float).tiny)) ** ({1} - 1)"

    def numpy(self) -> str:
        length = atoms.Norm(*self.args, axis=self.axis).numpy()
        length = f"np.expand_dims({length}, {NUMPY_AXIS[self.axis]})" if self.axis else length
        return self.template.replace("LENGTH", length)

    def pullback(self, index: int, weight: Node) -> Node:
        if index:
            return super().pullback(index, weight)
        x, p = self.args
        length = self.repeated(atoms.Norm(x, p, axis=self.axis))
        bent = atoms.AbsPower(x / length, folded(p - 2)) * weight - self.repeated(self.summed(self * weight)) * self
        return folded(p - 1) * bent / length
