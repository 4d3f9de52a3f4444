"""Data files in, stored solutions out."""

from karush.files.assignments import read_data
from karush.files.disk import check_writable, write_atomically
from karush.files.solutions import StoredSolution, load_solution, save_solution
from karush.files.table import Columns, Dialect

__all__ = [
    "Columns",
    "Dialect",
    "StoredSolution",
    "check_writable",
    "load_solution",
    "read_data",
    "save_solution",
    "write_atomically",
]
