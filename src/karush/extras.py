"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from karush.errors import KarushError


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise KarushError(
            f"This needs {module.partition('.')[0]}, which comes with Karush's extra '{extra}'.",
            hint=f'Install it from the Karush folder: pip install ".[{extra}]" (or: uv sync --extra {extra})',
        ) from error
