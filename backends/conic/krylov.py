"""Iterative refinement by minimal residuals, which also repairs the few directions that regularisation has spoilt."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from karush.function import Array

MOST_STEPS = 10


def refine(
    product: Callable[[Array], Array], solve: Callable[[Array], Array], right: Array, solution: Array, weights: Array
) -> tuple[Array, float]:
    """Generalised conjugate residuals, until no weighted residual exceeds 1. Returns the solution and that residual."""
    residual = weights * (right - product(solution))
    error = float(np.abs(residual).max(initial=0.0))
    if not error > 1:
        return solution, error
    units = np.divide(1.0, weights, out=np.zeros(len(weights)), where=weights > 0)
    moves: list[tuple[Array, Array]] = []
    trial, left = solution, residual
    for _ in range(MOST_STEPS):
        move = solve(units * left)
        image = weights * product(move)
        for earlier_move, earlier_image in moves:
            overlap = image @ earlier_image
            move, image = move - overlap * earlier_move, image - overlap * earlier_image
        length = np.sqrt(image @ image)
        if not length > 0:
            break
        moves.append((move := move / length, image := image / length))
        along = left @ image
        trial, left = trial + along * move, left - along * image
        if np.abs(left).max() <= 1:
            break
    # The recurrence can drift from the truth when the moves are nearly dependent.
    reached = float(np.abs(weights * (right - product(trial))).max())
    return (trial, reached) if reached < error else (solution, error)
