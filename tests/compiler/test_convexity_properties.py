"""Random expressions: whatever is accepted is convex on a convex domain, and rewriting keeps values and domains."""

from fractions import Fraction

import numpy as np
import pytest
import sympy

from karush.compiler.convexity import ConvexQuadratic, analyse, analyse_with_data, refusals
from karush.compiler.convexity.formula_signs import SignProver
from karush.compiler.convexity.intervals import Interval
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.quadratic_forms import form_by_axis, form_in
from karush.dsl import atoms
from karush.dsl.algebra import Dot, Mean, Outer, Sum
from karush.dsl.arrays import Diag, Index, Stack, Trace
from karush.dsl.nodes import Number, Symbol, walk
from karush.dsl.problem import Constraint, Declaration, Problem
from karush.dsl.properties import Sign
from karush.errors import ConvexityError

S, T, X = Symbol("s", (), True), Symbol("t", (), True), Symbol("x", (2,), True)
C, A, P = Symbol("c"), Symbol("a", (2,)), Symbol("P", (2, 2))
POWERS = [2, 2, 2, 3, 4, -1, -2, Fraction(1, 2), Fraction(1, 3), Fraction(3, 2), Fraction(-1, 2)]
UNARY = [atoms.Exp, atoms.Log, atoms.Sqrt] * 3 + [atoms.Abs, atoms.Pos, atoms.Softplus, atoms.Entr, atoms.Sigmoid]
LIMITS = [
    Constraint(S, ">=", Number(0)),
    Constraint(T, ">=", Number(0)),
    Constraint(X, ">=", Number(0)),
    Constraint(S, ">=", T),
    Constraint(S, "<=", Number(1)),
    Constraint(T, "<=", Number(0)),
    Constraint(X, ">=", A),
    Constraint(S, ">=", C),
    Constraint(atoms.Power(T, 2), "<=", S),
]


class Composer:
    """Reuses its earlier parts often, as the patterns worth rewriting repeat a sub-expression."""

    def __init__(self, random):
        self.random, self.parts = random, []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def __call__(self, depth):
        if self.parts and self.random.random() < 0.2:
            return self.pick(self.parts)
        self.parts.append(self.operation(depth - 1) if depth else self.pick([S, S, T, X, X, 1 - S, X + A, P @ X]))
        return self.parts[-1]

    def operation(self, depth):
        left, data = self(depth), self.pick([Number(1), Number(2), Number(0.5), Number(-1), C, A])

        def right():
            return self(self.random.integers(depth + 1))

        ways = [
            lambda: self.pick(UNARY)(left),
            lambda: self.pick(UNARY)(left),
            lambda: self.pick(UNARY)(left),
            lambda: atoms.Power(left, self.pick(POWERS)),
            lambda: atoms.Power(left, self.pick(POWERS)),
            lambda: self.pick([left + right(), left + right(), left - right()]),
            lambda: self.pick([left + data, data - left, data * left, left / data, data / left, -left]),
            lambda: left * right(),
            lambda: left / right(),
            lambda: self.pick([atoms.Maximum, atoms.Minimum])(left, self.pick([right(), Number(0)])),
        ]
        if left.shape:
            ways += [
                lambda: self.pick([Sum, Sum, Mean, atoms.Max, atoms.LogSumExp])(left),
                lambda: self.pick([atoms.Norm(left, 2), atoms.Norm(left, 1), Index(left, 1), P @ left]),
                lambda: Dot(left, self.pick([left, A, P @ left, P @ X, atoms.Log(left), Stack(S, T)])),
            ]
        return self.pick(ways)()


def random_model(seed):
    random = np.random.default_rng(seed)
    body = Composer(random)(random.integers(2, 5))
    problem = Problem(
        ("minimize", "maximize")[seed % 2],
        Sum(body) if body.shape else body,
        tuple(map(Declaration, (C, A, P))),
        tuple(map(Declaration, (S, T, X))),
        tuple(limit for limit in LIMITS if random.random() < 0.25),
    )
    root = random.normal(size=(2, 2))
    data = {"c": random.normal(0.7), "a": random.normal(0.7, size=2), "P": root @ root.T if seed % 3 else root}
    return problem, data, random


def holds(constraint, evaluate, margin=0.0):
    low, high = map(evaluate, constraint.sides)
    return bool(np.all(low <= high + margin))


def is_defined(node, evaluate):
    return all(np.isfinite(evaluate(part)).all() for part in walk(node))


def is_tame(node, evaluate):
    """Whether no part is so large or so small that rounding or overflow would decide the test."""
    sizes = np.abs(np.hstack([np.ravel(evaluate(part)) for part in walk(node)]))
    return not ((sizes > 1e5) | ((sizes > 0) & (sizes < 1e-5))).any()


def is_in_rewritten_domain(analysis, evaluate):
    roots = [analysis.problem.objective, *(side for implied in analysis.implied for side in implied.sides)]
    found = [atom for atom in walk(*roots) if isinstance(atom, atoms.Atom) and atom.variables]
    limits = [limit for atom in found for limit in (*atom.domain(analysis.facts), *atom.requirements(analysis.facts))]
    return all(holds(limit, evaluate) for limit in (*limits, *analysis.implied))


def check(seed):
    """Whether the seed's model was accepted, and then passed."""
    problem, data, random = random_model(seed)
    analysis = analyse(problem)
    try:
        analysis = analyse_with_data(analysis, Evaluator(data))
    except ConvexityError:
        return False
    written, rewritten = problem.objective, analysis.problem.objective
    constants = [part for part in walk(written) if part.is_constant]
    is_deferred = any(isinstance(part, ConvexQuadratic) for part in walk(rewritten)) and analysis.conditions
    if not all(is_defined(part, Evaluator(data)) for part in constants):
        return False
    inside = []
    for _ in range(40):
        point = {name: random.normal(0.5, 1.2, size) for name, size in (("s", ()), ("t", ()), ("x", 2))}
        evaluate = Evaluator(data | point)
        if not all(holds(limit, evaluate) for limit in problem.constraints) or not is_tame(written, evaluate):
            continue
        if is_defined(written, evaluate):
            assert is_in_rewritten_domain(analysis, evaluate), "a domain was gained"
            assert evaluate(rewritten) == pytest.approx(evaluate(written), rel=1e-6, abs=1e-7)
            inside.append((point, evaluate(problem.minimand)))
        elif any(np.isnan(evaluate(part)).any() for part in walk(written)) and not has_pole(written, evaluate):
            assert not is_in_rewritten_domain(analysis, evaluate), "a domain was lost"
    for (first, one), (second, other) in [] if is_deferred else zip(inside, inside[1:]):
        evaluate = Evaluator(data | {name: (first[name] + second[name]) / 2 for name in first})
        if is_tame(written, evaluate) and not has_pole(written, evaluate):
            assert evaluate(problem.minimand) <= (one + other) / 2 + 1e-7 * (1 + abs(one) + abs(other))
    return True


def has_pole(node, evaluate):
    """Whether a part is exactly zero, which puts the point on the edge of the domain of what holds that part."""
    return any(np.any(evaluate(part) == 0) for part in walk(node) if part.variables)


def test_accepted_expressions_are_convex_and_keep_their_values(monkeypatch):
    monkeypatch.setattr(refusals, "counterexample", lambda *_: None)  # the refusals are not read here
    with np.errstate(all="ignore"):
        assert sum(map(check, range(200))) >= 25


def check_sign(seed):
    """Whether a sign was claimed for the second derivative of a random smooth formula, and then borne out."""
    random, z = np.random.default_rng(seed), sympy.Symbol("z")

    def formula(depth):
        if not depth:
            return z * int(random.choice([1, 1, 2, -1])) + int(random.choice([0, 0, 1, -1]))
        left, right = formula(depth - 1), formula(random.integers(depth))
        wrapped = [sympy.exp(left), sympy.log(1 + sympy.exp(left)), sympy.sqrt(1 + left**2), 1 / (1 + left**2)]
        return [*wrapped, left + right, left - right, left * right, left**3][random.integers(8)]

    low, high = [(-np.inf, np.inf), (0, np.inf), (0, 1), (1, np.inf), (-np.inf, 0), (-2, 3)][seed % 6]
    bend = formula(2).diff(z, 2)
    sign = SignProver().sign(bend, {z: Interval(low, high, True, True)})
    values = sympy.lambdify(z, bend)(np.linspace(max(low, -5), min(high, 5), 400, dtype=np.longdouble)[1:-1])
    assert Sign.NONNEGATIVE not in sign or not np.any(values < -1e-9)
    assert Sign.NONPOSITIVE not in sign or not np.any(values > 1e-9)
    return bool(sign.weak)


def test_proved_signs_of_formulas_hold():
    with np.errstate(all="ignore"):
        assert sum(map(check_sign, range(18))) >= 4


def check_form(seed):
    """Whether a random inner product was read as a quadratic form, which then had the same value."""
    random = np.random.default_rng(seed)
    pick, other, matrix = Composer(random).pick, Symbol("Q", (2, 2)), Symbol("Z", (2, 2), True)

    def data():
        return pick([P, other, P.T, other.T, P @ other, (P @ other).T, C * P, Diag(A), Outer(A, P @ A) * other])

    def mapped(node):
        for _ in range(random.integers(4)):
            ways = [data() @ node, C * node, -node, node / C]
            node = pick([*ways, node @ data(), node @ data(), P * node] if node.rank == 2 else [*ways, A * node])
        return node

    core = pick([X, X + A, matrix, matrix - P])
    left, right = mapped(core), mapped(core)
    ways = [Dot(left, right), Sum(left * right)]
    if core.rank == 1:
        ways += [Dot(data(), Outer(left, right)), Trace(data() @ Outer(left, right) @ data())]
    else:
        ways += [Trace(left.T @ right), Trace(data() @ left @ right.T @ data()), Dot(data(), left * right)]
        ways += [Sum(left * right, axis=pick(["rows", "cols"])), Dot(data(), left.T @ right)]
    node = pick(ways)
    form = form_in(node) or form_by_axis(node)
    shapes = {"c": (), "a": 2, "x": 2, "P": (2, 2), "Q": (2, 2), "Z": (2, 2)}
    evaluate = Evaluator({name: random.normal(size=shape) for name, shape in shapes.items()})
    assert form is None or evaluate(form.node) == pytest.approx(np.sum(evaluate(node)))
    return form is not None


def test_quadratic_forms_keep_their_values():
    assert sum(map(check_form, range(300))) >= 150
