"""The LaTeX of a model, in the subset that amsmath, MathJax and latex2mathml all take."""

import re
from collections.abc import Iterable, Iterator
from typing import ClassVar

from karush.dsl.arrays import Index
from karush.dsl.nodes import Node
from karush.dsl.printing.layout import Level, Piece, Printer, chains
from karush.dsl.problem import Declaration, Problem

_GREEK = re.compile(
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|upsilon|phi|chi|psi|"
    "omega|Gamma|Delta|Theta|Lambda|Xi|Pi|Sigma|Upsilon|Phi|Psi|Omega"
)
_OPERATORS = {
    "exp": r"\exp",
    "log": r"\log",
    "max": r"\max",
    "min": r"\min",
    "det": r"\det",
    "log_det": r"\log\det",
    "lambda_max": r"\lambda_{\max}",
    "lambda_min": r"\lambda_{\min}",
    "trace": r"\operatorname{tr}",
}
_TESTS = {"==": "=", "!=": r"\ne", "<": "<", "<=": r"\le", ">": ">", ">=": r"\ge"}
_STRUCTURES = {"symmetric": "", "psd": "_{+}", "pd": "_{++}"}
DECLARATIONS_PER_ROW = 4


def _letters(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else r"\_" if c == "_" else f"u{ord(c):04X}" for c in text)


def latex_name(name: str) -> str:
    """`lambda_1` with a Greek letter and a subscript. Nothing in a name can become a command."""

    def part(text: str, font: str) -> str:
        if _GREEK.fullmatch(text):
            return f"\\{text}"
        return text if re.fullmatch("[A-Za-z]|[0-9]+", text) else f"\\{font}{{{_letters(text)}}}"

    stem, _, subscript = name.partition("_")
    if not (stem and subscript):
        return part(name, "mathit")
    return f"{part(stem, 'mathit')}_{{{part(subscript, 'mathrm')}}}"


def latex_words(words: str) -> str:
    """Prose in maths mode. The three engines escape differently inside \\text, so signs are set outside it."""
    signs = {
        "\\": r"\backslash ",
        "^": r"\wedge ",
        "~": r"\sim ",
        "<=": r"\le ",
        ">=": r"\ge ",
        "<": "<",
        ">": ">",
        "|": "|",
    }
    runs = re.findall(r"[<>]=|[A-Za-z0-9 .,;:'()/=+*!?-]+|.", words, re.DOTALL)
    return "".join(
        signs.get(run) or (f"\\{run}" if run in "#$%&_{}" else f"\\text{{{run if run.isascii() else _letters(run)}}}")
        for run in runs
    )


def latex_rows(rows: Iterable[tuple[str, ...]], columns: str = "ll") -> str:
    # The empty group stops a row that opens with a bracket from being read as an argument of the line break.
    body = " \\\\\n".join(" & ".join(("{}" * row[0].startswith(("[", "*")) + row[0], *row[1:])) for row in rows)
    return f"\\begin{{array}}{{{columns}}}\n{body}\n\\end{{array}}"


def _headed(heading: str, cells: Iterable[str]) -> Iterator[tuple[str, str]]:
    for position, cell in enumerate(cells):
        yield ("" if position else latex_words(heading)), cell


class LatexPrinter(Printer):
    brackets = r"\left({}\right)"
    entrywise_times = r"\odot"
    infinity = r"\infty"
    comparisons: ClassVar[dict[str, str]] = {
        "<=": r"\le",
        ">=": r"\ge",
        "=": "=",
        "<<": r"\preceq",
        ">>": r"\succeq",
        "in": r"\in",
    }

    def problem(self, problem: Problem) -> str:
        rows = [*self.declarations(problem), (latex_words(problem.sense), self.show(problem.objective))]
        written = (
            self.chain(links) + (rf" \qquad ({', '.join(map(latex_name, labels))})" if labels else "")
            for labels, links in chains(problem.constraints)
        )
        return latex_rows([*rows, *_headed("subject to", written)])

    def declarations(self, problem: Problem) -> Iterator[tuple[str, str]]:
        for heading, group in (("given", problem.parameters), ("over", problem.variables)):
            cells = list(map(self.declaration, group))
            starts = range(0, len(cells), DECLARATIONS_PER_ROW)
            yield from _headed(heading, (r",\quad ".join(cells[k : k + DECLARATIONS_PER_ROW]) for k in starts))
        yield from _headed("let", self.definitions(problem))

    def declaration(self, declared: Declaration) -> str:
        name = latex_name(declared.symbol.label)
        sizes = [self.at(Level.PRODUCT, self.size(dim)) for dim in declared.symbol.shape]
        space = rf"\{{{self.choices(declared)}\}}" if declared.choices else r"\mathbb{R}"
        if declared.structure and sizes:
            space, sizes = rf"\mathbb{{S}}{_STRUCTURES[declared.structure]}", sizes[:1]
        facts = [rf"\in {space}" + ("^{" + r" \times ".join(sizes) + "}" if sizes else "")]
        bounds = self.bounds(declared)
        facts = bounds if bounds and not sizes and not declared.choices else facts + bounds
        return r",\; ".join(f"{name} {fact}" for fact in facts)

    def name(self, name: str) -> str:
        return latex_name(name)

    def word(self, word: str) -> str:
        return latex_words(word)

    def decimal(self, digits: str) -> Piece:
        mantissa, _, exponent = digits.partition("e")
        if not exponent:
            return Piece(digits)
        power = f"10^{{{int(exponent)}}}"
        return Piece(power, Level.POWER) if mantissa == "1" else Piece(rf"{mantissa} \cdot {power}", Level.PRODUCT)

    def call(self, name: str, arguments: list[str]) -> Piece:
        operator = _OPERATORS.get(name) or rf"\mathrm{{{_letters(name)}}}"
        return Piece(operator + self.brackets.format(", ".join(arguments)))

    def juxtaposed(self, left: str, right: str) -> str:
        return rf"{left} \cdot {right}" if re.match(r"\d|\\frac", right) else rf"{left} \, {right}"

    def quotient(self, top: Node, bottom: Node) -> Piece:
        if bottom.rank:
            text = rf"{self.leading_entries(top)} \oslash {self.at(Level.POWER, bottom)}"
            return Piece(text, Level.ENTRYWISE)
        return Piece(rf"\frac{{{self.show(top)}}}{{{self.show(bottom)}}}", Level.PRODUCT)

    def inner_product(self, left: Node, right: Node) -> Piece:
        return Piece(rf"\left\langle {self.show(left)}, {self.show(right)} \right\rangle")

    def superscript(self, base: Node | Piece, mark: str) -> Piece:
        return Piece(f"{self.at(Level.SUFFIXED, base)}^{{{mark}}}", Level.POWER)

    def transposed(self, node: Node) -> Piece:
        return self.superscript(node, r"\top")

    def power(self, base: Piece, exponent: Node, rank: int) -> Piece:
        return self.superscript(base, (r"\circ " if rank == 2 else "") + self.show(exponent))

    def absolute(self, node: Node) -> Piece:
        return Piece(rf"\left|{self.show(node)}\right|")

    def norm(self, inside: str, kind: Node | str) -> Piece:
        order = kind if isinstance(kind, str) else self.show(kind)
        return Piece(rf"\left\|{inside}\right\|" + (f"_{{{order}}}" if order else ""), Level.SUFFIXED)

    def matrix(self, rows: list[list[str]]) -> Piece:
        body = r" \\ {}".join(" & ".join(row) for row in rows)
        return Piece(rf"\begin{{bmatrix}} {body} \end{{bmatrix}}")

    def print_Index(self, node: Index) -> Piece:
        source = self.piece(node.args[0])
        text = self.brackets.format(source.text) if source.text.endswith("}") and "_" in source.text else None
        return Piece(f"{text or self.at(Level.ATOM, source)}_{{{self.indices(node)}}}", Level.SUFFIXED)

    def print_Compare(self, node: Node) -> Piece:
        return Piece(
            rf"\left[{self.show(node.args[0])} {_TESTS[node.options['test']]} {self.show(node.args[1])}\right]"
        )

    def print_Sqrt(self, node: Node) -> Piece:
        return Piece(rf"\sqrt{{{self.show(node.args[0])}}}")

    def print_Pos(self, node: Node) -> Piece:
        return Piece(rf"\left[{self.show(node.args[0])}\right]_{{+}}", Level.SUFFIXED)

    def print_Inv(self, node: Node) -> Piece:
        return self.superscript(node.args[0], "-1")

    def print_Pinv(self, node: Node) -> Piece:
        return self.superscript(node.args[0], r"\dagger")

    def print_Eye(self, node: Node) -> Piece:
        return Piece(f"I_{{{self.show(node.args[0])}}}", Level.SUFFIXED)

    def print_Ones(self, node: Node) -> Piece:
        return Piece(r"\mathbf{1}")

    def print_Zeros(self, node: Node) -> Piece:
        return Piece(r"\mathbf{0}")

    def print_Sum(self, node: Node) -> Piece:
        if node.args[0].rank != 1:
            return self.function(node)
        return self.product(Piece(r"\mathbf{1}^{\top}"), self.piece(node.args[0]))

    def print_Kron(self, node: Node) -> Piece:
        left, right = (self.at(Level.POWER, side) for side in node.args)
        return Piece(rf"{left} \otimes {right}", Level.DOT)
