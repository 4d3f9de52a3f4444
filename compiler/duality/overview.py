"""The derivatives of the objective, as sections of a whole derivation."""

from collections.abc import Iterator

from karush.compiler.calculus import differentiable, gradient, hessian
from karush.compiler.duality.conditions import has_kinks
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import Line, Notation, Section
from karush.dsl.nodes import Node, Symbol, transform, walk
from karush.dsl.printing import latex_name


def derivative_sections(context: Context) -> Iterator[Section]:
    objective, variables = context.problem.objective, context.variables
    name = latex_name(context.fresh_name("f", "F", "J"))
    is_smooth = not any(has_kinks(context, node) for node in walk(transform(objective, differentiable)))
    slopes = {x: gradient(objective, x, context.written) for x in variables}
    lines: list[Line] = [[_heading(name, x), _shown(context, slope)] for x, slope in slopes.items()]
    if not is_smooth:
        lines.append(["The objective has kinks, and at a kink this is one subgradient of many."])
    yield Section("Gradient" if is_smooth else "Subgradient", lines, context.lets)

    pairs = [(x, y) for k, x in enumerate(variables) for y in variables[k:] if y.label in slopes[x].variables]
    blocks = {pair: hessian(objective, *pair, context.written) for pair in pairs}
    lines = [[_heading(name, *pair), block] for pair, block in blocks.items() if context.simplify.terms(block)]
    if len(lines) < len(variables) * (len(variables) + 1) // 2:
        lines.append(["The other blocks are zero." if lines else "The Hessian is zero."])
    if not is_smooth:
        lines.append(["This holds away from the kinks."])
    if any(x.rank == 2 for pair in blocks for x in pair):
        lines.append(["A matrix variable stands for its columns end to end."])
    yield Section("Hessian", lines, context.lets)


def _shown(context: Context, node: Node) -> Node:
    return node if context.simplify.terms(node) else context.simplify.bare(node)


def _heading(name: str, *variables: Symbol) -> Notation:
    labels = list(dict.fromkeys(x.label for x in variables))
    order = "^{2}" if variables[1:] else ""
    return Notation(f"in {', '.join(labels)}: ", rf"\nabla{order}_{{{', '.join(map(latex_name, labels))}}} {name} = ")
