"""The conditions on data that would give an expression a sign, or make a matrix semidefinite.

Each function returns them as a tuple, which is empty if the facts are enough, or None if no data would do.
"""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from math import isfinite
from typing import TypeAlias

from karush.compiler.convexity.conditions import Condition, HasSign, IsSemidefinite, IsWhole, Readings
from karush.compiler.convexity.facts import ModelFacts, common_shape_sum
from karush.compiler.convexity.intervals import Interval
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import Form, fixed, linear_form, remembered, varying
from karush.compiler.rewriting.polynomials import completed_squares
from karush.compiler.rewriting.quadratic_forms import chain, form_by_axis, form_in, transposed
from karush.dsl.algebra import Add, Bilinear, Div, Linear, MatMul, Mul, Neg, Outer, Sum, Transpose
from karush.dsl.arrays import Diag, Eye, Index, Kron, Ones, Zeros
from karush.dsl.atoms import Sqrt
from karush.dsl.constants import Inv, Pinv, Poly, Rbf
from karush.dsl.nodes import Node, Number, Size, Symbol
from karush.dsl.properties import Sign

Needs: TypeAlias = tuple[Condition, ...] | None


def together(parts: Iterable[Needs]) -> Needs:
    found: dict[Condition, None] = {}
    for part in parts:
        if part is None:
            return None
        found.update(dict.fromkeys(part))
    return tuple(found)


def first(choices: Iterable[Needs]) -> Needs:
    return next((choice for choice in choices if choice is not None), None)


@remembered
def is_literal(node: Node) -> bool:
    """Whether its value is known without any data."""
    if isinstance(node, Size | Symbol):
        return isinstance(node, Size) and node.dim.is_Integer
    return all(map(is_literal, node.args))


class Finder:
    """With `readings` of some data, only conditions that hold for that data are put forward."""

    def __init__(self, facts: ModelFacts, readings: Readings) -> None:
        self.facts, self.readings = facts, readings
        self._signs: dict[tuple[Node, Sign], Needs] = {}

    def stated(self, condition: Condition) -> Needs:
        if is_literal(condition.node):
            return None if condition.breach(Evaluator({})) else ()
        return (condition,) if self.readings.allows(condition) else None

    def sign(self, node: Node, sign: Sign) -> Needs:
        known = self.facts.sign(node)
        if sign in known:
            return ()
        if (-sign).weak in known:
            return None
        if (node, sign) not in self._signs:
            self._signs[node, sign] = None  # facts may lead back to the question
            self._signs[node, sign] = (self._of_data if node.is_constant else self._of_variable)(node, sign)
        return self._signs[node, sign]

    def within(self, node: Node, interval: Interval) -> Needs:
        low, high, low_is_open, _ = interval
        above = self.sign(node - low if low else node, Sign.POSITIVE if low_is_open else Sign.NONNEGATIVE)
        return together([above, self.sign(Number(high) - node, Sign.NONNEGATIVE) if isfinite(high) else ()])

    def _of_data(self, node: Node, sign: Sign) -> Needs:
        if isinstance(node, Neg):
            return self.sign(node.args[0], -sign)
        if isinstance(node, Sqrt):
            return self.sign(node.args[0], sign)
        if isinstance(node, Mul | Div):
            for factor, other in (node.args, node.args[::-1]):
                if (known := self.facts.sign(factor)).weak and sign in known * (sign * (known | Sign.NONZERO)):
                    is_divisor = isinstance(node, Div) and other is node.args[1]
                    return self.sign(
                        other, sign * (known | Sign.NONZERO) | (Sign.NONZERO if is_divisor else sign & Sign.NONZERO)
                    )
        return self.stated(HasSign(node, sign))

    def _of_variable(self, node: Node, sign: Sign) -> Needs:
        for factor, rest, _ in self.facts.remainders(node):
            if (factor > 0) == (Sign.NONNEGATIVE in sign) and (found := self._of_form(rest, sign)) is not None:
                return found
        if node not in (form := linear_form(node)):
            found = self._of_form(form, sign)
            squares = completed_squares(node) if found is None else None
            return self._of_form(linear_form(squares), sign) if squares else found
        if Sign.NONZERO in sign and not isinstance(node, Mul | Div | Sum | Index):
            return None
        quadratic = None if Sign.NONZERO in sign else form_in(node) or form_by_axis(node)
        if quadratic and quadratic.middle and quadratic.middle.side != "entries":
            matrix = quadratic.middle.factor
            definite = self.semidefinite(matrix, sign) if matrix.is_constant else None
            return together([self.sign(quadratic.weight, Sign.NONNEGATIVE), definite])
        if quadratic and not node.shape and quadratic.node != node:
            return self.sign(quadratic.node, sign)
        if isinstance(node, Bilinear | Div):
            return self._of_product(node, sign)
        if isinstance(node, Linear) and node.increasing:
            return together(self.sign(operand, sign) for operand in node.operands)
        return None

    def _of_product(self, node: Node, sign: Sign) -> Needs:
        left, right = sorted(node.args, key=lambda arg: arg.is_constant)
        positive = Sign.NONNEGATIVE | (sign & Sign.NONZERO)
        return first(
            together(self.sign(*pair) for pair in ((left, side), (right, sign * side)))
            for side in (positive, -positive)
        )

    def _of_form(self, form: Form, sign: Sign) -> Needs:
        constant = common_shape_sum(fixed(form))
        if constant is None:
            return None
        terms = [(constant, Fraction(1)), *varying(form).items()] if fixed(form) or not form else list(form.items())
        signs = [sign, *[sign.weak] * len(terms)]
        return together(self.sign(term, own if k > 0 else -own) for (term, k), own in zip(terms, signs))

    def semidefinite(self, matrix: Node, sign: Sign) -> Needs:
        """For the symmetric part of a data matrix: by its make-up where that is enough, and else by its values."""
        found = self._by_structure(matrix, sign)
        if found and isinstance(matrix, Add) and any(Sign.NONPOSITIVE in condition.sign for condition in found):
            found = None  # in P - c Q, nobody means c to be negative
        if found is not None or self._by_structure(matrix, -sign) == ():
            return found
        if isinstance(matrix, Neg | Transpose):
            return self.semidefinite(matrix.args[0], -sign if isinstance(matrix, Neg) else sign)
        return self.stated(IsSemidefinite(matrix, sign))

    def _by_structure(self, matrix: Node, sign: Sign) -> Needs:
        """Every matrix that is accepted here is also symmetric."""
        if not matrix.shape:
            return self.sign(matrix, sign)
        match matrix:
            case Zeros():
                return ()
            case Neg():
                return self._by_structure(matrix.args[0], -sign)
            case Add():
                return together(self._by_structure(term, sign) for term in matrix.args)
            case Diag():
                return self.sign(matrix.args[0], sign)
            case Transpose() | Inv() | Pinv():
                return self._by_structure(matrix.args[0], sign) if _is_square(matrix.args[0]) else None
            case Index() if matrix.args[1] == matrix.args[2] and _is_square(matrix.args[0]):
                return self._by_structure(matrix.args[0], sign)
            case Mul() | Kron() | Div() if all(not arg.shape or _is_square(arg) for arg in matrix.args):
                if isinstance(matrix, Div) and matrix.args[1].shape:
                    return None
                left, right = matrix.args
                return first(
                    together([self._by_structure(left, side), self._by_structure(right, sign * side)])
                    for side in (Sign.NONNEGATIVE, Sign.NONPOSITIVE)
                )
            case MatMul():
                return self._of_chain(chain(matrix), sign)
        return self._of_positive_kind(matrix) if Sign.NONNEGATIVE in sign else None

    def _of_positive_kind(self, matrix: Node) -> Needs:
        match matrix:
            case Rbf():
                return self.sign(matrix.args[1], Sign.NONNEGATIVE)
            case Poly():
                return together([self.stated(IsWhole(matrix.args[1])), self.sign(matrix.args[2], Sign.NONNEGATIVE)])
        is_gram = isinstance(matrix, Eye | Ones) or (isinstance(matrix, Outer) and matrix.args[0] == matrix.args[1])
        return () if is_gram or self.facts.structure(matrix) in ("psd", "pd") else None

    def _of_chain(self, factors: list[Node], sign: Sign) -> Needs:
        while len(factors) > 1 and transposed(factors[0]) == factors[-1]:
            factors = factors[1:-1]
        if not factors:
            return () if Sign.NONNEGATIVE in sign else None
        return self._by_structure(factors[0], sign) if len(factors) == 1 else None


def _is_square(matrix: Node) -> bool:
    return matrix.rank == 2 and matrix.shape[0] == matrix.shape[1]
