"""Each convex term twice: as text and in CVXPY. A concave atom appears negated.

A field is an affine expression drawn afresh: u any vector, v and w vectors of length n, p and q such vectors that are
positive at the anchor, z one that is declared positive, s a scalar, M a matrix, S a symmetric matrix and D one that is
definite at the anchor. Data fields: k weights (some zero), P a singular psd matrix and R a definite one.
"""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np


class Word(NamedTuple):
    text: str
    peer: Callable
    is_nonnegative: bool = True


def _root(P):
    values, vectors = np.linalg.eigh(P)
    return (vectors * np.sqrt(np.where(values > 1e-12 * values[-1], values, 0.0))).T


def _hypot(v):
    return cp.norm(cp.vstack([np.ones(v.size), v]), 2, axis=0)


POLYHEDRAL = [
    Word("||{u}||_1", lambda u: cp.norm1(u)),
    Word("||{u}||_inf", lambda u: cp.norm_inf(u)),
    Word("sum([{u}]_+)", lambda u: cp.sum(cp.pos(u))),
    Word("{k}' |{v}|", lambda k, v: k @ cp.abs(v)),
    Word("|{s}|", lambda s: cp.abs(s)),
    Word("sum([|{u}| - 0.3]_+)", lambda u: cp.sum(cp.pos(cp.abs(u) - 0.3))),
    Word("sum(0.8 pos({u}) + 0.2 pos(-{u}))", lambda u: cp.sum(0.8 * cp.pos(u) + 0.2 * cp.pos(-u))),
    Word("max(norm({M}, 1, rows))", lambda M: cp.max(cp.sum(cp.abs(M), axis=1))),
    Word("max({u})", lambda u: cp.max(u), False),
    Word("-min({u})", lambda u: -cp.min(u), False),
    Word("sum_largest({v}, 2)", lambda v: cp.sum_largest(v, 2), False),
    Word("sum(max({v}, {w}, 0.5))", lambda v, w: cp.sum(cp.maximum(v, w, 0.5))),
    Word("-sum(min({v}, {w}))", lambda v, w: -cp.sum(cp.minimum(v, w)), False),
    Word("sum(max({M}, cols))", lambda M: cp.sum(cp.max(M, axis=0)), False),
    Word("{s}", lambda s: s, False),
]
QUADRATIC = [
    Word("||{u}||^2", lambda u: cp.sum_squares(u)),
    Word("{k}' {v}^2", lambda k, v: k @ cp.square(v)),
    Word("{v}' {P} {v}", lambda v, P: cp.sum_squares(_root(P) @ v)),
    Word("{v}' {R} {v}", lambda v, R: cp.sum_squares(_root(R) @ v)),
    Word("||{M}||_F^2", lambda M: cp.sum_squares(M)),
    Word("sum(huber({u}, 0.5))", lambda u: cp.sum(cp.huber(u, 0.5))),
    Word("sum(pos({u})^2)", lambda u: cp.sum_squares(cp.pos(u))),
    Word("{v} . {v} + {v} . {w} + {w} . {w}", lambda v, w: cp.sum_squares(v + w / 2) + 0.75 * cp.sum_squares(w), False),
]
SMOOTH = [
    Word("sum(softplus({u}))", lambda u: cp.sum(cp.logistic(u))),
    Word("mean(log(1 + exp(-{u})))", lambda u: cp.sum(cp.logistic(-u)) / u.size),
    Word("{k}' exp({v})", lambda k, v: k @ cp.exp(cp.multiply(k > 0, v))),
    Word("sum(|{u}|^2.5)", lambda u: cp.sum(cp.abs(u) ** 2.5)),
    Word("sum({u}^4)", lambda u: cp.sum(u**4)),
    Word("sum({z}^3)", lambda z: cp.sum(z**3)),
    Word("sum(1 / {z})", lambda z: cp.sum(cp.inv_pos(z))),
    Word("sum(sqrt(1 + {u}^2))", lambda u: cp.sum(_hypot(u))),
    Word("sum(kl_div({p}, {q}))", lambda p, q: cp.sum(cp.kl_div(p, q))),
    Word("sum(rel_entr({p}, {q}))", lambda p, q: cp.sum(cp.rel_entr(p, q)), False),
    Word("log_sum_exp({u})", lambda u: cp.log_sum_exp(u), False),
    Word("sum(log_sum_exp({M}, rows))", lambda M: cp.sum(cp.log_sum_exp(M, axis=1)), False),
    Word("log(2 exp({s}) + 1)", lambda s: cp.logistic(s + np.log(2)), False),
    Word("-sum(log({p}))", lambda p: -cp.sum(cp.log(p)), False),
    Word("-{k}' sqrt({p})", lambda k, p: -k @ cp.sqrt(p), False),
    Word("-sum(entr({p}))", lambda p: -cp.sum(cp.entr(p)), False),
    Word("{p} . log({p})", lambda p: -cp.sum(cp.entr(p)), False),
    Word("-sum({p}^0.3)", lambda p: -cp.sum(p**0.3), False),
]
CONIC = [
    Word("||{u}||", lambda u: cp.norm(u, 2)),
    Word("||{u}||_3", lambda u: cp.pnorm(u, 3)),
    Word("||{u}||_{{1.5}}^1.5", lambda u: cp.sum(cp.abs(u) ** 1.5)),
    Word("||{u}||_1^2", lambda u: cp.square(cp.norm1(u))),
    Word("||{u}||^3", lambda u: cp.norm(u, 2) ** 3),
    Word("||{M}||_F", lambda M: cp.norm(M, "fro")),
    Word("sum(norm({M}, 2, rows))", lambda M: cp.sum(cp.norm(M, 2, axis=1))),
    Word("sqrt({v}' {P} {v})", lambda v, P: cp.norm(_root(P) @ v, 2)),
    Word("sum({v}^2 ./ {z})", lambda v, z: sum(cp.quad_over_lin(v[i], z[i]) for i in range(v.size))),
    Word("||{u}||^2 / sum({z})", lambda u, z: cp.quad_over_lin(u, cp.sum(z))),
    Word("-geo_mean({p})", lambda p: -cp.geo_mean(p), False),
    Word("-sqrt({z}[1] {z}[2])", lambda z: -cp.geo_mean(z[:2]), False),
    Word("-log(min({p}))", lambda p: -cp.log(cp.min(p)), False),
]
SEMIDEFINITE = [
    Word("||{M}||_2", lambda M: cp.sigma_max(M)),
    Word("||{M}||_*", lambda M: cp.normNuc(M)),
    Word("{v}' inv({D}) {v}", lambda v, D: cp.matrix_frac(v, D)),
    Word("lambda_max({S})", lambda S: cp.lambda_max(S), False),
    Word("-lambda_min({S})", lambda S: -cp.lambda_min(S), False),
    Word("-log_det({D})", lambda D: -cp.log_det(D), False),
    Word("-log(det({D}))", lambda D: -cp.log_det(D), False),
]
# Each palette suits other back ends.
PALETTES = {
    "linear": POLYHEDRAL,
    "quadratic": POLYHEDRAL + 2 * QUADRATIC,
    "smooth": QUADRATIC + SMOOTH,
    "conic": POLYHEDRAL + QUADRATIC + SMOOTH + 2 * CONIC,
    "semidefinite": POLYHEDRAL + QUADRATIC + SMOOTH + CONIC + 6 * SEMIDEFINITE,
}
