"""What a local method is, and what one run of it gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from karush.backends.run import Run, Step
from karush.compiler.certificate import Certificate
from karush.function import Array

Values = Mapping[str, Array]
INTERRUPTED = "it was interrupted"


@dataclass(frozen=True)
class Found:
    variables: Values
    value: float  # of the minimand
    duals: list[Array]  # in the order of the model's constraints
    certificate: Certificate  # the errors in the first-order conditions, which bound nothing here
    reason: str = ""  # why the run stopped, if that was short of them
    history: list[Step] = field(default_factory=list)

    @property
    def is_local(self) -> bool:
        return self.certificate.error <= self.certificate.tol


class Method(Protocol):
    name: str

    def attempt(self, start: Values | None, run: Run, rng: np.random.Generator, number: int) -> Found:
        """Run number `number`, from `start` or else from a random point. It returns its best, even at a limit."""
        ...
