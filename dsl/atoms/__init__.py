"""The atoms, and the functions in which their derivatives and conjugates are written.

Every module of this package is imported, so a new atom enters the language by being defined in one.
"""

# ruff: noqa: F401

from importlib import import_module
from pkgutil import iter_modules

from karush.dsl.atoms.base import Atom, Conjugate, Entrywise, MatrixFunction, Reduction
from karush.dsl.atoms.derivatives import (
    Clip,
    MaxMask,
    NormSlope,
    Sigmoid,
    SignedPower,
    Signum,
    Softmax,
    Step,
    TopMask,
    Unit,
)
from karush.dsl.atoms.entropy import Entr, KlDiv, RelEntr
from karush.dsl.atoms.exponential import Exp, ExpPerspective, Log
from karush.dsl.atoms.extremes import Max, Maximum, Min, Minimum, SumLargest
from karush.dsl.atoms.geometric_mean import GeoMean, PowerProduct, RootProduct
from karush.dsl.atoms.hypot import Hypot
from karush.dsl.atoms.log_sum_exp import LogSumExp
from karush.dsl.atoms.matrix_norms import NuclearNorm, Polar, SpectralNorm, TopSingular
from karush.dsl.atoms.norm import Norm
from karush.dsl.atoms.piecewise import Abs, Huber, Pos
from karush.dsl.atoms.power import AbsPower, Power, PowerPerspective, Sqrt
from karush.dsl.atoms.power_sum import PowerSum
from karush.dsl.atoms.root_det import RootDet
from karush.dsl.atoms.row_fractions import RowFractions
from karush.dsl.atoms.scaled_losses import HuberPerspective, LogSumExpPerspective
from karush.dsl.atoms.softplus import Softplus
from karush.dsl.atoms.square_over import QuadOverLin, SquareOver
from karush.dsl.atoms.symmetric import Det, LambdaMax, LambdaMin, LogDet, LogDetPerspective, MatrixFrac, TopProjector
from karush.dsl.atoms.weighted_log_sum_exp import WeightedLogSumExp

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
