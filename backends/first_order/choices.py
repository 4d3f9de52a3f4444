"""Reading the options of a method, each checked for its kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf
from numbers import Integral, Real
from typing import Any

from karush.errors import BackendError


class Choices:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    def _checked(self, name: str, wanted: str, holds: Callable[[Any], bool]) -> Any:
        value = self.options[name]
        if not holds(value):
            raise BackendError(f"The option {name!r} is {wanted}, not {value!r}.")
        return value

    def switch(self, name: str, otherwise: bool = False) -> bool:
        """None leaves the choice to the method."""
        value = self._checked(name, "True or False", lambda value: value is None or isinstance(value, bool))
        return otherwise if value is None else value

    def count(self, name: str, otherwise: int = 1) -> int:
        value = self._checked(name, "a whole number from 1", lambda v: v is None or _is_positive(v, Integral))
        return otherwise if value is None else int(value)

    def word(self, name: str, words: tuple[str, ...]) -> str:
        return self._checked(name, _listed(words), lambda value: isinstance(value, str) and value in words)

    def step(self, rules: tuple[str, ...]) -> str | float:
        wanted = f"a positive number or {_listed(rules)}"
        value = self._checked("step", wanted, lambda v: v in rules if isinstance(v, str) else _is_positive(v, Real))
        return value if isinstance(value, str) else float(value)

    def preconditions(self) -> bool:
        """A step given as a number is in the model's own units, unless preconditioning is asked for too."""
        return self.switch("precondition", isinstance(self.options.get("step", ""), str))


def _is_positive(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and 0 < value < inf  # type: ignore[operator]


def _listed(words: tuple[str, ...]) -> str:
    return ("one of " if len(words) > 1 else "") + ", ".join(map(repr, words))
