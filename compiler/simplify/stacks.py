"""Pieces of a vector, or runs of rows of a matrix, written as a stack: the adjoint of a slice."""

from __future__ import annotations

from itertools import chain, permutations
from typing import TYPE_CHECKING

from karush.compiler.simplify.terms import Term, Terms, build, combined, filled
from karush.dsl.algebra import Add, Transpose
from karush.dsl.arrays import Block, Diag, Diff, Eye, Index, Ones, Range, Stack, Zeros, as_dim
from karush.dsl.nodes import Dim, Node, Number, Size, Symbol, walk

if TYPE_CHECKING:
    from karush.compiler.simplify.simplifier import Simplifier


def padded(left: Node, right: Node) -> Node | None:
    """eye(n)[:, a:b] v as [zeros(a - 1); v; zeros(n - b)], and M eye(n)[a:b, :] alike. None for other products."""
    above, beside = _margins(left, 1), _margins(right, 0)
    if above and above == beside and left.rank == 2:
        return Diag(_between_zeros(filled(Ones, left.shape[1:]), above, 0))
    if above and right.variables:
        return _between_zeros(right, above, 0)
    return _between_zeros(left, beside, 1) if beside and left.variables else None


def _margins(picker: Node, axis: int) -> tuple[Dim, Dim] | None:
    """For a run of the identity's rows (axis 0) or columns (axis 1), how many lie before it and how many after."""
    if isinstance(picker, Transpose) and picker.args[0].rank == 2:
        return _margins(picker.args[0], 1 - axis)
    if not (isinstance(picker, Index) and isinstance(picker.args[0], Eye) and picker.is_whole(1 - axis)):
        return None
    run = picker.args[1 + axis]
    first, last = run.args if isinstance(run, Range) else (run, run)
    if first.shape or any(isinstance(part, Symbol) for part in walk(run)) or (picker.rank == 1 and not axis):
        return None
    return as_dim(first) - 1, picker.args[0].shape[0] - as_dim(last)


def _between_zeros(piece: Node, margins: tuple[Dim, Dim], axis: int) -> Node:
    def gap(length: Dim) -> Node:
        shape = (*piece.shape[:axis], length, *piece.shape[axis + 1 :])
        return Number(0) if shape == (1,) else filled(Zeros, shape)

    before, after = ([gap(length)] if length != 0 else [] for length in margins)
    parts = [*before, piece, *after]
    return Block(*parts, widths=(len(parts),)) if axis else _stacked(parts)


def _stacked(pieces: list[Node]) -> Node:
    if len(pieces) == 1:
        return pieces[0]
    return Block(*pieces, widths=(1,) * len(pieces)) if pieces[0].rank == 2 else Stack(*pieces)


def _height(piece: Node) -> Dim:
    return piece.shape[0] if piece.shape else Size(1).dim


def _placement(simplifier: Simplifier, term: Term) -> tuple[Dim, Node] | None:
    """(start, piece) for a stack that is zero but for one piece."""
    scalar, array = term.scalar_and_array()
    stack = array.single
    is_rows = isinstance(stack, Block) and set(stack.options["widths"]) == {1} and all(a.rank == 2 for a in stack.args)
    if stack is None or not (isinstance(stack, Stack) or is_rows):
        return None
    places = [k for k, part in enumerate(stack.args) if simplifier.terms(part)]
    if len(places) != 1:
        return None
    return sum(map(_height, stack.args[: places[0]]), Size(0).dim), build((scalar,)) * stack.args[places[0]]


def _tiled(simplifier: Simplifier, terms: Terms) -> Terms:
    """Pieces that fill an array from end to end are one stack."""
    placed = {found[0]: (term, found[1]) for term in terms if (found := _placement(simplifier, term))}
    used, pieces, reached = [], [], Size(0).dim
    while reached in placed:
        term, piece = placed.pop(reached)
        used.append(term)
        pieces.append(piece)
        reached += _height(piece)
    if len(used) < 2 or reached != build(tuple(used)).shape[0]:
        return terms
    whole = simplifier.terms(_stacked(pieces))
    return combined([*whole, *(term for term in terms if term not in used)])


def _differenced(simplifier: Simplifier, terms: Terms) -> Terms:
    """x[2:n] - x[1:n - 1] is diff(x), and [u; 0] - [0; u] is diff([0; u; 0])."""
    parts = ((term, *term.scalar_and_array()) for term in terms)
    cuts = [(term, scale, cut) for term, scale, array in parts if isinstance(cut := array.single, Index | Stack)]
    for (term, scale, later), (other, other_scale, earlier) in permutations([c for c in cuts if c[2].rank == 1], 2):
        if scale.coefficient != -other_scale.coefficient or scale.key != other_scale.key:
            continue
        if (whole := _overlapped(later, earlier)) is not None:
            merged = simplifier.terms(build((scale,)) * Diff(whole))
            rest = (merged if each is term else (each,) for each in terms if each is not other)
            return combined(chain.from_iterable(rest))
    return terms


def _overlapped(later: Node, earlier: Node) -> Node | None:
    """The vector that gives `later` without its first entry, and `earlier` without its last."""
    if isinstance(later, Stack) and isinstance(earlier, Stack):
        is_shifted = later.args[::-1] == earlier.args == (Number(0), later.args[0])
        return Stack(0, *later.args) if is_shifted and later.args[0].shape else None
    if not all(isinstance(cut, Index) and isinstance(cut.args[1], Range) for cut in (later, earlier)):
        return None
    source, ends = later.args[0], (*later.args[1].args, *earlier.args[1].args)
    if source != earlier.args[0] or source.rank != 1 or later.is_constant or as_dim(ends[0]) != as_dim(ends[2]) + 1:
        return None
    return Index(source, Range(ends[2], ends[1]))


def merged_stacks(simplifier: Simplifier, terms: Terms) -> Terms:
    """a [1; 0] + b [0; 1] is [a; b]."""
    terms = _differenced(simplifier, _tiled(simplifier, terms))
    split = [term.scalar_and_array() for term in terms]
    stacks = [(scalar, array.single) for scalar, array in split if isinstance(array.single, Stack)]
    layouts = {tuple(part.shape for part in stack.args) for _, stack in stacks if stack}
    if len(stacks) < 2 or len(layouts) > 1:
        return terms
    columns = zip(*([build((scalar,)) * part for part in stack.args] for scalar, stack in stacks if stack))
    whole = Stack(*(simplifier(Add(*column)) for column in columns))
    rest = [term for term, (_, array) in zip(terms, split) if not isinstance(array.single, Stack)]
    return combined([*simplifier.terms(whole), *rest])
