"""A whole model, typed: its declarations, objective and constraints."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from karush.dsl.nodes import Dim, Node, Number, Shape, Symbol
from karush.errors import Span

Comparison: TypeAlias = Literal["<=", ">=", "=", "<<", ">>"]


class Bound(NamedTuple):
    value: Node
    strict: bool = False


@dataclass(frozen=True)
class Declaration:
    symbol: Symbol
    lower: Bound | None = None
    upper: Bound | None = None
    choices: tuple[float, ...] = ()
    structure: Literal["symmetric", "psd", "pd"] | None = None
    default: Node | None = None
    inferred: bool = field(default=False, compare=False)
    # A parameter's range can be closed at infinity, as in `>= -inf` and `in [0, inf]`. It may then be an infinite cost.
    reaches_minus_inf: bool = False
    reaches_inf: bool = False


@dataclass(frozen=True)
class Constraint:
    """One relation; a chain is two. The sides have one shape, or one is a scalar."""

    lhs: Node
    comparison: Comparison
    rhs: Node
    label: str = ""  # the multiplier's name: the user's, or lambda_k, nu_k, lower_x, upper_x, psd_X
    labelled: bool = field(default=False, compare=False)  # whether the user chose it
    # Where `for` gives more axes than a matrix has, the shape (row-major) in which the multiplier is reported.
    reported_shape: Shape | None = field(default=None, compare=False)
    span: Span | None = field(default=None, compare=False)

    @property
    def shape(self) -> Shape:
        return self.lhs.shape or self.rhs.shape

    @property
    def sides(self) -> tuple[Node, Node]:
        """(a, b) such that the Lagrangian holds multiplier . (a - b)."""
        return (self.rhs, self.lhs) if self.comparison in (">=", ">>") else (self.lhs, self.rhs)


class SizeCheck(NamedTuple):
    """`low <= high` (or `=`) between sizes that only the data can settle."""

    low: Dim
    high: Dim
    equal: bool
    complaint: str
    span: Span | None


@dataclass(frozen=True)
class Problem:
    sense: Literal["minimize", "maximize"]
    objective: Node
    parameters: tuple[Declaration, ...]
    variables: tuple[Declaration, ...]
    constraints: tuple[Constraint, ...] = ()
    # Lets are already inlined in the expressions; they are kept for `sol[name]` and for printing.
    lets: tuple[tuple[str, Node], ...] = ()
    size_checks: tuple[SizeCheck, ...] = field(default=(), compare=False)

    @property
    def minimand(self) -> Node:
        return self.objective if self.sense == "minimize" else -self.objective

    @property
    def all_constraints(self) -> tuple[Constraint, ...]:
        """The written constraints, then those that the variables' attributes stand for."""
        found = list(self.constraints)
        for declared in self.variables:
            x = declared.symbol
            if declared.lower:
                found.append(Constraint(x, ">=", declared.lower.value, f"lower_{x.label}", span=x.span))
            if declared.upper:
                found.append(Constraint(x, "<=", declared.upper.value, f"upper_{x.label}", span=x.span))
            if declared.structure in ("psd", "pd"):
                found.append(Constraint(x, ">>", Number(0), f"psd_{x.label}", span=x.span))
        return tuple(found)
