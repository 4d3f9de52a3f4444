"""Arrays of affine functions, in which an atom writes its cone form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from karush.function import Array


class Expression:
    """Each entry is constant + the sum over k of weights[k] * (symbol number symbols[k]).

    `symbols` and `weights` have one leading axis more than `constant`. Data never enters as weights in bulk: the
    argument of a function is a symbol of its own, so that axis stays short.
    """

    __array_ufunc__ = None  # makes `array + expression` come here

    def __init__(self, symbols: Array, weights: Array, constant: Array) -> None:
        self.symbols, self.weights, self.constant = symbols, weights, constant

    @classmethod
    def of_symbols(cls, symbols: Array) -> Expression:
        return cls(symbols[None], np.ones((1, *symbols.shape)), np.zeros(symbols.shape))

    @classmethod
    def of(cls, value: Any) -> Expression:
        if isinstance(value, Expression):
            return value
        constant = np.asarray(value, float)
        return cls(np.zeros((0, *constant.shape), int), np.zeros((0, *constant.shape)), constant)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.constant.shape

    @property
    def size(self) -> int:
        return self.constant.size

    def __len__(self) -> int:
        return len(self.constant)

    def _rearranged(self, move: Callable[[Array], Any]) -> Expression:
        places = np.asarray(move(np.arange(self.size).reshape(self.shape)))
        flat = len(self.symbols), self.size
        symbols, weights = self.symbols.reshape(flat)[:, places], self.weights.reshape(flat)[:, places]
        return Expression(symbols, weights, np.asarray(self.constant.ravel()[places]))

    def __getitem__(self, key: Any) -> Expression:
        return self._rearranged(lambda places: places[key])

    @property
    def T(self) -> Expression:
        return self._rearranged(np.transpose)

    def reshape(self, *shape: Any) -> Expression:
        constant = self.constant.reshape(*shape)
        full = len(self.symbols), *constant.shape
        return Expression(self.symbols.reshape(full), self.weights.reshape(full), constant)

    def broadcast(self, shape: tuple[int, ...]) -> Expression:
        return self if shape == self.shape else self._rearranged(lambda places: np.broadcast_to(places, shape))

    def sum(self, axis: int | None = None) -> Expression:
        if axis is None:
            return self.reshape(-1).sum(0)
        constant = np.asarray(self.constant.sum(axis))
        full = len(self.symbols) * self.shape[axis], *constant.shape
        symbols, weights = (
            np.moveaxis(part, axis % len(self.shape) + 1, 0).reshape(full) for part in (self.symbols, self.weights)
        )
        return Expression(symbols, weights, constant)

    def __add__(self, other: Any) -> Expression:
        left, right = aligned(self, other)
        symbols, weights = np.concatenate([left.symbols, right.symbols]), np.concatenate([left.weights, right.weights])
        return Expression(symbols, weights, np.asarray(left.constant + right.constant))

    def __mul__(self, factor: Any) -> Expression:
        constant = np.asarray(self.constant * factor)
        wide = self.broadcast(constant.shape)
        return Expression(wide.symbols, wide.weights * factor, constant)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expression:
        return self * -1.0

    def __sub__(self, other: Any) -> Expression:
        return self + -Expression.of(other)

    def __rsub__(self, other: Any) -> Expression:
        return -self + other

    def __truediv__(self, divisor: Any) -> Expression:
        return self * (1 / np.asarray(divisor, float))

    def triplets(self, rows: Array) -> tuple[Array, Array, Array]:
        """(row, symbol, weight) for each weight that is not zero, given a row number for each entry."""
        used = self.weights != 0
        return np.broadcast_to(rows, used.shape)[used], self.symbols[used], self.weights[used]


def aligned(*values: Any) -> list[Expression]:
    """As expressions of one shape."""
    parts = [Expression.of(value) for value in values]
    if all(part.shape == parts[0].shape for part in parts):
        return parts
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    return [part.broadcast(shape) for part in parts]


def concatenate(values: Sequence[Any], axis: int = 0) -> Expression:
    parts = [Expression.of(value) for value in values]
    depth, constant = max(len(part.symbols) for part in parts), np.concatenate([p.constant for p in parts], axis)

    def joined(arrays: list[Array]) -> Array:
        padded = [np.concatenate([a, np.zeros((depth - len(a), *a.shape[1:]), a.dtype)]) for a in arrays]
        return np.concatenate(padded, axis % constant.ndim + 1)

    return Expression(joined([part.symbols for part in parts]), joined([part.weights for part in parts]), constant)


def numbered(start: int, shape: tuple[int, ...]) -> Array:
    return np.arange(start, start + prod(shape)).reshape(shape)
