"""Files other than text tables, and the NAME=VALUE forms."""

import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from karush import DataError, KarushError
from karush.files import Dialect, assignments, read_data

X = np.array([[1.5, 0], [0, -2], [3, 4.125]])
Y = np.array([1.0, -1, 1])
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y.astype(int)}, index=[7, 3, 5])
LIBSVM = "+1 1:1.5\n-1 2:-2\n1 1:3 2:4.125\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name, write",
    [
        ("t.parquet", pd.DataFrame.to_parquet),
        ("t.xlsx", lambda frame, name: frame.to_excel(name, startrow=2, startcol=1, index=False)),
        ("t.xlsx", pd.DataFrame.to_excel),
        ("t.json", lambda frame, name: frame.to_json(name, orient="records")),
    ],
)
def test_table_formats(name, write):
    write(FRAME, name)
    data = read_data(f"X={name}:-LABEL", f"y={name}:label")
    assert np.array_equal(data["X"], X) and data["X"].columns == ["a", "b"] and np.array_equal(data["y"], Y)
    write(FRAME.assign(b=[1, None, 2], town=["x", "y", "z"]), name)
    assert np.array_equal(read_data(f"y={name}:label")["y"], Y)
    with pytest.raises(DataError, match=r"row \d, column 'b': the cell is empty"):
        read_data(f"X={name}:a,b")
    with pytest.raises(DataError, match=r"row \d, column 'town': 'x' is not a number"):
        read_data(f"X={name}:town")


def test_sheet_is_chosen_by_its_columns_or_by_name():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Train", index=False)
        FRAME[["a"]].mul(2).to_excel(book, sheet_name="Test", index=False)
    assert np.array_equal(read_data("y=t.xlsx:label")["y"], Y)
    assert np.array_equal(read_data("y=t.xlsx:a", dialect=Dialect(sheet="test"))["y"], 2 * X[:, 0])
    with pytest.raises(DataError, match="'Train', 'Test'"):
        read_data("y=t.xlsx:a")


def test_workbook_numbers_are_safe_beside_text_with_decimal_commas():
    pd.DataFrame({"y": [1.234, "2,5", 1e-9]}).to_excel("t.xlsx", index=False)
    assert read_data("y=t.xlsx:y")["y"].tolist() == [1.234, 2.5, 1e-9]


@pytest.mark.parametrize("name", ["d.npz", "d.mat", "d.json"])
def test_named_arrays(name):
    arrays = {"X": X, "y": Y, "C": 0.5}
    np.savez("d.npz", **arrays)
    scipy.io.savemat("d.mat", arrays)
    Path("d.json").write_text(json.dumps({key: np.asarray(value).tolist() for key, value in arrays.items()}))
    data = read_data(files=[name])
    assert data.keys() == arrays.keys() and all(np.array_equal(data[key], arrays[key]) for key in arrays)
    assert read_data("C=2", files=[name])["C"] == 2
    assert np.array_equal(read_data(f"Phi={name}:X")["Phi"], X)
    assert np.array_equal(read_data(f"y={name}")["y"], Y)
    with pytest.raises(DataError, match="no array named 'Phi'"):
        read_data(f"Phi={name}")


def test_single_arrays_and_sparse_ones():
    np.save("x.npy", X)
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X))
    scipy.io.savemat("x.mat", {"M": scipy.sparse.csc_array(X)})
    data = read_data("A=x.npy", "B=x.npz", "C=x.mat")
    assert all(np.array_equal(matrix, X) for matrix in (data["A"], data["B"].toarray(), data["C"].toarray()))


@pytest.mark.parametrize("name", ["t.svm", "t.libsvm.gz", "a9a"])
def test_libsvm_stays_sparse(name):
    Path(name).write_bytes(gzip.compress(LIBSVM.encode()) if name.endswith("gz") else LIBSVM.encode())
    data = read_data(f"Phi,t={name}")
    assert np.array_equal(data["Phi"].toarray(), X) and np.array_equal(data["t"], Y)


def test_values_on_the_line():
    data = read_data("C=1e-3", "hi=inf", "b=[1, 2]", 'A=[[1, 2], [3, "-inf"]]')
    assert (data["C"], data["hi"], data["b"].tolist()) == (0.001, np.inf, [1, 2])
    assert data["A"].tolist() == [[1, 2], [3, -np.inf]]


def test_a_table_as_named_vectors():
    FRAME.to_csv("t.csv")
    data = read_data(files=["t.csv"])
    assert list(data) == ["a", "b", "label"] and np.array_equal(data["label"], Y)


@pytest.mark.parametrize(
    "words, message",
    [
        (["C"], "not of the form NAME=VALUE"),
        (["t.csv"], "--data t.csv"),
        (["C="], "not of the form"),
        (["C=1", "C=2"], "given twice"),
        (["C=0,5"], "a number or a list"),
        (["C=nan"], "not a number"),
        (["X=nowhere.csv:a"], "no such file"),
        (["X=."], "Cannot read"),
        (["b=[1,"], "is not JSON"),
        (["A=[[1,2],[3]]"], "row 2 is not as long as row 1"),
        (["A=[[1,2],[3,null]]"], r"entry \[2, 2\]: null is not a number"),
        (["X,y=t.csv"], "not a LIBSVM file"),
        (["X,y=1"], "only a LIBSVM file"),
        (["x=twice.json"], "'x' twice"),
        (["x=complex.npy"], "complex numbers"),
    ],
)
def test_bad_assignment(words, message):
    FRAME.to_csv("t.csv")
    Path("twice.json").write_text('{"x": 1, "x": 2}')
    np.save("complex.npy", [1j])
    with pytest.raises(DataError, match=message):
        read_data(*words)


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "json", "parquet", "xlsx", "svm", "zip", "csv.gz"])
def test_damaged_file(suffix):
    Path(f"bad.{suffix}").write_bytes(b"this is not what its name says\n")
    with pytest.raises(DataError, match=f"bad.{suffix}"):
        read_data(f"X=bad.{suffix}")


class MakesAFile:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pkl"])
def test_pickles_are_never_loaded(name):
    np.save("x.npy", np.array([MakesAFile()]))
    np.savez("x.npz", x=np.array([MakesAFile()]))
    Path("x.pkl").write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(DataError, match="pickle"):
        read_data(f"x={name}")
    assert not Path("ran").exists()


def test_a_file_named_twice_is_read_once(monkeypatch):
    FRAME.to_csv("t.csv")
    paths, read_file = [], assignments.read_file
    monkeypatch.setattr(assignments, "read_file", lambda path, *a, **k: paths.append(path) or read_file(path, *a, **k))
    read_data("X=t.csv:-label", f"y={Path('t.csv').resolve()}:label")
    assert len(paths) == 1


def test_missing_extra_gives_the_install_command(monkeypatch):
    FRAME.to_excel("t.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(KarushError, match=r'pip install python-calamine .*pip install "\.\[excel\]"'):
        read_data("X=t.xlsx")


def test_reading_csv_does_not_import_pandas():
    FRAME.to_csv("t.csv")
    script = "import sys, karush.files as f; print(f.read_data('X=t.csv')['X'].shape, 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(3, 3) False"
