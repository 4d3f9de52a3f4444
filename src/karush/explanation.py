"""What `explain` returns: the proof of convexity, and the router's reasons."""

from __future__ import annotations

from dataclasses import dataclass

from karush.compiler.convexity import Analysis
from karush.compiler.router import Route
from karush.dsl.printing import latex_words


@dataclass(frozen=True, repr=False)
class Explanation:
    analysis: Analysis
    routes: list[Route]  # cheapest first; empty without data

    @property
    def backend(self) -> str | None:
        return self.routes[0].backend if self.routes else None

    def _routing(self) -> list[str]:
        if not self.routes:
            return []
        chosen = f"Back end: {self.backend}, the cheapest by estimate for {self.routes[0].program.size} unknowns."
        return [chosen, *(f"  {route}" for route in self.routes)]

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [str(self.analysis.explanation), "\n".join(self._routing())]))

    __repr__ = __str__

    def latex(self) -> str:
        rows = [self.analysis.explanation.latex(), *(latex_words(line.strip()) for line in self._routing())]
        return rows[0] if len(rows) == 1 else "\\begin{array}{l}\n" + " \\\\\n".join(rows) + "\n\\end{array}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
