"""What the tests of atoms and of calculus share: sample points, finite differences, and cones over CVXPY."""

import numpy as np

from karush.compiler.evaluate import Evaluator
from karush.dsl.nodes import Symbol
from karush.dsl.properties import Sign
from karush.dsl.runtime import dense

STEP = 1e-6


def value_of(node, values):
    with np.errstate(all="ignore"):
        return np.asarray(dense(Evaluator(values)(node)), dtype=float)


def differences(function, point):
    """Central differences; the point's axes come last."""
    point = np.asarray(point, dtype=float)
    steps = STEP * np.eye(point.size).reshape(point.size, *point.shape)
    columns = [(function(point + step) - function(point - step)) / (2 * STEP) for step in steps]
    return np.stack(columns, axis=-1).reshape(np.shape(columns[0]) + point.shape)


class DataFacts:
    """Constants are known by value; a variable has the sign that it is given here, if any."""

    def __init__(self, values, signs=None):
        self.values, self.signs = values, signs or {}

    def interval(self, node):
        if node.variables:
            return -np.inf, np.inf
        value = value_of(node, self.values)
        return value.min(), value.max()

    def sign(self, node):
        if node.variables:
            return self.signs.get(node.label, Sign.UNKNOWN) if isinstance(node, Symbol) else node.sign(self)
        low, high = self.interval(node)
        return Sign.POSITIVE if low > 0 else Sign.NEGATIVE if high < 0 else Sign.UNKNOWN


class Affine:
    """An array of affine functions. The last axis holds the constant and then the coefficients."""

    WIDTH = 80
    __array_ufunc__ = None

    def __init__(self, table):
        self.table, self.shape = table, table.shape[:-1]

    @classmethod
    def of(cls, item):
        return item if isinstance(item, cls) else cls(np.multiply.outer(item, np.eye(cls.WIDTH)[0]))

    def moved(self, rearrange):
        return Affine(np.stack([rearrange(self.table[..., k]) for k in range(self.WIDTH)], axis=-1))

    @property
    def T(self):
        return self.moved(np.transpose)

    def reshape(self, *shape):
        return self.moved(lambda part: part.reshape(*shape))

    def sum(self, axis):
        return self.moved(lambda part: part.sum(axis))

    def __getitem__(self, index):
        return self.moved(lambda part: part[index])

    def __mul__(self, factor):
        return self.moved(lambda part: part * factor)

    def __add__(self, other):
        return Affine(self.table + Affine.of(other).table)

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


class CvxpyCones:
    def __init__(self):
        import cvxpy

        self.cp, self.constraints, self.used = cvxpy, [], 1
        self.unknowns = cvxpy.Variable(Affine.WIDTH - 1)

    def convert(self, item):
        table = Affine.of(item).table
        rows = table.reshape(-1, Affine.WIDTH)
        return self.cp.reshape(rows[:, 1:] @ self.unknowns + rows[:, 0], table.shape[:-1], order="C")

    def variable(self, *shape):
        first, self.used = self.used, self.used + int(np.prod(shape))
        return Affine(np.eye(Affine.WIDTH)[first : self.used].reshape(*shape, Affine.WIDTH))

    def concatenate(self, parts, axis=0):
        return Affine(np.concatenate([Affine.of(part).table for part in parts], axis))

    def zero(self, entries):
        self.constraints.append(self.convert(entries) == 0)

    def nonnegative(self, entries):
        self.constraints.append(self.convert(entries) >= 0)

    def second_order(self, radius, rows):
        self.constraints.append(self.cp.SOC(self.convert(radius), self.convert(rows), axis=1))

    def rotated(self, x, y, rows):
        self.second_order(x + y, self.concatenate([(x - y).reshape(rows.shape[0], 1), rows * 2.0], 1))

    def exponential(self, x, y, z):
        self.constraints.append(self.cp.ExpCone(*map(self.convert, (x, y, z))))

    def power(self, x, y, z, alpha):
        self.constraints.append(self.cp.PowCone3D(*map(self.convert, (x, y, z)), alpha))

    def semidefinite(self, matrix):
        self.constraints.append(self.convert((matrix + matrix.T) * 0.5) >> 0)

    def least(self, entries):
        top = self.convert(entries)
        self.cp.Problem(self.cp.Minimize(self.cp.sum(top)), self.constraints).solve(solver="CLARABEL")
        return top.value
