"""Replacing tall sums of squares by their Gram matrix, after which no iteration touches the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.linalg.dense import Packing
from karush.backends.linalg.gram import Cache
from karush.backends.operators import Blocks, Matrix, Window
from karush.backends.program import Affine, Program, Quadratic, Term
from karush.backends.smooth import Smooth, is_square
from karush.function import Array

LEAST_WORK = 20_000  # smaller data takes no longer to multiply than its Gram matrix


def is_condensable(term: Term) -> bool:
    matrix = term.argument.matrix
    columns = sum(part.shape[1] for _, part in matrix.parts)
    return matrix.work >= max(LEAST_WORK, columns**2) and is_square(term)


def condense(program: Program, centre: Array, cache: Cache) -> Program:
    """The same Program but for rounding, which is least near the centre."""
    squares = [term for term in program.terms if is_condensable(term)]
    if not squares:
        return program
    point = Smooth(replace(program, quadratics=()), squares).at(centre)
    starts = {place.start for term in squares for place, _ in term.argument.matrix.parts}
    packing = Packing([block for block in program.blocks if block.start in starts])
    form = Matrix(packing.fold(np.zeros(program.size), point.curvatures, cache))
    parts = [(block, Window(packing.size, packing.places[block.start])) for block in packing.blocks]
    argument = Affine(Blocks((packing.size, program.size), parts), -packing.gather(centre))
    return replace(
        program,
        linear=point.gradient,
        constant=point.value - float(point.gradient @ centre),
        quadratics=(*program.quadratics, Quadratic(form, argument)),
        terms=tuple(term for term in program.terms if term not in squares),
    )
