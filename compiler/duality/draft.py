"""A dual while it is being derived."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from karush.compiler.duality.context import Context
from karush.compiler.duality.equations import on_both_sides, solved, substitution, tidied
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node, Symbol
from karush.dsl.problem import Constraint, Declaration


@dataclass
class Draft:
    """g is the greatest `value` over the `inner` variables, subject to `constraints`."""

    context: Context
    value: Node = ZERO
    constraints: list[Constraint] = field(default_factory=list)
    multipliers: list[Symbol] = field(default_factory=list)
    inner: list[Symbol] = field(default_factory=list)  # brought in by the conjugates
    points: list[Symbol] = field(default_factory=list)  # those of them that stand for points, not slopes
    recovered: dict[Symbol, Node] = field(default_factory=dict)  # in terms of the dual's variables, at the optimum
    meanings: dict[Symbol, Node] = field(default_factory=dict)  # inner variables in terms of the primal's

    @property
    def variables(self) -> list[Symbol]:
        return self.multipliers + self.inner

    def require(self, constraint: Constraint) -> None:
        constraint = tidied(self.context, constraint)
        if constraint not in self.constraints and not self._is_trivial(constraint):
            self.constraints.append(constraint)

    def _is_trivial(self, constraint: Constraint) -> bool:
        below, above = constraint.sides
        slack = self.context.simplify.number(above - below)
        return slack is not None and (slack == 0 or (slack > 0 and constraint.comparison in ("<=", ">=")))

    def recover(self, operand: Node, point: Node) -> None:
        """Note the primal variable that follows from `operand = point`, if one does."""
        for x in self.context.variables:
            if operand.variables == {x.label} and x not in self.recovered and operand.shape == point.shape:
                rule = solved(self.context, operand - point, x)
                if rule is not None:
                    self.recovered[x] = rule

    def rename(self, symbol: Symbol, label: str) -> None:
        new = Symbol(label, symbol.shape, is_variable=True)
        declared = self.context.simplify.declared
        declared[new] = replace(declared.get(symbol, Declaration(symbol)), symbol=new)
        self.context.simplify.forget()
        self.inner.insert(self.inner.index(symbol), new)
        self.eliminate(symbol, new)

    def eliminate(self, symbol: Symbol, value: Node) -> None:
        """Put `value` in the place of a variable, everywhere."""
        put = substitution(self.context, symbol, value)
        before, self.constraints = self.constraints, []
        for constraint in before:
            self.require(on_both_sides(put, constraint))
        self.value = put(self.value)
        self.recovered = {name: put(rule) for name, rule in self.recovered.items()}
        meaning = self.meanings.pop(symbol, None)
        if meaning is not None and isinstance(value, Symbol) and value in self.inner:
            self.meanings.setdefault(value, meaning)
        if symbol in self.multipliers:
            self.multipliers.remove(symbol)
            self.recovered[symbol] = self.context.simplify(value)
        else:
            self.inner.remove(symbol)
