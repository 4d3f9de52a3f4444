"""One harness for every cone: the identities that tie its scaling, shift and step together."""

import numpy as np
import pytest

from karush.backends.conic.cones import CONES
from karush.backends.conic.cones.semidefinite import pack, unpack
from karush.backends.conic.expression import Expression, concatenate
from karush.backends.conic.problem import Batch, Entries, Kind
from karush.backends.conic.schur import Schur

SHAPES = [
    (Kind.NONNEGATIVE, 1, 0.0),
    (Kind.SECOND_ORDER, 3, 0.0),
    (Kind.SECOND_ORDER, 9, 0.0),
    (Kind.EXPONENTIAL, 3, 0.0),
    (Kind.POWER, 3, 0.3),
    (Kind.POWER, 3, 0.99),
    (Kind.SEMIDEFINITE, 10, 0.0),
]
COUNT = 4
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the method runs with them off


def inside(kind, alpha, v, is_dual):
    """By the definitions."""
    v = v.reshape(-1, COUNT)
    with np.errstate(all="ignore"):
        if kind == Kind.NONNEGATIVE:
            return (v > 0).all()
        if kind == Kind.SECOND_ORDER:
            return (v[0] > np.linalg.norm(v[1:], axis=0)).all()
        if kind == Kind.SEMIDEFINITE:
            return np.linalg.eigvalsh(unpack(v.T)).min() > 0
        if kind == Kind.POWER:
            x, y = (v[0] / alpha, v[1] / (1 - alpha)) if is_dual else v[:2]
            return (x**alpha * y ** (1 - alpha) > abs(v[2])).all()
        x, y, z = (-v[1], -v[0], np.e * v[2]) if is_dual else v
        return ((y > 0) & (y * np.exp(x / y) < z)).all()


@pytest.fixture(params=SHAPES, ids=lambda shape: f"{shape[0].name}-{shape[1]}-{shape[2]}")
def scaled(request):
    kind, width, alpha = request.param
    cone, rng = CONES[kind](Batch(kind, width, alpha, slice(0, width * COUNT))), np.random.default_rng(width)
    s, z = (size * (cone.centre() + rng.uniform(-0.1, 0.1, cone.size)) for size in (3.0, 0.01))
    assert inside(kind, alpha, s, False) and inside(kind, alpha, z, True)
    cone.scale(s, z)
    return cone, s, z, rng, lambda v, is_dual: inside(kind, alpha, v, is_dual)


def test_the_scaling_is_definite_and_maps_z_to_s(scaled):
    cone, s, z, _, _ = scaled
    H = np.array([cone.apply(unit) for unit in np.eye(cone.size)])
    np.testing.assert_allclose(H, H.T, atol=1e-10)
    assert np.linalg.eigvalsh(H).min() > 0
    np.testing.assert_allclose(H @ z, s, atol=1e-9)


def test_the_matrix_entries_are_the_scaling(scaled):
    cone, _, _, rng, _ = scaled
    v, size = rng.normal(size=cone.size), cone.size
    if hasattr(cone, "apply_inverse"):
        np.testing.assert_allclose(cone.apply_inverse(cone.apply(v)), v)
        return
    whole = np.zeros((size + cone.extra,) * 2)
    rows, columns = cone.pattern()
    whole[rows, columns] = whole[columns, rows] = cone.values()
    H = whole[:size, :size] - whole[:size, size:] @ np.linalg.solve(whole[size:, size:], whole[size:, :size])
    np.testing.assert_allclose(H @ v, cone.apply(v))


def test_the_centre_is_on_the_central_path(scaled):
    cone = scaled[0]
    centre = cone.centre()
    cone.scale(centre, centre)
    assert centre @ centre == pytest.approx(cone.degree)
    np.testing.assert_allclose(cone.shift(1.0, 0 * centre, 0 * centre), 0, atol=1e-9)
    np.testing.assert_allclose(cone.apply(centre), centre, atol=1e-9)


def test_the_corrector_accounts_for_the_product_of_the_steps(scaled):
    cone, s, z, rng, _ = scaled
    ds, dz = rng.normal(size=(2, cone.size))
    assert z @ cone.shift(0.7, ds, dz) == pytest.approx(s @ z - 0.7 * cone.degree + ds @ dz)


def test_a_step_ends_at_the_boundary(scaled):
    cone, s, z, rng, is_inside = scaled
    for _ in range(10):
        ds, dz = rng.normal(size=(2, cone.size)) * [[5.0], [0.02]]
        step = cone.step(ds, dz, 100.0)
        beyond = step * (1.001 if cone.is_symmetric else 1.2)
        assert is_inside(s + 0.999 * step * ds, False) and is_inside(z + 0.999 * step * dz, True)
        assert not (is_inside(s + beyond * ds, False) and is_inside(z + beyond * dz, True))


@pytest.mark.parametrize(("kind", "alpha"), [(Kind.EXPONENTIAL, 0.0), (Kind.POWER, 0.3), (Kind.POWER, 0.99)])
@pytest.mark.parametrize("nearness", [0.5, 1e-3, 1e-6])
def test_the_two_shadows_are_inverse_up_to_the_boundary(kind, alpha, nearness):
    cone = CONES[kind](Batch(kind, 3, alpha, slice(0, 3)))
    edge = [np.log(2), 1.0, 2.0] if kind == Kind.EXPONENTIAL else [2.0, 1.0, -(2.0**alpha)]
    s = edge + nearness * cone.centre()
    cone.scale(s, cone.dual_shadow(s[:, None]).ravel())
    np.testing.assert_allclose(cone.shadow.ravel(), s, rtol=1e-7)


@pytest.mark.parametrize("density", [0.01, 0.08, 1.0])
def test_the_schur_complement_is_that_of_the_definition(density):
    rng, order, cones, unknowns = np.random.default_rng(0), 12, 3, 7
    packed = rng.normal(size=(cones, unknowns, 78)) * (rng.random((cones, unknowns, 78)) < density)
    root = rng.normal(size=(cones, order, order))
    schur = Schur(Entries.of(packed.transpose(2, 0, 1).reshape(-1, unknowns)), order, cones)
    found = np.zeros((unknowns, unknowns))
    np.add.at(found, schur.pattern, schur.values(root))
    expected = sum(F @ pack(W @ unpack(F) @ W).T for F, W in zip(packed, root @ root.mT))
    np.testing.assert_allclose(found, np.tril(expected), atol=1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda v, join: (2 - v.T / 4)[1:, ::-1],
        lambda v, join: np.arange(3.0) * v.sum(0) - v[0, 1],
        lambda v, join: v.reshape(3, 2).sum(-1)[:, None] + v[:, 0] + v.sum(),
        lambda v, join: join([v + v[0], np.ones((2, 1)), -v], 1),
    ],
)
def test_expressions_behave_as_arrays(build):
    values = np.random.default_rng(0).normal(size=6)
    found = build(Expression.of_symbols(np.arange(6).reshape(2, 3)), concatenate)
    expected = build(values.reshape(2, 3), np.concatenate)
    np.testing.assert_allclose(found.constant + (found.weights * values[found.symbols]).sum(axis=0), expected)
