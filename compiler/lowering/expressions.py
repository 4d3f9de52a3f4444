"""From expressions to forms. A function nested in another gets a new block of x that stands in for it."""

from __future__ import annotations

from math import isfinite, prod
from typing import Any, Literal

import numpy as np

from karush.backends.operators import Diagonal
from karush.compiler.convexity import ConvexQuadratic
from karush.compiler.evaluate import Evaluator, Unchanged
from karush.compiler.lowering.compose import Identity, kronecker, ones
from karush.compiler.lowering.forms import Bend, Bowl, Form, Pairs, Source, arranged
from karush.compiler.lowering.linear import Constants, lower_linear, lower_product, summation
from karush.compiler.lowering.quadratics import assemble, root, symmetric_part
from karush.compiler.room import require_room
from karush.dsl.algebra import Bilinear, Div, Dot, Linear, MatMul, Mul, Outer, Transpose, quoted
from karush.dsl.arrays import Cumsum
from karush.dsl.atoms import Maximum, Minimum, Norm, Pos, Power, RowFractions
from karush.dsl.atoms.base import Atom, Entrywise, MatrixFunction, Reduction
from karush.dsl.atoms.piecewise import Absolute, Hinge, Square, SquaredHinge
from karush.dsl.nodes import Node, Symbol
from karush.dsl.problem import Problem
from karush.errors import ConvexityError, DataError, ShapeError
from karush.function import Function

ABS, POS, SQUARE, SQUARED_HINGE = Absolute(), Hinge(), Square(), SquaredHinge()
ASYMMETRY = 1e-7
LONGEST_TRIANGLE = 300  # a cumsum up to this length is a dense matrix, which every back end takes


def triangle_positions(order: int) -> Any:
    """For each entry of a symmetric matrix, its place in the lower triangle stored by rows."""
    rows, columns = np.indices((order, order))
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    return (high * (high + 1) // 2 + low).ravel()


def _uniform(setting: Any) -> float | None:
    """The value of a setting that is the same for every entry."""
    if isinstance(setting, float):
        return setting
    return float(setting.flat[0]) if setting.size and (setting == setting.flat[0]).all() else None


def _inside(form: Form, kind: type[Function]) -> Form | None:
    """z, where the form is f(z) plus a constant for a positively homogeneous f of this kind."""
    if len(form.parts) != 1:
        return None
    ((source, part),) = form.parts.items()
    if isinstance(source, Bend) and isinstance(source.function, kind) and isinstance(part, Diagonal):
        return source.argument.times(part.values) if (part.values >= 0).all() else None
    return None


class Lowering:
    def __init__(self, problem: Problem, evaluate: Evaluator) -> None:
        self.evaluate, self.constants = evaluate, Constants(evaluate)
        self.blocks: list[Source] = []
        self.variables: dict[str, Form] = {}
        self.stand_ins: dict[Bend, Source] = {}
        self.definitions: list[tuple[Literal["equality", "inequality"], Form]] = []
        self._forms: dict[tuple[Node, bool], Form] = {}
        self._squares: dict[Bowl, Form] = {}
        self._in_polynomial = False
        for declared in problem.variables:
            shape = evaluate.shape(declared.symbol)
            require_room(declared.symbol, shape)
            form = Form.of(self._block(shape[0] * (shape[0] + 1) // 2 if declared.structure else prod(shape)))
            self.variables[declared.symbol.label] = (
                form.picked(triangle_positions(shape[0])) if declared.structure else form
            )

    def inherit(self, earlier: Lowering, kept: Unchanged) -> None:
        """Take over what was lowered from the kept parameters alone, at the same sizes."""
        operators = earlier.constants.operators
        self.constants.operators |= {node: operator for node, operator in operators.items() if kept[node]}
        # A form that brought blocks of its own would have to bring their constraints too.
        if len(earlier.blocks) == len(self.blocks) and not earlier.definitions:
            self.blocks, self.variables = list(earlier.blocks), earlier.variables
            self._forms |= {key: form for key, form in earlier._forms.items() if kept[key[0]]}

    def _block(self, size: int) -> Source:
        self.blocks.append(Source(size))
        return self.blocks[-1]

    def __call__(self, node: Node) -> Form:
        if isinstance(node, Symbol) and node.variables:
            return self.variables[node.label]
        key = (node, self._in_polynomial)
        if (form := self._forms.get(key)) is None:
            if node.shape:
                require_room(node, self.evaluate.shape(node))
            form = self._forms[key] = self._lower(node)
        return form

    def _lower(self, node: Node) -> Form:
        if node.is_constant:
            return Form({}, self.constants.flat(node))
        if isinstance(node, ConvexQuadratic):
            outer, self._in_polynomial = self._in_polynomial, True
            polynomial = self(node.args[0])
            self._in_polynomial = outer
            has_products = any(isinstance(source, Pairs) for source in polynomial.parts)
            return assemble(polynomial, node) if has_products and not outer else polynomial
        if isinstance(node, Atom):
            return self._atom(node)
        if isinstance(node, Cumsum) and self.constants.size(node) > LONGEST_TRIANGLE and not self._in_polynomial:
            return self._running_sums(self(node.args[0]))
        if isinstance(node, Linear):
            return lower_linear(node, list(map(self, node.operands)), self.constants)
        if isinstance(node, Bilinear | Div) and node.args[1].is_constant:
            return lower_product(node, 0, self(node.args[0]), self.constants)
        if isinstance(node, Bilinear) and node.args[0].is_constant:
            return lower_product(node, 1, self(node.args[1]), self.constants)
        found = self._product(node) if self._in_polynomial else self._quadratic_form(node)
        if found is None:
            raise ConvexityError(f"{quoted(node)} cannot be put in a form that the back ends take.", node.span)
        return found

    def _running_sums(self, form: Form) -> Form:
        """A new block s with s_i - s_{i-1} = form_i, in place of a dense triangle."""
        sums = Form.of(self._block(form.size))
        form = self.without_bowls(form)
        excess = self.affine(form) - sums + sums.picked(np.arange(form.size) - 1)
        # Like a stand-in, s need only lie above sums that are convex, or below those that are concave.
        side = np.sign(sum((part @ np.ones(s.size)).sum() for s, part in form.parts.items() if isinstance(s, Bend)))
        self.definitions.append(("inequality", excess.times(side)) if side else ("equality", excess))
        return sums

    def _quadratic_form(self, node: Node) -> Form | None:
        if not isinstance(node, Dot):
            return None
        for argument, image in (node.args, node.args[::-1]):
            if isinstance(image, MatMul) and argument in image.args:
                on_left = image.args[1] == argument
                form = symmetric_part(self.constants.operator(image.args[not on_left]))
                if argument.rank == 2:
                    rows, columns = self.evaluate.shape(argument)
                    form = kronecker(form, Identity(columns)) if on_left else kronecker(Identity(rows), form)
                return Form.of(Bowl(1, form, self.affine(self(argument)), node)).times(2.0)
        return None

    def _product(self, node: Node) -> Form | None:
        if not isinstance(node, Bilinear):
            return None
        left, right = map(self, node.args)
        if isinstance(node, Mul | Dot):
            size = max(left.size, right.size)
            products = Form.of(Pairs(size, left.broadcast(size), right.broadcast(size)))
            return products.mapped(ones(1, size)) if isinstance(node, Dot) else products
        if not isinstance(node, MatMul | Outer):
            return None
        inner = self.evaluate.shape(node.args[1])[0] if isinstance(node, MatMul) else 1
        i, j, k = np.indices((left.size // inner, right.size // inner, inner)).reshape(3, -1)
        pairs = Pairs(len(i), left.picked(i * inner + k), right.picked(k * (right.size // inner) + j))
        return Form.of(pairs).mapped(summation((len(i) // inner, inner), "rows"))

    def _atom(self, atom: Atom) -> Form:
        settings = list(map(self._setting, atom.settings))
        operands, size = list(map(self, atom.operands)), self.constants.size(atom)
        power = _uniform(settings[0]) if isinstance(atom, Power) else None
        if power == 1:
            return operands[0]
        if power == 2 and self._in_polynomial:
            return Form.of(Pairs(size, operands[0], operands[0]))
        if power == 2 and not np.count_nonzero(operands[0].offset):
            for inner, fused in ((Hinge, SQUARED_HINGE), (Absolute, SQUARE)):
                if (argument := _inside(operands[0], inner)) is not None:
                    return self._bend(fused, argument, size, atom)
        if isinstance(atom, Norm) and settings[0] == 1:
            adder = summation(self.evaluate.shape(atom.args[0]), atom.options["axis"])
            return self._bend(ABS, operands[0], operands[0].size, atom).mapped(adder)
        if isinstance(atom, Pos):
            return self._positive_part(operands[0], atom)
        if isinstance(atom, Maximum | Minimum) and len(operands) == 2:
            # max(a, b) = b + [a - b]_+, which every back end knows.
            first, base = sorted((form.broadcast(size) for form in operands), key=lambda form: not form.parts)
            base, sign = self.affine(base), 1.0 if isinstance(atom, Maximum) else -1.0
            return base + self._positive_part((first - base).times(sign), atom).times(sign)
        if isinstance(atom, MatrixFunction):
            for index in atom.symmetric_operands:
                self.require_symmetric(operands[index], atom.args[index])
            function, sign = atom.function_of([self.evaluate.shape(operand) for operand in atom.operands], *settings)
        else:
            function, sign = atom.function(*settings)
        values = self._bend(function, self._argument(atom, operands, size), size, atom)
        return values if sign > 0 else -values

    def _setting(self, node: Node) -> Any:
        return self.constants.coefficient(node)[:, None] if node.shape else float(self.evaluate(node))

    def _argument(self, atom: Atom, operands: list[Form], groups: int) -> Form:
        """The operands' entries in the order that the atom's Function takes them."""
        if isinstance(atom, Reduction) and atom.options["axis"] == "cols":
            operands = [self(Transpose(atom.args[0])), *operands[1:]]
        if isinstance(atom, Entrywise | Reduction):
            whole = isinstance(atom, Reduction)
            operands = [f if whole and k == 0 else f.broadcast(groups) for k, f in enumerate(operands)]
        if isinstance(atom, RowFractions):
            operands = [operands[0], operands[1].picked(np.tile(np.arange(operands[1].size), groups))]
        if len(operands) == 1:
            return operands[0]
        starts = np.cumsum([0, *(form.size for form in operands)])
        layout = np.hstack([np.arange(a, b).reshape(groups, -1) for a, b in zip(starts, starts[1:])])
        return arranged(operands, layout.ravel())

    def _bend(self, function: Function, argument: Form, groups: int, node: Node) -> Form:
        if not isfinite(np.add.reduce(argument.offset)):
            raise DataError(f"The argument of {quoted(node)} is not finite for this data.", node.span)
        return Form.of(Bend(groups, function, self.affine(argument), node))

    def _positive_part(self, form: Form, node: Node) -> Form:
        residual = _inside(form, Absolute)
        if residual is not None and (form.offset <= 0).all():
            # [|r| - eps]_+ is a hinge on each side of the tube, and needs no stand-in.
            above, below = (self._bend(POS, r + Form({}, form.offset), form.size, node) for r in (residual, -residual))
            return above + below
        return self._bend(POS, form, form.size, node)

    def require_symmetric(self, form: Form, node: Node) -> None:
        random = np.random.default_rng(0)
        order = round(form.size**0.5)
        for sample in (form.offset, *(part @ random.normal(size=s.size) for s, part in form.parts.items())):
            matrix = sample.reshape(order, order)
            if np.abs(matrix - matrix.T).max() > ASYMMETRY * np.abs(matrix).max():
                raise ShapeError(
                    f"{quoted(node)} is not symmetric, and a symmetric matrix is needed here.",
                    node.span,
                    "Declare its matrix variables `symmetric` and check the data, or write (M + M') / 2.",
                )

    def without_bowls(self, form: Form) -> Form:
        """The form with each quadratic form written as a sum of squares."""
        bowls = [source for source in form.parts if isinstance(source, Bowl)]
        total = Form({s: p for s, p in form.parts.items() if s not in bowls}, form.offset) if bowls else form
        for bowl in bowls:
            if bowl not in self._squares:
                factor, sign = root(bowl.form)
                squares = self._bend(SQUARE, bowl.argument.mapped(factor), factor.shape[0], bowl.node)
                self._squares[bowl] = squares.mapped(ones(1, squares.size)).times(sign / 2)
            total += self._squares[bowl].mapped(form.parts[bowl])
        return total

    def affine(self, form: Form) -> Form:
        """The form with a stand-in for each nonlinear part."""
        if all(type(source) is Source for source in form.parts):
            return form
        form = self.without_bowls(form)
        total = Form({}, form.offset)
        for source, part in form.parts.items():
            total += Form({self.stand_in(source) if isinstance(source, Bend) else source: part}, np.zeros(form.size))
        return total

    def stand_in(self, bend: Bend) -> Source:
        if bend not in self.stand_ins:
            self.stand_ins[bend] = self._block(bend.size)
        return self.stand_ins[bend]
