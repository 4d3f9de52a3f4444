import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = {"karush.errors", "karush.function"}
ALLOWED = {
    "dsl": SHARED | {"karush.dsl"},
    "backends": SHARED | {"karush.backends"},
    "compiler": SHARED | {"karush.dsl", "karush.backends", "karush.compiler"},
}
PEERS = {"cvxpy", "clarabel", "scs", "osqp", "skglm", "celer"}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("stage", ALLOWED)
def test_a_stage_imports_only_the_stages_below_it(stage):
    own = [(path, ".".join(name.split(".")[:2])) for path, name in imports(stage) if name.startswith("karush")]
    assert own
    assert [(path, name) for path, name in own if name not in ALLOWED[stage]] == []


def test_back_ends_never_see_text_or_sympy():
    assert [item for item in imports("backends") if item[1].split(".")[0] in ("sympy", "lark")] == []


@pytest.mark.parametrize("folder", [*ALLOWED, "src"])
def test_peers_are_not_run_time_dependencies(folder):
    assert [item for item in imports(folder) if item[1].split(".")[0] in PEERS] == []


def test_a_small_dense_fit_loads_neither_numba_nor_qdldl():
    script = (
        "import sys, karush\n"
        "karush.compile_model('minimize ||A x - b||^2 s.t. ||x||^2 <= 1').solve(A=[[1, 2], [3, 5]], b=[1, 9])\n"
        "print(sorted({'numba', 'qdldl'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
