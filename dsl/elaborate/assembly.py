"""The whole model: try readings of the undeclared shapes, infer and name the sizes, and build the Problem."""

import heapq
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Literal

import sympy

from karush.dsl import limits
from karush.dsl.algebra import Add, Neg, Sum
from karush.dsl.elaborate import fields, reductions
from karush.dsl.elaborate.binders import Binder
from karush.dsl.elaborate.constraints import constraints
from karush.dsl.elaborate.contraction import lower
from karush.dsl.elaborate.declarations import declaration, with_symmetry
from karush.dsl.elaborate.expressions import Reader
from karush.dsl.elaborate.names import Names
from karush.dsl.elaborate.ranks import SCALAR, Form, Uses
from karush.dsl.elaborate.refusals import NeedsData, ReadingError
from karush.dsl.elaborate.sizes import Site, Sizes, expanded, is_inferred
from karush.dsl.elaborate.tables import fill
from karush.dsl.elaborate.unknowns import refuse_shared_attribute, variable_names
from karush.dsl.nodes import Dim, Node, Number, Shape, Symbol, describe_shape, size_symbol, walk
from karush.dsl.problem import Problem
from karush.dsl.syntax.tree import Attribute, Declared, Definition, Syntax, Term
from karush.errors import ShapeError

_AXES = {1: ("len",), 2: ("rows", "cols")}
_DESIGN_MATRICES = ("X", "x", "Phi", "Z")


class Assembly:
    def __init__(self, syntax: Syntax, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.names = names = Names(syntax, shapes)
        self.data_shapes = shapes
        self.variables = variable_names(names)
        self.declared = {
            each.name: each for each in names.resolved.declared if names.declared[each.name].span == each.span
        }
        self.declared |= {name: Declared("", name, None, (), span) for name, span in names.undeclared.items()}
        self.unshaped = [name for name, each in self.declared.items() if each.sizes is None]
        self.reader = Reader(Sizes(), self.variables, names.lets)

    def problem(self) -> Problem:
        forms, problem = self._search() if self.unshaped else ({}, self._pass({}, Sizes()))
        sizes = self.reader.sizes
        if sizes.inferred or sizes.is_draft:
            self._settle_reaches(sizes)
            self._name_sizes(sizes)
            problem = self._pass(forms, Sizes(sizes.solved))
        refuse_shared_attribute(self.names, self.reader.shapes)
        if not self.variables.isdisjoint(self.unshaped):
            self._refuse_offset_of_matrix(problem)
        return with_symmetry(problem)

    def _refuse_offset_of_matrix(self, problem: Problem) -> None:
        """In `X W + b` with b of undeclared shape, b may be one number or one for each column."""
        roots = [problem.objective, *(side for constraint in problem.constraints for side in constraint.sides)]
        sums = (node for node in walk(*roots) if isinstance(node, Add) and node.rank == 2)
        for term in (arg.args[0] if isinstance(arg, Neg) else arg for node in sums for arg in node.args):
            if not (isinstance(term, Symbol) and term.variables and (name := term.label) in self.unshaped):
                continue
            if self.uses.is_open_offset(name) and (not term.rank or name[0].islower()):
                hint = f"Declare `variable {name}` for one number, or `variable {name}[k]` and add `ones(n) {name}'`."
                raise ReadingError(f"`{name}` is added to a matrix, so its shape has two readings.", term.span, hint)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.names, self.variables)

    def _search(self) -> tuple[dict[str, Form], Problem]:
        """Start from the likeliest shapes. Where they do not fit, change a name at that place, and go on from
        whichever attempt got farthest."""
        data = {name: shape for name, shape in self.data_shapes.items() if name not in self.variables}
        options = [self.uses.forms(name, data) for name in self.unshaped]
        pending = [(0, 0, (0,) * len(options))]
        errors: list[ShapeError] = []
        tried, order, work = set(), count(1), 0
        while pending and len(errors) < limits.RANK_TRIALS and work < limits.RANK_WORK:
            choice = heapq.heappop(pending)[-1]
            if choice in tried:
                continue
            tried.add(choice)
            forms = {name: each[k] for name, each, k in zip(self.unshaped, options, choice)}
            try:
                return self._with_scalars(forms, self._pass(forms, Sizes()))
            except ShapeError as error:
                errors.append(error)
                work += self.reader.sizes.progress
                for k in self._suspects(error):
                    if choice[k] + 1 < len(options[k]):
                        changed = (*choice[:k], choice[k] + 1, *choice[k + 1 :])
                        heapq.heappush(
                            pending, (-self.reader.sizes.progress, sum(changed) * 1000 + next(order), changed)
                        )
        if pending and any(name not in data and name not in self.variables for name in self.unshaped):
            raise NeedsData(errors[0].message, errors[0].span, "Declare the shapes, or give the data.")
        raise errors[0]

    def _suspects(self, error: ShapeError) -> list[int]:
        """The names of undeclared shape at the place of an error, or in a `let` that is used there."""
        syntax, span = self.names.resolved, error.span
        roots = [syntax.objective, *self.names.lets.values(), *(relation.chain for relation in syntax.relations)]
        terms = [term for root in roots if root for term in root.walk() if term.kind in ("name", "let")]
        here = [term for term in terms if span is None or span.start <= term.span.start < span.end]
        found = {term.value for term in (terms if any(term.kind == "let" for term in here) or not here else here)}
        # A variable's shape is never changed to escape a refusal of what it plainly is.
        excused = self.variables if isinstance(error, ReadingError) and "matrix" in error.message else set()
        return [k for k, name in enumerate(self.unshaped) if name in found and name not in excused]

    def _with_scalars(self, forms: dict[str, Form], problem: Problem) -> tuple[dict[str, Form], Problem]:
        """An array whose size nothing else settles, such as xi in `||w|| <= xi`, is a scalar."""
        guessed = [name for name, form in forms.items() if form and name not in self.data_shapes]
        loose = [name for name in guessed if self.uses.could_be_scalar(name)]
        shapes = {name: self._symbols(shape) for name, shape in self.reader.shapes.items()}
        tied = {symbol for name, symbols in shapes.items() if name not in loose for symbol in symbols}
        loose = [name for name in loose if shapes[name] and all(is_inferred(s) and s not in tied for s in shapes[name])]
        if not loose:
            return forms, problem
        forms = forms | dict.fromkeys(loose, SCALAR)
        return forms, self._pass(forms, Sizes())

    def _symbols(self, shape: Shape) -> list[Dim]:
        found = (self.reader.sizes.current(dim).free_symbols for dim in shape)
        return [symbol for symbols in found for symbol in sorted(symbols, key=lambda symbol: symbol.name)]

    def _settle_reaches(self, sizes: Sizes) -> None:
        """An open size is as far as it is indexed: n in `sum_{i=1}^n x_i`, and 2 in `x_1 + x_2`."""
        for dim in dict.fromkeys(dim for dim, _ in sizes.reaches):
            open_ = {symbol for symbol in self._symbols((dim,)) if is_inferred(symbol)}
            if not open_:
                continue
            reaches = [
                sizes.current(last) for other, last in sizes.reaches if sizes.current(other) == sizes.current(dim)
            ]
            reaches = [last for last in reaches if not any(map(is_inferred, last.free_symbols))]
            parameters = [shape for name, shape in self.reader.shapes.items() if name not in self.variables]
            if any(not open_.isdisjoint(self._symbols(shape)) for shape in parameters):
                reaches = [last for last in reaches if any(s.name not in self.data_shapes for s in last.free_symbols)]
            if reaches:
                sizes.equate(dim, max(reaches, key=lambda last: (bool(last.free_symbols), last.as_coeff_Add()[0])))

    def _name_sizes(self, sizes: Sizes) -> None:
        """Sizes that are still open get a textbook's names: X is n x d, A is m x n, and a lone vector has n entries."""
        shapes = sorted(self.reader.shapes.items(), key=lambda item: (-len(item[1]), item[0] in self.variables))
        first, shape = shapes[0] if shapes else ("", ())
        is_oblong = len(set(self._symbols(shape))) == 2
        letters = "ndkmp" if first in _DESIGN_MATRICES else "mnkp" if is_oblong else "nmkp"
        taken = (
            self.names.written | self.names.sizes | self.declared.keys() | self.names.lets.keys() | self.names.indices
        )
        spare = (name for name in _size_names(letters) if name not in taken)
        for symbol in self._symbols((*(dim for _, shape in shapes for dim in shape), *sizes.inferred)):
            if is_inferred(symbol) and symbol not in sizes.solved:
                sizes.solve(symbol, size_symbol(next(spare)))

    def _pass(self, forms: Mapping[str, Form], sizes: Sizes) -> Problem:
        self.reader = reader = Reader(sizes, self.variables, self.names.lets)
        syntax = self.names.resolved
        for name, form in forms.items():
            axes = zip(form, _AXES.get(len(form), ()))
            reader.shapes[name] = tuple(
                sympy.S.One if fixed else sizes.unknown(f"{axis}({name})") for fixed, axis in axes
            )
        for name, declared in self.declared.items():
            if declared.sizes is not None:
                reader.shapes[name] = self._declared_shape(declared)
        for definition in syntax.definitions:
            reader.lets[definition.target.value] = _defined(reader, definition)
        declarations = [declaration(reader, self._with_constant(each)) for each in self.declared.values()]
        sense: Literal["minimize", "maximize"] = "maximize" if syntax.sense == "maximize" else "minimize"
        return Problem(
            sense,
            _objective(reader, syntax.objective),
            tuple(each for each in declarations if each.symbol.is_constant),
            tuple(each for each in declarations if not each.symbol.is_constant),
            constraints(reader, syntax.relations),
            tuple(reader.lets.items()),
            tuple(sizes.checks.values()),
        )

    def _declared_shape(self, declared: Declared) -> Shape:
        terms = declared.sizes or ()
        if len(terms) > 2:
            hint = "Stack the slices as the rows of one matrix, or declare each slice."
            raise ShapeError(f"`{declared.name}` has {len(terms)} axes, but two is the most.", declared.span, hint)
        for term in (part for size in terms for part in size.walk() if part.kind == "name"):
            if self.declared[term.value].sizes or term.value in self.variables:
                raise ShapeError(
                    f"`{term.value}` is not a scalar parameter, so it cannot be a size.", term.span, "Rename one."
                )
        shape = tuple(expanded(self.reader.dim(term)) for term in terms)
        for dim in shape:
            self.reader.require_size(dim, declared.span)
        return shape

    def _with_constant(self, declared: Declared) -> Declared:
        """An undeclared scalar `pi` is the constant unless it is given data."""
        if declared.name != "pi" or declared.role or self.reader.shapes["pi"] or "pi" in self.variables:
            return declared
        return declared._replace(
            attributes=(Attribute("default", Term("number", declared.span, math.pi), declared.span),)
        )


def _size_names(letters: str) -> Iterator[str]:
    yield from letters
    yield from (f"n{number}" for number in count(1))


def _defined(reader: Reader, definition: Definition) -> Node:
    if not definition.clauses:
        return reader.node(definition.body)
    at = reader.at(definition.body)
    binder = Binder(reader, at, definition.clauses, definition.body)
    reductions.guard(reader, at, binder, definition.body)
    field = fields.as_field(reductions.masked(at, binder, reader.value(definition.body)))
    axes = [*binder.axes, *field.own]
    starts_at_one = all(binding.first == 1 and binding.last == binding.axis.length for binding in reader.scope.values())
    if (
        len(axes) > 2
        or not starts_at_one
        or any(clause.value == ("in",) and clause.args[1].kind == "name" for clause in definition.clauses)
    ):
        raise ShapeError("An indexed `let` is a vector or a matrix, whose indices run from 1.", definition.target.span)
    reader.scope = {}
    return fill(at, lower(at, field.formula), tuple((axis,) for axis in axes))


def _objective(reader: Reader, term: Term | None) -> Node:
    if term is None:
        return Number(0)
    node = reader.node(term)
    if node.rank and all(dim == 1 for dim in node.shape):
        return Site(reader.sizes, term.span)(Sum, node)
    if node.rank:
        message = f"The objective must be a scalar, but `{term.text}` is {describe_shape(node.shape)}."
        raise ShapeError(
            message, term.span, "Reduce it with `sum(...)`, `max(...)`, a norm, or an inner product `c' x`."
        )
    return node
