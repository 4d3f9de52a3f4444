"""Keeping count of the certificate's refusals, so that a back end stops once its answers no longer improve."""

from __future__ import annotations

import numpy as np

from karush.backends.program import Candidate
from karush.backends.run import Run


class Offers:
    def __init__(self, run: Run) -> None:
        self.run, self.error, self.least = run, np.inf, np.inf
        self.refusals = 0  # in a row, that did not halve the least error

    def make(self, candidate: Candidate) -> bool:
        """Whether it is accepted."""
        self.error = self.run.judge.optimal(candidate)
        self.refusals, self.least = (0, self.error) if self.error < self.least / 2 else (self.refusals + 1, self.least)
        return self.error <= self.run.settings.tol
