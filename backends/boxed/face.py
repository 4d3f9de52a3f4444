"""Newton's method on a face: the variables that are at neither a bound nor a kink, where the problem is smooth."""

from __future__ import annotations

import numpy as np
from numba import njit

from karush.backends.boxed import CALL, FLOP
from karush.backends.boxed.split import CENTRE, HIGH, LOW, LOWER, UPPER
from karush.function import Array

LARGEST_FACE = 5000
# Added to a unit diagonal, in turn. On a singular face the step then follows the flat direction to a breakpoint.
SHIFTS = (1e-14, 1e-12, 1e-9, 1e-6, 1e-3)
# The entries of the factor that one walk may update, so that it returns promptly.
WALK_WORK = 5e8


def newton_time(size: int) -> float:
    return 2 * CALL + (size**3 / 4 + 200 * size**2) * FLOP if size <= LARGEST_FACE else np.inf


def is_free(table: Array, x: Array) -> Array:
    return (table[LOWER] < x) & (x < table[UPPER]) & ((x != table[CENTRE]) | (table[LOW] == table[HIGH]))


def face_of(table: Array, x: Array) -> tuple[Array, Array, Array]:
    """For free variables: the nearest breakpoints below and above, and the kink's slope between them."""
    has_kink, is_above = table[LOW] < table[HIGH], x > table[CENTRE]
    below = np.where(has_kink & is_above, np.maximum(table[LOWER], table[CENTRE]), table[LOWER])
    above = np.where(has_kink & ~is_above, np.minimum(table[UPPER], table[CENTRE]), table[UPPER])
    return below, above, np.where(is_above, table[HIGH], table[LOW])


def descend(hessian: Array, gradient: Array, x: Array, below: Array, above: Array, normal: Array) -> Array:
    """A lower point of the quadratic with the same normal . x: its minimiser once those that hit a limit are held.

    `hessian` is overwritten.
    """
    size, diagonal = len(x), hessian.diagonal()
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))
    hessian *= unit
    hessian *= unit[:, None]
    gradient, normal = gradient * unit, normal * unit
    if normal.any():
        # Neither change matters along the equality. They save the digits of a Hessian that is singular across it.
        normal /= np.linalg.norm(normal)
        hessian += np.outer(normal, normal)
        gradient -= (normal @ gradient) * normal
    diagonal = hessian.diagonal().copy()
    for shift in SHIFTS:
        hessian.flat[:: size + 1] = diagonal + shift * np.sqrt(size)
        try:
            factor = np.ascontiguousarray(np.linalg.cholesky(hessian, upper=True))
        except np.linalg.LinAlgError:
            continue
        return _walk(factor, unit, gradient, x.copy(), below, above, normal, int(WALK_WORK / size**2))
    return x


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve(factor: Array, right: Array) -> Array:
    result = right.copy()
    for i in range(len(result)):
        result[i] /= factor[i, i]
        value, row, rest = result[i], factor[i, i + 1 :], result[i + 1 :]
        if value != 0:
            for j in range(len(row)):
                rest[j] -= value * row[j]
    for i in range(len(result) - 1, -1, -1):
        total, row, rest = 0.0, factor[i, i + 1 :], result[i + 1 :]
        for j in range(len(row)):
            total += row[j] * rest[j]
        result[i] = (result[i] - total) / factor[i, i]
    return result


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _remove(factor: Array, gone: int) -> None:
    """Make row and column `gone` those of the identity, and rotate what its row held into the rows below."""
    spare = factor[gone].copy()
    factor[gone, :] = 0.0
    factor[:gone, gone] = 0.0
    factor[gone, gone] = 1.0
    for i in range(gone + 1, len(spare)):
        if spare[i] != 0:
            length = np.sqrt(factor[i, i] ** 2 + spare[i] ** 2)
            cosine, sine = factor[i, i] / length, spare[i] / length
            row, rest = factor[i, i:], spare[i:]
            for j in range(len(row)):
                row[j], rest[j] = cosine * row[j] + sine * rest[j], cosine * rest[j] - sine * row[j]


@njit(cache=True, error_model="numpy")
def _walk(
    factor: Array, unit: Array, gradient: Array, x: Array, below: Array, above: Array, normal: Array, limit: int
) -> Array:
    for _ in range(min(limit, len(x))):
        uphill = _solve(factor, gradient)
        if normal.any():
            across = _solve(factor, normal)
            # Twice, because on a nearly singular face the first pass leaves much rounding along the normal.
            for _ in range(2):
                multiplier = (normal * uphill).sum() / (normal * across).sum()
                uphill -= multiplier * across
                gradient -= multiplier * normal
        step, gone, end = 1.0, -1, 0.0
        for j in range(len(x)):
            wall = below[j] if uphill[j] > 0 else above[j]
            reach = (x[j] - wall) / (uphill[j] * unit[j])
            if uphill[j] != 0 and reach < step:
                step, gone, end = reach, j, wall
        for j in range(len(x)):
            x[j] = min(max(x[j] - step * uphill[j] * unit[j], below[j]), above[j])
        if gone < 0:
            break
        gradient *= 1 - step
        x[gone], gradient[gone], normal[gone] = end, 0.0, 0.0
        _remove(factor, gone)
    return x
