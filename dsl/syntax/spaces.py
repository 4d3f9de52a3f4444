"""`x in R^n`, `X in R^{m x n}` and `P in S^n_+`: a shape and its attributes, as papers declare them."""

from karush.dsl.syntax.tree import Attribute, Declared, Term

_CONES = {("R", "+"): "nonneg", ("R", "++"): "positive", ("S", ""): "symmetric", ("S", "+"): "psd", ("S", "++"): "pd"}


def without_spaces(declared: Declared) -> Declared:
    """The same declaration, with the sizes in brackets."""
    for place, attribute in enumerate(declared.attributes):
        if attribute.word == "in" and attribute.value and not declared.sizes and (space := _space(attribute.value)):
            sizes, word = space
            implied = [Attribute(word, None, attribute.span)] if word else []
            attributes = (*declared.attributes[:place], *implied, *declared.attributes[place + 1 :])
            return declared._replace(sizes=sizes, attributes=attributes)
    return declared


def _unmarked(term: Term) -> tuple[Term, str]:
    if term.kind == "index" and term.args[1].kind == "mark":
        return term.args[0], term.args[1].value
    return term, ""


def _space(term: Term) -> tuple[tuple[Term, ...], str | None] | None:
    letter, mark = _unmarked(term.args[0] if term.kind == "power" else term)
    if letter.kind != "name" or letter.value not in ("R", "S"):
        return None
    sizes: tuple[Term, ...] = ()
    if term.kind == "power":
        exponent, later_mark = _unmarked(term.args[1])
        mark, size = mark or later_mark, exponent.bare
        crossed = size.kind == "product" and len(size.args) == 2
        crossed = crossed and bool(size.span.source[size.args[0].span.end : size.args[1].span.start].strip())
        sizes = size.args if crossed else (size, size) if letter.value == "S" else (size,)
    return sizes, _CONES.get((letter.value, mark))
