"""Each way of solving a Newton system gives the solution of the whole, unreduced one."""

import numpy as np
import pytest
import scipy.sparse

from karush.backends.linalg.curvature import Curvature, GroupHessian
from karush.backends.linalg.layout import Layout, choose_layout
from karush.backends.linalg.system import NewtonSystem
from karush.backends.operators import Blocks, Diagonal, Kronecker, Matrix, to_dense
from karush.backends.run import Run, Settings
from karush.function import Hessian

WIDE, NARROW = BLOCKS = slice(0, 30), slice(30, 34)
LAYOUTS = {
    "folded": Layout(1.0, (3,)),
    "kept rows": Layout(1.0, (0, 1, 3)),
    "eliminated": Layout(1.0, (1, 3), (WIDE,)),
    "sparse": Layout(1.0, (0, 1, 3), is_sparse=True),
}


def mixed_pieces(random, repeats):
    def piece(stiffness, *parts):
        return Curvature(Blocks((parts[0][1].shape[0], 34), parts), stiffness)

    def dense(*shape):
        return Matrix(random.normal(size=shape))

    chances = random.dirichlet(np.ones(3), 2)
    equalities = Matrix(np.tile(random.normal(size=(2, 30)), (repeats, 1)))
    return [
        piece(random.random(30), (WIDE, Diagonal(random.normal(size=30))), (NARROW, dense(30, 4))),
        piece(10.0 ** random.uniform(-3, 3, 5), (WIDE, dense(5, 30)), (NARROW, dense(5, 4))),
        piece(GroupHessian(Hessian(chances, chances), np.array([1.0, 2.0]), 3), (NARROW, dense(6, 4))),
        piece(None, (WIDE, equalities)),
    ]


def unreduced_step(diagonal, pieces, force, loads):
    matrix, right, rows = np.diag(diagonal), -force, np.zeros((0, len(force)))
    for (operator, stiffness), load in zip(pieces, loads):
        own = to_dense(operator.explicit())
        if stiffness is None:
            rows = own
        else:
            form = np.diag(stiffness) if isinstance(stiffness, np.ndarray) else to_dense(stiffness.explicit())
            matrix, right = matrix + own.T @ form @ own, right - own.T @ load
    whole = np.block([[matrix, rows.T], [rows, np.zeros((len(rows),) * 2)]])
    return np.linalg.lstsq(whole, np.concatenate([right, -loads[-1][: len(rows)]]))[0][: len(force)]


@pytest.mark.parametrize("repeats", [1, 2], ids=["independent equalities", "repeated equalities"])
@pytest.mark.parametrize("name", [*LAYOUTS, "iterative", "iterative, then factored"])
def test_each_layout_solves_the_whole_system(name, repeats):
    random = np.random.default_rng(0)
    pieces, diagonal, force = mixed_pieces(random, repeats), random.random(34), random.normal(size=34)
    loads = [*(random.normal(size=piece.matrix.shape[0]) for piece in pieces[:3]), np.tile([1.0, -2.0], repeats)]
    system = NewtonSystem(BLOCKS, pieces, Run(Settings(), None))
    system.use(LAYOUTS.get(name, LAYOUTS["eliminated"]), name not in LAYOUTS)
    system.patience = 500 if name == "iterative" else 2
    system.factor(diagonal, pieces)
    step, moves, duals = system.solve(force, loads, 1e-12)
    assert system.is_iterative == (name == "iterative")
    np.testing.assert_allclose(step, unreduced_step(diagonal, pieces, force, loads), atol=1e-7)
    np.testing.assert_allclose(moves[3], -loads[3], atol=1e-7)
    balance = diagonal * step + force + sum(piece.matrix.T @ dual for piece, dual in zip(pieces, duals))
    np.testing.assert_allclose(balance, 0, atol=1e-6)


def test_softmax_pieces_take_few_conjugate_gradients_however_the_columns_are_scaled():
    random = np.random.default_rng(0)
    data = (random.normal(size=(400, 10)) + 5) * 10.0 ** random.uniform(-2, 2, 10)
    chances, block = random.dirichlet(np.full(4, 20.0), 400), slice(0, 40)
    hessian = GroupHessian(Hessian(chances, chances), np.ones(400), 4)
    pieces = [Curvature(Blocks((1600, 40), [(block, Kronecker(Matrix(data), Diagonal(np.ones(4))))]), hessian)]
    loads = [hessian @ random.normal(size=1600)]
    system = NewtonSystem([block], pieces, Run(Settings(), None))
    system.use(system.layout, is_iterative=True)
    system.patience = 12
    system.factor(np.ones(40), pieces)
    step = system.solve(np.zeros(40), loads, 1e-8).step
    assert system.is_iterative
    np.testing.assert_allclose(step, unreduced_step(np.ones(40), pieces, np.zeros(40), loads), atol=1e-6)


@pytest.mark.parametrize(
    ("data", "kept", "eliminates", "is_sparse"),
    [
        (np.broadcast_to(1.0, (5000, 100)), (), False, False),
        (np.broadcast_to(1.0, (100, 5000)), (0,), True, False),
        (scipy.sparse.eye_array(5000, format="csr") - scipy.sparse.eye_array(5000, k=1), (0,), False, True),
    ],
    ids=["tall", "wide", "banded"],
)
def test_the_layout_follows_the_shape_of_the_data(data, kept, eliminates, is_sparse):
    block = slice(0, data.shape[1])
    layout = choose_layout([block], [Curvature(Blocks(data.shape, [(block, Matrix(data))]), np.ones(data.shape[0]))])
    assert (layout.kept, bool(layout.eliminated), layout.is_sparse) == (kept, eliminates, is_sparse)
