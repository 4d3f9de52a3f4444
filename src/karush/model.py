"""A compiled model: its text, typed and analysed once, and solved for any data."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from karush.compiler.binding import as_arrays
from karush.compiler.convexity import Analysis, analyse
from karush.compiler.evaluate import Unchanged
from karush.compiler.room import within_limits
from karush.compiler.router import Router
from karush.derivations import Derivations
from karush.dsl.elaborate import NeedsData, elaborate, is_as_guessed, signature
from karush.dsl.printing import to_latex, to_text
from karush.dsl.problem import Problem
from karush.dsl.syntax import canonical_name, parse
from karush.errors import ConvexityError, DataError, KarushError
from karush.explanation import Explanation
from karush.instance import Earlier, Instance
from karush.labels import Axes, axes_of
from karush.options import OPTION_NAMES, Options
from karush.solution import Solution

Data = Mapping[str, Any]


def compile_model(source: str | os.PathLike[str], data: Data | None = None) -> Model:
    """Compile model text, or the file that `source` names. Data given here is kept for every solve."""
    if not isinstance(source, str | os.PathLike):
        raise KarushError(f"A model is text or a path, not {type(source).__name__}.")
    if isinstance(source, str) and not _names_a_file(source):
        return Model(source, data)
    try:
        return Model(Path(source).read_text("utf-8-sig"), data)
    except OSError as error:
        raise DataError(f"Cannot read the model file {os.fspath(source)}: {error.strerror}.") from None
    except UnicodeError:
        raise DataError(f"The model file {os.fspath(source)} is not UTF-8 text.", hint="Save it as UTF-8.") from None


def _names_a_file(source: str) -> bool:
    return "\n" not in source and "#" not in source and (source.lower().endswith(".cvx") or os.path.isfile(source))


class Model(Derivations):
    def __init__(self, text: str, data: Data | None = None) -> None:
        self.text, self._syntax = text, parse(text)
        self._typed: dict[Hashable, tuple[Problem, Analysis]] = {}
        self.data, self._axes = as_arrays(_mapping(data)), axes_of(_mapping(data))
        with suppress(NeedsData):
            self._compiled(self.data)

    @classmethod
    def from_problem(cls, problem: Problem, data: Data | None = None) -> Model:
        """By way of its text, so that what is printed is what runs."""
        return cls(to_text(problem), data)

    @within_limits()
    def _compiled(self, arrays: Data) -> tuple[Problem, Analysis]:
        shapes = {name: value.shape for name, value in arrays.items()}
        key = signature(self._syntax, shapes)
        if key not in self._typed:
            if (guess := self._typed.get(frozenset())) and is_as_guessed(self._syntax, guess[0], shapes):
                return self._typed.setdefault(key, guess)
            problem = elaborate(self._syntax, shapes)
            known = next((pair for pair in list(self._typed.values()) if pair[0] == problem), None)
            self._typed[key] = problem, known[1] if known else analyse(problem)
        return self._typed[key]

    @property
    def problem(self) -> Problem:
        return self._compiled(self.data)[0]

    @property
    def analysis(self) -> Analysis:
        return self._compiled(self.data)[1]

    def instance(self, data: Data | None = None) -> Instance:
        """The model bound to its data, with `data` added."""
        arrays = self.data | as_arrays(_mapping(data))
        return Instance(*self._compiled(arrays), arrays)

    @property
    def has_all_data(self) -> bool:
        return all(declared.symbol.label in self.data or declared.default for declared in self.problem.parameters)

    def check(self) -> Analysis:
        """The proof of convexity, with its conditions checked if the model has its data. Raises ConvexityError."""
        if self.data and self.has_all_data:
            return self.instance().analysis
        if self.analysis.error:
            raise self.analysis.error
        return self.analysis

    def explain(self, data: Data | None = None, /, **named: Any) -> Explanation:
        """Why the model is convex and, given its data, which back end would solve it and why."""
        given, options = _split(data, named)
        if not given and not self.has_all_data:
            return Explanation(self.analysis, [])
        try:
            instance = self.instance(given)
        except ConvexityError:
            analysis = self._compiled(self.data | as_arrays(given))[1]
            if analysis.error is None:
                raise
            return Explanation(analysis, [])
        return Explanation(
            instance.analysis, Router(instance.lowered.program, options.request({}).settings.tol).survey()
        )

    def solve(self, data: Data | None = None, /, **named: Any) -> Solution:
        """Solve with this data, given as a mapping or by keyword.

        The keywords backend, tol, max_iter, time_limit, start, verbose, seed, local, options and callback are options.
        """
        return self._solve(*_split(data, named), cache={})

    def path(self, name: str, values: Iterable[Any], data: Data | None = None, /, **named: Any) -> list[Solution]:
        """Solve once for each value of one parameter, each time starting from the solution before."""
        given, options = _split(data, named)
        cache: dict[Any, Any] = {}
        axes, arrays, name = axes_of(given), as_arrays(given), canonical_name(name)
        kept = Unchanged((self.data | arrays).keys() - {name})
        solutions = []
        for value in values:
            solutions.append(self._solve(arrays | {name: value}, options, cache, axes))
            if Instance in cache:
                cache[Earlier] = Earlier(cache[Instance], kept)
            if solutions[-1].status in ("optimal", "local"):
                options = replace(options, start=solutions[-1])
        return solutions

    def _solve(self, data: Data, options: Options, cache: dict[Any, Any], axes: Axes | None = None) -> Solution:
        arrays = self.data | as_arrays(data)
        problem, analysis = self._compiled(arrays)
        request = options.request(cache)
        kept = {name: labels for name, labels in self._axes.items() if name not in data}
        try:
            instance = cache[Instance] = Instance(problem, analysis, arrays, not options.local, cache.get(Earlier))
        except ConvexityError:
            if not options.local:
                raise
            from karush.local import local_solution

            solution = local_solution(self, problem, arrays, request, options.start)
        else:
            if options.local:  # a convex model needs no restarts
                own = {name: value for name, value in request.settings.options.items() if name != "restarts"}
                request = replace(request, settings=replace(request.settings, options=own))
            is_resized = Earlier in cache and cache[Earlier].instance.shapes != instance.shapes
            start = instance.starting_point(None if is_resized else options.start)
            outcome = instance.solve(request, start)
            solution = instance.solution(outcome, self)
        solution.axes = kept | dict(axes or axes_of(data))
        if solution.status == "unfinished":
            warnings.warn(solution.message, RuntimeWarning, stacklevel=3)
        return solution

    def __str__(self) -> str:
        try:
            return to_text(self.problem)
        except NeedsData:
            return self.text

    __repr__ = __str__

    def latex(self) -> str:
        return to_latex(self.problem)

    def _repr_latex_(self) -> str | None:
        with suppress(NeedsData):
            return f"$${self.latex()}$$"
        return None


def _mapping(data: Any) -> Data:
    if data is not None and not isinstance(data, Mapping):
        raise DataError(f"Data is a mapping from names to values, not {type(data).__name__}.", hint="Try solve(X=X).")
    return data or {}


def _split(data: Data | None, named: dict[str, Any]) -> tuple[Data, Options]:
    if data is None and isinstance(named.get("data"), Mapping):
        data = named.pop("data")
    given = {name: value for name, value in named.items() if name not in OPTION_NAMES}
    return {**_mapping(data), **given}, Options(**{name: named[name] for name in named.keys() & OPTION_NAMES})
