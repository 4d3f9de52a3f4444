"""What a person does to a dual once it is derived: each rule removes one variable and keeps the optimal value."""

from __future__ import annotations

from dataclasses import replace

from karush.compiler.duality.context import SLOPE_LETTERS, Context
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import at_zero, balanced, holds, isolated, mentions, solved, unknowns_first
from karush.compiler.simplify.terms import Term, build
from karush.dsl.algebra import Dot, Sum, spread
from karush.dsl.arrays import Stack
from karush.dsl.atoms import Exp, Log, LogSumExp, Norm
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node, Symbol, substitute, walk
from karush.dsl.problem import Constraint
from karush.dsl.properties import Sign


def tidy(draft: Draft, keep_multipliers: bool) -> None:
    """The last variable of a dual stays, since a model needs one."""

    def step() -> bool:
        if not keep_multipliers and len(draft.variables) < 2:
            return False
        candidates = list(reversed(draft.inner if keep_multipliers else draft.variables))
        rules = (
            _solve_for_free,
            _drop_slack,
            _solve_for,
            _solve_for_pieces,
            _drop_idle,
            _lower_to_floor,
            _close_chain,
            _normalise_exponentials,
        )
        return any(rule(draft, symbol) for rule in rules for symbol in candidates)

    names = [symbol.label for symbol in draft.inner]
    while step():
        pass
    _reuse_names(draft, names)


def _reuse_names(draft: Draft, names: list[str]) -> None:
    """If u has gone, v becomes u."""
    for symbol in list(draft.inner):
        spare = set(names) - {other.label for other in draft.inner}
        letters = SLOPE_LETTERS.upper() if symbol.rank == 2 else SLOPE_LETTERS
        better = next((letter for letter in letters if letter in spare or letter == symbol.label), symbol.label)
        if better != symbol.label and symbol.label in names and len(symbol.label) == 1 and symbol not in draft.points:
            draft.rename(symbol, better)


def _solve_for(draft: Draft, symbol: Symbol) -> bool:
    """X' u + v = 0 gives v."""
    context = draft.context
    if symbol not in draft.inner:
        return False
    for constraint in draft.constraints:
        if constraint.comparison == "=" and mentions(constraint, symbol):
            value = solved(context, constraint.lhs - constraint.rhs, symbol)
            if value is not None and (
                context.simplify.is_symmetric(value) or not context.simplify.is_declared_symmetric(symbol)
            ):
                draft.constraints.remove(constraint)
                draft.eliminate(symbol, value)
                return True
    return False


def _solve_for_pieces(draft: Draft, symbol: Symbol) -> bool:
    """X' u + [v; z] = 0 gives v and z, as slices."""
    for constraint in draft.constraints:
        difference = constraint.lhs - constraint.rhs
        stack = next((node for node in walk(difference) if isinstance(node, Stack) and symbol in node.args), None)
        if constraint.comparison != "=" or stack is None:
            continue
        pieces = [piece for piece in draft.inner if piece in stack.args]
        whole = Symbol("(stack)", stack.shape, is_variable=True)
        value = solved(draft.context, substitute(difference, {stack: whole}), whole)
        if value is None or value.variables & stack.variables:
            continue
        if len(pieces) == len(stack.args) < len(draft.variables):
            draft.constraints.remove(constraint)
            for piece in pieces:
                draft.eliminate(piece, stack.pullback(stack.args.index(piece), value))
            return True
    return False


def _solve_for_free(draft: Draft, symbol: Symbol) -> bool:
    """A variable with limits of its own is better kept, since they would turn into general constraints."""
    is_limited = any(c.comparison != "=" and mentions(c, symbol) for c in draft.constraints)
    return not is_limited and not _is_shifted_slack(draft, symbol) and _solve_for(draft, symbol)


def _is_shifted_slack(draft: Draft, symbol: Symbol) -> bool:
    """Whether some equation reads v = l + slack. That is the bound v >= l, and l may be infinite."""
    for constraint in draft.constraints:
        others = [other for other in draft.multipliers if mentions(constraint, other)]
        difference = constraint.lhs - constraint.rhs
        if (
            constraint.comparison == "="
            and len(others) == 1
            and difference.variables == {symbol.label, others[0].label}
        ):
            is_slack = others[0].label not in draft.value.variables and _besides_sign(draft, others[0])[0]
            if is_slack and draft.context.simplify.terms(at_zero(difference, symbol, others[0])):
                return True
    return False


def _besides_sign(draft: Draft, symbol: Symbol) -> tuple[Constraint | None, Constraint | None]:
    """The constraint that the variable is not negative, and the one other that it is in; None where there is none."""
    involved = [constraint for constraint in draft.constraints if mentions(constraint, symbol)]
    sign = next((c for c in involved if c.lhs == symbol and c.rhs == ZERO and c.comparison in (">=", ">>")), None)
    others = [constraint for constraint in involved if constraint is not sign]
    return sign, others[0] if len(others) == 1 else None


def _drop_slack(draft: Draft, symbol: Symbol) -> bool:
    """alpha + mu = C with mu >= 0 is alpha <= C."""
    context, (sign, equation) = draft.context, _besides_sign(draft, symbol)
    if not sign or not equation or equation.comparison != "=" or symbol.label in draft.value.variables:
        return False
    difference = equation.lhs - equation.rhs
    value, parts = solved(context, difference, symbol), isolated(context, difference, symbol)
    if (
        value is None
        or parts is None
        or (context.simplify.is_declared_symmetric(symbol) and not context.simplify.is_symmetric(value))
    ):
        return False
    inequality = unknowns_first(balanced(context, value, sign.comparison))
    # The primal variable is the new multiplier only if the slack was that of its own sign constraint.
    if parts[0] == Term() and not (isinstance(inequality.lhs, Symbol) and inequality.rhs.is_constant):
        inequality = replace(inequality, label=equation.label, labelled=equation.labelled)
    draft.constraints = [inequality if c is equation else c for c in draft.constraints if c is not sign]
    draft.eliminate(symbol, value)
    return True


def _drop_idle(draft: Draft, symbol: Symbol) -> bool:
    """A variable that only makes one inequality harder to meet may as well be zero."""
    sign, other = _besides_sign(draft, symbol)
    if not sign or not other or other.comparison not in ("<=", ">=") or symbol.label in draft.value.variables:
        return False
    parts = isolated(draft.context, other.sides[0] - other.sides[1], symbol)
    if sign.comparison != ">=" or not parts or Sign.POSITIVE not in draft.context.sign(build((parts[0],))):
        return False
    draft.eliminate(symbol, spread(ZERO, symbol.shape))
    return True


def _lower_to_floor(draft: Draft, symbol: Symbol) -> bool:
    """A variable that only costs, and has one thing to stay above, equals that if it cannot be negative, as ||v||."""
    context, (sign, floor) = draft.context, _besides_sign(draft, symbol)
    if not floor or floor.label or floor.comparison != "<=" or floor.rhs != symbol or floor.lhs.shape != symbol.shape:
        return False
    has_sign = Sign.NONNEGATIVE in context.sign(floor.lhs) or Constraint(floor.lhs, ">=", ZERO) in draft.constraints
    if symbol.label in floor.lhs.variables or not has_sign:
        return False
    spellings = (context.simplify.terms(draft.value), context.simplify.expander.terms(draft.value))
    costs = ([term for term in terms if holds(term, symbol)] for terms in spellings)
    if not any(len(cost) == 1 and cost[0].coefficient < 0 and _is_plain_cost(cost[0], symbol) for cost in costs):
        return False
    draft.constraints = [c for c in draft.constraints if c is not floor and c is not sign]
    draft.eliminate(symbol, floor.lhs)
    return True


def _close_chain(draft: Draft, symbol: Symbol) -> bool:
    """h <= t and t <= c, with t nowhere else, is h <= c."""
    involved = [constraint for constraint in draft.constraints if mentions(constraint, symbol)]
    involved.sort(key=lambda constraint: constraint.lhs == symbol)
    if len(involved) != 2 or symbol not in draft.inner or symbol.label in draft.value.variables:
        return False
    floor, cap = involved
    if (floor.rhs, cap.lhs) != (symbol, symbol) or symbol.label in floor.lhs.variables or cap.rhs.variables:
        return False
    if floor.comparison != "<=" or cap.comparison != "<=" or cap.rhs.shape not in ((), symbol.shape):
        return False
    draft.eliminate(symbol, spread(cap.rhs, symbol.shape))
    return True


def _is_plain_cost(term: Term, symbol: Symbol) -> bool:
    """c t, c sum(t), c' t, c t^2 or c ||t||^2."""
    moving = term.split(lambda factor: factor.is_constant)[1]
    if moving.factors in (((symbol, 2),), ((Norm(symbol, 2), 2),)):
        return True
    own = moving.single
    if isinstance(own, Sum | Dot):
        return own.args[-1] == symbol and all(arg.is_constant for arg in own.args[:-1])
    return own == symbol


def _normalise_exponentials(draft: Draft, symbol: Symbol) -> bool:
    """Over a free scalar t, the least of c t + k sum(exp(z - t)) is a log-sum-exp of z."""
    context = draft.context
    if symbol.shape or any(mentions(constraint, symbol) for constraint in draft.constraints):
        return False
    terms = context.simplify.expander.terms(-draft.value)
    parts = [term.split(lambda factor: factor.is_constant) for term in terms if holds(term, symbol)]
    parts.sort(key=lambda part: part[1].single != symbol)
    if len(parts) != 2 or parts[0][1].single != symbol or not (summed := parts[1][1].single):
        return False
    exponent = _exponent(context, summed, symbol)
    if exponent is None or any(Sign.POSITIVE not in context.sign(build((scale,))) for scale, _ in parts):
        return False
    c, k = (build((scale,)) for scale, _ in parts)
    moving = build(tuple(t for t in context.simplify.terms(exponent) if any(f.shape for f, _ in t.factors)))
    if not moving.shape:
        return False
    best = LogSumExp(moving) + context.simplify.bare(exponent - moving) + Log(k / c)
    draft.value = -(build(tuple(term for term in terms if not holds(term, symbol))) + c * (symbol + 1))
    draft.eliminate(symbol, context.simplify(best))
    return True


def _exponent(context: Context, summed: Node, symbol: Symbol) -> Node | None:
    """z, for sum(exp(z - t)) or for q' exp(z - t) with q > 0."""
    if not isinstance(summed, Sum | Dot) or summed.name == "mean" or not isinstance(summed.args[-1], Exp):
        return None
    exponent = context.simplify.expander(summed.args[-1].args[0] + symbol)
    if isinstance(summed, Dot):
        if summed.args[0].variables or Sign.POSITIVE not in context.sign(summed.args[0]):
            return None
        exponent += Log(summed.args[0])
    return None if symbol.label in exponent.variables else exponent
