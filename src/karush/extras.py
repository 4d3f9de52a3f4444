"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from karush.errors import KarushError

# Karush is not on a package index, so away from its folder an extra is installed by its package's name.
PACKAGES = {"excel": "python-calamine", "pandas": "pandas", "plot": "matplotlib", "sklearn": "scikit-learn"}


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = PACKAGES[extra]
        raise KarushError(
            f"This needs {package}, which comes with Karush's extra '{extra}'.",
            hint=f'Install it with: pip install {package} (or, in the Karush folder: pip install ".[{extra}]")',
        ) from error
