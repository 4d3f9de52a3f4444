"""The command from a cold start, and reading a large CSV file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.csv

from benchmarks.harness import best_time, duration, print_heading, print_row
from karush.files import read_data

EXAMPLES = Path(__file__).parents[1] / "examples"
TABLE = EXAMPLES / "data" / "stackloss.csv"
OURS = [Path(sys.executable).with_name("karush"), "solve", EXAMPLES / "ball_fit.cvx"]
OURS += [f"Phi={TABLE}:-loss", f"y={TABLE}:loss", "xi=1"]
SCRIPT = f"""
import cvxpy, pandas
table = pandas.read_csv({str(TABLE)!r})
Phi, y = table.drop(columns="loss").to_numpy(float), table["loss"].to_numpy(float)
w = cvxpy.Variable(Phi.shape[1])
print(cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(Phi @ w - y)), [cvxpy.sum_squares(w) <= 1]).solve(), w.value)
"""


def compare(name, ours, theirs):
    mine, peers = (min(best_time(call)[0] for _ in range(3)) for call in (ours, theirs))
    print_row([name, duration(mine), duration(peers), f"{peers / mine:.2g}x"])


def main(options):
    print_heading("job", "Karush", "peer", "ratio")
    commands = (OURS, [sys.executable, "-c", SCRIPT])
    calls = (lambda command=command: subprocess.run(command, check=True, capture_output=True) for command in commands)
    compare("the README's fit from a cold start, against pandas and CVXPY", *calls)
    with tempfile.TemporaryDirectory() as folder:
        path, values = Path(folder) / "table.csv", np.random.default_rng(0).normal(size=(50, 1_000_000)).round(6)
        pyarrow.csv.write_csv(pyarrow.table({f"x{j}": column for j, column in enumerate(values)}), path)
        compare("reading 1,000,000 x 50, against pandas", lambda: read_data(f"X={path}"), lambda: pandas.read_csv(path))
