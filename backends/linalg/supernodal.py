"""L D L' for a quasi-definite matrix whose factor fills in: left-looking, by supernodes, with BLAS for the updates.

A supernode is a run of columns of L that share their rows. It is stored as a dense panel, by rows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from karush.function import Array

WIDEST = 64  # columns in a panel
PADDING_SHARE = 0.15  # of a panel's entries, may be zeros that let neighbouring columns join
BLAS_FROM = 1500  # operations in one update
# A pivot that is below this share of the terms that made it is only rounding, and is raised to the second share.
LOST_PIVOT, RAISED_PIVOT = 2e-16, 1e-14

U = np.uint64  # an unsigned index needs no test for wrapping round
_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


class Layout(NamedTuple):
    first: Array  # each supernode's first column
    row_starts: Array  # where its rows begin in `rows`
    rows: Array  # its own columns, then the rows below them, in order
    starts: Array  # where its panel begins
    owner: Array  # the supernode of each column


class Supernodal:
    """`pattern` is L without its diagonal, by columns, for the matrix in the given order."""

    def __init__(self, upper: Any, pattern: Any, order: Array) -> None:
        size, counts = len(order), np.diff(pattern.indptr).astype(np.int64)
        first = _partition(counts, pattern.indices[np.minimum(pattern.indptr[:-1], pattern.nnz - 1)].astype(np.int64))
        widths, last = np.diff(first), first[1:] - 1
        heights = widths + counts[last]
        row_starts, starts = (np.concatenate([[0], np.cumsum(sizes)]) for sizes in (heights, heights * widths))
        node = np.repeat(np.arange(len(widths)), heights)
        place = np.arange(len(node)) - row_starts[node]
        rows, below = first[node] + place, place >= widths[node]
        rows[below] = pattern.indices[((pattern.indptr[last] - widths)[node] + place)[below]]
        owner = np.repeat(np.arange(len(widths)), widths)
        self.layout, self.order = Layout(first, row_starts, rows, starts, owner), order.astype(np.int64)

        rank = np.argsort(order)
        ends = rank[upper.indices], np.repeat(rank, np.diff(upper.indptr))
        row, column = np.maximum(*ends), np.minimum(*ends)
        home = owner[column]
        place = np.searchsorted(node * size + rows, home * size + row) - row_starts[home]
        self.positions = starts[home] + place * widths[home] + column - first[home]
        self.diagonal = (upper.indptr[1:] - 1)[order]
        self.panels, self.pivots = np.empty(starts[-1]), np.empty(size)

    def factor(self, values: Array) -> None:
        self.panels.fill(0.0)
        self.panels[self.positions] = values
        _factor(*self.layout, self.panels, values[self.diagonal], self.pivots)

    def solve(self, right: Array) -> Array:
        return _solve(*self.layout[:4], self.panels, self.pivots, self.order, np.ascontiguousarray(right))


@_compiled
def _partition(counts: Array, parents: Array) -> Array:
    """The first column of each supernode, and the order of the matrix."""
    first, found, zeros = np.zeros(len(counts) + 1, np.int64), 0, 0
    for column in range(1, len(counts)):
        width = column - first[found]
        zeros += width * (counts[column] + 1 - counts[column - 1])
        is_parent = counts[column - 1] > 0 and parents[column - 1] == column
        if not is_parent or width == WIDEST or zeros > PADDING_SHARE * (width + 1) * (counts[column] + width):
            found, zeros = found + 1, 0
            first[found] = column
    first[found + 1] = len(counts)
    return first[: found + 2]


@_compiled
def _factor(
    first: Array,
    row_starts: Array,
    rows: Array,
    starts: Array,
    owner: Array,
    panels: Array,
    diagonal: Array,
    pivots: Array,
) -> None:
    """One function on flat arrays: most supernodes are so tiny that a call or a view would cost more than they do."""
    nodes = len(first) - 1
    # Each finished supernode waits in the list of the next one that it updates; `cursor` is its place in `rows`.
    waiting, following, cursor = np.full(nodes, -1), np.full(nodes, -1), np.zeros(nodes, np.int64)
    row_at, terms, scaled = np.zeros(len(pivots), np.int64), np.abs(diagonal), np.empty(WIDEST * WIDEST)
    for node in range(nodes):
        column, width, top, height = (
            first[node],
            first[node + 1] - first[node],
            row_starts[node],
            row_starts[node + 1] - row_starts[node],
        )
        for i in range(height):
            row_at[U(rows[U(top + i)])] = starts[node] + i * width - column

        source = waiting[node]
        while source >= 0:
            begin, end, depth = cursor[source], row_starts[source + 1], first[source + 1] - first[source]
            block, count = starts[source] + (begin - row_starts[source]) * depth, 1
            while begin + count < end and rows[U(begin + count)] < column + width:
                count += 1
            for j in range(count):
                for k in range(depth):
                    scaled[U(j * depth + k)] = panels[U(block + j * depth + k)] * pivots[U(first[source] + k)]
            if depth > 1 and (end - begin) * count * depth >= BLAS_FROM:
                left = panels[block : starts[source + 1]].reshape(end - begin, depth)
                product = np.dot(left, scaled[: count * depth].reshape(count, depth).T)
                for i in range(end - begin):
                    at = row_at[U(rows[U(begin + i)])]
                    for j in range(count):
                        panels[U(at + rows[U(begin + j)])] -= product[i, j]
            else:
                for k in range(depth):
                    for j in range(count):
                        at, factor = rows[U(begin + j)], scaled[U(j * depth + k)]
                        for i in range(j, end - begin):
                            panels[U(row_at[U(rows[U(begin + i)])] + at)] -= panels[U(block + i * depth + k)] * factor
            after, cursor[source] = following[source], begin + count
            if begin + count < end:
                target = owner[rows[begin + count]]
                following[source], waiting[target] = waiting[target], source
            source = after

        for j in range(width):
            at = starts[node] + j * width
            pivot = panels[at + j]
            for k in range(j):
                scaled[k] = panels[U(at + k)] * pivots[U(column + k)]
                pivot -= panels[U(at + k)] * scaled[k]
            sign, size = (1.0 if diagonal[column + j] > 0 else -1.0), terms[column + j]
            if not sign * pivot > LOST_PIVOT * size:
                pivot = sign * max(abs(pivot), RAISED_PIVOT * size)
            pivots[column + j], inverse = pivot, 1 / pivot
            for i in range(j + 1, height):
                at += width
                entry = panels[U(at + j)]
                for k in range(j):
                    entry -= panels[U(at + k)] * scaled[k]
                panels[U(at + j)] = entry * inverse
                terms[U(rows[U(top + i)])] += abs(entry * entry * inverse)
        if width < height:
            cursor[node], target = top + width, owner[rows[top + width]]
            following[node], waiting[target] = waiting[target], node


@_compiled
def _solve(
    first: Array,
    row_starts: Array,
    rows: Array,
    starts: Array,
    panels: Array,
    pivots: Array,
    order: Array,
    right: Array,
) -> Array:
    x, result = np.empty(len(order)), np.empty(len(order))
    for i in range(len(order)):
        x[i] = right[U(order[i])]
    for node in range(len(first) - 1):
        column, width, top = first[node], first[node + 1] - first[node], row_starts[node]
        if width == 1:
            value, shift = x[column], starts[node] - top
            for i in range(top + 1, row_starts[node + 1]):
                x[U(rows[U(i)])] -= panels[U(shift + i)] * value
            continue
        for i in range(1, row_starts[node + 1] - top):
            total, at = 0.0, starts[node] + i * width
            for k in range(min(i, width)):
                total += panels[U(at + k)] * x[U(column + k)]
            x[U(rows[top + i])] -= total
    for i in range(len(order)):
        x[i] /= pivots[i]
    for node in range(len(first) - 2, -1, -1):
        column, width, top = first[node], first[node + 1] - first[node], row_starts[node]
        if width == 1:
            total, shift = 0.0, starts[node] - top
            for i in range(top + 1, row_starts[node + 1]):
                total += panels[U(shift + i)] * x[U(rows[U(i)])]
            x[column] -= total
            continue
        for i in range(row_starts[node + 1] - top - 1, 0, -1):
            value, at = x[U(rows[top + i])], starts[node] + i * width
            for k in range(min(i, width)):
                x[U(column + k)] -= panels[U(at + k)] * value
    for i in range(len(order)):
        result[U(order[i])] = x[i]
    return result
