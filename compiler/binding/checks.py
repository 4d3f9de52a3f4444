"""The values of the data against what the model says of them. A Dask array is read only for its attributes."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from karush.backends.operators.distributed import computed, is_lazy, refuse_to_gather
from karush.compiler.definite import asymmetry, psd_violation
from karush.compiler.evaluate import Evaluator
from karush.dsl.arrays import Index
from karush.dsl.nodes import Symbol
from karush.dsl.problem import Bound, Declaration
from karush.dsl.runtime import dense
from karush.errors import DataError, ShapeError

_HOLDS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}


def _stored(value: Any) -> Any:
    return value if isinstance(value, np.ndarray | np.generic) else value.data


def _first(symbol: Symbol, value: Any, wrong: Any) -> str:
    """Where the first wrong stored entry is, counted from 1, and what it is."""
    place = int(np.argmax(wrong))
    if isinstance(value, np.ndarray | np.generic):
        where, entry = np.unravel_index(place, value.shape), value.flat[place]
    else:
        where, entry = tuple(axis[place] for axis in value.tocoo().coords), value.data[place]
    subscript = f"[{', '.join(str(k + 1) for k in where)}]" if where else ""
    return f"{symbol.label}{subscript} is {entry:.12g}"


def check_finite(symbol: Symbol, value: Any, is_bound: bool) -> None:
    if is_lazy(value):
        return
    entries = _stored(value)
    flat = entries.ravel("K")
    if math.isfinite(flat.dot(flat)):  # one fast pass; it can also fail by overflow
        return
    wrong = np.isnan(entries) if is_bound else ~np.isfinite(entries)
    if count := int(wrong.sum()):
        others = f", and {count - 1:,} other entries are not finite either" if count > 1 else ""
        hint = "Drop or fill the missing values (NaN)." if np.isnan(entries).any() else "Only a bound may be infinite."
        raise DataError(
            f"In the data, {_first(symbol, value, wrong).replace(' is nan', ' is NaN')}{others}.", symbol.span, hint
        )


def check_attributes(declared: Declaration, evaluate: Evaluator) -> None:
    symbol = declared.symbol
    value = evaluate(symbol)
    if is_lazy(value):
        _check_lazily(declared, value, evaluate)
        return
    for side, bound in ((">", declared.lower), ("<", declared.upper)):
        if bound:
            _check_bound(symbol, value, side, bound, evaluate(bound.value))
    if declared.choices:
        _check_choices(symbol, value, declared.choices)
    if declared.structure:
        if gap := asymmetry(value):
            fault = f"it differs from its transpose by {gap:.2g} of its largest entry"
            _refuse(symbol, declared.structure, fault, f"Pass ({symbol.label} + {symbol.label}') / 2.")
        if declared.structure != "symmetric" and (reason := psd_violation(value, declared.structure == "pd")):
            _refuse(symbol, declared.structure, reason)


def _check_lazily(declared: Declaration, value: Any, evaluate: Evaluator) -> None:
    if declared.structure:
        raise refuse_to_gather(f"checking that `{declared.symbol.label}` is {declared.structure} needs all of it")
    tests = {"in its set": np.isin(value, declared.choices).all()} if declared.choices else {}
    for side, bound in ((">", declared.lower), ("<", declared.upper)):
        if bound:
            test = side if bound.strict else f"{side}="
            tests[f"{test} {bound.value}"] = _HOLDS[test](value, evaluate(bound.value)).all()
    for attribute, holds in zip(tests, computed(*tests.values())):
        if not holds:
            _refuse(declared.symbol, attribute, "some of its entries are not")


def _refuse(symbol: Symbol, attribute: str, fault: str, hint: str = "Mend the data or the declaration.") -> NoReturn:
    raise DataError(f"`{symbol.label}` is declared `{attribute}`, but {fault}.", symbol.span, hint)


def _has_unstored_zeros(value: Any) -> bool:
    return _stored(value) is not value and value.nnz < math.prod(value.shape)


def _check_bound(symbol: Symbol, value: Any, side: str, bound: Bound, limit: Any) -> None:
    test = side if bound.strict else f"{side}="
    if bound.value.rank:
        value, limit = dense(value), dense(limit)
    holds = _HOLDS[test](_stored(value), limit)
    if not holds.all():
        _refuse(symbol, f"{test} {bound.value}", _first(symbol, value, ~holds))
    if _has_unstored_zeros(value) and not _HOLDS[test](0, limit):
        _refuse(symbol, f"{test} {bound.value}", "some of its entries are 0")


def _check_choices(symbol: Symbol, value: Any, choices: Sequence[float]) -> None:
    entries = _stored(value)
    wrong = entries != choices[0]
    for choice in choices[1:]:
        wrong &= entries != choice
    if wrong.any() or (_has_unstored_zeros(value) and 0 not in choices):
        attribute = f"in {{{', '.join(f'{choice:g}' for choice in choices)}}}"
        fault = _first(symbol, value, wrong) if wrong.any() else "some of its entries are 0"
        if set(choices) == {-1, 1} and np.isin(entries, (0, 1)).all():
            _refuse(symbol, attribute, fault, f"For labels 0 and 1, pass 2 {symbol.label} - 1.")
        _refuse(symbol, attribute, fault)


def check_indices(indexings: Sequence[Index], evaluate: Evaluator) -> None:
    for node in indexings:
        for index, length in zip(node.args[1:], evaluate.shape(node.args[0])):
            if isinstance(index, Symbol) and not is_lazy(value := evaluate(index)):
                wrong = (value < 1) | (value > length) | (value != np.floor(value))
                as_mask = f"If it is a mask, filter by it: `for i = 1..n if {index.label}_i = 1`."
                if value.dtype.metadata:
                    raise ShapeError(f"`{index.label}` must hold indices, but holds booleans.", node.span, as_mask)
                if wrong.any():
                    hint = "Indices start at 1, so add 1 to those that start at 0." if value.min() == 0 else None
                    if np.isin(value, (0, 1)).all():
                        hint = f"{hint} {as_mask}"
                    message = (
                        f"`{index.label}` must hold indices from 1 to {length}, but {_first(index, value, wrong)}."
                    )
                    raise ShapeError(message, node.span, hint)
