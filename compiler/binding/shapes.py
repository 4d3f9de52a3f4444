"""The shapes of the data against those of the model, and the sizes that follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from karush.compiler.binding.plan import Length, Plan
from karush.dsl import limits
from karush.dsl.elaborate.refusals import listed
from karush.dsl.nodes import Number, Symbol, describe_shape
from karush.dsl.runtime import dense
from karush.errors import DataError, ShapeError


def _described(shape: tuple[int, ...]) -> str:
    return describe_shape(shape) if len(shape) <= 2 else f"an array with {len(shape)} axes"


def fitted(symbol: Symbol, value: Any) -> Any:
    """The data with the symbol's number of axes. A column or a row is a vector, and one entry a scalar."""
    rank, shape = len(symbol.shape), value.shape
    if len(shape) == rank:
        return value if rank else np.float64(value)
    if len(shape) > 2 or sum(length != 1 for length in shape) > rank:
        message = f"`{symbol.label}` is {describe_shape(symbol.shape)}, but its data is {_described(shape)}."
        hint = f"To make it an array, declare it as `{symbol.label}[{'n' if len(shape) == 1 else 'm, n'}]`."
        raise ShapeError(message, symbol.span, hint if len(shape) <= 2 else "Reshape it to a matrix.")
    if rank == 2:
        return value.reshape((1, -1) if symbol.shape[0] == 1 else (-1, 1))
    return dense(value).reshape(-1) if rank else np.float64(dense(value).reshape(()))


def infer_sizes(plan: Plan, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Every named size, from those that are passed and the shapes of the data. All conditions on them are checked."""
    sizes = {name: _whole(name, arrays[name], plan) for name in plan.sizes if name in arrays}
    origins = dict.fromkeys(sizes, "")
    compound: list[tuple[Length, int, str]] = []
    for name, value in values.items():
        for length, actual in zip(plan.lengths[name], value.shape):
            if actual != actual:  # Dask's unknown length is NaN
                raise ShapeError(
                    f"The size of `{name}` is not known.", hint="Call `compute_chunk_sizes()` on it first."
                )
            if length.name is None:
                compound.append((length, actual, name))
            elif sizes.setdefault(length.name, actual) != actual:
                raise _disagreement(plan, values, name, length, sizes, origins)
            else:
                origins.setdefault(length.name, name)
    if len(sizes) < len(plan.sizes):
        _solve(plan, compound, sizes, origins)
    for length, actual, name in compound:
        if length.value(sizes) != actual:
            raise _disagreement(plan, values, name, length, sizes, origins)
    _check(plan, sizes)
    return {name: np.float64(size) if name in plan.parameters else size for name, size in sizes.items()}


def _whole(name: str, value: Any, plan: Plan) -> int:
    number = float(dense(value).reshape(())) if all(length == 1 for length in value.shape) else None
    if number is None or not 0 <= number <= limits.SIZE or number != int(number):
        given = _described(value.shape) if number is None else f"{number:g}"
        raise ShapeError(
            f"`{name}` is a size, so it must be a whole number up to {limits.SIZE:,}, not {given}.", plan.sizes[name]
        )
    return int(number)


def _solve(plan: Plan, compound: list[tuple[Length, int, str]], sizes: dict[str, int], origins: dict[str, str]) -> None:
    """Find sizes from lengths such as T + 1 and m n, one at a time, and failing that from their defaults."""
    while missing := [name for name in plan.sizes if name not in sizes]:
        for length, actual, source in compound:
            if len(unknown := length.names - sizes.keys()) == 1:
                (name,) = unknown
                at_zero, at_one = (length.value(sizes | {name: trial}) for trial in (0, 1))
                power = max(names.count(name) for _, names in length.terms)
                ratio = max((actual - at_zero) / (at_one - at_zero), 0) if at_one != at_zero else 0
                sizes[name], origins[name] = round(ratio ** (1 / power)), source
                break
        else:
            defaults = {name: plan.parameters[name].default for name in missing if name in plan.parameters}
            numbers = {name: default.value for name, default in defaults.items() if isinstance(default, Number)}
            if not numbers:
                hint = f"Pass it like a parameter, as in `{missing[0]}=10`, or tie it to the data's shapes."
                raise DataError(f"No data gives the size {listed(missing)}.", plan.sizes[missing[0]], hint)
            sizes |= {name: _whole(name, np.float64(number), plan) for name, number in numbers.items()}


def _disagreement(
    plan: Plan,
    values: Mapping[str, Any],
    name: str,
    length: Length,
    sizes: Mapping[str, int],
    origins: Mapping[str, str],
) -> ShapeError:
    symbol, shape = plan.symbols[name], values[name].shape
    sources = {size: f" by `{by}`, which is {_described(values[by].shape)}" for size, by in origins.items() if by}
    reasons = [f"{size} = {sizes[size]}{sources.get(size, '')}" for size in sorted(length.names)]
    message = f"`{name}` must be {describe_shape(symbol.shape)}, but its data is {_described(shape)}"
    others = [origin for size in length.names if (origin := origins.get(size))]
    turned = [other for other in (*others, name) if values[other].ndim == 2]
    hint = f"Check the data, and whether `{turned[0]}` should be transposed." if turned else "Check the data."
    return ShapeError(message + "".join(f", and {reason}" for reason in reasons) + ".", symbol.span, hint)


def _check(plan: Plan, sizes: Mapping[str, int]) -> None:
    for low, high, check in plan.checks:
        gap = high.value(sizes) - low.value(sizes)
        if gap < 0 or (gap and check.equal):
            known = ", ".join(f"{name} = {sizes[name]}" for name in sorted(low.names | high.names))
            raise ShapeError(check.complaint, check.span, f"With this data, {known}.")
    for length, node in plan.made.items():
        if (entries := length.value(sizes)) > limits.ENTRIES:
            message = f"This array would have {entries:,} entries, and the limit is {limits.ENTRIES:,}."
            raise ShapeError(message, node.span, "Check the sizes.")
