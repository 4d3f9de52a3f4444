"""All that binding needs to know of a model, worked out once so that binding itself does no symbolic work."""

import weakref
from collections.abc import Iterator, Mapping
from functools import cache
from math import prod
from typing import NamedTuple

import sympy

from karush.dsl.algebra import Add, Mul, Neg, Outer, Transpose
from karush.dsl.arrays import Eye, Filled, Index, Ones, Range, Rearrangement
from karush.dsl.atoms import Norm, Power, Sqrt
from karush.dsl.constants import Compare
from karush.dsl.nodes import Dim, Node, Number, Size, Symbol, walk
from karush.dsl.problem import Problem


class Length(NamedTuple):
    """A size as a sum of terms, each a whole number times some named sizes."""

    terms: tuple[tuple[int, tuple[str, ...]], ...]
    names: frozenset[str]
    name: str | None  # if it is just a name

    def value(self, sizes: Mapping[str, int]) -> int:
        return sum(factor * prod(sizes[name] for name in names) for factor, names in self.terms)


@cache
def length_of(dim: Dim) -> Length:
    terms = []
    for monomial, factor in sympy.expand(dim).as_coefficients_dict().items():
        powers = monomial.as_powers_dict().items()
        terms.append((int(factor), tuple(base.name for base, power in powers if base.is_Symbol for _ in range(power))))
    names = frozenset(name for _, names in terms for name in names)
    return Length(tuple(terms), names, dim.name if dim.is_Symbol else None)


class Plan:
    def __init__(self, problem: Problem) -> None:
        declarations = (*problem.parameters, *problem.variables)
        self.parameters = {each.symbol.label: each for each in problem.parameters}
        self.symbols = {each.symbol.label: each.symbol for each in declarations}
        self.lengths = {name: tuple(map(length_of, each.symbol.shape)) for name, each in self.parameters.items()}
        self.with_attributes = [d for d in problem.parameters if d.lower or d.upper or d.choices or d.structure]
        self.checks = [(length_of(check.low), length_of(check.high), check) for check in problem.size_checks]

        limits = [bound.value for each in declarations for bound in (each.lower, each.upper) if bound]
        limits += [side for each in problem.constraints if each.comparison in ("<=", ">=") for side in each.sides]
        others = [problem.objective, *(each.default for each in problem.parameters if each.default is not None)]
        others += [side for each in problem.constraints if each.comparison not in ("<=", ">=") for side in each.sides]
        nodes = list(walk(*self.symbols.values(), *others, *limits, *(value for _, value in problem.lets)))

        # Each named size, with a place that uses it.
        self.sizes = {name: node.span for node in nodes[::-1] for dim in _dims(node) for name in length_of(dim).names}
        self.sizes |= {
            name: c.span for low, high, c in self.checks for name in low.names | high.names if name not in self.sizes
        }
        self.accepted = self.parameters.keys() | self.sizes.keys()
        self.required = {
            name for name, each in self.parameters.items() if each.default is None and name not in self.sizes
        }
        self.bounds = self.parameters.keys() - _needed_finite(others, limits)
        self.indexings = [
            node for node in nodes if isinstance(node, Index) and any(isinstance(a, Symbol) for a in node.args[1:])
        ]
        # Arrays that the model itself makes, whose size no data limits.
        made = (
            node
            for node in nodes
            if isinstance(node, Filled | Range | Eye) or isinstance(node, Symbol) and node.variables
        )
        self.made = {
            length_of(node.shape[0] if isinstance(node, Eye) else sympy.Mul(*node.shape)): node for node in made
        }


def _dims(node: Node) -> tuple[Dim, ...]:
    return (
        (node.dim,) if isinstance(node, Size) else node.shape if isinstance(node, Symbol | Filled | Range | Eye) else ()
    )


def _needed_finite(others: list[Node], limits: list[Node]) -> set[str]:
    """The names that are used as more than a bound, the order of a norm, or one side of a filter."""
    pending = [(node, False) for node in others] + [(node, True) for node in limits]
    seen: set[tuple[Node, bool]] = set()
    while pending:
        if (entry := pending.pop()) not in seen:
            seen.add(entry)
            pending += zip(entry[0].args, _may_be_infinite(*entry))
    return {node.label for node, is_limit in seen if isinstance(node, Symbol) and not is_limit}


def _may_be_infinite(node: Node, is_limit: bool) -> Iterator[bool]:
    scales = isinstance(node, Mul | Outer) and any(
        isinstance(a, Ones) or isinstance(a, Number) and a.value for a in node.args
    )
    for place in range(1 if isinstance(node, Norm) else len(node.args)):  # the order of a norm is not looked into
        if isinstance(node, Compare):
            yield True
        else:
            rearranges = isinstance(node, Rearrangement) and place < len(node.operands)
            is_root = isinstance(node, Sqrt | Power) and not place  # the radius of a ball
            yield is_limit and (scales or rearranges or is_root or isinstance(node, Add | Neg | Transpose))


_PLANS: dict[int, Plan] = {}


def plan_of(problem: Problem) -> Plan:
    """Kept by identity, as hashing a Problem would cost as much as binding it."""
    key = id(problem)
    if key not in _PLANS:
        _PLANS[key] = Plan(problem)
        weakref.finalize(problem, _PLANS.pop, key, None)
    return _PLANS[key]
