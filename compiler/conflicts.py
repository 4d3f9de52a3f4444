"""Saying which constraints, and which of their rows, cannot hold together."""

from __future__ import annotations

import numpy as np

from karush.compiler.certificate import Conflict
from karush.compiler.lowering.lowered import Lowered, Placement
from karush.dsl.algebra import quoted
from karush.function import Array

# A row that carries less than this share of the heaviest one is not part of the conflict.
NEGLIGIBLE = 1e-6
ROWS_NAMED = 8


def describe_conflict(lowered: Lowered, conflict: Conflict) -> str:
    weights = [np.abs(weight).ravel() for weight in lowered.by_constraint(conflict.rows, conflict.bounds)]
    least = NEGLIGIBLE * max([0.0, *(weight.max(initial=0.0) for weight in weights), *conflict.domains.values()])
    involved = [(p, np.flatnonzero(weight > least)) for p, weight in zip(lowered.placements, weights)]
    domains = [
        f"the domain of {quoted(lowered.origins[t])}" for t, weight in conflict.domains.items() if weight > least
    ]
    return describe_rows([(placement, rows) for placement, rows in involved if len(rows)], domains)


def describe_rows(involved: list[tuple[Placement, Array]], others: list[str]) -> str:
    parts = [_describe(placement, rows) for placement, rows in involved] + others
    return f"No point satisfies {' together with '.join(parts) or 'the constraints'}."


def _describe(placement: Placement, rows: Array) -> str:
    written = placement.written
    text = f"`{written.span.text}`" if written.span else ""
    if not written.label:
        return f"the domain of {text}" if text else "a function's domain"
    name = f"{written.label} ({text})" if text else written.label
    total = int(np.prod(placement.shape))
    if total == 1 or written.comparison in ("<<", ">>"):
        return name
    places = np.transpose(np.unravel_index(rows[:ROWS_NAMED], placement.shape)) + 1
    listed = ", ".join(str(place[0]) if len(place) == 1 else str(place.tolist()) for place in places)
    more = f" and {len(rows) - ROWS_NAMED} more" if len(rows) > ROWS_NAMED else ""
    noun = ("row", "rows") if len(placement.shape) == 1 else ("entry", "entries")
    return f"{name} in {noun[len(rows) > 1]} {listed}{more}"
