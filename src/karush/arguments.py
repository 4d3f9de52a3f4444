"""The arguments and options that several commands share, as Click decorators."""

import math
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".npy", ".npz", ".mat", ".svm", ".libsvm", ".gz")
DATA_HELP = """MODEL is a .cvx file, model text in quotes, or - for standard input.

\b
Data, as NAME=VALUE:
  C=1.5  'b=[1,2,3]'     a number; a vector or matrix in JSON
  X=file.npy             a whole file (.csv .tsv .txt .xlsx .parquet .npy)
  y=train.csv:label      one column, by name or by position from 1
  X=train.csv:-label     all the others; -id,label leaves out two
  X=train.csv:age,bmi    those named; age..bmi is a range
  A=file.mat:M           one array of a .npz, .mat or .json file
  X,y=train.svm          a LIBSVM file, kept sparse
"""
BACKEND_HELP = (
    "auto (the default), newton, interior-point, barrier, smo, coordinate, highs, gradient, cg, bfgs, lbfgs, sgd, "
    "projected or cutting-plane."
)

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def _positive(limit: float = math.inf) -> Callable[..., float | None]:
    def check(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
        if value is not None and not (value > 0 and (value < limit or limit == math.inf)):
            raise click.BadParameter(f"it must be greater than 0{f' and less than {limit}' * (limit < math.inf)}.")
        return value

    return check


def _separator(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n'):
        raise click.BadParameter("give one character, or the word tab or space.")
    return value


latex = click.option("--latex", is_flag=True, help="Print LaTeX instead of text.")

model_and_data = _together(
    click.argument("source", metavar="MODEL"),
    click.argument("values", metavar="[NAME=VALUE]...", nargs=-1),
    click.option("--data", metavar="FILE", type=Path, multiple=True, help="Named arrays: .npz, .mat, .json, a table."),
    click.option("--separator", metavar="CHAR", callback=_separator, help="The tables' separator, or tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The tables' decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether tables name their columns."),
    click.option("--sheet", metavar="NAME", help="The sheet to read from a workbook."),
)

solving = _together(
    click.option("--backend", metavar="NAME", default="auto", help=BACKEND_HELP),
    click.option("--tol", metavar="NUMBER", type=float, callback=_positive(1), help="Tolerance; 1e-8 by default."),
    click.option("--time-limit", metavar="SECONDS", type=float, callback=_positive(), help="Stop after this long."),
    click.option("--max-iter", metavar="N", type=int, callback=_positive(), help="Stop after N iterations."),
    click.option("--start", metavar="FILE", type=Path, help="Start from a solution stored by --out."),
    click.option("--local", is_flag=True, help="Accept a local solution of a model that is not convex."),
    click.option("--seed", metavar="N", type=click.IntRange(0), help="The seed of methods that use random numbers."),
    click.option("--verbose", is_flag=True, help="Log each iteration on standard error."),
)
