"""What `smo` and `coordinate` share: a Program read as smooth losses plus a part that separates by variable."""

import numpy as np

from karush.function import Array

# Seconds, for the estimates that choose between methods.
FLOP = 2.5e-11  # one operation inside a large BLAS call
ENTRY = 5e-10  # one matrix entry inside a compiled loop
DENSE_ENTRY = 1.5e-10  # the same, where entries lie side by side in cache
CALL = 5e-5  # a handful of NumPy calls


def count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
