"""Rules that give one atom its plainest spelling."""

from __future__ import annotations

from fractions import Fraction

from karush.compiler.rewriting.forms import exact, linear_form, negated, weighted
from karush.compiler.rewriting.rules import Context, Stage, rule
from karush.dsl.algebra import Div, Sum
from karush.dsl.arrays import Block, Stack
from karush.dsl.atoms import Abs, AbsPower, Atom, Det, Exp, Log, Maximum, Norm, Pos, Power, RootDet, Sqrt
from karush.dsl.nodes import Node, Number, Size
from karush.dsl.properties import Sign


def absolute_power(base: Node, power: Node) -> Node:
    value = exact(power)
    return Abs(base) if value == 1 else Power(base, 2) if value == 2 else AbsPower(base, power)


@rule("the argument's sign decides", Atom, stage=Stage.ALWAYS)
def by_the_atom(node: Atom, context: Context) -> Node | None:
    return node.canonical(context)


@rule("a first power", Power, stage=Stage.ALWAYS)
def first_power(node: Node, context: Context) -> Node | None:
    return node.args[0] if exact(node.args[1]) == 1 else None


@rule("a p-norm to the power p is a sum of powers", Power, stage=Stage.ALWAYS)
def power_of_norm(node: Node, context: Context) -> Node | None:
    norm, power = node.args
    if not isinstance(norm, Norm) or linear_form(power) != linear_form(norm.args[1]):
        return None
    powers = absolute_power(norm.args[0], power)
    return Sum(powers, axis=norm.axis) if powers.shape else powers


@rule("a power of an absolute value", Power, stage=Stage.ALWAYS)
def power_of_absolute(node: Node, context: Context) -> Node | None:
    base, power = node.args
    return absolute_power(base.args[0], power) if isinstance(base, Abs) and power.is_constant else None


@rule("a^x is exp(x log(a))", Power, stage=Stage.ALWAYS)
def variable_exponent(node: Node, context: Context) -> Node | None:
    base, power = node.args
    if power.is_constant or not context.grant(Sign.NONNEGATIVE if base.variables else Sign.POSITIVE, base):
        return None
    return Exp(weighted(Log(base), power))


@rule("det(X)^(1/n) is concave, where X is positive semidefinite", Power, Sqrt)
def root_of_determinant(node: Node, context: Context) -> Node | None:
    if not isinstance(node.args[0], Det):
        return None
    matrix, power = node.args[0].args[0], Number(Fraction(1, 2)) if isinstance(node, Sqrt) else node.args[1]
    order = Size(matrix.shape[0])
    context.settle(node.args[0])
    if isinstance(power, Div) and exact(power.args[0]) == 1 and power.args[1] == order:
        return RootDet(matrix)
    share = exact(power * order)
    return None if share is None else Power(RootDet(matrix), Number(share))


@rule("max(x, 0) is the positive part", Maximum, stage=Stage.ALWAYS)
def positive_part(node: Node, context: Context) -> Node | None:
    others = [arg for arg in node.args if arg.variables or linear_form(arg)]
    return Pos(others[0]) if len(node.args) == 2 and len(others) == 1 else None


@rule("the argument keeps one sign", Abs, Pos)
def without_kink(node: Node, context: Context) -> Node | None:
    (argument,) = node.args
    if Sign.NONNEGATIVE in context.sign(argument):
        return argument
    return negated(argument) if isinstance(node, Abs) and Sign.NONPOSITIVE in context.sign(argument) else None


@rule("the 1-norm of non-negative entries is their sum", Norm)
def norm_of_nonnegative(node: Norm, context: Context) -> Node | None:
    entries, power = node.args
    is_sum = exact(power) == 1 and Sign.NONNEGATIVE in context.sign(entries)
    return node.summed(entries) if is_sum else None


@rule("a norm depends only on absolute values", Norm)
def norm_of_pieces(node: Norm, context: Context) -> Node | None:
    entries = node.args[0]
    if not isinstance(entries, Stack | Block):
        return None
    pieces = (arg if Sign.NONNEGATIVE in context.sign(arg) else Abs(arg) for arg in entries.args)
    return node.rebuilt(entries.rebuilt(*pieces), node.args[1])
