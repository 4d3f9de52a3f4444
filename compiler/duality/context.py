"""What every derivation of one model shares: its multipliers, a simplifier and a supply of unused names."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from karush.compiler.convexity import Analysis
from karush.compiler.rewriting.forms import size_names
from karush.compiler.simplify import Simplifier
from karush.dsl.atoms import Atom, Entrywise, Reduction, derivatives
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import FUNCTIONS, Node, Shape, Symbol, walk
from karush.dsl.problem import Bound, Constraint, Declaration, Problem
from karush.dsl.properties import Sign

SLOPE_LETTERS = "uvzrqh"

_WORDS = (
    "parameter parameters variable variables let minimize minimise maximize maximise argmin argmax subject to over "
    "for if in and symmetric psd pd default where rows cols inf norm range"
)


class Multiplier(NamedTuple):
    symbol: Symbol
    constraint: Constraint  # as the analysis rewrote it
    written: Constraint

    @property
    def is_semidefinite(self) -> bool:
        return is_semidefinite(self.constraint)

    @property
    def sign_constraint(self) -> Constraint | None:
        if self.constraint.comparison == "=":
            return None
        return Constraint(self.symbol, ">>" if self.is_semidefinite else ">=", ZERO)


def is_semidefinite(constraint: Constraint) -> bool:
    return constraint.comparison in ("<<", ">>") and len(constraint.shape) == 2


def is_usable_name(name: str) -> bool:
    """A dual may call any function but those in which only derivatives are written."""
    is_called = name in FUNCTIONS and FUNCTIONS[name].__module__ != derivatives.__name__
    return not is_called and name not in _WORDS.split()


def is_default_label(name: str) -> bool:
    return bool(re.fullmatch(r"(lambda|nu)_\d+|(lower|upper|psd)_.*", name))


class Context:
    """Names are handed out for good, so each derivation takes a context of its own."""

    def __init__(self, written: Problem, analysis: Analysis) -> None:
        self.written, self.problem, self.facts = written, analysis.problem, analysis.facts
        self.simplify = Simplifier((*written.parameters, *written.variables))
        self.is_convex = analysis.is_convex
        self.lets = lets_of(written, self.simplify)
        self.variables = [declared.symbol for declared in written.variables]
        self.names = names_in(roots_in(written)) | dict(written.lets).keys()
        labels = {constraint.label for constraint in written.all_constraints}
        free = {label for label in labels - self.names if is_usable_name(label)}
        self.names |= labels
        self.multipliers = [
            self._multiplier(new, old, old.label if old.label in free else self.fresh_name(f"{old.label}_dual"))
            for new, old in zip(self.problem.all_constraints, written.all_constraints)
        ]
        # Domains that rewriting took out of the expressions, such as x >= 0 for sqrt(x)^2.
        self.implied = [self._multiplier(c, c, self.fresh_name("kappa")) for c in analysis.implied]

    @property
    def multiplier_names(self) -> set[str]:
        return {multiplier.symbol.label for multiplier in self.multipliers}

    def _multiplier(self, constraint: Constraint, written: Constraint, name: str) -> Multiplier:
        symbol = Symbol(name, constraint.shape, is_variable=True)
        if is_semidefinite(constraint):
            self.declare(symbol, structure="symmetric")
        elif constraint.comparison != "=":
            self.declare(symbol, lower=Bound(ZERO))
        return Multiplier(symbol, constraint, written)

    def declare(self, symbol: Symbol, **attributes: Any) -> None:
        declared = self.simplify.declared
        declared[symbol] = replace(declared.get(symbol, Declaration(symbol)), **attributes)

    def fresh_name(self, *wishes: str) -> str:
        numbered = (f"{wishes[0]}{k}" for k in count(2))
        name = next(n for names in (wishes, numbered) for n in names if n not in self.names and is_usable_name(n))
        self.names.add(name)
        return name

    def fresh(self, shape: Shape, letters: str, symmetric: bool = False) -> Symbol:
        """A new variable named by the first free one of `letters`, a capital for a matrix."""
        symbol = Symbol(self.fresh_name(*(letters.upper() if len(shape) == 2 else letters)), shape, is_variable=True)
        if symmetric:
            self.declare(symbol, structure="symmetric")
        return symbol

    def sign(self, node: Node) -> Sign:
        """What the analysis knows of the data, and the declarations of the unknowns."""
        if node.is_constant:
            return self.facts.sign(node) | self.simplify.sign(node)
        return self.simplify.sign(node) if isinstance(node, Symbol) else node.sign(self)

    def interval(self, node: Node) -> tuple[float, float]:
        return (self.facts if node.is_constant else self.simplify).interval(node)

    def has_symmetric_slope(self, atom: Atom, index: int, weight: Node) -> bool:
        """Whether the slope in one operand can be taken symmetric: transposing everything changes nothing."""
        if index in getattr(atom, "symmetric_operands", ()):
            return True
        is_mirrored = isinstance(atom, Entrywise) or (isinstance(atom, Reduction) and not atom.axis)
        return is_mirrored and atom.args[index].rank == 2 and all(map(self.simplify.is_symmetric, (*atom.args, weight)))


def lets_of(problem: Problem, simplify: Simplifier) -> tuple[tuple[str, Node], ...]:
    """Each as written and as tidied, so that either prints by its name."""
    return (*problem.lets, *((name, simplify(value)) for name, value in problem.lets))


def roots_in(problem: Problem) -> list[Node]:
    symbols = [declared.symbol for declared in (*problem.parameters, *problem.variables)]
    return [problem.objective, *(side for constraint in problem.constraints for side in constraint.sides), *symbols]


def names_in(roots: list[Node]) -> set[str]:
    """Of symbols and sizes."""
    return {name for root in roots for name in size_names(root)} | {
        node.label for node in walk(*roots) if isinstance(node, Symbol)
    }
