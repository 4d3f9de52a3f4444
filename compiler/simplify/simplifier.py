"""Brings an expression to the normal form from the leaves up, and takes common factors out of its sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property, lru_cache

from karush.compiler.simplify.functions import FUNCTION_RULES, entrywise
from karush.compiler.simplify.linear import LINEAR_RULES
from karush.compiler.simplify.stacks import merged_stacks
from karush.compiler.simplify.terms import Term, Terms, build, combined, exact, opaque, scaled
from karush.dsl.algebra import Add, Bilinear, Div, Dot, Linear, MatMul, Mul, Neg, Sum
from karush.dsl.arrays import Ones, Trace, Zeros
from karush.dsl.atoms import Abs, Pos, Power, Sqrt
from karush.dsl.atoms.base import Entrywise
from karush.dsl.atoms.derivatives import Step
from karush.dsl.nodes import Node, Number, Size, Symbol
from karush.dsl.problem import Declaration
from karush.dsl.properties import Sign

# Multiplying out stops here, so that its cost stays in proportion to the model's text.
MOST_TERMS = 64
LARGEST_POWER = 8
LARGEST_BITS = 256


@lru_cache(maxsize=4096)
def size_of(node: Node) -> int:
    """How much there is to read. Signs are free."""
    return (not isinstance(node, Neg)) + sum(map(size_of, node.args))


@lru_cache(maxsize=4096)
def _count_names(node: Node) -> int:
    return isinstance(node, Symbol) + sum(map(_count_names, node.args))


class Simplifier:
    """With `distribute`, it multiplies sums out rather than taking factors out of them."""

    def __init__(self, declarations: Iterable[Declaration] = (), distribute: bool = False) -> None:
        self.declared: dict[Node, Declaration] = {declared.symbol: declared for declared in declarations}
        self.distribute = distribute
        self._terms: dict[Node, Terms] = {}

    def __call__(self, node: Node) -> Node:
        return build(self.terms(node), node.shape)

    def forget(self) -> None:
        """Call it when the declaration of a name that has been seen changes."""
        self._terms.clear()
        self.__dict__.pop("expander", None)

    def bare(self, node: Node) -> Node:
        """For a place where scalars broadcast: c rather than c ones(n)."""
        return build(self.terms(node))

    @cached_property
    def expander(self) -> Simplifier:
        expander = Simplifier(distribute=True)
        expander.declared = self.declared
        return expander

    def shortest(self, node: Node) -> Node:
        """The shorter of the tidied expression and the same multiplied out and gathered again."""
        return min(self(self.expander(node)), self(node), key=size_of)

    def plainest(self, node: Node) -> Node:
        """As `shortest`, but brackets stay unless fewer names are left without them."""
        return min(self(node), self(self.expander(node)), key=_count_names)

    def sign(self, node: Node) -> Sign:
        """What the declarations alone show."""
        if isinstance(node, Number):
            return Sign.POSITIVE if node.value > 0 else Sign.NEGATIVE if node.value < 0 else Sign.ZERO
        if isinstance(node, Size):
            return Sign.POSITIVE if node.dim.is_positive else Sign.UNKNOWN
        lower = self.declared[node].lower if node in self.declared else None
        if lower and Sign.NONNEGATIVE in self.sign(lower.value):
            return Sign.POSITIVE if lower.strict and node.is_constant else self.sign(lower.value) & Sign.POSITIVE
        return node.sign(self)

    def interval(self, node: Node) -> tuple[float, float]:
        if isinstance(node, Number):
            return float(node.value), float(node.value)
        return 0.0 if Sign.NONNEGATIVE in self.sign(node) else -math.inf, math.inf

    def is_unit(self, node: Node) -> bool:
        """Whether every entry is 1 or -1."""
        choices = self.declared[node].choices if node in self.declared else ()
        return bool(choices) and all(abs(choice) == 1 for choice in choices)

    def is_declared_symmetric(self, symbol: Node) -> bool:
        declared = self.declared.get(symbol)
        return bool(declared and declared.structure)

    def is_symmetric(self, node: Node) -> bool:
        """Whether a scalar or a square matrix is shown to equal its transpose."""
        if node.rank != 2 or node.shape[0] != node.shape[1]:
            return not node.shape
        return not self.expander.terms(node - node.T)

    def symmetric_part(self, node: Node) -> Node:
        """(M + M') / 2, leaving alone the terms that are symmetric already."""
        if self.is_symmetric(node):
            return node
        terms = [build((term,), node.shape) for term in self.terms(node)]
        kept = list(filter(self.is_symmetric, terms))
        others = Add(*(term for term in terms if term not in kept))
        return self(Add(*kept, self.shortest((others + others.T) / 2)))

    def terms(self, node: Node) -> Terms:
        if node not in self._terms:
            self._terms[node] = self._normal_form(node)
        return self._terms[node]

    def _normal_form(self, node: Node) -> Terms:
        match node:
            case Number() if isinstance(node.value, Fraction) or math.isfinite(node.value):
                return combined([Term(exact(node.value))])
            case Size() if node.dim.is_Integer:
                return self.terms(Number(int(node.dim)))
            case Ones():
                return (Term(),)
            case Zeros():
                return ()
            case Add():
                return self.total([term for arg in node.args for term in self.terms(arg)])
            case Neg():
                return self.total(term.scaled(-1) for term in self.terms(node.args[0]))
            case Mul():
                return self.product(*map(self.terms, node.args))
            case Div():
                return self.product(self.terms(node.args[0]), self.power(self.terms(node.args[1]), -1))
            case Power() if (k := self.number(node.args[1])) is not None and k.denominator == 1:
                if abs(k) <= LARGEST_POWER:
                    return self.power(self.terms(node.args[0]), int(k))
        return self._operation(node) if node.args else opaque(node)

    def _operation(self, node: Node) -> Terms:
        if isinstance(node, Bilinear):
            left, right = node.args
            return self.through(left, lambda a: self.through(right, lambda b: self._applied(node.rebuilt(a, b))))
        if isinstance(node, Linear) and node.arity == 1:
            return self.through(node.args[0], lambda a: self._applied(node.rebuilt(a, *node.args[1:])))
        if isinstance(node, Entrywise):
            return self._applied(entrywise(self, node))
        return self._applied(node.rebuilt(*map(self, node.args)))

    def _applied(self, node: Node) -> Terms:
        """The terms of an operation whose arguments are already tidy."""
        kind = type(node).__name__
        rule = LINEAR_RULES.get(kind) or FUNCTION_RULES.get(kind)
        better = rule(self, node) if rule else None
        return opaque(node) if better is None else self.terms(better)

    def number(self, node: Node) -> Fraction | None:
        """The value of every entry, if that is one known number."""
        terms = self.terms(node)
        return None if any(term.factors for term in terms) else sum((t.coefficient for t in terms), Fraction(0))

    def through(self, operand: Node, operation: Callable[[Node], Terms]) -> Terms:
        """A linear operation on `operand`, with the scalar factors left outside."""
        found: list[Term] = []
        for term in self._parts(self.terms(operand)):
            scalar, array = term.scalar_and_array()
            found += self.product((scalar,), operation(build((array,), operand.shape)))
        return self.total(found)

    def _parts(self, terms: Terms) -> Terms:
        return terms if len(terms) < 2 or (self.distribute and len(terms) <= MOST_TERMS) else (self.factored(terms),)

    def factored(self, terms: Terms) -> Term:
        """A sum as one term, with what its terms share taken outside."""
        if len(terms) < 2:
            return terms[0] if terms else Term(Fraction(0))
        sizes = {abs(term.coefficient) for term in terms}
        shared = tuple(f for f in terms[0].factors if not f[0].shape and all(f in term.factors for term in terms))
        common = Term(sizes.pop() if len(sizes) == 1 else Fraction(1), shared)
        common = common.scaled(-1 if self._is_backwards(terms) else 1)
        return common.times(opaque(build(scaled(terms, common.raised(-1))))[0])

    def _is_backwards(self, terms: Terms) -> bool:
        """Whether the sum reads better negated: -a - b, or beta - alpha where alpha is declared first."""
        order = [symbol for symbol in self.declared if symbol.variables]
        if all(term.single in order for term in terms):
            return min(terms, key=lambda term: order.index(term.factors[0][0])).coefficient < 0
        return all(term.coefficient < 0 for term in terms)

    def product(self, left: Terms, right: Terms) -> Terms:
        if not self.distribute or len(left) * len(right) > MOST_TERMS:
            left, right = (self.factored(left),), (self.factored(right),)
        return self.total(self._reduced(a.times(b)) for a in left for b in right)

    def power(self, terms: Terms, exponent: int) -> Terms:
        base = self.factored(terms)
        bits = max(base.coefficient.numerator.bit_length(), base.coefficient.denominator.bit_length())
        if (not base.coefficient and exponent < 0) or (bits > LARGEST_BITS and exponent != -1):
            return opaque(Power(build(terms), exponent))
        return self.total([self._reduced(base.raised(exponent)) if exponent else Term()])

    def _reduced(self, term: Term) -> Term:
        """y .* y = 1 for labels, |x|^2 = x^2, sqrt(c)^2 = c for data, and a step is 0 or 1."""
        result = Term(term.coefficient)
        hinges = {factor.args[0] for factor, k in term.factors if isinstance(factor, Pos) and k > 0}
        gates = {factor.args[0] for factor, k in term.factors if isinstance(factor, Step) and k > 0}
        for factor, k in term.factors:
            if isinstance(factor, Power | Sqrt) and isinstance(hinge := factor.args[0], Pos) and hinge.args[0] in gates:
                factor = self._off_zero(factor, k)
            if isinstance(factor, Step) and k > 0:
                k = int(factor.args[0] not in hinges)
            if self.is_unit(factor):
                k %= 2
            if factor.name == "sqrt" and factor.is_constant and k % 2 == 0:
                result = result.times(self.factored(self.terms(factor.args[0])).raised(k // 2))
            elif isinstance(factor, Abs) and k % 2 == 0:
                result = result.times(self.factored(self.terms(factor.args[0])).raised(k))
            elif k:
                result = result.times(Term(factors=((factor, k),)))
        return result

    def _off_zero(self, power: Node, k: int) -> Node:
        """Under step(z), pos(z)^p is |z|^p, which does not divide by zero where the step is zero."""
        p = self.number(power.args[1]) if power.args[1:] else Fraction(1, 2)
        return power if p is not None and p * k > 0 else power.rebuilt(Abs(*power.args[0].args), *power.args[1:])

    def total(self, terms: Iterable[Term]) -> Terms:
        found = combined(part for term in terms for part in self._opened(term))
        if len(found) < 2:
            return found
        found = merged_stacks(self, found)
        return found if self.distribute else self._gathered(self._cancelled(found))

    def _opened(self, term: Term) -> Terms:
        """-(a - b) is b - a."""
        if isinstance(term.single, Add) and abs(term.coefficient) == 1:
            return scaled(self.terms(term.single), Term(term.coefficient))
        return (term,)

    def _cancelled(self, terms: Terms) -> Terms:
        """Open the brackets of 2 (a - b) + b, where terms then meet."""
        for position, term in enumerate(terms):
            if isinstance(term.single, Add):
                inner = scaled(self.terms(term.single), Term(term.coefficient))
                if {part.key for part in inner} & {other.key for other in terms}:
                    return self._cancelled(combined(terms[:position] + inner + terms[position + 1 :]))
        return terms

    def _gathered(self, terms: Terms) -> Terms:
        """X' a - X' b is X' (a - b)."""
        groups: dict[tuple[type[Node], Node | None, object], list[tuple[Term, Node]]] = {}
        for term in terms:
            scale, rest = term.split(lambda factor: factor.is_constant and not factor.shape)
            for kind, common, inner in _views(rest):
                key = (kind, common, (inner.shape, scale.key, abs(scale.coefficient)))
                if all(member is not term for member, _ in groups.setdefault(key, [])):
                    groups[key].append((term, inner))
        for (kind, common, _), members in groups.items():
            if len(members) > 1:
                first = members[0][0]
                signed = (inner if term.coefficient == first.coefficient else Neg(inner) for term, inner in members)
                scale = first.split(lambda factor: factor.is_constant and not factor.shape)[0]
                whole = self.terms(kind(Add(*signed)) if common is None else kind(common, Add(*signed)))
                merged = self.product((scale,), whole)
                gone = [term for term, _ in members]
                kept = [
                    part for term in terms for part in (merged if term is first else () if term in gone else [term])
                ]
                return self.total(kept) if len(kept) < len(terms) else terms
        return terms


def _views(term: Term) -> Iterator[tuple[type[Node], Node | None, Node]]:
    """The ways to read a term as operation(common, inner)."""
    node = term.single
    if isinstance(node, Sum | Trace) and node.name != "mean" and not node.options.get("axis"):
        yield type(node), None, node.args[0]
    if isinstance(node, MatMul | Dot) and node.args[0].is_constant:
        yield type(node), node.args[0], node.args[1]
    if isinstance(node, Dot) and node.args[0].is_constant:
        yield Dot, node.args[1], node.args[0]
    data, rest = term.split(lambda factor: factor.is_constant)
    if data.factors and any(factor.shape for factor, _ in rest.factors):
        yield Mul, build((data,)), build((rest,))
