"""The `karush` command. Slow imports wait until a command runs, so that --help is quick."""

import io
import os
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import karush
from karush.errors import KarushError

if TYPE_CHECKING:
    from karush.model import Model
    from karush.solution import Solution

SOLVED, NOT_SOLVED, BAD_INPUT, BUG, INTERRUPTED = 0, 1, 2, 3, 130
DEBUG_VARIABLE = "KARUSH_DEBUG"

DATA_HELP = """\b
Data, as NAME=VALUE:
  C=1.5  'b=[1,2,3]'       a number; a vector or matrix in JSON
  X=file.npy               a whole file (.csv .tsv .txt .xlsx .parquet .npy)
  y=train.csv:label        one column, by name or by position from 1
  X=train.csv:-label       all the others
  X=train.csv:age,bmi      those named; age..bmi is a range
  A=file.mat:M             one array of a .npz, .mat or .json file
  X,y=train.svm            a LIBSVM file, kept sparse
"""
EXIT_HELP = "Exit codes: 0 optimal or local, 1 any other status, 2 an error in the model, the data or the call."

app = typer.Typer(
    help="Convex optimisation written as on a whiteboard: derived, solved and certified.",
    epilog=f"\b\nFor example:\n  karush solve ridge.cvx X=train.csv:-y y=train.csv:y lam=0.1\n\n{EXIT_HELP}",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _positive(value: float | None) -> float | None:
    if value is not None and not value > 0:
        raise typer.BadParameter("it must be greater than 0.")
    return value


def _separator(value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n'):
        raise typer.BadParameter("give one character, or the word tab or space.")
    return value


def _decimal(value: str | None) -> str | None:
    if value not in (None, ".", ","):
        raise typer.BadParameter("give . or ,")
    return value


def _option(name: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **settings)


Source = Annotated[str, typer.Argument(metavar="MODEL", help="A .cvx file, model text, or - for standard input.")]
Values = Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE", help="Data, as described below.")]
Data = Annotated[list[Path] | None, _option("--data", "FILE", "A file of named arrays: .npz, .mat or .json.")]
Separator = Annotated[
    str | None, _option("--separator", "CHAR", "The tables' separator, or tab or space.", callback=_separator)
]
Decimal = Annotated[str | None, _option("--decimal", "MARK", "The tables' decimal mark: . or ,", callback=_decimal)]
Header = Annotated[bool | None, _option("--header/--no-header", None, "Whether tables name their columns.")]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet to read from a workbook.")]
Latex = Annotated[bool, _option("--latex", None, "Print LaTeX instead of text.")]
Backend = Annotated[
    str,
    _option(
        "--backend",
        "NAME",
        "auto (the default), newton, interior-point, barrier, smo, coordinate, gradient, cg, bfgs, lbfgs, sgd, "
        "projected or cutting-plane.",
    ),
]
Tol = Annotated[float | None, _option("--tol", "NUMBER", "Relative tolerance; 1e-8 by default.", callback=_positive)]
TimeLimit = Annotated[float | None, _option("--time-limit", "SECONDS", "Stop after this long.", callback=_positive)]
MaxIter = Annotated[int | None, _option("--max-iter", "N", "Stop after this many iterations.", callback=_positive)]
Start = Annotated[Path | None, _option("--start", "FILE", "Start from a solution stored by --out.")]
Local = Annotated[bool, _option("--local", None, "Accept a local solution of a model that is not convex.")]
Seed = Annotated[int | None, _option("--seed", "N", "The seed of methods that use random numbers.", min=0)]
Verbose = Annotated[bool, _option("--verbose", None, "Log each iteration on standard error.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"karush {version('karush')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, _option("--version", None, "Print the version.", callback=_show_version)] = False,
) -> None:
    pass


@app.command(epilog=f"{DATA_HELP}\n{EXIT_HELP}")
def solve(
    context: typer.Context,
    source: Source,
    values: Values = None,
    data: Data = None,
    as_json: Annotated[bool, _option("--json", None, "Print the solution as JSON.")] = False,
    out: Annotated[Path | None, _option("--out", "FILE", "Store the solution as .json, .npz or .csv.")] = None,
    backend: Backend = "auto",
    tol: Tol = None,
    time_limit: TimeLimit = None,
    max_iter: MaxIter = None,
    start: Start = None,
    local: Local = False,
    seed: Seed = None,
    verbose: Verbose = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Solve a model, and certify the answer."""
    from rich.console import Console

    from karush.files.solutions import SOLUTION_SUFFIXES, save_solution, solution_json
    from karush.terminal import render_solution

    if out:
        _check_output(out, SOLUTION_SUFFIXES, context.params)
    solution = _solve(context.params)
    if out:
        save_solution(solution, out)
    if as_json:
        sys.stdout.write(solution_json(solution))
    else:
        Console().print(render_solution(solution))
    _finish(solution, explain=as_json)


@app.command(epilog=f"{DATA_HELP}\n{EXIT_HELP}")
def report(
    context: typer.Context,
    source: Source,
    out: Annotated[Path, _option("--out", "FILE", "The .html file to write.")],
    values: Values = None,
    data: Data = None,
    backend: Backend = "auto",
    tol: Tol = None,
    time_limit: TimeLimit = None,
    max_iter: MaxIter = None,
    start: Start = None,
    local: Local = False,
    seed: Seed = None,
    verbose: Verbose = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Solve a model, and write it all up as one HTML page."""
    from karush.files import write_atomically

    _check_output(out, (".html", ".htm"), context.params)
    solution = _solve(context.params)
    write_atomically(out, solution.report())
    print(f"Wrote {out} ({solution.status}).")
    _finish(solution, explain=True)


def _add_derivation(name: str, summary: str) -> None:
    """Add a command that prints what the Model method of the same name returns."""

    @app.command(name, help=f"{summary}\n\nData is optional: it settles shapes and unknowns.", epilog=DATA_HELP)
    def derivation(
        context: typer.Context,
        source: Source,
        values: Values = None,
        data: Data = None,
        latex: Latex = False,
        separator: Separator = None,
        decimal: Decimal = None,
        header: Header = None,
        sheet: Sheet = None,
    ) -> None:
        model = _compile(context.params)
        result = getattr(model, name)()
        if latex:
            result = (model.explain() if name == "check" else result).latex()
        print(str(result).rstrip("\n"))


_add_derivation("check", "Prove that a model is convex, or show where it is not.")
_add_derivation("kkt", "Print the KKT conditions.")
_add_derivation("dual", "Print the dual, as a model that can itself be solved.")
_add_derivation("derive", "Print the whole derivation, from gradient to dual.")


@app.command(epilog=DATA_HELP)
def emit(
    context: typer.Context,
    source: Source,
    values: Values = None,
    data: Data = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Print the model and its derivatives as NumPy source."""
    print(_compile(context.params).emit().rstrip("\n"))


def _compile(arguments: dict[str, Any]) -> "Model":
    from karush.files import Dialect, read_data

    source = _model_source(arguments["source"])
    dialect = Dialect(arguments["separator"], arguments["decimal"], arguments["header"], arguments["sheet"])
    data = read_data(*arguments["values"] or (), files=arguments["data"] or (), dialect=dialect)
    return karush.compile_model(source, data or None)  # only now is SymPy loaded


def _model_source(source: str) -> str | Path:
    if source == "-":
        return sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if os.path.exists(source):
        return Path(source)
    if source.lower().endswith(".cvx") or len(source.split()) < 2:
        raise KarushError(f"There is no model file {source!r}.", hint="The model comes first, then its data.")
    return source


def _solve(arguments: dict[str, Any]) -> "Solution":
    from rich.console import Console

    from karush.files import load_solution
    from karush.terminal import print_notice, progress

    names = ("backend", "tol", "time_limit", "max_iter", "local", "seed", "verbose")
    options = {name: arguments[name] for name in names if arguments[name] is not None}
    if arguments["start"]:
        options["start"] = load_solution(arguments["start"]).variables
    model = _compile(arguments)
    # Standard output is kept for the result, so that it can be piped.
    with (
        warnings.catch_warnings(record=True) as caught,
        progress(Console(stderr=True)) as callback,
        redirect_stdout(sys.stderr),
    ):
        solution = model.solve({}, callback=callback, **options)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if not (solution.message and solution.message in message):
            print_notice("warning", message)
    return solution


def _check_output(out: Path, suffixes: tuple[str, ...], arguments: dict[str, Any]) -> None:
    from karush.files.assignments import files_named
    from karush.files.disk import check_writable

    check_writable(out, suffixes)
    inputs = [*(arguments["data"] or ()), *files_named(arguments["values"] or ())]
    if out.exists() and any(os.path.exists(path) and out.samefile(path) for path in inputs):
        raise KarushError(f"Cannot write {out}: the data is read from it.", hint="Give --out another name.")


def _finish(solution: "Solution", explain: bool) -> None:
    from karush.terminal import print_notice

    solved = solution.status in ("optimal", "local")
    if explain and not solved:
        print_notice(solution.status, solution.message)
    raise typer.Exit(SOLVED if solved else NOT_SOLVED)


def _fail(message: str, code: int) -> None:
    from karush.terminal import print_notice

    print_notice("error", message)
    sys.exit(code)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. It always ends in SystemExit, and shows a traceback only if KARUSH_DEBUG is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="karush")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except KarushError as error:
        _fail(str(error), BAD_INPUT)
    except MemoryError:
        _fail("There is not enough memory for this model and its data.", BAD_INPUT)
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        _fail(f"{error!r}\nThis is a bug in Karush. Set {DEBUG_VARIABLE}=1 to see where it arose.", BUG)
