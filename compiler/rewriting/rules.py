"""What a rewriting rule is, and the table of rules.

A rule returns an expression with the same value wherever the written one is defined and the model's constraints hold,
or None. It may widen a domain: the analysis notices, and keeps the old one as a constraint.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeAlias

from karush.dsl.nodes import Node
from karush.dsl.properties import Facts, Sign


class Context(Facts, Protocol):
    """The facts, and the means to add conditions on the data to them."""

    def grant(self, sign: Sign, *nodes: Node) -> bool:
        """Whether all the nodes have this sign, if need be under conditions on the data, which are then recorded."""
        ...

    def grant_psd(self, matrix: Node) -> bool: ...

    def settle(self, node: Node) -> None:
        """Record that the rule's result keeps `node >= 0` by its own domain."""
        ...


class Stage(Enum):
    ALWAYS = auto()  # before the composition rules: the result is the better form
    IF_NEEDED = auto()  # where the composition rules fail
    # The last resorts, which take part only in a second search.
    AS_A_WHOLE = auto()  # before the parts are searched
    AFTER_PARTS = auto()


Action: TypeAlias = Callable[[Any, Any], Node | None]


class Rule(NamedTuple):
    kinds: tuple[type[Node], ...]
    reason: str
    action: Action


RULES: dict[Stage, list[Rule]] = {stage: [] for stage in Stage}


def rule(reason: str, *kinds: type[Node], stage: Stage = Stage.IF_NEEDED) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        RULES[stage].append(Rule(kinds, reason, action))
        return action

    return register
