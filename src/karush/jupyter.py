"""The `%%cvx` cell magic."""

from typing import Any

from IPython.core.error import UsageError

from karush.errors import KarushError
from karush.model import Model


def register(shell: Any) -> None:
    def cvx(line: str, cell: str) -> Model:
        """%%cvx NAME: compile the cell as a Karush model, show it, and keep it as NAME (by default, `model`)."""
        name = line.strip() or "model"
        if not name.isidentifier():
            raise UsageError(f"%%cvx takes one name for the model, not {name!r}. The model starts on the next line.")
        try:
            shell.user_ns[name] = Model(cell)
        except KarushError as error:  # the fault is in the cell, so a Python traceback would only hide it
            raise UsageError(str(error)) from None
        return shell.user_ns[name]

    shell.register_magic_function(cvx, "cell")
