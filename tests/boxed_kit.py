"""Hand-built Programs for the smo and coordinate back ends, and a way to solve them under the certificate."""

from functools import partial

import numpy as np
import scipy.sparse

from karush.backends.operators import Blocks, Diagonal, Kernel, Matrix, Scaled
from karush.backends.program import Affine, Constraint, Program, Quadratic, Term
from karush.backends.run import Run, Settings
from karush.compiler.certificate import Certifier
from karush.dsl.atoms.piecewise import Absolute, Hinge, Square
from karush.dsl.runtime import poly_profile, rbf_profile


class Builder:
    """A Program over blocks of the given sizes. An argument has one operator, or None, for each block."""

    def __init__(self, *sizes, lower=-np.inf, upper=np.inf, linear=0.0):
        edges = np.cumsum([0, *sizes]).tolist()
        self.blocks, self.size = tuple(map(slice, edges, edges[1:])), edges[-1]
        self.vectors = [np.full(self.size, values, float) for values in (linear, lower, upper)]
        self.quadratics, self.terms, self.constraints = [], [], []

    def affine(self, parts, offset):
        parts = [(place, part) for place, part in zip(self.blocks, parts) if part is not None]
        rows = parts[0][1].shape[0]
        return Affine(Blocks((rows, self.size), parts), np.full(rows, offset, float))

    def term(self, function, weight, *parts, offset=0.0, width=1):
        argument = self.affine(parts, offset)
        self.terms.append(Term(function, argument, np.full(argument.rows // width, weight, float)))
        return self

    def quadratic(self, form, *parts, offset=0.0):
        self.quadratics.append(Quadratic(form, self.affine(parts, offset)))
        return self

    def constraint(self, kind, *parts, offset=0.0):
        self.constraints.append(Constraint(kind, self.affine(parts, offset)))
        return self

    def build(self):
        linear, lower, upper = self.vectors
        parts = map(tuple, (self.quadratics, self.terms, self.constraints))
        return Program(self.blocks, linear, 0.0, lower, upper, *parts)


def eye(size):
    return Diagonal(np.ones(size))


def column(values):
    return Matrix(np.array(values, float)[:, None])


def row(values):
    return Matrix(np.array(values, float)[None])


def rbf(points, gamma):
    return Kernel(points, partial(rbf_profile, gamma=gamma), gamma)


def poly(points, degree, constant):
    return Kernel(points, partial(poly_profile, degree=degree, constant=constant))


def regression(seed, n, d):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1)) / 2
    return X, X @ (rng.standard_normal(d) * (np.arange(d) < 8)) + rng.standard_normal(n)


def classes(seed, n, d):
    X, y = regression(seed, n, d)
    return X, np.where(y > np.quantile(y, 0.4), 1.0, -1.0)


def awkward(rng, X):
    """The same sort of data with a random mixture of nuisances, in a random layout, and read-only."""
    X = X.copy()
    n, d = X.shape
    if rng.random() < 0.3:
        X *= 10.0 ** rng.uniform(-2, 2, d)
    if rng.random() < 0.3:
        X[: n // 4] = X[n - n // 4 :]
    if rng.random() < 0.3:
        X[:, 0] = X[:, -1]
    if rng.random() < 0.3:
        X[:, d // 2] = X[n // 2] = 0.0
    layout = rng.integers(4)
    if layout >= 2:
        X = (scipy.sparse.csr_array, scipy.sparse.csc_array)[layout - 2](X * (rng.random(X.shape) < 0.4))
        X.data.flags.writeable = False
        return X
    X = np.asarray(X, order="CF"[layout])
    X.flags.writeable = False
    return X


def lasso(X, y, lam):
    d = X.shape[1]
    return Builder(d).term(Square(), 0.5, Matrix(X), offset=-y).term(Absolute(), lam, eye(d)).build()


def svm(X, y, C, bias=True):
    """With C = None, the hard margin."""
    d = X.shape[1]
    builder = Builder(*[d, 1][: 1 + bias]).term(Square(), 0.5, eye(d))
    margins = Scaled(-y, Matrix(X)), column(-y)
    if C is None:
        return builder.constraint("inequality", *margins, offset=1.0).build()
    return builder.term(Hinge(), C, *margins, offset=1.0).build()


def svr(X, y, C, epsilon):
    (n, d), matrix = X.shape, Matrix(X)
    builder = Builder(d, 1).term(Square(), 0.5, eye(d))
    builder.term(Hinge(), C, matrix, column(np.ones(n)), offset=-y - epsilon)
    return builder.term(Hinge(), C, Scaled(-1.0, matrix), column(-np.ones(n)), offset=y - epsilon).build()


def kernel_svm(kernel, y, C):
    builder = Builder(len(y), lower=0.0, upper=C, linear=-1.0)
    return builder.quadratic(kernel, Diagonal(y)).constraint("equality", row(y)).build()


def attempt(backend, program, tol=1e-8, start=None, cache=None, **settings):
    """The certifier, the run, and the reason for stopping short."""
    assert backend.refusal(program) is None
    assert 0 < backend.cost(program, tol) < np.inf
    judge = Certifier(program, tol)
    run = Run(Settings(tol=tol, **settings), judge, start, {} if cache is None else cache)
    return judge, run, backend.solve(program, run)


def solved(backend, program, **settings):
    """The verdict on a certified answer."""
    judge, _, reason = attempt(backend, program, **settings)
    assert reason is None and judge.is_optimal, (reason, judge.best.certificate)
    return judge.best
