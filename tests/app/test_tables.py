"""Tables as people save them: the clean file's numbers, or a message that names the cause."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest
from app.command_line import karush, solved

from karush import DataError
from karush.files import Dialect, delimited, read_data

X = np.array([[34, 1200.5], [51, -27.125], [29, 0.75], [45, 3800.25], [62, 24]])
Y = np.array([1.5, -1, 2, 4, 0.25])
CLEAN = "age,net pay,label\n34,1200.5,1.5\n51,-27.125,-1\n29,0.75,2\n45,3800.25,4\n62,24,0.25\n"
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FIT = "variable w[d]\nminimize ||X w - y||^2"


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def quoted(text, separator):
    return each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(separator)), text)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": each_line(lambda line: "".join(cell.replace(" ", "_").rjust(12) for cell in line.split(","))),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas in quotes": quoted(GERMAN, ";"),
    "thousands points": GERMAN.replace("1200", "1.200").replace("3800", "3.800"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n29", "\n\n,,\n  \n29") + "\n\n",
    "title": "Pay survey, 2024\n" + CLEAN,
    "padded title": "Pay survey,,\n,,\n" + CLEAN,
    "notes": "Exported,2024-01-02\nRows,5\n\n" + CLEAN,
    "comments": "# from run 2\n" + CLEAN.replace("\n29", "\n# checked\n29"),
    "NumPy header": "# " + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "letter case": HEADER.upper() + "\n" + BODY,
    "quotes": quoted(CLEAN, ","),
    "padding": CLEAN.replace(",", " , "),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator in the body": HEADER + "\n" + each_line(lambda line: line + ",", BODY),
    "pandas index": f",{HEADER}\n" + "".join(f"{i},{line}\n" for i, line in enumerate(BODY.splitlines())),
    "row names": f'"",{HEADER}\n' + each_line(lambda line: '"two\nlines",' + line, BODY),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(text, name="t.csv"):
    with open(name, "wb") as file:
        file.write(text.encode() if isinstance(text, str) else text)


def read(text, choice="", **dialect):
    save(text)
    return read_data(f"X=t.csv{choice}", dialect=Dialect(**dialect))["X"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block_bytes", [8, delimited.BLOCK_BYTES])
def test_form_gives_the_clean_numbers(form, block_bytes, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    save(FORMS[form])
    data = read_data("X=t.csv:-label", "y=t.csv:label")
    assert np.array_equal(data["X"], X) and np.array_equal(data["y"], Y)
    assert [name.lower().replace("_", " ") for name in data["X"].columns] == ["age", "net pay"]
    assert np.array_equal(read_data("A=t.csv")["A"], np.c_[X, Y])


@pytest.mark.parametrize("form", [*FORMS, "no header"])
def test_form_through_the_command(form):
    save(FORMS.get(form, BODY))
    label = "label" if form in FORMS else "3"
    answer = solved(FIT, f"X=t.csv:-{label}", f"y=t.csv:{label}")
    assert answer["variables"]["w"] == pytest.approx(np.linalg.lstsq(X, Y)[0], rel=1e-6)


def test_bad_cell_through_the_command():
    save(CLEAN.replace("0.75", "[red]n/a"))
    run = karush("solve", FIT, "X=t.csv:-label", "y=t.csv:label")
    assert run.code == 2
    assert "t.csv, row 4, column 'net pay': '[red]n/a' is not a number" in run.err


def test_the_hint_for_bad_cells_gives_a_choice_that_works():
    text = "a,the town,b,c,y\n1,Oslo,2,3,4\n5,Bern,,7,8\n"
    with pytest.raises(DataError, match="also in 'b'.*FILE:'-y,the town,b'$"):
        read(text, ":-y")
    assert np.array_equal(read(text, ":-y,the town,b"), [[1, 3], [5, 7]])


@pytest.mark.parametrize("suffix, module", [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(suffix, module):
    packed = module.compress(CLEAN.encode())
    save(packed, f"t.csv.{suffix}")
    assert np.array_equal(read_data(f"y=t.csv.{suffix}:label")["y"], Y)
    save(packed[:-12], f"t.csv.{suffix}")
    with pytest.raises(DataError, match="Cannot read"):
        read_data(f"y=t.csv.{suffix}:label")


def test_zipped():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("export/t.csv", CLEAN)
    assert np.array_equal(read_data("y=t.zip:label")["y"], Y)


@pytest.mark.parametrize(
    "choice, columns",
    [("label,age", [2, 0]), ("age..net pay", [0, 1]), ("-age,-LABEL", [1]), ("2..last", [1, 2]), ("-1", [1, 2])],
)
def test_choice_of_columns(choice, columns):
    assert np.array_equal(read(CLEAN, f":{choice}"), np.c_[X, Y][:, columns])


@pytest.mark.parametrize(
    "text, choice, dialect, expected",
    [
        ("1,2,3\n4,5,6\n", "", {}, [[1, 2, 3], [4, 5, 6]]),
        ("My small matrix\n\n1 2\n3 4\n", "", {}, [[1, 2], [3, 4]]),
        ("a,1,2\nb,3,4\n", ":-1", {}, [[1, 2], [3, 4]]),
        ("y\n1,5\n2,25\n", ":y", {}, [[1.5], [2.25]]),
        ("y\n1,5\n2\n3\n4\n", "", {}, [[1.5], [2], [3], [4]]),
        ("y\n1,5\n2,25\n", "", {"separator": ","}, [[1, 5], [2, 25]]),
        ("a;b\n1,234;2\n", "", {"decimal": ","}, [[1.234, 2]]),
        ("a;b\n1,234;2\n", "", {"decimal": "."}, [[1234, 2]]),
        ("400,402,fat\n.5,.6,1\n.7,.8,2\n", ":-fat", {}, [[0.5, 0.6], [0.7, 0.8]]),
        ("0,1\n.1,.2\n.3,.4\n.5,.6\n", ":1", {"header": True}, [[0.2], [0.4], [0.6]]),
        ("0,1\n.1,.2\n.3,.4\n.5,.6\n", ":1", {"header": False}, [[0], [0.1], [0.3], [0.5]]),
        ("lo,hi\n-inf,1\n0,Inf\n", "", {}, [[-np.inf, 1], [0, np.inf]]),
        ("a,b,c\n1,,x\n2,NA,y\n", ":a", {}, [[1], [2]]),
        ('a,"b,c",d:e\n1,2,3\n4,5,6\n', ":b,c", {}, [[2], [5]]),
        ('a,"b,c",d:e\n1,2,3\n4,5,6\n', ":d:e", {}, [[3], [6]]),
        ("firm,a\nShell,1\nBP,2\nTotal,7\n", ":a", {}, [[1], [2], [7]]),
        ("größe,a\n1,2\n3,4\n".encode("cp1252"), ":-a", {}, [[1], [3]]),
    ],
)
def test_awkward_table(text, choice, dialect, expected):
    assert np.array_equal(read(text, choice, **dialect), expected)


@pytest.mark.parametrize(
    "text, choice, message",
    [
        ("a,b\n1,2\n\n3,\n", "", "t.csv, row 4, column 'b': the cell is empty"),
        ("a,b\r\n1,2\r\n3,nan\r\n", "", "row 3, column 'b': 'nan' is not a number"),
        ("a,b\n1,2\n#N/A,4\n", "", "row 3, column 'a'"),
        ("a,b\n1,2\n1_0,4\n", "", "row 3, column 'a'"),
        ('y\n""\n1\n2\n', "", "row 2, column 'y': the cell is empty"),
        ('""\n1\n2\n', "", "row 1, column 1: the cell is empty"),
        ("y\nlow\n1\n2\n", "", "row 2, column 'y': 'low'"),
        ("a,b\nlow,high\n1,2\n3,4\n", "", "row 2, column 'a': 'low'"),
        ("id,a,b\nx,,\ny,1,2\nz,3,4\n", ":2,3", "row 2, column 'a': the cell is empty"),
        ("x,,\ny,1,2\nz,3,4\n", ":2,3", "row 1, column 2: the cell is empty"),
        ("NA,NA\n1,2\n3,4\n", "", "row 1, column 1: 'NA'"),
        ("1,2,\n3,4,5\n6,7,\n", "", "row 1, column 3: the cell is empty"),
        ("a,b\n1,2\n3,x\n5,6\n7,y\n8,9\n", "", "row 3, column 'b': 'x'"),
        ("1,,2\n3,,4\n", "", "row 1, column 2: the cell is empty"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "", "row 1, has 2 cell"),
        ("7\n3,4,5\n6,7,8\n", "", "row 1, has 1 cell"),
        ("a,b,c\n1,2\n3,4,5\n6,7,8\n", "", "row 2, has 2 cell"),
        ("a,b\n1,2\n3,4\n5,6\n7,8,9\n1,1\n2,2\n", "", "row 5, has 3 cell"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "", "row 2, has 4 cell"),
        ("1,2\n3,4\na,b\n5,6\n", "", "row 3, column 1: 'a'"),
        ('id,a\np,1\n"q,2\nr,3\n"s,4\nt,5\n', ":a", "quote is not closed"),
        ("1,abc,3\n4,5,6\n7,8,9\n", "", "row 1, could be a header or data"),
        ("0,1\n.1,.2\n.3,.4\n.5,.6\n", "", "--header or --no-header"),
        ("id,2020,2021\na,1,2\nb,3,4\nc,5,6\n", ":2,3", "--header or --no-header"),
        ("a;b\n1,234;2\n", "", "could be 1.234 or 1234"),
        ("a;b\n1.234;2\n", "", "could be 1.234 or 1234"),
        ('a,b\n"1,234",2\n', "", "could be 1.234 or 1234"),
        ("y\n1,5\n2,25\n", "", "could be the one column 'y'"),
        ("id,a\np,1\nq,2\nTotal,3\n", ":a", "sums up the rows above"),
        ("a,a\n1,2\n", ":a", "2 columns named 'a'"),
        (CLEAN, ":lable", "Did you mean 'label'"),
        (CLEAN, ":-lable", "no column 'lable'"),
        (CLEAN, ":", "no column ''"),
        (CLEAN, ":-1..3", "No column of t.csv is left"),
        (BODY, ":label", "with no header"),
        (HEADER, "", "no rows of numbers"),
        ("\ufeff", "", "no rows of numbers"),
        ("", "", "is empty"),
        (CLEAN.encode("utf-16"), "", "not UTF-8"),
    ],
)
@pytest.mark.parametrize("block_bytes", [2, delimited.BLOCK_BYTES])
def test_refusal_names_the_cause(text, choice, message, block_bytes, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    with pytest.raises(DataError, match=message):
        read(text, choice)


@pytest.mark.parametrize("separator, mark", [(",", "."), (";", ","), (" ", "."), ("\t", ",")])
def test_long_table_is_exact_and_a_late_fault_is_placed(separator, mark, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    values = np.random.default_rng(0).normal(size=(3000, 3)) * [1e-9, 1, 1e9]
    lines = [separator.join(map(repr, row)).replace(".", mark) for row in values.tolist()]
    assert np.array_equal(read("\n".join(lines)), values)
    lines[2500] = separator.join(["1", "two", "3"])
    with pytest.raises(DataError, match="row 2501, column 2: 'two'"):
        read("\n".join(lines))


def test_no_damage_to_one_row_makes_it_vanish():
    rows = [line.split(",") for line in BODY.splitlines()]
    for header in ("", HEADER + "\n"):
        for i, j in np.ndindex(len(rows), 3):
            for spoilt in ([], [""], ["NA"], ["abc"], ["12kg"], ["1", "2"]):
                damaged = [row[:j] + spoilt + row[j + 1 :] if k == i else row for k, row in enumerate(rows)]
                with pytest.raises(DataError):
                    read(header + "\n".join(map(",".join, damaged)) + "\n")
                    pytest.fail(f"accepted {damaged}")
