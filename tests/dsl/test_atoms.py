"""One harness for every atom. Its symbolic and numerical sides are checked against each other and against calculus."""

import inspect
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from atom_kit import Affine, CvxpyCones, DataFacts, differences, value_of
from numpy.testing import assert_allclose

from karush.compiler.simplify import Simplifier
from karush.dsl import atoms as a
from karush.dsl.algebra import spread
from karush.dsl.atoms.entropy import NegativeEntropy
from karush.dsl.atoms.log_sum_exp import SmoothMaximum
from karush.dsl.atoms.norm import PNorm
from karush.dsl.atoms.settings import dual_exponent
from karush.dsl.atoms.softplus import Logistic
from karush.dsl.nodes import FUNCTIONS, Number, Symbol
from karush.dsl.properties import Curvature, Monotonicity, Sign

SHAPES = {"x": (4,), "y": (4,), "z": (4,), "s": (), "X": (3, 2), "S": (4, 4), "R": (4, 2)}
SHAPES |= {"p": (4,), "q": (4,), "r": (3,), "t": (), "Q": (3, 2), "P": (4, 4)}
POSITIVE = "pqrtQ"
x, y, z, s, X, S, R, p, q, r, t, Q, P = (Symbol(name, shape, True) for name, shape in SHAPES.items())
c, D = Symbol("c", (4,)), Symbol("D", (4, 4))

CASES = [
    *(kind(x) for kind in (a.Abs, a.Pos, a.Exp, a.Softplus, a.LogSumExp, a.Max, a.Min)),
    *(kind(p) for kind in (a.Log, a.Sqrt, a.Entr, a.GeoMean, a.Abs)),
    *(kind(X, axis=axis) for kind in (a.LogSumExp, a.Max, a.Min) for axis in (None, "rows", "cols")),
    *(a.Power(x, k) for k in (0, 1, 2, 4)),
    *(a.Power(p, k) for k in (3, 1.5, 0.5, Fraction(1, 3), -1, -2, -0.5)),
    *(a.AbsPower(x, k) for k in (1, 1.3, 2, 3)),
    *(a.Norm(x, k) for k in (1, 1.5, 2, 3, np.inf)),
    *(a.Norm(X, k, axis=axis) for k in (1, 2, 3, np.inf) for axis in (None, "rows", "cols")),
    *(kind(*pair) for kind in (a.RelEntr, a.KlDiv, a.RootProduct) for pair in ((p, q), (p, c), (c, q), (p, t))),
    *(kind(*args) for kind in (a.Maximum, a.Minimum) for args in ((x, y, z), (x, 0), (c, x, y), (x, s), (x, c, 1))),
    *(a.SumLargest(x, k) for k in (1, 2, 2.5, 4)),
    a.SumLargest(X, 2, axis="cols"),
    a.Huber(x, 0.7),
    a.Huber(x, c),
    a.Huber(s, 1),
    a.Hypot(x, 0.7),
    a.Hypot(x, c),
    a.WeightedLogSumExp(x, c),
    *(a.WeightedLogSumExp(S, a.Pos(D - 0.5) + D, axis=axis) for axis in ("rows", "cols")),
    a.WeightedLogSumExp(x, a.Pos(c - 0.5)),
    *(a.PowerSum(p, k) for k in (0.5, -1, -2.5)),
    a.PowerSum(Q, 0.3, axis="rows"),
    a.HuberPerspective(x, t, 0.7),
    a.HuberPerspective(x, q, c),
    a.LogSumExpPerspective(x, t),
    a.GeoMean(Q, axis="rows"),
    a.GeoMean(Q, axis="cols"),
    a.PowerProduct(p, q, 0.3),
    *(a.SquareOver(*pair) for pair in ((x, q), (x, c), (c, q), (x, t), (s, q))),
    a.QuadOverLin(x, t),
    a.QuadOverLin(x, 2),
    a.QuadOverLin(X, r, axis="rows"),
    a.QuadOverLin(X, t, axis="cols"),
    *(a.ExpPerspective(*pair) for pair in ((x, q), (x, t), (s, q), (x, c))),
    a.PowerPerspective(x, q, 3),
    a.PowerPerspective(x, t, 1.5),
    a.LogDet(P),
    a.LogDetPerspective(P, t),
    a.RootDet(P),
    a.RowFractions(R.T, P),
    a.LambdaMax(S),
    a.LambdaMin(S),
    *(a.MatrixFrac(*pair) for pair in ((x, P), (R, P), (x, D), (c, P))),
    a.SpectralNorm(X),
    a.NuclearNorm(X),
]
each_atom = pytest.mark.parametrize("atom", CASES, ids=[f"{type(atom).__name__}: {atom}" for atom in CASES])


def sample(seed):
    rng = np.random.default_rng(seed)
    values = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    values |= {name: rng.uniform(0.3, 2, SHAPES[name]) for name in POSITIVE}
    values |= {"S": values["S"] + values["S"].T, "P": values["P"] @ values["P"].T / 4 + np.eye(4) / 2}
    return values | {"c": np.array([0.4, 1.5, 0.9, 0.2]), "D": np.eye(4) + 0.3}


FACTS = DataFacts(sample(0), dict.fromkeys(POSITIVE, Sign.POSITIVE))


def concrete(shape):
    return tuple(map(int, shape))


class Numeric(NamedTuple):
    """An atom's Function at one point, laid out as the contract says."""

    function: object
    sign: float
    z: np.ndarray


def rows_of(atom, arrays):
    arrays = [np.broadcast_to(v, concrete(atom.slope_shape(arg))) for arg, v in zip(atom.operands, arrays)]
    if isinstance(atom, a.RowFractions):
        return np.column_stack([arrays[0], np.tile(arrays[1].ravel(), (len(arrays[0]), 1))])
    if isinstance(atom, a.MatrixFunction):
        return np.concatenate([array.ravel() for array in arrays])[None, :]
    if isinstance(atom, a.Reduction):
        first = {None: arrays[0].reshape(1, -1), "rows": arrays[0], "cols": arrays[0].T}[atom.axis]
        return np.column_stack([first, *(array.ravel() for array in arrays[1:])])
    return np.column_stack([array.ravel() for array in arrays])


def operands_of(atom, rows):
    """The adjoint of rows_of."""
    shapes = [concrete(atom.slope_shape(operand)) for operand in atom.operands]
    cuts = np.cumsum([int(np.prod(shape)) for shape in shapes])
    numbers = [part.reshape(shape) for part, shape in zip(np.split(np.arange(cuts[-1]), cuts[:-1]), shapes)]
    entries = np.bincount(rows_of(atom, numbers).ravel(), rows.ravel())
    return [entries[part] for part in numbers]


def numeric(atom, values):
    settings = [value_of(setting, values)[()] for setting in atom.settings]
    if isinstance(atom, a.MatrixFunction):
        function, sign = atom.function_of([concrete(operand.shape) for operand in atom.operands], *settings)
    else:
        function, sign = atom.function(*settings)
    return Numeric(function, sign, rows_of(atom, [value_of(operand, values) for operand in atom.operands]))


def violation(constraint, values):
    low, high = constraint.sides
    gap = value_of(low, values) - value_of(high, values)
    if constraint.comparison in ("<<", ">>"):
        return np.linalg.eigvalsh(gap).max()
    return np.nan_to_num(np.abs(gap) if constraint.comparison == "=" else gap, nan=np.inf).max()


def test_every_atom_has_a_case():
    found = [kind for kind in (*FUNCTIONS.values(), *vars(a).values()) if inspect.isclass(kind)]
    written = {kind for kind in found if issubclass(kind, a.Atom) and kind.__module__ != a.Atom.__module__}
    # Those that wrap a whole expression are tested with the analysis that builds them.
    untested = {kind.__name__ for kind in written - {type(atom) for atom in CASES}}
    assert untested <= {"ConvexQuadratic", "Curve", "CurveConjugate"}


@each_atom
def test_template_is_the_function(atom):
    values = sample(1)
    function, sign, z = numeric(atom, values)
    assert value_of(atom, values).shape == concrete(atom.shape)
    assert_allclose(sign * function.value(z), value_of(atom, values).ravel(), atol=1e-12)
    assert (sign < 0) == (atom.curvature(FACTS) is Curvature.CONCAVE)
    if function.degree is not None:
        assert_allclose(function.value(3 * z), 3**function.degree * function.value(z))
    if function.piecewise:
        lower, upper, softness = function.piecewise
        best = np.clip(z[:, 0] / (softness or 1e-300), lower, upper)
        assert_allclose(best * z[:, 0] - softness * best**2 / 2, function.value(z), atol=1e-12)


@each_atom
def test_function_derivatives(atom):
    function, _, z = numeric(atom, sample(2))
    z.flags.writeable = False
    assert_allclose(function.gradient(z), differences(lambda v: function.value(v).sum(), z), atol=1e-6, rtol=1e-6)
    if function.smooth:
        direction = numeric(atom, sample(3)).z
        bent = function.hessian(z).apply(direction)
        assert_allclose(bent, differences(lambda h: function.gradient(z + h * direction), 0.0), atol=1e-5, rtol=1e-6)
        assert np.vdot(bent, direction) <= function.smoothness * np.vdot(direction, direction) + 1e-9


@each_atom
def test_pullback(atom):
    values = sample(4) | {"w": np.random.default_rng(0).normal(size=concrete(atom.shape))}
    for index, operand in enumerate(atom.operands):
        if isinstance(operand, Symbol):

            def weighted(point, name=operand.label):
                return np.sum(values["w"] * value_of(atom, values | {name: point}))

            slope = atom.pullback(index, Symbol("w", atom.shape))
            assert slope.shape == operand.shape
            assert_allclose(value_of(slope, values), differences(weighted, values[operand.label]), atol=1e-6, rtol=1e-6)


@each_atom
def test_curvature_monotonicity_and_sign(atom):
    side = {Curvature.CONVEX: 1, Curvature.CONCAVE: -1, Curvature.AFFINE: 0}[atom.curvature(FACTS)]
    for seed in range(10):
        one, other = sample(seed), sample(seed + 100)
        assert all(violation(need, one) <= 0 for need in atom.domain(FACTS) + atom.requirements(FACTS))
        here, middle = value_of(atom, one), value_of(atom, {name: (one[name] + other[name]) / 2 for name in one})
        sag = (here + value_of(atom, other)) / 2 - middle
        assert np.all(side * sag >= -1e-12 if side else np.abs(sag) < 1e-12)
        tests = {Sign.NONNEGATIVE: here >= 0, Sign.NONPOSITIVE: here <= 0, Sign.NONZERO: here != 0}
        assert all(holds.all() for fact, holds in tests.items() if fact in atom.sign(FACTS))
        for index, operand in enumerate(atom.operands):
            trend = {Monotonicity.INCREASING: 1, Monotonicity.DECREASING: -1}.get(atom.monotonicity(index, FACTS))
            if trend and operand.variables:
                raised = one | {operand.label: one[operand.label] + np.abs(other[operand.label])}
                assert np.all(trend * (value_of(atom, raised) - here) >= -1e-12)


@each_atom
def test_numerical_conjugate(atom):
    function, _, z = numeric(atom, sample(5))
    slope = function.gradient(z)
    kept, conjugate = function.conjugate(slope)
    assert_allclose(kept, slope, atol=1e-10)
    assert_allclose(function.value(z) + conjugate, (slope * z).sum(axis=1), atol=1e-10)
    rng = np.random.default_rng(0)
    assert np.abs(function.conjugate(slope + 1e-9 * rng.normal(size=z.shape))[0] - slope).max() < 1e-7
    for seed in range(10):
        inside, conjugate = function.conjugate(3 * rng.normal(size=z.shape))
        for point in (numeric(atom, sample(seed)).z * scale for scale in (1, 30)):
            assert np.all(function.value(point) + conjugate >= (inside * point).sum(axis=1) - 1e-9)
        assert np.isfinite(conjugate).all()


def symbolic_conjugate(atom, weight, values, full_slopes):
    """Its value and its worst violation, given the slope of each broadcast operand."""
    slopes = tuple(Symbol(f"u{k}", operand.shape, True) for k, operand in enumerate(atom.operands))
    found = atom.conjugate(slopes, weight, DataFacts(values, FACTS.signs | {"w": Sign.NONNEGATIVE}))
    values = values | {u.label: full if u.shape else full.sum() for u, full in zip(slopes, full_slopes)}
    # An auxiliary stands for the slope of a broadcast variable or, where the atom has no neater form, of data.
    broadcast = [k for k, arg in enumerate(atom.operands) if arg.variables and arg.shape != atom.slope_shape(arg)]
    data = [k for k, arg in enumerate(atom.operands) if arg.is_constant]
    stood_for = sorted(broadcast + data * (len(found.auxiliaries) > len(broadcast)))
    values |= {symbol.label: full_slopes[k] for symbol, k in zip(found.auxiliaries, stood_for, strict=True)}
    assert found.value.shape == ()
    worst = max((violation(constraint, values) for constraint in found.constraints), default=0.0)
    return found, values, value_of(found.value, values), worst


@each_atom
@pytest.mark.parametrize("kind", ["one", "data", "multiplier", "multipliers"])
def test_symbolic_conjugate(atom, kind):
    weight = Number(1) if kind == "one" else Symbol("w", atom.shape * (kind == "multipliers"), kind != "data")
    values = sample(6) | {"w": np.random.default_rng(0).uniform(0.5, 2, concrete(weight.shape))}
    function, _, z = numeric(atom, values)
    weights = value_of(spread(weight, atom.shape), values).reshape(-1, 1)
    slope = weights * function.gradient(z)
    found, at, value, worst = symbolic_conjugate(atom, weight, values, operands_of(atom, slope))
    pairs = zip(atom.operands, operands_of(atom, slope))
    paid = sum(np.sum(u * value_of(operand, values)) for operand, u in pairs if operand.variables)
    assert worst < 1e-9
    assert_allclose(value, paid - weights[:, 0] @ function.value(z), atol=1e-9)
    for operand, maximiser in zip(atom.operands, found.maximisers or ()):
        assert_allclose(value_of(maximiser, at), value_of(operand, values), atol=1e-8)
    if all(operand.variables for operand in atom.operands) and not (
        isinstance(atom, a.Power) and atom.args[1] == Number(3)
    ):
        for factor in (
            0.4,
            2.5,
            -1,
        ):  # off the graph of the gradient, it has the numerical conjugate's domain and value
            inside, conjugate = function.conjugate(factor * function.gradient(z))
            _, _, value, worst = symbolic_conjugate(atom, weight, values, operands_of(atom, factor * slope))
            if np.allclose(inside, factor * function.gradient(z), atol=1e-10):
                assert worst < 1e-9
                assert_allclose(value, weights[:, 0] @ conjugate, atol=1e-9)
            else:
                assert worst > 1e-9 or not np.isfinite(value)


@each_atom
def test_prox_clip_and_recession(atom):
    function, _, z = numeric(atom, sample(7))
    rng = np.random.default_rng(1)
    assert np.array_equal(function.clip(z), z)
    assert np.isfinite(function.value(function.interior(*z.shape))).all()
    for scale in (0.01, 1, 30):
        anywhere, step = scale * rng.normal(size=z.shape), rng.uniform(0.1, 2, (len(z), 1))
        assert np.isfinite(function.value(z + function.clip(anywhere) / scale)).all()
        assert function.has_domain or np.isfinite(function.value(anywhere)).all()
        if (point := function.prox(anywhere, step)) is not None:
            slope, conjugate = function.conjugate((anywhere - point) / step)
            assert_allclose(slope, (anywhere - point) / step, atol=1e-9)
            assert_allclose(function.value(point) + conjugate, (slope * point).sum(axis=1), atol=1e-9, rtol=1e-9)
        direction, final_slope = function.recession(anywhere / scale)
        far = (function.value(z + 1e12 * direction) - function.value(z)) / 1e12
        assert np.all(far <= final_slope + 2e-3)
        assert_allclose(function.value(direction) if function.degree == 1 else far, final_slope, atol=2e-3)


@each_atom
def test_cone_form(atom):
    function, _, z = numeric(atom, sample(8))
    cones = CvxpyCones()
    top = function.cone_form(cones, Affine.of(z))
    assert top.shape == (len(z),)
    assert_allclose(cones.least(top), function.value(z), atol=2e-6, rtol=2e-6)


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (Logistic(), [[-800], [-40], [0], [36], [40], [800]]),
        (NegativeEntropy(), [[1e-300], [1e-20], [1e200]]),
        (SmoothMaximum(), [[-800, 0, 800], [1e4, 1e4, -1e4]]),
        (PNorm(400.0), [[1e3, -2e3], [1e-9, 1e-10], [0, 0]]),
    ],
)
def test_fenchel_young_at_extreme_arguments(function, points):
    z = np.array(points, dtype=float)
    slope, conjugate = function.conjugate(function.gradient(z))
    assert_allclose(function.value(z) + conjugate, (slope * z).sum(axis=1), rtol=1e-12)


@pytest.mark.parametrize(("exponent", "bends"), [(3, -1), (-1, -1), (-2, 1)])
def test_whole_power_of_a_negative_argument(exponent, bends):
    facts, values = DataFacts({}, {"x": Sign.NEGATIVE}), {"x": -sample(0)["p"]}
    found = a.Power(x, exponent).canonical(facts)
    power = found if bends > 0 else found.args[0]
    assert_allclose(value_of(found, values), values["x"] ** exponent)
    assert power.curvature(facts) is Curvature.CONVEX
    assert all(violation(need, values) <= 0 for need in power.requirements(facts))


def test_the_dual_of_a_dual_exponent_is_the_first():
    k, unknown = Symbol("k"), Simplifier()
    assert dual_exponent(dual_exponent(k, unknown), unknown) == k


@pytest.mark.parametrize("atom", [a.Norm(x, 0.5), a.AbsPower(x, 0.5), a.Power(p, s), a.Power(p, c)], ids=str)
def test_exponents_without_a_rule(atom):
    assert atom.curvature(FACTS) is Curvature.UNKNOWN


@pytest.mark.parametrize("atom", [a.Norm(x, 2), a.Norm(x, 3), a.Norm(x, np.inf), a.Max(x), a.NuclearNorm(X)], ids=str)
def test_pullback_at_a_kink_is_a_subgradient(atom):
    name = atom.args[0].label
    slope = value_of(atom.pullback(0, Number(1)), {name: np.zeros(SHAPES[name])})
    assert all(np.vdot(slope, sample(seed)[name]) <= value_of(atom, sample(seed)) + 1e-12 for seed in range(20))
