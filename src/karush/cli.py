"""The `karush` command. Slow imports wait until a command runs, so that --help is quick."""

import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

import karush
from karush import arguments
from karush.errors import KarushError

if TYPE_CHECKING:
    from karush.model import Model
    from karush.solution import Solution

SOLVED, NOT_SOLVED, BAD_INPUT, BUG, INTERRUPTED = 0, 1, 2, 3, 130
DEBUG_VARIABLE = "KARUSH_DEBUG"
EXIT_HELP = "Exit codes: 0 optimal or local, 1 any other status, 2 an error in the model, the data or the call."
SOLVING_HELP = f"{arguments.DATA_HELP}\n{EXIT_HELP}"

# Hints are written for Python, and are respelt for the command.
_RESPELLINGS = {
    r"\blocal=True": "--local",
    r"\bbackend='([\w-]+)'": r"--backend \1",
    r"`solve\((\w+)=\.\.\.\)`": r"\1=NUMBER, \1=FILE or \1=FILE:COLUMN",
}


@click.group(
    epilog=f"\b\nFor example:\n  karush solve ridge.cvx X=train.csv:-y y=train.csv:y lam=0.1\n\n{EXIT_HELP}",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="karush", message="karush %(version)s")
def app() -> None:
    """Convex optimisation written as on a whiteboard: derived, solved and certified."""


@app.command(epilog=SOLVING_HELP)
@click.option("--json", "as_json", is_flag=True, help="Print the solution as JSON.")
@click.option("--out", metavar="FILE", type=Path, help="Store the solution as .json, .npz or .csv.")
@arguments.solving
@arguments.model_and_data
def solve(as_json: bool, out: Path | None, **given: Any) -> int:
    """Solve a model, and certify the answer."""
    from karush.files.solutions import SOLUTION_SUFFIXES, save_solution, solution_json
    from karush.terminal import print_solution

    if out:
        _check_output(out, SOLUTION_SUFFIXES, given)
    solution = _solve(given)
    if out:
        save_solution(solution, out)
    if as_json:
        _print(solution_json(solution))
    else:
        print_solution(solution)
    return _exit_code(solution, explain=as_json)


@app.command(epilog=SOLVING_HELP)
@click.option("--out", metavar="FILE", type=Path, required=True, help="The .html file to write.")
@arguments.solving
@arguments.model_and_data
def report(out: Path, **given: Any) -> int:
    """Solve a model, and write it all up as one HTML page."""
    _check_output(out, (".html", ".htm"), given)
    solution = _solve(given)
    solution.report(out)
    _print(f"Wrote {out} ({solution.status}).")
    return _exit_code(solution, explain=True)


def _needing_no_data(name: str, summary: str) -> Callable[[Callable[..., None]], click.Command]:
    text = f"{summary}\n\nData is optional: it settles shapes and unknowns."
    return app.command(name, help=text, short_help=summary, epilog=arguments.DATA_HELP)


@_needing_no_data("check", "Prove that a model is convex, or show where it is not.")
@click.option("--explain", is_flag=True, help="Print the proof, rule by rule.")
@arguments.latex
@arguments.model_and_data
def check(explain: bool, latex: bool, **given: Any) -> None:
    model = _compile(given)
    verdict = model.check()
    _print(model.explain().latex() if latex else model.explain() if explain else verdict)


@_needing_no_data("emit", "Print the model and its derivatives as NumPy source.")
@arguments.model_and_data
def emit(**given: Any) -> None:
    _print(_compile(given).emit())


def _add_derivation(name: str, summary: str) -> None:
    """Add a command that prints what the Model method of the same name returns."""

    @_needing_no_data(name, summary)
    @arguments.latex
    @arguments.model_and_data
    def derivation(latex: bool, **given: Any) -> None:
        result = getattr(_compile(given), name)()
        _print(result.latex() if latex else result)


_add_derivation("kkt", "Print the KKT conditions.")
_add_derivation("dual", "Print the dual, as a model that can itself be solved.")
_add_derivation("derive", "Print the whole derivation, from gradient to dual.")


def _print(result: object) -> None:
    print(str(result).rstrip("\n"), flush=True)


def _compile(given: dict[str, Any]) -> "Model":
    from karush.files import Dialect, read_data

    source = _model_source(given["source"])
    dialect = Dialect(given["separator"], given["decimal"], given["header"], given["sheet"])
    data = read_data(*given["values"], files=given["data"], dialect=dialect)
    return karush.compile_model(source, data or None)  # only now is SymPy loaded


def _model_source(source: str) -> str | Path:
    hint = "The model comes first, then its data."
    if source == "-":
        return sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if Path(source).suffix.lower() in arguments.DATA_SUFFIXES and os.path.exists(source):
        raise KarushError(f"{source} is a data file, not a model.", hint=hint)
    if os.path.exists(source):
        return Path(source)
    if source.lower().endswith(".cvx") or len(source.split()) < 2:
        raise KarushError(f"There is no model file {source!r}.", hint=hint)
    return source


def _solve(given: dict[str, Any]) -> "Solution":
    from karush.files import load_solution
    from karush.notices import print_notice, progress

    names = ("backend", "tol", "time_limit", "max_iter", "local", "seed", "verbose")
    options = {name: given[name] for name in names}
    if given["start"]:
        options["start"] = load_solution(given["start"]).variables
    model = _compile(given)
    # Standard output is kept for the result, so that it can be piped.
    with warnings.catch_warnings(record=True) as caught, progress() as callback, redirect_stdout(sys.stderr):
        solution = model.solve({}, callback=callback, **options)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if not (solution.message and solution.message in message):
            print_notice("warning", message)
    return solution


def _check_output(out: Path, suffixes: tuple[str, ...], given: dict[str, Any]) -> None:
    from karush.files.assignments import files_named
    from karush.files.disk import check_writable

    check_writable(out, suffixes)
    inputs = [*given["data"], *files_named(given["values"])]
    if out.exists() and any(os.path.exists(path) and out.samefile(path) for path in inputs):
        raise KarushError(f"Cannot write {out}: the data is read from it.", hint="Give --out another name.")


def _exit_code(solution: "Solution", explain: bool) -> int:
    from karush.notices import print_notice

    if solution.status in ("optimal", "local"):
        return SOLVED
    if explain:
        print_notice(solution.status, solution.message)
    return INTERRUPTED if "it was interrupted" in solution.message else NOT_SOLVED


def _respelt(error: KarushError) -> str:
    hint = error.hint or ""
    for pattern, spelling in _RESPELLINGS.items():
        hint = re.sub(pattern, spelling, hint)
    return str(KarushError(error.message, error.span, hint))


def _misuse(error: click.UsageError) -> str:
    hint = f"See {error.ctx.command_path if error.ctx else 'karush'} --help."
    if isinstance(error, click.NoSuchOption):
        hint = f"Data is given as NAME=VALUE, without dashes. {hint}"
    return f"{error.format_message()}\n{hint}"


def _fail(message: str, code: int = BAD_INPUT) -> NoReturn:
    from karush.notices import print_notice

    print_notice("error", message)
    sys.exit(code)


def main(words: list[str] | None = None) -> NoReturn:
    """Run the command. It shows a traceback only if KARUSH_DEBUG is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app.main(words, "karush", standalone_mode=False) or SOLVED)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.UsageError as error:
        _fail(_misuse(error))
    except KarushError as error:
        _fail(_respelt(error))
    except MemoryError:
        _fail("There is not enough memory for this model and its data.")
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        if isinstance(error, OSError):  # a full disk behind standard output, say
            _fail(f"{error}.")
        _fail(f"{error!r}\nThis is a bug in Karush. Set {DEBUG_VARIABLE}=1 to see where it arose.", BUG)
