"""The linear maps inside a Program."""

from karush.backends.operators.base import Diagonal, Matrix, Operator, Scaled, Window, to_dense
from karush.backends.operators.composite import Blocks, Kronecker, Product, Total
from karush.backends.operators.kernel import Kernel

__all__ = [
    "Blocks",
    "Diagonal",
    "Kernel",
    "Kronecker",
    "Matrix",
    "Operator",
    "Product",
    "Scaled",
    "Total",
    "Window",
    "to_dense",
]
