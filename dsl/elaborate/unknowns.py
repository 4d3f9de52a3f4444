"""Which name is the variable, when the model does not say."""

from collections.abc import Iterator

from karush.dsl.elaborate.names import Names
from karush.dsl.elaborate.refusals import NeedsData, listed
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError


def variable_names(names: Names) -> set[str]:
    if names.variables_named:
        return {name for name, declared in names.declared.items() if declared.role == "variable"}
    without_data = [name for name in names.undeclared if name not in names.with_data]
    if len(without_data) <= 1:
        if not without_data and names.with_data and names.undeclared:
            hint = "Leave the variable out of the data. A starting point is passed as `start`."
            raise NeedsData(f"Every name has data, so none is the variable: {listed(names.undeclared)}.", None, hint)
        return set(without_data)  # none in a dual whose every multiplier has been solved for
    everywhere = [name for name in without_data if all(name in part for part in _parts(names))]
    if len(everywhere) == 1:
        return set(everywhere)
    candidates = everywhere or without_data
    likeliest = next((name for name in ("w", "beta", "theta", "x") if name in candidates), candidates[0])
    raise NeedsData(
        f"No variable is named, and it could be any of {listed(candidates)}."
        + (f" These have no data: {listed(without_data)}." if names.with_data and candidates != without_data else ""),
        names.undeclared[candidates[0]],
        f"Name those that are variables, as in `minimize over {likeliest}: ...`, or give data for every other name.",
    )


def _parts(names: Names) -> Iterator[set[str]]:
    """The names in each term of the objective, and in each constraint."""
    syntax = names.resolved
    in_lets: dict[str, set[str]] = {}

    def inside(root: Term) -> set[str]:
        found = {term.value for term in root.walk() if term.kind == "name"}
        return found.union(*(in_lets[term.value] for term in root.walk() if term.kind == "let"))

    for name, body in names.lets.items():
        in_lets[name] = inside(body)
    objective = syntax.objective and syntax.objective.bare
    terms = () if objective is None else objective.args if objective.kind == "sum" else (objective,)
    return filter(None, map(inside, [*terms, *(relation.chain for relation in syntax.relations)]))


def refuse_shared_attribute(names: Names, shapes: dict[str, tuple[object, ...]]) -> None:
    """In `variable x, y >= 0` the bound may or may not be meant for x too."""
    for declared in names.syntax.declared:
        before = names.declared.get(declared.follows or "")
        attributes = declared.attributes
        if declared.role != "variable" or not before or not attributes or before.attributes:
            continue
        if shapes[before.name] == shapes[declared.name]:
            said = " ".join(attribute.span.text for attribute in attributes)
            one, other = before.span.text, declared.span.text
            raise ParseError(
                f"It is not clear whether `{said}` is meant for `{before.name}` too.",
                before.span._replace(end=attributes[-1].span.end),
                f"Write `{one} {said}, {other} {said}` for both, or `{other} {said}, {one}` for one.",
            )
