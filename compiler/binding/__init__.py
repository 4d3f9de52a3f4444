"""From the user's data to checked values of a model's parameters and sizes."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from karush.compiler.binding.arrays import as_arrays
from karush.compiler.binding.checks import check_attributes, check_finite, check_indices
from karush.compiler.binding.plan import Plan, plan_of
from karush.compiler.binding.shapes import fitted, infer_sizes
from karush.compiler.evaluate import Evaluator
from karush.compiler.room import CarefulEvaluator
from karush.dsl.elaborate.refusals import did_you_mean, listed
from karush.dsl.problem import Problem
from karush.errors import DataError, KarushError, ShapeError

__all__ = ["as_arrays", "bind"]

_USUAL_SIZES = {"n", "m", "d", "N"}


def bind(problem: Problem, arrays: Mapping[str, Any], checked: Container[str] = ()) -> dict[str, Any]:
    """The value of each parameter, with defaults filled in, and of each named size. `checked` ones passed before."""
    plan = plan_of(problem)
    if not arrays.keys() <= plan.accepted or not plan.required <= arrays.keys():
        raise _wrong_names(plan, arrays)
    values = {name: fitted(each.symbol, arrays[name]) for name, each in plan.parameters.items() if name in arrays}
    evaluate = CarefulEvaluator(values)
    with np.errstate(all="ignore"):
        values.update(infer_sizes(plan, values, arrays))
        if not plan.parameters.keys() <= values.keys():
            _fill_defaults(plan, values, evaluate)
        for name, declared in plan.parameters.items():
            if name not in checked:
                check_finite(declared.symbol, values[name], name in plan.bounds)
        for declared in plan.with_attributes:
            if declared.symbol.label not in checked or declared.lower or declared.upper:  # limits may have moved
                check_attributes(declared, evaluate)
        check_indices(plan.indexings, evaluate)
    return values


def _fill_defaults(plan: Plan, values: dict[str, Any], evaluate: Evaluator) -> None:
    """Defaults come after the sizes, which they may use, as in `default 1/n`."""
    for name, declared in plan.parameters.items():
        if name not in values and declared.default is not None:
            try:
                value = evaluate(declared.default)
            except KeyError as error:
                message = f"The default of `{name}` needs `{error.args[0]}`, which has no value yet."
                raise DataError(message, declared.default.span, f"Declare `{error.args[0]}` first.") from None
            shape = evaluate.shape(declared.symbol)
            values[name] = value if value.shape == shape else np.full(shape, value)


def _wrong_names(plan: Plan, arrays: Mapping[str, Any]) -> KarushError:
    unknown = [name for name in arrays if name not in plan.accepted]
    missing = [name for name in plan.parameters if name in plan.required and name not in arrays]
    if not missing:
        name = unknown[0]
        if name in plan.symbols:
            return DataError(f"`{name}` is a variable, so it takes no data.", None, "Pass a starting point as `start`.")
        takes = f"It takes {listed(plan.parameters)}." if plan.parameters else "It takes no data."
        hint = did_you_mean(name, plan.accepted)
        if joined := next((other for other in plan.symbols if other[:-1] == name and other[-1].isalpha()), None):
            hint = f"`{joined}` is one name: for a product write `{name} {joined[-1]}`. "
        return DataError(f"The model has no use for {listed(unknown)}.", None, hint + takes)
    name, declared = missing[0], plan.parameters[missing[0]]
    message, span = f"There is no data for {listed(missing)}.", declared.symbol.span
    message += f" The model has no use for {listed(unknown)}." if unknown else ""
    if not declared.inferred:
        return DataError(message, span, did_you_mean(name, unknown) + f"Pass it as in `solve({name}=...)`.")
    stem, _, suffix = name.rpartition("_")
    if stem in plan.symbols and plan.symbols[stem].rank and len(suffix) == 1 and not unknown:
        reason = "indices start at 1" if suffix == "0" else f"no `sum_{suffix}` or `for {suffix}` binds the index"
        return ShapeError(
            f"{message} It is not an entry of `{stem}` either, as {reason}.", span, "Give data, or mend the index."
        )
    if name in _USUAL_SIZES and not declared.symbol.rank:
        return DataError(message, span, f"If it is a size, declare an array with it, as in `parameter y[{name}]`.")
    known = [other for other in plan.symbols if other not in missing]
    parts = next(
        ((name[:k], name[k:]) for k in range(1, len(name)) if {name[:k], name[k:]} <= {*known, *unknown}), None
    )
    hint = f"For a product write `{' '.join(parts)}`. " if parts else did_you_mean(name, [*known, *unknown])
    return DataError(message, span, hint + "An undeclared name is a parameter: give it data, or declare it a variable.")
