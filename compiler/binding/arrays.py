"""Whatever holds the user's numbers, as arrays of doubles. Nothing is copied that need not be, and nothing changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators.distributed import is_lazy
from karush.dsl.syntax import canonical_name
from karush.errors import DataError

# Doubles that were all True. As indices they would pass for ones, whereas a False is refused as an index 0.
_FULL_MASK = np.dtype(np.float64, metadata={"mask": True})


def as_arrays(data: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {}
    for key, value in data.items():
        if not isinstance(key, str):
            raise DataError(f"The data is keyed by names, and {key!r} is not one.")
        name = canonical_name(key)
        if name in arrays:
            raise DataError(
                f"`{name}` is given twice, once as `{key}`.", hint="A Greek letter is the same as its spelling."
            )
        arrays[name] = _as_array(name, value)
    return arrays


def _as_array(name: str, value: Any) -> Any:
    if type(value) is not np.ndarray:
        if scipy.sparse.issparse(value):
            return _as_sparse(name, value)
        if is_lazy(value):
            value = _as_lazy(name, value)
            if is_lazy(value):
                return value
        value = _as_numpy(name, value)
    if value.dtype != np.float64:
        value = _as_doubles(name, value)
    return value if value.flags.forc else np.ascontiguousarray(value)


def _as_lazy(name: str, value: Any) -> Any:
    """A Dask matrix stays where it is. A vector, or a matrix of one column, is fetched."""
    value = value if hasattr(value, "chunks") or not hasattr(value, "to_dask_array") else value.to_dask_array(True)
    if getattr(value, "ndim", 0) != 2 or 1 in value.shape:
        return value.compute()
    if value.dtype.kind not in "biuf":
        raise DataError(f"`{name}` must hold real numbers, but holds {value.dtype}.")
    return value.astype(np.float64)


def _as_numpy(name: str, value: Any) -> np.ndarray:
    try:
        if isinstance(value, np.ma.MaskedArray):
            return _as_doubles(name, value).filled(np.nan)
        return np.asarray(value)
    except (TypeError, ValueError):
        raise DataError(
            f"`{name}` is not a number, a vector or a matrix.", hint="Its rows must be of one length."
        ) from None


def _as_doubles(name: str, array: Any) -> Any:
    if array.dtype.kind in "biuf":
        is_full_mask = array.dtype == bool and isinstance(array, np.ndarray) and array.ndim == 1 and array.all()
        return array.astype(_FULL_MASK if is_full_mask else np.float64)
    culprit = str(array.dtype)
    if array.dtype.kind in "OUS":
        for entry in array.flat:
            culprit = repr(str(entry) if isinstance(entry, str) else entry)[:40]
            if isinstance(entry, str | bytes | complex) or not hasattr(entry, "__float__"):
                break
        else:
            try:
                return array.astype(np.float64)
            except (TypeError, ValueError, OverflowError):
                culprit = "values that are not doubles"
    hint = "Encode text as numbers, and drop or fill what is missing."
    raise DataError(f"`{name}` must hold real numbers, but holds {culprit}.", hint=hint)


def _as_sparse(name: str, matrix: Any) -> Any:
    if matrix.ndim != 2:
        return _as_array(name, matrix.toarray())
    if not isinstance(matrix, scipy.sparse.csr_array | scipy.sparse.csc_array):
        matrix = (scipy.sparse.csc_array if matrix.format == "csc" else scipy.sparse.csr_array)(matrix)
    if not matrix.has_canonical_format:  # SciPy would otherwise sort the user's arrays in place
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix if matrix.dtype == np.float64 else _as_doubles(name, matrix)
