"""Text that is refused: the error's type, the place that it marks, and how it says to mend it."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from karush.dsl import limits
from karush.dsl.elaborate import elaborate
from karush.dsl.syntax import parse
from karush.errors import KarushError, ParseError, ShapeError

HEADER = "parameter A[m, n], c[n], T\nvariable x[n], y[n], s, t, X[n, n]\n"


def typed(text):
    return elaborate(parse(text))


@pytest.mark.parametrize(
    ("text", "kind", "marked", "advice"),
    [
        ("minimize hubber(s)", ParseError, "hubber", "Did you mean `huber`?"),
        ("minimize sum_squares(x)", ParseError, "sum_squares", "`||x||^2`"),
        ("minimize 1/2n s", ParseError, "1/2n", "`1/(2 n)` or `1/2 n`"),
        ("minimize s^1/2", ParseError, "s^1/2", "`s^(1/2)` or `(s^1)/2`"),
        ("minimize s^3/2", ParseError, "s^3/2", "`s^(3/2)`"),
        ("minimize sum([1 2; 3 4])", ParseError, "1 2", "`1, 2`"),
        ("minimize sum([1 -2; 3 -4])", ParseError, "1 -2", "`1, -2` or `1 - 2`"),
        ("minimize [1 +2] s", ParseError, "1 +2", "`1, +2` or `1 + 2`"),
        ("minimize sum(A + c')", ShapeError, "A + c'", "`ones(m) c'`"),
        ("minimize over u: sum(A X + u)", ParseError, "u", "`variable u[k]`"),
        ("minimize over u: sum(A X - u) + ||u||", ShapeError, "A X - u", "`ones(m) u'`"),
        ("s.t. s <= 0 or s >= 1", ParseError, "or", "once for each"),
        ("s.t. x_i = 0 for i = 1..n if i > 1 and i < 3 or i = 5", ParseError, "or", "`a and (b or c)`"),
        ("s.t. X 1 = c", ParseError, "X 1", "`X ones(n)`"),
        ("minimize s\n t", ParseError, "t", "Start this line with `+`"),
        ("minimize (s\n t)", ParseError, "t", "End the line before with `+`"),
        ("minimize c x", ShapeError, "c x", "`c' x`"),
        ("minimize ||X||", ShapeError, "||X||", "`||X||_F`"),
        ("minimize ||X||_1", ParseError, "||X||_1", "`||vec(X)||_{1}`"),
        ("minimize ||X||_{2,1}", ParseError, "||X||_{2,1}", "norm(X, 2, rows)"),
        ("minimize sum(X^2)", ShapeError, "X^2", "`X .^ 2`"),
        ("minimize sum(X^-1)", ShapeError, "X^-1", "`inv(X)`"),
        ("minimize sum(1/X)", ShapeError, "1/X", "`./ X`"),
        ("minimize c^T x", ParseError, "c^T", "`c'`"),
        ("s.t. X >> 1", ShapeError, "X >> 1", "`>> 1 eye(n)`"),
        ("s.t. x >> 0", ShapeError, "x >> 0", "`>=`"),
        ("s.t. s < 1", ParseError, "s < 1", "`<=`"),
        ("s.t. s =< 1", ParseError, "<", "`<=` or `>=`"),
        ("s.t. 0 <= s, t <= 1", ParseError, "0 <= s, t <= 1", "`0 <= s <= 1, 0 <= t <= 1`"),
        ("s.t. 0 <= s, t, x <= 1", ParseError, "0 <= s, t, x <= 1", "separate lines"),
        ("variable u, v >= 0", ParseError, "u, v >= 0", "`u >= 0, v >= 0`"),
        ("variable u in {0, 1}", ParseError, "{0, 1}", "no integer variables"),
        ("variable s", ParseError, "s", "rename"),
        ("minimize sum_i x_i + y_i", ParseError, "y_i", "`sum_i`"),
        ("s.t. x_i >= 0, y_i >= 0 for i = 1..n", ShapeError, "x_i", "only the last constraint"),
        ("minimize x[i]", ShapeError, "i", "`for i = 1..n`"),
        ("minimize x[0]", ShapeError, "x[0]", "the first is 1"),
        ("s.t. x_{i+1} >= x_i for i = 1..n", ShapeError, "x_{i+1}", "End the range sooner"),
        ("minimize X_12", ShapeError, "X_12", "`X[1, 2]`"),
        ("minimize |x|_1", ParseError, "|x|_1", "`||x||_1`"),
        ("minimize sum_i A'_i x", ParseError, "A'_i", "`A_i'`"),
        ("minimize e^2s", ParseError, "e^2s", "`exp(2 s)`"),
        ("minimize sum_{j=1}^i x_j", ShapeError, "i", "`sum_i`"),
        ("s.t. x[c > 0] = 0", ShapeError, "x[c > 0]", "if y_i > 0"),
        ("minimize x_1 + ... + x_n", ParseError, "...", "`sum_i x_i`"),
        ("minimize x(1)", ShapeError, "x(1)", "`x[1]`"),
        ("minimize sum_i x_i A_i' c", ShapeError, "A_i", "check the sizes"),
        ("minimize sum_{i=1} x_i", ParseError, "i=1", "sum_{i=1}^n"),
        ("minimize log s t", ParseError, "log s", "`log(...)`"),
        ("minimize ||A' x||", ShapeError, "A' x", "Transposing"),
        ("minimize sum(X - x)", ShapeError, "X - x", "Only scalars broadcast"),
        ("minimize A x", ShapeError, "A x", "`sum(...)`"),
        ("minimize ||x - c", ParseError, "||", "`||x||`"),
        ("minimize (s + t", ParseError, "(", "missing `)`"),
        ("minimize s +", ParseError, "+", "Finish the line"),
        ("minimize sum(X, axis=1)", ParseError, "axis=1", "`sum(X, rows)`"),
        ("minimize huber(s, t)", ParseError, "huber(s, t)", None),
        ("minimze s", ParseError, "minimze", "Did you mean `minimize`?"),
        ("minimize s\n t >= 1", ParseError, "t", "`subject to`"),
        ("minimize s\nmaximize t", ParseError, "maximize", "Add the two"),
        ("s.t. a: 0 <= s <= 1", ParseError, "a: 0 <= s <= 1", "one label for each"),
        ("s.t. a: s <= 1, a: t <= 1", ParseError, "a", "another label"),
        ("let u = v, v = u", ParseError, "u", "declare a variable"),
        ("minimize \\lambda s", ParseError, "\\", "LaTeX"),
    ],
)
def test_refusal(text, kind, marked, advice):
    with pytest.raises(kind) as caught:
        typed(HEADER + text)
    error = caught.value
    assert error.span.text == marked
    assert error.line > 2
    assert advice is None or advice in error.hint


@pytest.mark.parametrize(
    "text",
    [
        "minimize x" + " + x" * limits.TEXT_LENGTH,
        "minimize " + "(" * 5000 + "x" + ")" * 5000,
        "minimize " + "-" * 5000 + "x",
        "minimize x" + "^2" * 5000,
        "minimize x" + "'" * 5000,
        "minimize x" + " x" * 5000,
        "minimize " + "sum_i " * 5000 + "x_i",
        "minimize " + "|" * 5001 + "x" + "|" * 5000,
        "minimize " + "|x" * 2001,
        "minimize x + 1e999",
        "minimize x + " + "9" * 5000,
        "variable x[100000000000000000000]",
        "variable x\nlet a0 = x\n" + "".join(f"let a{k + 1} = a{k} + a{k}\n" for k in range(60)) + "minimize a60",
        "variable x\nlet a0 = x\n" + "".join(f"let a{k + 1} = a{k} + 1\n" for k in range(3000)),
    ],
    ids=lambda text: text[:30],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(KarushError):
        typed(text)


def test_a_generated_model_is_within_the_limits():
    rows = "".join(f"c{k}: {k} x[{k}] + x[{k + 1}] - {' - '.join(['y'] * 10)} <= {k}\n" for k in range(1, 501))
    problem = typed(f"variable x[501], y\nminimize {' + '.join(f'x_{k}^2' for k in range(1, 501))}\nsubject to\n{rows}")
    assert (len(problem.constraints), len(problem.objective.args)) == (500, 500)


def test_nesting_within_the_limits_does_not_blow_up():
    squares = "x_i"
    for _ in range(15):
        squares = f"||X_i - {squares}||^2"
    ranges = "x"
    for _ in range(19):
        ranges = f"(x sum_i {ranges}_i)"
    assert typed(f"{HEADER}minimize sum_i {squares} + sum({ranges})").objective.variables == {"x", "X"}


WORDS = r"""
( ) [ ] { } | || ' ^ _ ^T _+ _i _ij _0 _{i+1} , ; : .. ... . .* ./ * / + - = <= >> < != ⪰ ∑ ‖ ² ₁ ½ ⟨ ⟩ ∈ # 0 1 2 0.5
inf I e i j n x X y w end rows in if for all over let where variable parameter minimize s.t. default psd sum_i max_j
sum_{i<j} sum_{j=1}^i log det sum( max( norm( diag( eye( ones( reshape( kron( inv( 1' R^n (i,j)
"""
PIECES = [*WORDS.split(), "\n"]


def mutated(text, chance):
    words = re.findall(r"\w+|\s+|.", re.sub(r"#.*", "", text))
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(words))
        words[place : place + chance.choice([0, 1, 1, 2])] = chance.choices(
            PIECES + words, k=chance.choice([0, 1, 1, 2])
        )
        words = words or ["x"]
    return "".join(words)


def test_only_our_own_errors_come_out_of_mutated_models():
    models = [path.read_text() for path in sorted(Path(__file__).parents[2].glob("examples/*.cvx"))]
    chance, accepted = random.Random(0), 0
    for _ in range(2000):
        with suppress(KarushError):
            typed(mutated(chance.choice(models), chance))
            accepted += 1
    assert 0 < accepted < 2000
