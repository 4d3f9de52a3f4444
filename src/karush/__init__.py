"""Convex optimisation written as on a whiteboard: derived, solved and certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from karush.errors import BackendError, ConvexityError, DataError, KarushError, ParseError, ShapeError

if TYPE_CHECKING:
    from karush.model import Model, compile_model
    from karush.solution import Solution

__all__ = [
    "BackendError",
    "ConvexityError",
    "DataError",
    "KarushError",
    "Model",
    "ParseError",
    "ShapeError",
    "Solution",
    "compile_model",
]

# Loaded on first use, so that `karush --help` does not wait for SymPy.
_HOMES = {"Model": "karush.model", "compile_model": "karush.model", "Solution": "karush.solution"}


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext karush` calls."""
    import_module("karush.jupyter").register(shell)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'karush' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
