"""Signs and intervals of a model's expressions, from its attributes, its constraints and the domains of its atoms.

Only constraints that are convex without their own help count: affine ones from the start, and others once they are
proved. So the facts hold on a convex set that contains the feasible one, and no proof rests on its own conclusion.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np

from karush.compiler.convexity.intervals import ANYTHING, Interval
from karush.compiler.rewriting.forms import Form, combined, difference, exact, fixed, from_form, is_affine, linear_form
from karush.dsl import atoms
from karush.dsl.algebra import Div, Mean, Mul, Sum, Transpose
from karush.dsl.arrays import Block, Diag, Index, Range, Reshape, Stack, Trace, Vec
from karush.dsl.atoms import Abs, Atom, Exp, Log, Pos, Power, Softplus, Sqrt
from karush.dsl.atoms.settings import ONE
from karush.dsl.constants import Compare
from karush.dsl.nodes import Dim, Node, Number, Size, Symbol, walk
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Sign
from karush.errors import ShapeError

# Bounds pass along a chain of constraints (x >= y, y >= z, z >= 0) of at most this length, in any order.
PROPAGATION_ROUNDS = 3
MOST_TERMS = 12  # a longer sum gives no bounds on its single terms
INCREASING: dict[type[Node], Callable[[Any], Any]] = {
    Exp: np.exp,
    Log: np.log,
    atoms.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    Softplus: lambda x: np.logaddexp(x, 0),
}


class Inequality(NamedTuple):
    """form >= 0 in every entry. It tells about its `subjects`: a constraint says nothing about data."""

    form: Form
    subjects: tuple[Node, ...]
    is_strict: bool = False


def inequalities(constraint: Constraint) -> list[Inequality]:
    if constraint.comparison in ("<<", ">>"):
        return []
    form = difference(*constraint.sides[::-1])
    forms = [form, combined([(-1, form)])] if constraint.comparison == "=" else [form]
    return [Inequality(side, tuple(term for term in form if term.variables)) for side in forms]


def is_linear(constraint: Constraint) -> bool:
    return is_affine(constraint.lhs) and is_affine(constraint.rhs)


def roots_of(problem: Problem) -> list[Node]:
    return [problem.objective, *(side for c in problem.constraints for side in (c.lhs, c.rhs))]


def common_shape_sum(form: Form) -> Node | None:
    """The form as an expression, unless its terms come from arrays of different shapes."""
    try:
        return from_form(form)
    except ShapeError:
        return None


class ModelFacts:
    """`read` gives the sign of a constant expression on the data at hand, where there is data."""

    def __init__(self, problem: Problem, read: Callable[[Node], Sign] | None = None, use_domains: bool = True) -> None:
        self.problem, self.read, self._use_domains = problem, read, use_domains
        self.declared = {d.symbol.label: d for d in (*problem.parameters, *problem.variables)}
        self._inequalities: list[Inequality] = []
        self._bounds: dict[Node, Interval] = {}
        self._known: dict[Node, Interval] = {}
        self._has_constraints = self._is_stale = False
        for declared in problem.parameters:
            if declared.choices:
                self._bounds[declared.symbol] = Interval(min(declared.choices), max(declared.choices))
            for bound, side in ((declared.lower, 1), (declared.upper, -1)):
                if bound:
                    form = combined([(side, difference(declared.symbol, bound.value))])
                    self.add(Inequality(form, (declared.symbol,), bound.strict))

    def add(self, *found: Inequality) -> None:
        self._inequalities += found
        self._is_stale = self._is_stale or bool(found)

    def suppose(self, node: Node, sign: Sign) -> None:
        """Take it that the node has this sign, which was proved or is a condition on the data."""
        form = combined([(1 if Sign.NONNEGATIVE in sign else -1, linear_form(node))])
        subjects = tuple(term for term in form if (term.variables if node.variables else term != ONE))
        self.add(Inequality(form, subjects, Sign.NONZERO in sign))

    def domains(self, *others: Node) -> Iterator[Constraint]:
        """What the atoms of the model as written, and of any other expressions, ask of their arguments."""
        for node in walk(*(root for root in roots_of(self.problem) if not is_affine(root)), *others):
            if isinstance(node, Atom) and node.variables:
                for needed in node.domain(self):
                    if needed.lhs.variables or needed.rhs.variables:
                        yield Constraint(needed.lhs, needed.comparison, needed.rhs, span=node.span)

    def sign(self, node: Node) -> Sign:
        sign = self.limits(node).sign
        if (
            isinstance(node, Symbol)
            and node.label in self.declared
            and 0 not in (self.declared[node.label].choices or (0,))
        ):
            return sign | Sign.NONZERO
        return sign

    def interval(self, node: Node) -> tuple[float, float]:
        return self.limits(node)[:2]

    def limits(self, node: Node) -> Interval:
        self._prepare(node)
        if node not in self._known:
            self._known[node] = ANYTHING  # an atom may ask about itself while it is being worked out
            self._known[node] = self._limits(node)
        return self._known[node]

    def remainders(self, node: Node) -> Iterator[tuple[Fraction, Form, bool]]:
        """Each (k, rest, is_strict) such that node = k s + rest for an s >= 0 that the model gives."""
        self._prepare(node)
        form = linear_form(node)
        for known in self._inequalities:
            for factor in {
                form[term] / known.form[term] for term in known.subjects if term in form and term in known.form
            }:
                yield factor, combined([(1, form), (-factor, known.form)]), known.is_strict

    def _prepare(self, node: Node) -> None:
        # Most proofs ask only about data, so the constraints are read when a variable is first asked about.
        if node.variables and not self._has_constraints:
            self._has_constraints = True
            given = [*self.problem.all_constraints, *(self.domains() if self._use_domains else ())]
            self.add(*(found for constraint in given if is_linear(constraint) for found in inequalities(constraint)))
        if self._is_stale:
            self._is_stale = False
            self._propagate()

    def _propagate(self) -> None:
        for _ in range(PROPAGATION_ROUNDS):
            before, self._known = dict(self._bounds), {}
            for form, subjects, is_strict in self._inequalities:
                for term in (subject for subject in subjects if subject in form and len(form) <= MOST_TERMS):
                    others = self._sum({other: -k for other, k in form.items() if other != term})
                    found = Interval(0.0, inf, is_strict).plus(others).scaled(float(1 / form[term]))
                    if found[:2] != ANYTHING[:2]:
                        self._bounds[term] = self._bounds.get(term, ANYTHING).meet(found)
            if self._bounds == before or all(len(known.form.keys() - {ONE}) < 2 for known in self._inequalities):
                break
        self._known = {}

    def _sum(self, form: Form) -> Interval:
        constant = fixed(form)
        total = self._total(constant)
        if self.read and len(constant) > 1 and (node := common_shape_sum(constant)):
            total = total.meet(Interval.of_sign(self.read(node)))
        return total.plus(self._total({term: k for term, k in form.items() if term.variables}))

    def _total(self, form: Form) -> Interval:
        parts = (self.limits(term).scaled(float(k)) for term, k in form.items())
        return reduce(Interval.plus, parts, Interval(0.0, 0.0))

    def _limits(self, node: Node) -> Interval:
        if isinstance(node, Number):
            return Interval(float(node.value), float(node.value))
        form = linear_form(node)
        if node in form:
            found = self._of_operation(node).meet(self._bounds.get(node, ANYTHING))
            found = found.meet(Interval.of_sign(node.sign(self)))
            is_open_question = self.read and node.is_constant and Sign.NONZERO not in found.sign
            return found.meet(Interval.of_sign(self.read(node))) if self.read and is_open_question else found
        found = self._sum(form)
        for factor, rest, is_strict in self.remainders(node) if len(form) > 1 else ():
            found = found.meet(Interval(0.0, inf, is_strict).scaled(float(factor)).plus(self._sum(rest)))
        return found

    def _of_operation(self, node: Node) -> Interval:
        def each() -> Iterable[Interval]:
            return map(self.limits, node.args)

        match node:
            case Size():
                return _size_limits(node.dim)
            case Mul():
                left, right = each()
                return left.power(2) if node.args[0] == node.args[1] else left.times(right)
            case Div():
                top, bottom = each()
                return top.times(bottom.reciprocal())
            case Index() if self._is_psd(node.args[0]) and not node.shape and node.args[1] == node.args[2]:
                return self.limits(node.args[0]).meet(Interval(0.0))
            case Trace() | Diag() if self._is_psd(node.args[0]):
                return Interval(0.0)
            case Index() | Transpose() | Vec() | Reshape() | Mean() | atoms.Max() | atoms.Min():
                return self.limits(node.args[0])
            case Sum():
                return self.limits(node.args[0]).times(self.limits(node.count_reduced))
            case Stack() | Block() | Range():
                return reduce(Interval.hull, each())
            case Compare() | atoms.Softmax():
                return Interval(0.0, 1.0)
            case Abs():
                return self.limits(node.args[0]).absolute()
            case Pos():
                low, high = self.interval(node.args[0])
                return Interval(max(low, 0.0), max(high, 0.0))
            case atoms.Maximum() | atoms.Minimum():
                pick = max if isinstance(node, atoms.Maximum) else min
                return Interval(*map(pick, zip(*(part[:2] for part in each()))))
            case Sqrt():
                return self.limits(node.args[0]).power(0.5)
            case Power() if (exponent := exact(node.args[1])) is not None:
                return self.limits(node.args[0]).power(float(exponent))
            case Power() if Sign.POSITIVE in self.sign(node.args[0]):
                return Interval.of_sign(Sign.POSITIVE)
        return self.limits(node.args[0]).through(INCREASING[type(node)]) if type(node) in INCREASING else ANYTHING

    def structure(self, node: Node) -> str | None:
        """What a matrix was declared to be: symmetric, psd or pd."""
        return self.declared[node.label].structure if isinstance(node, Symbol) and node.label in self.declared else None

    def _is_psd(self, node: Node) -> bool:
        return self.structure(node) in ("psd", "pd")


def _size_limits(dim: Dim) -> Interval:
    if dim.is_Symbol:
        return Interval(1.0)
    if dim.is_Number:
        return Interval(float(dim), float(dim))
    parts = [_size_limits(part) for part in dim.args]
    return (
        parts[0].power(parts[1].low) if dim.is_Pow else reduce(Interval.plus if dim.is_Add else Interval.times, parts)
    )
