"""A model's objective, gradient, Hessian and constraints as NumPy source that runs without Karush.

All code is built as Python syntax trees from the nodes' templates. Of the model's text only names get into it, after
they are made safe; the rest appears in comments.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import keyword
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy

from karush.compiler.calculus import gradient, hessian
from karush.compiler.ordering import in_cheap_order
from karush.compiler.rewriting.forms import size_names
from karush.dsl import runtime
from karush.dsl.algebra import Add, Div, Neg, spread
from karush.dsl.arrays import Block, Diag, Eye, Index, Kron, Range, as_dim
from karush.dsl.nodes import Dim, Leaf, Node, Number, Size, Symbol, walk
from karush.dsl.printing import to_text
from karush.dsl.problem import Declaration, Problem

# A longer expression is given a name and a line of its own.
LONGEST_EXPRESSION = 70

_HELPERS = {name: item for name, item in vars(runtime).items() if getattr(item, "__module__", "") == runtime.__name__}
_RESERVED = {*keyword.kwlist, *dir(builtins), *vars(runtime), "objective", "gradient", "hessian", "constraints"}
_IMPORTS = {"Any": "from typing import Any\n", "np": "import numpy as np"}


def emit_module(problem: Problem, written: Problem | None = None) -> str:
    """`written` is the model for the opening comment, if `problem` is a rewriting of it."""
    names = _Names(problem)
    variables, objective = [declared.symbol for declared in problem.variables], problem.objective
    slopes = {x.label: gradient(objective, x, problem) for x in variables}
    bends = {
        (x.label, other.label): hessian(objective, x, other, problem)
        for position, x in enumerate(variables)
        for other in variables[position:]
    }
    gaps = {each.label: _difference(*each.sides) for each in problem.all_constraints}
    functions = [
        _function("objective", f"The value to {problem.sense}.", {None: objective}, names),
        _function("gradient", "The objective's gradient, by variable; at a kink, a subgradient.", slopes, names),
        _function("hessian", "The upper blocks of its Hessian; a matrix W counts as vec(W), by columns.", bends, names),
        _function("constraints", "Each is <= 0, = 0 or << 0 (negative semidefinite) where it holds.", gaps, names),
    ]
    code = "\n\n\n".join([*functions, *_helpers_for("\n".join(functions))])
    return f"{_comment(to_text(written or problem))}\n\n{_imports(code)}\n\n\n{code}\n"


def _difference(left: Node, right: Node) -> Node:
    return left if right == Number(0) else -right if left == Number(0) else left - right


def _comment(text: str) -> str:
    # The first two lines of a file could declare its encoding, so they are fixed.
    lines = ["NumPy source for this model. Matrices may be SciPy sparse.", "", *text.splitlines()]
    return "\n".join(f"# {''.join(filter(str.isprintable, line))}".rstrip() for line in lines)


def _names_in(code: str) -> set[str]:
    return {part.id for part in ast.walk(ast.parse(code)) if isinstance(part, ast.Name)}


def _helpers_for(code: str) -> list[str]:
    sources: dict[str, str] = {}
    while fresh := (_names_in("\n".join([code, *sources.values()])) & _HELPERS.keys()) - sources.keys():
        sources |= {name: inspect.getsource(_HELPERS[name]).rstrip() for name in sorted(fresh)}
    return list(sources.values())


def _imports(code: str) -> str:
    parts = ast.walk(ast.parse(code))
    modules = {p.attr for p in parts if isinstance(p, ast.Attribute) and getattr(p.value, "id", "") == "scipy"}
    lines = [line for name, line in _IMPORTS.items() if name in _names_in(code)]
    return "\n".join(lines + [f"import scipy.{module}" for module in sorted(modules)])


class _Names:
    """The Python name of each of a model's names and sizes, and the arguments that all its functions take."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.declarations = problem, (*problem.variables, *problem.parameters)
        labels = [each.symbol.label for each in self.declarations]
        roots = [problem.objective, *(side for each in problem.all_constraints for side in each.sides)]
        roots += [part for each in self.declarations for part in (each.symbol, each.default) if part is not None]
        sizes = sorted(set().union(*map(size_names, roots)) - set(labels))
        everything = [*labels, *sizes, *(name for name, _ in problem.lets)]
        self.safe = {label: label for label in everything if label == _plain(label) and label not in _RESERVED}
        for label in everything:
            self.safe.setdefault(label, _unused(_plain(label), self.safe.values()))
        self.measured = self._measure(sizes)
        self.passed = [size for size in sizes if size not in self.measured]

    def _measure(self, sizes: list[str]) -> dict[str, str]:
        """The source of each size that an argument's shape gives."""
        found: dict[str, str] = {}
        for symbol in (each.symbol for each in self.declarations if each.default is None):
            for axis, dim in enumerate(symbol.shape):
                offset, size = dim.as_coeff_Add()
                if size.is_Symbol and size.name in sizes:
                    shift = f" {'-' if offset > 0 else '+'} {abs(offset)}" if offset else ""
                    found.setdefault(size.name, f"np.shape({self.safe[symbol.label]})[{axis}]{shift}")
        return found

    @property
    def signature(self) -> str:
        keywords = [self.safe[size] for size in self.passed] + list(map(self._parameter, self.problem.parameters))
        variables = [self.safe[each.symbol.label] for each in self.problem.variables]
        return ", ".join([*variables, *(["*"] if keywords else []), *keywords])

    def _parameter(self, declared: Declaration) -> str:
        name = self.safe[declared.symbol.label]
        if declared.default is None:
            return name
        return f"{name}={_number(declared.default) if _has_plain_default(declared) else None}"


def _plain(label: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", label, flags=re.ASCII)


def _unused(name: str, taken: Iterable[str]) -> str:
    taken = {*taken, *_RESERVED}
    while name in taken:
        name += "_"
    return name


def _has_plain_default(declared: Declaration) -> bool:
    return isinstance(declared.default, Number) and not declared.symbol.shape


def _number(node: Any) -> str:
    value = node.value
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else "np.inf" if value > 0 else "-np.inf"
    return str(value) if max(abs(value.numerator), value.denominator) < 2**31 else repr(float(value))


class _Filler(ast.NodeTransformer):
    """Puts arguments into a template, so that `ast.unparse` writes just the brackets that are needed."""

    def __init__(self, arguments: Sequence[str], whole: Sequence[bool]) -> None:
        self.arguments = {f"_{k}": ast.parse(source, mode="eval").body for k, source in enumerate(arguments)}
        self.whole = {f"_{k}" for k, is_whole in enumerate(whole) if is_whole}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.arguments.get(node.id, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", "") == "int" and getattr(node.args[0], "id", "") in self.whole:
            return self.visit(node.args[0])
        return self.generic_visit(node)


def _filled(template: str, arguments: Sequence[str], whole: Sequence[bool] = ()) -> str:
    tree = ast.parse(template.format(*(f"_{k}" for k in range(len(arguments)))), mode="eval")
    return ast.unparse(_Filler(arguments, whole).visit(tree))


def _recipe(node: Node) -> tuple[str, tuple[Node, ...]]:
    """A node's template and arguments, with a + (-b) as a - b."""
    if not isinstance(node, Add):
        return _slice(node) or (node.numpy(), node.args)
    negated = [k > 0 and isinstance(arg, Neg) for k, arg in enumerate(node.args)]
    template = "{0}" + "".join(f" {'-' if minus else '+'} {{{k}}}" for k, minus in enumerate(negated) if k)
    return template, tuple(arg.args[0] if minus else arg for arg, minus in zip(node.args, negated))


def _slice(node: Node) -> tuple[str, tuple[Node, ...]] | None:
    """x[2:n] in Python's own notation, where it is in range for any sizes: Python would cut it short."""
    if not isinstance(node, Index) or not isinstance(node.args[0], Symbol):
        return None
    runs = node.args[1:]
    if not all(isinstance(run, Range) for run in runs) or any(isinstance(part, Symbol) for part in walk(*runs)):
        return None
    ends = [Size(dim) for run in runs for dim in (as_dim(run.args[0]) - 1, as_dim(run.args[1]))]
    margins = [end.dim for end in ends[::2]] + [dim - end.dim for dim, end in zip(node.args[0].shape, ends[1::2])]
    if not all(margin.is_Integer and margin >= 0 for margin in margins):
        return None
    cuts = (":" if node.is_whole(axis) else f"{{{2 * axis + 1}}}:{{{2 * axis + 2}}}" for axis in range(len(runs)))
    return f"{{0}}[{', '.join(cuts)}]", (node.args[0], *ends)


class _Body:
    """The statements of one function. An expression that is used twice is computed once, under a name."""

    def __init__(self, roots: Sequence[Node], names: _Names) -> None:
        self.names, self.lines = names, list[str]()
        self.sources: dict[Node, str] = {}
        self.sparse: set[Node] = set()  # what may be sparse when the code runs
        self.arguments: dict[str, None] = {}
        self.sizes: dict[str, None] = {}
        self.lets = {value: names.safe[name] for name, value in names.problem.lets}
        self.roots, self.uses = roots, Counter[Node]()
        for root in roots:
            self._count(root, 1)

    def _count(self, node: Node, times: int) -> None:
        is_new = node not in self.uses
        self.uses[node] += times
        if is_new and node.args:
            template, args = _recipe(node)
            for k, arg in enumerate(args):
                self._count(arg, template.count(f"{{{k}}}"))

    def source(self, node: Node) -> str:
        if node not in self.sources:
            self.sources[node] = self._leaf(node) if isinstance(node, Leaf) else self._operation(node)
        return self.sources[node]

    def _leaf(self, node: Node) -> str:
        if isinstance(node, Size):
            return self._size(node.dim)
        if not isinstance(node, Symbol):
            return _number(node)
        name = self.names.safe[node.label]
        declared = next(each for each in self.names.declarations if each.symbol.label == node.label)
        if declared.default is not None and not _has_plain_default(declared):
            default = self.source(spread(declared.default, node.shape))
            self.lines.append(f"{name} = as_array({default} if {name} is None else {name})")
        else:
            self.arguments[name] = None
        if node.rank == 2:
            self.sparse.add(node)
        return name

    def _size(self, dim: Dim) -> str:
        renamed = {}
        for size in sorted(dim.free_symbols, key=str):
            name = self.names.safe[size.name]
            is_plain = size.name in self.names.measured or size.name in self.names.passed
            renamed[size] = sympy.Symbol(name if is_plain else f"int({self.source(Symbol(size.name))})")
            if size.name in self.names.measured:
                self.sizes[f"{name} = {self.names.measured[size.name]}"] = None
        return ast.unparse(ast.parse(str(dim.xreplace(renamed))))

    def _operation(self, node: Node) -> str:
        template, args = _recipe(node)
        # An argument that the template leaves out, such as the range of `:`, is not computed.
        sources = [self.source(arg) if f"{{{k}}}" in template else "None" for k, arg in enumerate(args)]
        keeps = node.keeps_sparse or (isinstance(node, Div) and not args[1].shape)
        keeps |= isinstance(node, Add) and all(arg.shape for arg in args)
        for k, arg in enumerate(args):
            if arg in self.sparse and not keeps:
                sources[k] = f"dense({sources[k]})"
        if node.rank == 2 and (isinstance(node, Eye | Diag | Block | Kron) or (keeps and self.sparse & set(args))):
            self.sparse.add(node)
        whole = [isinstance(arg, Size) or source.isdigit() for arg, source in zip(args, sources)]
        source = _filled(template, sources, whole)
        is_short = re.fullmatch(r"-?\w+(\.T)?", source)
        is_long = len(source) > LONGEST_EXPRESSION and len(sources) > 1 and node not in self.roots
        if node not in self.lets and (is_short or not (self.uses[node] > 1 or is_long)):
            return source
        name = self.lets.get(node) or _unused(f"t{len(self.lines) + 1}", self.names.safe.values())
        self.lines.append(f"{name} = {source}")
        return name

    def statements(self) -> Iterator[str]:
        if listed := ", ".join(self.arguments):
            yield (
                f"{listed} = map(as_array, ({listed}))" if len(self.arguments) > 1 else f"{listed} = as_array({listed})"
            )
        yield from self.sizes
        yield from self.lines


def _function(name: str, summary: str, results: dict[Any, Node], names: _Names) -> str:
    """It returns a dictionary, or the one result whose key is None."""
    results = {key: in_cheap_order(node) for key, node in results.items()}
    body = _Body(list(results.values()), names)
    sources = {key: body.source(node) for key, node in results.items()}
    if name != "hessian":
        sources = {key: f"dense({text})" if results[key] in body.sparse else text for key, text in sources.items()}
    rows = "".join(f"    {key!r}: {source},\n" for key, source in sources.items())
    returned = sources.get(None, f"{{\n{rows}}}" if rows else "{}")
    statements = "\n".join([f'"""{summary}"""', *body.statements(), f"return {returned}"])
    return f"def {name}({names.signature}):\n{textwrap.indent(statements, '    ')}"
