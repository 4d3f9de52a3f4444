"""Merging kinks that lie at the same place: tau [r]_+ + (1 - tau) [-r]_+ is one term, not two."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.operators import Matrix
from karush.compiler.lowering.expressions import POS
from karush.compiler.lowering.forms import Bend, Form
from karush.function import Array

Weighted = tuple[Bend, Array]


def _slopes(bend: Bend, weight: Array, scale: Array | float) -> tuple[Array, Array]:
    """The slopes of weight f(scale z) to the left and to the right of z = 0."""
    piecewise = bend.function.piecewise
    assert piecewise is not None
    ends = weight * scale * piecewise.lower, weight * scale * piecewise.upper
    return np.minimum(*ends), np.maximum(*ends)


def _is_kink(bend: Bend) -> bool:
    return bend.function.piecewise is not None and bend.function.piecewise.softness == 0


def merge_kinks(bends: list[Weighted]) -> tuple[list[Weighted], Form]:
    """The merged terms, and the affine scalar that makes up the difference."""
    merged: list[Weighted] = []
    tilt = Form({}, np.zeros(1))
    for bend, weight in bends:
        for position, (earlier, earlier_weight) in enumerate(merged):
            scale = bend.argument.multiple_of(earlier.argument) if _is_kink(bend) and _is_kink(earlier) else None
            if scale is not None:
                left, right = np.add(_slopes(earlier, earlier_weight, 1.0), _slopes(bend, weight, scale))
                merged[position] = replace(earlier, function=POS), right - left
                tilt += earlier.argument.mapped(Matrix(left[None, :]))
                break
        else:
            merged.append((bend, weight))
    return merged, tilt
