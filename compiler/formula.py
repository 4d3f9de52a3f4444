"""A derived expression as the user meets it: it prints as .cvx and as LaTeX, and it is a NumPy callable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from karush.compiler.binding import as_arrays, bind
from karush.compiler.evaluate import Evaluator
from karush.compiler.ordering import in_cheap_order
from karush.compiler.rewriting.forms import size_names
from karush.compiler.room import CarefulEvaluator
from karush.compiler.sympy_form import to_sympy
from karush.dsl.algebra import Add
from karush.dsl.nodes import Node, Size, Symbol, walk
from karush.dsl.printing import to_latex, to_text
from karush.dsl.problem import Declaration, Problem
from karush.dsl.runtime import dense
from karush.errors import DataError


class Formula:
    """`data` is what the model already holds, and a call can add to it. Parts equal to `lets` print by name."""

    def __init__(
        self, node: Node, problem: Problem, data: Mapping[str, Any] | None = None, lets: Iterable[tuple[str, Node]] = ()
    ) -> None:
        self.node, self.problem, self.data, self.lets = node, problem, dict(data or {}), tuple(lets)

    def __str__(self) -> str:
        return to_text(self.node, self.lets)

    __repr__ = __str__

    def latex(self) -> str:
        return to_latex(self.node, self.lets)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    @cached_property
    def sympy(self) -> Any:
        """The same as a SymPy expression, in which vectors are columns."""
        return to_sympy(self.node)

    def __call__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
        """A float or a NumPy array, for values of the names that the formula uses."""
        if values is not None and not isinstance(values, Mapping):
            hint = 'Name each value, as in formula({"w": w, "X": X}) or formula(w=w, X=X).'
            raise DataError(f"A formula takes a mapping from names to values, not {type(values).__name__}.", hint=hint)
        evaluate = evaluator_for([self.node], self.problem, self.data | as_arrays({**(values or {}), **named}))
        value = dense(evaluate(in_cheap_order(self.node)))
        return np.array(value, dtype=float) if self.node.shape else float(value)


def evaluator_for(nodes: Iterable[Node], problem: Problem, arrays: Mapping[str, Any]) -> Evaluator:
    """Bind just what these expressions need. A value for another of the model's names only lends its sizes."""
    nodes = list(nodes)
    symbols = [*(each.symbol for each in problem.variables), *_symbols(nodes)]
    declared = {symbol.label: Declaration(Symbol(symbol.label, symbol.shape, span=symbol.span)) for symbol in symbols}
    declared |= {each.symbol.label: each for each in problem.parameters}
    needed = _needed(nodes, declared, arrays)
    kept = tuple(
        each if name in needed else Declaration(each.symbol)
        for name, each in declared.items()
        if name in needed or name in arrays
    )
    sizes = set().union(*map(size_names, [*nodes, *(each.symbol for each in kept)]))
    _refuse_unknown(arrays, problem, {*declared, *sizes})
    given = {name: value for name, value in arrays.items() if name in declared or name in sizes}
    checks = tuple(c for c in problem.size_checks if {size.name for size in (c.low - c.high).free_symbols} <= sizes)
    anchor = Add(0, *map(Size, dict.fromkeys(_dims(nodes))))  # so that every size in use must be found
    return CarefulEvaluator(bind(Problem("minimize", anchor, kept, (), size_checks=checks), given))


def _symbols(nodes: Iterable[Node]) -> list[Symbol]:
    return [part for part in walk(*nodes) if isinstance(part, Symbol)]


def _dims(nodes: Iterable[Node]) -> Iterator[Any]:
    for part in walk(*nodes):
        yield from (part.dim,) if isinstance(part, Size) else part.shape


def _needed(nodes: list[Node], declared: Mapping[str, Declaration], arrays: Mapping[str, Any]) -> set[str]:
    """The names in the expressions, and in the attributes of those."""
    needed: set[str] = set()
    while nodes:
        fresh = {symbol.label for symbol in _symbols(nodes)} - needed
        needed |= fresh
        nodes = [bound.value for name in fresh for bound in (declared[name].lower, declared[name].upper) if bound]
        nodes += [default for name in fresh - arrays.keys() if (default := declared[name].default) is not None]
    return needed


def _refuse_unknown(arrays: Mapping[str, Any], problem: Problem, names: set[str]) -> None:
    """A misspelt name must not leave a default in force."""
    symbols = [each.symbol for each in (*problem.parameters, *problem.variables)]
    known = names.union(*map(size_names, [problem.objective, *symbols]))
    known |= {name for name, _ in problem.lets} | {constraint.label for constraint in problem.all_constraints}
    if unknown := [name for name in arrays if name not in known]:
        listed = ", ".join(symbol.label for symbol in symbols)
        raise DataError(f"The model has no {', '.join(unknown)}.", hint=f"Its names are {listed}.")
