"""Plots of solutions on Matplotlib. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from karush.plots.levels import landscape
from karush.plots.progress import convergence
from karush.plots.values import entries, regularisation_path

__all__ = ["convergence", "entries", "landscape", "regularisation_path"]
