"""The derivatives of the objective, as sections of a whole derivation."""

from collections import Counter
from collections.abc import Iterable, Iterator

from karush.compiler.calculus import differentiable, gradient, hessian
from karush.compiler.duality.conditions import any_kinks
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import Line, Notation, Section, let_line
from karush.compiler.simplify import plainest, size_of
from karush.dsl.atoms import Atom, Power
from karush.dsl.atoms.derivatives import PerEntry, PerGroup, Step
from karush.dsl.nodes import Node, Symbol, transform, walk
from karush.dsl.printing import latex_name

# A function call of at least this many nodes gets a name if a section holds it twice.
WORTH_NAMING = 6


def derivative_sections(context: Context) -> Iterator[Section]:
    objective, variables = context.problem.objective, context.variables
    name = latex_name(context.fresh_name("f", "F", "J"))
    is_smooth = not any_kinks(context, transform(objective, differentiable))
    slopes = {x: _shown(context, plainest(gradient(objective, x, context.written), context.written)) for x in variables}
    lines = _names_for(context, slopes.values())
    lines.extend([_heading(name, x), slope] for x, slope in slopes.items())
    if not is_smooth:
        lines.append(["The objective has kinks, and at a kink this is one subgradient of many."])
    yield Section("Gradient" if is_smooth else "Subgradient", lines, context.lets)

    pairs = [(x, y) for k, x in enumerate(variables) for y in variables[k:] if y.label in slopes[x].variables]
    blocks = {pair: plainest(hessian(objective, *pair, context.written), context.written) for pair in pairs}
    blocks = {pair: block for pair, block in blocks.items() if context.simplify.terms(block)}
    lines = _names_for(context, blocks.values())
    lines.extend([_heading(name, *pair), block] for pair, block in blocks.items())
    if len(blocks) < len(variables) * (len(variables) + 1) // 2:
        lines.append(["The other blocks are zero." if blocks else "The Hessian is zero."])
    if not is_smooth or any(isinstance(node, Step) for node in walk(*blocks.values())):
        lines.append(["This holds away from the kinks" + (" of the gradient." if is_smooth else ".")])
    if any(x.rank == 2 for pair in blocks for x in pair):
        lines.append(["A matrix variable stands for its columns end to end."])
    yield Section("Hessian", lines, context.lets)


def _names_for(context: Context, formulas: Iterable[Node]) -> list[Line]:
    """Name the outermost calls that are repeated, such as p = sigmoid(...), and give the lines that say so."""
    named, counts, pending = {value for _, value in context.lets}, Counter[Node](), list(formulas)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, Atom | PerEntry | PerGroup) and node.variables and not isinstance(node, Power):
            counts[node] += node not in named and size_of(node) >= WORTH_NAMING
        elif node not in named:
            pending += node.args[::-1]
    return [let_line(context, node, "pqrh") for node, count in counts.items() if count > 1]


def _shown(context: Context, node: Node) -> Node:
    return node if context.simplify.terms(node) else context.simplify.bare(node)


def _heading(name: str, *variables: Symbol) -> Notation:
    labels = list(dict.fromkeys(x.label for x in variables))
    order = "^{2}" if variables[1:] else ""
    return Notation(f"in {', '.join(labels)}: ", rf"\nabla{order}_{{{', '.join(map(latex_name, labels))}}} {name} = ")
