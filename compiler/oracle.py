"""Models with more constraints than can be listed: the user's function returns the most violated one.

The model has one scalar slack with a positive cost. Each constraint says that the slack is at least some plane in the
other variables, so the slack is the highest of those planes, and that is the risk that the cutting-plane method sees.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from karush.backends.operators import Blocks, Window
from karush.backends.program import Affine, Candidate, Program, Term
from karush.compiler.lowering.lowered import Lowered
from karush.compiler.reductions.blocks import Removal, Uses
from karush.compiler.solving import Outcome, Request, solve_program
from karush.errors import BackendError
from karush.function import Array, Function

CONTRACT = (
    "The oracle gets a mapping of the variables, and returns (coefficients, bound) for the constraint "
    'sum of coefficients[name] . name >= bound, such as ({"w": a, "xi": 1}, loss).'
)
# An earlier plane may lie above the oracle's latest by this share of its terms.
ROUNDING = 1e-9
HULL_PIVOTS = 100  # for each plane


class HighestPlane(Function):
    """The largest of plane . z, where z is the other variables followed by 1."""

    def __init__(self, ask: Callable[[Array], Array], floor: Array | None) -> None:
        self.ask, self.floor = ask, floor
        self.answers: dict[bytes, Array] = {}

    @property
    def planes(self) -> Array:
        return np.array([*([] if self.floor is None else [self.floor]), *self.answers.values()])

    def gradient(self, z: Array) -> Array:
        if (key := z.tobytes()) not in self.answers:
            plane = self.ask(z[0, :-1])
            plane = self.floor if self.floor is not None and self.floor @ z[0] > plane @ z[0] else plane
            for earlier in self.answers.values():
                if (earlier - plane) @ z[0] > ROUNDING * (np.abs(earlier) + np.abs(plane)) @ np.abs(z[0]):
                    raise BackendError(
                        "The oracle did not return the most violated constraint: an earlier one is violated more.",
                        hint="Its search over the outputs must be exact.",
                    )
            self.answers[key] = plane
        return self.answers[key][None]

    def value(self, z: Array) -> Array:
        return self.gradient(z) @ z[0]

    def mixture(self, u: Array) -> Array:
        """The weights, adding up to 1, with which the known planes come nearest to u."""
        from scipy.optimize import nnls

        planes = self.planes
        sizes = np.abs(planes).max(axis=0)
        away = ((planes - u) / np.where(sizes > 0, sizes, 1.0)).T
        system = np.vstack([np.linalg.qr(away, mode="r"), np.ones(len(planes))])
        weights = nnls(system, np.eye(len(system))[-1], maxiter=HULL_PIVOTS * len(planes))[0]
        return weights / weights.sum()

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return (self.mixture(u[0]) @ self.planes)[None], np.zeros(1)


def _slack(lowered: Lowered) -> tuple[str, slice]:
    program, found = lowered.program, []
    for name, (reader, shape) in lowered.variables.items():
        block = reader.parts[0][0]
        uses = Uses.of(program, block)
        is_alone = uses is not None and not uses.terms and not uses.constraints
        if not shape and is_alone and program.linear[block.start] > 0 and program.upper[block.start] == np.inf:
            found.append((name, block))
    if len(found) != 1 or len(program.blocks) < 2:
        raise BackendError(
            "With an oracle, the model needs one scalar slack variable, with a positive cost and no other use.",
            hint="Write it as: minimize 1/2 ||w||^2 + C xi s.t. xi >= 0",
        )
    return found[0]


def _row(lowered: Lowered, answer: Any) -> tuple[Array, float]:
    """The oracle's constraint as row . x >= bound."""
    row = np.zeros(lowered.program.size)
    try:
        coefficients, bound = answer
        for name, values in coefficients.items():
            reader, shape = lowered.variables[name]
            reader.add_transposed(np.broadcast_to(np.asarray(values, dtype=float), shape).ravel(), row)
        bound = float(bound)
    except KeyError as error:
        raise BackendError(f"The oracle named {error}, which is not a variable.", hint=CONTRACT) from None
    except (TypeError, ValueError, AttributeError) as error:
        raise BackendError(f"The oracle's answer has the wrong form or shape ({error}).", hint=CONTRACT) from None
    if not np.isfinite(row.sum() + bound):
        raise BackendError("The oracle's answer holds NaN or infinity.")
    return row, bound


def _with_risk(removal: Removal, function: Function) -> Program:
    rest = removal.program([], None, [])
    matrix = Blocks((rest.size + 1, rest.size), [(block, Window(rest.size + 1, block)) for block in rest.blocks])
    risk = Term(function, Affine(matrix, np.append(np.zeros(rest.size), 1.0)), removal.original.linear[removal.block])
    return replace(rest, terms=(*rest.terms, risk))


def solve_with_oracle(lowered: Lowered, request: Request) -> Outcome:
    oracle: Callable[[Mapping[str, Any]], Any] = request.settings.options["oracle"]
    if not callable(oracle):
        raise BackendError(f"The option 'oracle' is a function, not {type(oracle).__name__}.", hint=CONTRACT)
    (name, block), program = _slack(lowered), lowered.program
    removal, least = Removal(program, block), program.lower[block.start]

    def read(x: Array) -> dict[str, Array]:
        values = lowered.values(np.insert(x, block.start, 0.0))
        return {label: value[()] for label, value in values.items() if label != name}

    def ask(x: Array) -> Array:
        row, bound = _row(lowered, oracle(read(x)))
        if not row[block.start] > 0:
            raise BackendError(f"The oracle's constraint must give {name} a positive coefficient.", hint=CONTRACT)
        return np.append(-removal.cut(row), bound) / row[block.start]

    function = HighestPlane(ask, np.append(np.zeros(program.size - 1), least) if least > -np.inf else None)
    reduced = _with_risk(removal, function)
    start = request.start and Candidate(removal.cut(request.start.x))
    outcome = solve_program(reduced, replace(request, start=start, read=read))
    verdict, risk = outcome.verdict, reduced.terms[-1]
    slack, on_floor = function.value(risk.at(verdict.candidate.x)), 0.0
    if function.floor is not None:
        weights = function.mixture(verdict.candidate.slopes[risk][0] / risk.weight)
        on_floor = risk.weight[0] * weights[(function.planes == function.floor).all(axis=1)].sum()
    forces = np.insert(verdict.bound_forces, block.start, on_floor)
    verdict = replace(verdict, candidate=removal.restored(verdict.candidate, slack), bound_forces=forces)
    direction = None if outcome.direction is None else np.insert(outcome.direction, block.start, 0.0)
    return replace(outcome, verdict=verdict, direction=direction)
