"""The one checker that may call a point optimal, or a model infeasible or unbounded. It uses no back end."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Candidate, Program
from karush.compiler.certificate.optimality import Certificate, Examiner, Verdict
from karush.compiler.certificate.rays import Conflict, Recession, prove_infeasible, proves_unbounded
from karush.compiler.certificate.scales import Scales
from karush.function import Array

__all__ = ["Certificate", "Certifier", "Conflict", "Verdict"]


class Certifier:
    """Judges what a back end offers for one Program, and keeps the best of it."""

    def __init__(self, program: Program, tol: float) -> None:
        self.program, self.tol = program, tol
        self.scales = Scales(program)
        self.examiner = Examiner(program, self.scales, tol)
        self.best: Verdict | None = None
        self.last: Verdict | None = None
        self.conflict: Conflict | None = None
        self.descent: Array | None = None

    @property
    def is_optimal(self) -> bool:
        return self.best is not None and self.best.certificate.error <= self.tol

    def optimal(self, candidate: Candidate) -> float:
        if np.count_nonzero(np.isfinite(candidate.x)) < len(candidate.x):
            return np.inf
        with np.errstate(all="ignore"):
            verdict = self.examiner.examine(candidate)
        if candidate.doubt > verdict.certificate.gap:
            verdict = replace(verdict, certificate=verdict.certificate._replace(gap=candidate.doubt))
        self.last = verdict
        if self.best is None or self._is_better(verdict, self.best, is_rough=candidate.doubt > self.tol):
            self.best = verdict
        return verdict.certificate.error

    def _is_better(self, new: Verdict, old: Verdict, is_rough: bool) -> bool:
        # Far from the optimum the errors no longer rank feasible points, but their values do.
        are_feasible = max(new.certificate.primal, old.certificate.primal) <= self.tol
        if is_rough and are_feasible and not self.is_optimal and abs(new.value - old.value) > self.tol * abs(old.value):
            return new.value < old.value
        # Of two accepted points the later is kept: it is a refinement, and early acceptance only bounds the errors.
        return new.certificate.error <= max(self.tol, old.certificate.error)

    def infeasible(self, ray: Candidate) -> bool:
        with np.errstate(all="ignore"):
            conflict = prove_infeasible(self.program, self.scales, ray)
        self.conflict = conflict or self.conflict
        return conflict is not None

    def unbounded(self, direction: Array) -> bool:
        with np.errstate(all="ignore"):
            holds = proves_unbounded(self.program, self.scales, direction)
            if holds:
                self.descent = Recession(self.program, self.scales, direction).direction
        return holds
