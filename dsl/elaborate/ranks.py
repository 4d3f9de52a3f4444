"""Whether each name of undeclared shape is a scalar, a vector or a matrix: the readings to try, the likeliest first."""

from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeAlias

from karush.dsl import atoms
from karush.dsl.elaborate.calls import ALIASES
from karush.dsl.elaborate.names import Names
from karush.dsl.nodes import FUNCTIONS
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError

# One entry for each axis: 1, or None for a size to be inferred.
Form: TypeAlias = tuple[int | None, ...]
SCALAR: Form = ()
VECTOR: Form = (None,)
MATRIX: Form = (None, None)

_OF_MATRICES = {"trace", "log_det", "det", "lambda_max", "lambda_min", "inv", "pinv", "rbf", "poly", "vec"}


class Use(Enum):
    """What a place in the text says of whatever stands there."""

    ANY = auto()
    SCALAR = auto()
    COEFFICIENT = auto()  # before another factor, where a vector cannot be
    WITHIN_ARRAY = auto()  # a term or factor of something that is not a scalar
    ARRAY = auto()
    VECTOR = auto()
    MATRIX = auto()
    OFFSET = auto()  # added to a product, as b is in X w + b
    BOUNDED = auto()  # one side of a comparison, all alone
    SLACK = auto()  # an offset in an equation


class Uses:
    def __init__(self, names: Names, variables: set[str]) -> None:
        self.names, self.variables = names, variables
        self.of: defaultdict[str, set[Use]] = defaultdict(set)
        self.in_equation = False
        syntax = names.resolved
        if syntax.objective:
            self.note(syntax.objective, Use.SCALAR)
        for relation in syntax.relations:
            self.in_equation = "=" in relation.chain.value
            self.note(relation.chain, Use.ANY)
            self.note_clauses(relation.clauses)
        for definition in syntax.definitions:
            self.note(definition.body, Use.ANY)
        for declared in syntax.declared:
            for word, value, _ in declared.attributes:
                self.of[declared.name].add(Use.MATRIX if word in ("symmetric", "psd", "pd") else Use.BOUNDED)
                if value:
                    self.note(value, Use.ANY)

    def note(self, term: Term, use: Use) -> None:
        term = term.bare
        kind, args = term.kind, term.args
        within = Use.WITHIN_ARRAY if use in (Use.ARRAY, Use.MATRIX, Use.VECTOR, Use.WITHIN_ARRAY) else use
        within = within if within in (Use.SCALAR, Use.WITHIN_ARRAY) else Use.ANY
        if kind == "name":
            self.of[term.value].add(use)
        elif kind in ("minus", "abs", "divisor") or (kind == "index" and args[1].kind == "mark"):
            self.note(args[0], use)
        elif kind == "sum":
            offsets = self.offsets(args) if use != Use.SCALAR else []
            for arg in args:
                self.note(arg, (Use.SLACK if self.in_equation else Use.OFFSET) if arg in offsets else within)
        elif kind == "product":
            self.note_product(args, use, within)
        elif kind == "power":
            self.note(args[0], use)
            self.note(args[1], use if args[0].kind == "word" else Use.SCALAR)
        elif kind == "index":
            is_matrix = len(args) > 2 or (within == Use.WITHIN_ARRAY and args[1].kind in ("bound", "number", "sum"))
            self.note(args[0], Use.MATRIX if is_matrix else Use.VECTOR if use == Use.SCALAR else Use.ARRAY)
            for subscript in args[1:]:
                self.note(subscript, Use.SCALAR if subscript.kind == "index" else Use.ANY)
        elif kind == "reduce":
            self.note(args[0], use)
            self.note_clauses(args[1:])
        elif kind in ("call", "norm"):
            self.note_call(term, use, within)
        elif kind == "chain":
            for arg in args:
                self.note(arg, Use.MATRIX if {"<<", ">>"} & set(term.value) else Use.BOUNDED)
        else:
            for arg in args:
                self.note(arg, {"transpose": Use.ARRAY, "dot": Use.ARRAY, "entrywise": within}.get(kind, Use.ANY))

    def note_clauses(self, clauses: tuple[Term, ...]) -> None:
        for clause in clauses:
            if clause.value == ("in",):
                self.note(clause.args[1], Use.MATRIX if clause.args[0].kind == "bracket" else Use.VECTOR)
            for arg in clause.args if clause.value != ("in",) else ():
                self.note(arg, Use.SCALAR)

    def offsets(self, terms: tuple[Term, ...]) -> list[Term]:
        """The bare names in a sum in which another term is a product with a variable, and none has an index."""
        inner = {term: (term.args[0] if term.kind == "minus" else term).bare for term in terms}
        products = [part for part in inner.values() if part.kind == "product"]
        if any(part.kind == "bound" for term in terms for part in term.walk()):
            return []
        if not any(part.kind == "name" and part.value in self.variables for p in products for part in p.walk()):
            return []
        return [term for term, part in inner.items() if part.kind == "name" and part.value in self.variables]

    def note_product(self, factors: tuple[Term, ...], use: Use, within: Use) -> None:
        named = [factor for factor in factors if any(part.kind in ("name", "let") for part in factor.walk())]
        if len(named) == 1:
            self.note(named[0], use)
            return
        opened = False  # by a transpose, after which the factors are arrays
        for factor, following in zip(named, [*named[1:], None]):
            inner = factor.args[0] if factor.kind == "minus" else factor
            opened |= inner.kind == "transpose"
            if factor.kind == "divisor":
                self.note(factor, within)
            elif opened:
                self.note(factor, Use.ARRAY)
            elif use == Use.SCALAR:
                self.note(factor, use)
            elif following is None or following.kind in ("transpose", "divisor"):
                self.note(factor, within)
            else:
                self.note(factor, Use.COEFFICIENT)

    def note_call(self, term: Term, use: Use, within: Use) -> None:
        name, (first, *others) = ALIASES.get(term.value, term.value or "norm"), term.args
        operation = FUNCTIONS.get(name)
        if name in ("max", "min") and others and others[-1].kind != "word" or operation is None:
            operands = len(term.args)
        elif issubclass(operation, atoms.Entrywise):
            operands = operation.arity or 1
        else:
            marked = any(arg.kind in ("word", "mark") and arg.value in ("F", "*", "rows", "cols") for arg in others)
            self.note(first, Use.MATRIX if marked or name in _OF_MATRICES else Use.ARRAY)
            for arg in others:
                self.note(arg, Use.ARRAY if name in ("dot", "kron", "conv") else Use.SCALAR)
            return
        for place, arg in enumerate(term.args):
            self.note(arg, Use.SCALAR if place >= operands else use if operands == 1 else within)

    def forms(self, name: str, shapes: Mapping[str, tuple[int, ...]]) -> list[Form]:
        uses, capital = self.of[name], name[0].isupper()
        if name in shapes:
            return _forms_of_data(shapes[name], Use.MATRIX in uses or (capital and Use.VECTOR not in uses))
        if Use.MATRIX in uses:
            return [MATRIX, VECTOR]
        arrays = [MATRIX, VECTOR] if capital and Use.VECTOR not in uses else [VECTOR, MATRIX]
        if uses & {Use.ARRAY, Use.VECTOR}:
            return [*arrays, SCALAR]
        if Use.SCALAR in uses or (Use.COEFFICIENT in uses and not capital) or self._is_intercept(name):
            return [SCALAR, *arrays]
        return [*arrays, SCALAR] if Use.WITHIN_ARRAY in uses else [arrays[0], SCALAR, arrays[1]]

    def _is_intercept(self, name: str) -> bool:
        """A free vector that is only ever added to `X w` would absorb it, so such a variable is a scalar."""
        uses = self.of[name]
        if not uses & {Use.OFFSET, Use.SLACK} or not uses <= {Use.OFFSET, Use.SLACK, Use.BOUNDED}:
            return False
        if Use.BOUNDED in uses and Use.OFFSET in uses:
            span = self.names.declared[name].span if name in self.names.declared else None
            hint = f"Declare it: `variable {name}` is a scalar, and `variable {name}[n]` a vector."
            raise ParseError(f"The variable `{name}` could be a scalar or a vector.", span, hint)
        return Use.BOUNDED not in uses

    def is_open_offset(self, name: str) -> bool:
        uses = self.of[name]
        return bool(uses & {Use.OFFSET, Use.SLACK}) and not uses & {Use.SCALAR, Use.MATRIX}

    def could_be_scalar(self, name: str) -> bool:
        is_factor = Use.COEFFICIENT in self.of[name] and name[0].isupper()
        return not is_factor and self.of[name] <= {Use.ANY, Use.BOUNDED, Use.COEFFICIENT}


def _forms_of_data(shape: tuple[int, ...], prefer_matrix: bool) -> list[Form]:
    """A column of data may be a vector, and one number a scalar."""
    scalar = [SCALAR] if all(length == 1 for length in shape) else []
    if len(shape) < 2:
        return [VECTOR] * len(shape) + scalar
    if 1 not in shape:
        return [MATRIX]
    exact = tuple(1 if length == 1 else None for length in shape)
    as_matrix = prefer_matrix or shape[1] != 1
    return ([MATRIX, VECTOR] if as_matrix else [VECTOR, MATRIX]) + [exact, *scalar]
