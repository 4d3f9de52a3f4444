"""Expressions during lowering: affine in the variables and in the values of the nonlinear parts met so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from karush.backends.operators import Operator
from karush.compiler.lowering.compose import Identity, add, compose, multiple, ones, scaled, selection
from karush.dsl.nodes import Node
from karush.function import Array, Function


@dataclass(frozen=True, eq=False)
class Source:
    """A vector that forms are affine in. A plain Source is a block of x."""

    size: int


@dataclass(frozen=True, eq=False)
class Bend(Source):
    """The values of a convex function on the rows of an affine argument."""

    function: Function
    argument: Form
    node: Node


@dataclass(frozen=True, eq=False)
class Bowl(Source):
    """z' form z / 2, for a symmetric form that is semidefinite one way or the other."""

    form: Operator
    argument: Form
    node: Node


@dataclass(frozen=True, eq=False)
class Pairs(Source):
    """The entrywise product of two affine forms. It lives only inside a quadratic that is convex as a whole."""

    left: Form
    right: Form


@dataclass(frozen=True, eq=False)
class Form:
    """The sum of operator . source over `parts`, plus `offset`. A matrix is stored by rows."""

    parts: dict[Source, Operator]
    offset: Array

    @staticmethod
    def of(source: Source) -> Form:
        return Form({source: Identity(source.size)}, np.zeros(source.size))

    @property
    def size(self) -> int:
        return len(self.offset)

    def mapped(self, operator: Operator) -> Form:
        if isinstance(operator, Identity):
            return self
        offset = operator @ self.offset if np.count_nonzero(self.offset) else np.zeros(operator.shape[0])
        return Form({source: compose(operator, part) for source, part in self.parts.items()}, offset)

    def times(self, scale: float | Array) -> Form:
        return Form({source: scaled(scale, part) for source, part in self.parts.items()}, scale * self.offset)

    def broadcast(self, size: int) -> Form:
        return self if self.size == size else self.mapped(ones(size, 1))

    def picked(self, positions: Array) -> Form:
        """Those entries; a negative position gives zero."""
        picker = selection(positions, self.size)
        parts = {source: compose(picker, part) for source, part in self.parts.items()}
        return Form(parts, np.append(self.offset, 0.0)[positions])

    def __add__(self, other: Form) -> Form:
        parts = dict(self.parts)
        for source, part in other.parts.items():
            parts[source] = add(parts[source], part) if source in parts else part
        return Form(parts, self.offset + other.offset)

    def __neg__(self) -> Form:
        return self.times(-1.0)

    def __sub__(self, other: Form) -> Form:
        return self + -other

    def multiple_of(self, other: Form) -> Array | None:
        """The vector s such that self = s * other, where their structure shows one."""
        if self.size != other.size or self.parts.keys() != other.parts.keys() or not self.parts:
            return None
        ratios = [multiple(part, other.parts[source]) for source, part in self.parts.items()]
        found = np.full(self.size, np.nan)
        for ratio in [*ratios, self.offset / other.offset]:
            if ratio is None or (np.abs(ratio - found) > 1e-15 * np.abs(found)).any():
                return None
            found = np.where(np.isnan(found), ratio, found)
        return found if np.isfinite(found).all() else None


def arranged(forms: list[Form], positions: Array) -> Form:
    """Entries picked from the forms laid end to end; a negative position gives zero."""
    total, start = Form({}, np.zeros(len(positions))), 0
    for form in forms:
        own = (positions >= start) & (positions < start + form.size)
        total += form.picked(np.where(own, positions - start, -1))
        start += form.size
    return total
