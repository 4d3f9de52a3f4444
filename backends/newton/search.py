"""Step lengths along a Newton direction.

The function searched is the objective plus `tilt` times the step. With the tilt that the multipliers give, it is the
Lagrangian, which falls along a Newton direction from an infeasible point too.
"""

from __future__ import annotations

import numpy as np

from karush.backends.smooth import Line, Point

SUFFICIENT_DECREASE = 1e-2
ROUNDING = 1e-14
HALVINGS = 120
FLAT = 0.05  # the share of the first slope at which a minimum counts as found
GROWTH = 4.0
TRIALS = 8


def backtrack(line: Line, tilt: float, descent: float) -> tuple[float, Point]:
    """The first of 1, 1/2, 1/4, ... that lowers the value enough. `descent` is minus the first slope."""
    origin, step = line.origin, 1.0
    for _ in range(HALVINGS):
        point = line.at(step)
        if point.value < np.inf:
            change = point.value - origin.value + step * tilt
            is_enough = change <= ROUNDING * abs(origin.value) - SUFFICIENT_DECREASE * step * descent
            slope = line.slope(point) + tilt
            # A slope that is still negative proves a decrease where rounding hides it.
            if np.isfinite(slope) and (is_enough or slope <= 0):
                return step, point
        step /= 2
    return 0.0, origin


def minimise(line: Line, tilt: float, descent: float) -> tuple[float, Point]:
    """A step near the minimum, by secants on the slope."""
    low, low_slope, high, high_slope = 0.0, -descent, np.inf, np.inf
    step, best = 1.0, None
    has_domain = any(term.function.has_domain for term in line.origin.smooth.terms)
    for _ in range(TRIALS):
        point = line.at(step)
        slope = np.inf if has_domain and point.value == np.inf else line.slope(point) + tilt
        if abs(slope) <= FLAT * descent and point.value + step * tilt <= line.origin.value + FLAT * descent:
            return step, point
        if slope < 0:
            reach = (step - low) * slope / (low_slope - slope) if slope > low_slope else np.inf
            low, low_slope, best = step, slope, (step, point)
        else:
            high, high_slope = step, slope if slope < np.inf else np.inf
        if high == np.inf:
            step = min(GROWTH * step, step + 1.5 * reach)
        else:
            share = low_slope / (low_slope - high_slope) if high_slope < np.inf else 0.5
            step = low + (high - low) * min(max(share, 0.1), 0.9)
    return best or backtrack(line, tilt, descent)
