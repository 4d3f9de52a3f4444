"""One step of a proof of curvature, with the steps that it rests on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from karush.compiler.convexity.conditions import Condition
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature


@dataclass(frozen=True, eq=False)
class Step:
    """`written` has this `curvature` by `rule`, and equals `node`, which the lowering can take.

    In a step that does not hold, `curvature` is what was wanted, and `rule` says what stands in the way.
    """

    written: Node
    node: Node
    curvature: Curvature
    rule: str
    parts: tuple[Step, ...] = ()
    conditions: tuple[Condition, ...] = ()
    domains: tuple[Constraint, ...] = ()  # those that `node` keeps
    holds: bool = True
    is_rewrite: bool = False

    def walk(self, seen: set[Step] | None = None) -> Iterator[Step]:
        """Each step once, from the top down."""
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            yield self
            for part in self.parts:
                yield from part.walk(seen)

    def trail(self) -> list[Step]:
        """The failed steps from here down to the cause."""
        failed = next((part for part in self.parts if not part.holds), None)
        return [self, *(failed.trail() if failed else ())]
