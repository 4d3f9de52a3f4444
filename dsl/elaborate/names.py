"""What each name means: a parameter or variable, a size, a `let`, an index, or a name with a subscript."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from karush.dsl.elaborate.calls import SIZE_ARGUMENTS, WORDS, is_function
from karush.dsl.elaborate.refusals import ReadingError, free_index, listed
from karush.dsl.syntax.statements import KEYWORDS
from karush.dsl.syntax.tree import Declared, Definition, Relation, Syntax, Term
from karush.dsl.syntax.unicode import GREEK
from karush.errors import ParseError, Span

# Unless they have data, these are indices even where nothing binds them.
_USUAL_INDICES = {"i", "j"}
_SUBSCRIPT_PARTS = re.compile(r"\d+|\D")


def _roots(syntax: Syntax) -> Iterator[Term]:
    for definition in syntax.definitions:
        yield from (definition.body, *definition.clauses)
    if syntax.objective:
        yield syntax.objective
    for relation in syntax.relations:
        yield from (relation.chain, *relation.clauses)


def is_plain(syntax: Syntax) -> bool:
    """Whether the variables are named and no name has a second reading, as an index, an entry or a word."""
    if syntax.definitions or any(relation.clauses for relation in syntax.relations):
        return False
    values = [attribute.value for declared in syntax.declared for attribute in declared.attributes if attribute.value]
    return any(declared.role == "variable" for declared in syntax.declared) and not any(
        term.kind in ("index", "reduce") or (term.kind == "name" and ("_" in term.value or term.value in ("T", "e")))
        for root in (*_roots(syntax), *values)
        for term in root.walk()
    )


def _stems(name: str) -> Iterator[tuple[str, str]]:
    """The ways to cut a name at an underscore, the longest stem first."""
    for place in range(len(name) - 1, 0, -1):
        if name[place] == "_":
            yield name[:place], name[place + 1 :]


def clause_indices(clause: Term) -> tuple[Term, ...]:
    """The names that a clause such as `i`, `i = 1..n` or `(i, j) in E` binds outright."""
    if clause.kind == "chain":
        if clause.value != ("in",) and not (clause.value == ("=",) and clause.args[1].bare.kind == "range"):
            return ()
        clause = clause.args[0]
    names = clause.items if clause.kind == "bracket" else (clause,)
    return names if all(name.kind in ("name", "new") for name in names) else ()


class Names:
    """Resolves the names of a model. `resolved` is its syntax with every name's kind settled."""

    def __init__(self, syntax: Syntax, with_data: Collection[str]) -> None:
        self.syntax, self.with_data = syntax, with_data
        self.declared = _by_name(syntax.declared)
        self.lets: dict[str, Term] = {}
        self.let_names = {_defined_name(definition) for definition in syntax.definitions}
        self.undeclared: dict[str, Span] = {}
        self.variables_named = any(declared.role == "variable" for declared in syntax.declared)
        self._survey()
        self.resolved = replace(
            syntax,
            definitions=[self._definition(definition) for definition in self._in_order(syntax.definitions)],
            declared=[self._declared(declared) for declared in syntax.declared],
            objective=syntax.objective and self.resolve(syntax.objective, frozenset()),
            relations=[self._relation(relation) for relation in syntax.relations],
        )

    def _survey(self) -> None:
        """Find the names that are written anywhere, those that are bound anywhere, and those used as sizes."""
        self.written: set[str] = set()
        owners: list[Definition | Relation] = [*self.syntax.definitions, *self.syntax.relations]
        clauses = [clause for owner in owners for clause in owner.clauses]
        limits: list[Term] = []
        for root in _roots(self.syntax):
            for term in root.walk():
                if term.kind == "name":
                    self.written.add(term.value)
                elif term.kind == "reduce":
                    clauses += term.args[1:]
                elif term.kind == "range":
                    limits += term.args
                elif term.kind == "call" and term.value in SIZE_ARGUMENTS:
                    limits += term.args[SIZE_ARGUMENTS[term.value] :]
        limits += [c.args[1] for c in clauses if c.value == ("in",) and c.args[1].value == "[]"]
        limits += [c.args[-1] for c in clauses if c.kind == "chain" and len(c.args) > 2 and c.args[0].kind == "number"]
        self.indices = {name.value for clause in clauses for name in clause_indices(clause)}
        used = {term.value for limit in limits for term in limit.walk() if term.kind == "name"}
        used = {name for name in used if "_" not in name or self._is_known(name)}
        self.limits = used
        self.sizes = (
            (self.syntax.size_names | (used - self.indices - _USUAL_INDICES - {"end"}))
            - self.declared.keys()
            - self.let_names
        )

    def _is_known(self, name: str) -> bool:
        return name in self.declared or name in self.with_data or name in self.let_names

    def _in_order(self, definitions: list[Definition]) -> list[Definition]:
        """Each definition after those that it uses."""
        named = {_defined_name(definition): definition for definition in definitions}
        for definition in definitions:
            name = _defined_name(definition)
            if name in self.declared or name in self.sizes or named[name] is not definition:
                raise ParseError(f"`{name}` is defined twice.", definition.target.span, "Give this one another name.")
        uses = {name: self._lets_in(definition) for name, definition in named.items()}
        order = {name: place for place, name in enumerate(named)}
        if all(order[used] < order[name] for name in uses for used in uses[name]):
            return definitions
        try:
            return [named[name] for name in TopologicalSorter(uses).static_order()]
        except CycleError as error:
            name, hint = error.args[1][0], "To state an equation, declare a variable and write a constraint."
            raise ParseError(f"`{name}` is defined in terms of itself.", named[name].target.span, hint) from None

    def _lets_in(self, definition: Definition) -> list[str]:
        words = [t.value for root in (definition.body, *definition.clauses) for t in root.walk() if t.kind == "name"]
        stems = (next(filter(self._is_known, (word, *dict(_stems(word)))), "") for word in words)
        return [stem for stem in stems if stem in self.let_names]

    def _definition(self, definition: Definition) -> Definition:
        name, target = _defined_name(definition), definition.target
        clauses, bound = self._clauses(definition.clauses, frozenset(), definition.body)
        if clauses:
            written = "".join(t.text for t in target.args[1:]) or target.text[len(name) + 1 :]
            new = [t.value for clause in clauses for t in clause.walk() if t.kind == "new"]
            if re.sub(r"[{}_]", "", written) != "".join(dict.fromkeys(new)) or len(bound) > 2:
                hint = "Write it as in `let r_i = ... for i = 1..n`, with the indices in the same order."
                raise ParseError("The indices of this definition are not those of its `for`.", target.span, hint)
        elif target.kind != "name":
            raise free_index(target.args[1].text, target.span)
        self.lets[name] = self.resolve(definition.body, bound)
        return Definition(Term("name", target.span, name), self.lets[name], clauses)

    def _declared(self, declared: Declared) -> Declared:
        sizes = declared.sizes and tuple(self.resolve(size, frozenset()) for size in declared.sizes)
        attributes = [
            a._replace(value=self.resolve(a.value, frozenset())) if a.value else a for a in declared.attributes
        ]
        return declared._replace(sizes=sizes, attributes=tuple(attributes))

    def _relation(self, relation: Relation) -> Relation:
        clauses, bound = self._clauses(relation.clauses, frozenset(), relation.chain)
        labels = tuple(Term("name", label.span, _without_indices(label.value, bound)) for label in relation.labels)
        return Relation(labels, self.resolve(relation.chain, bound), clauses, relation.continues)

    def _clauses(
        self, clauses: Sequence[Term], bound: frozenset[str], body: Term
    ) -> tuple[tuple[Term, ...], frozenset[str]]:
        """Mark each index where it is first bound: outright, or by a condition, as in `sum_{j != i}`."""
        resolved = []
        for clause in clauses:
            outright = clause_indices(clause)
            operands = clause.args if clause.kind == "chain" else ()
            new = outright or [t for t in operands if t.kind == "name" and self._could_bind(t.value, bound, body)]
            inside = bound | {name.value for name in new}
            resolved.append(self._marked(clause, new, bound if outright else inside))
            bound = inside
        return tuple(resolved), bound

    def _could_bind(self, name: str, bound: frozenset[str], body: Term) -> bool:
        if name in bound or name in self.sizes or self._is_known(name) or "_" in name:
            return False
        words = [term.value for term in body.walk() if term.kind == "name"]
        return any(word == name or name in word.partition("_")[2] for word in words)

    def _marked(self, term: Term, new: Sequence[Term], bound: frozenset[str]) -> Term:
        if term in new:
            return Term("new", term.span, term.value)
        if any(part in new for part in term.walk()):
            return term.with_args(*(self._marked(arg, new, bound) for arg in term.args))
        return self.resolve(term, bound)

    def resolve(self, term: Term, bound: frozenset[str]) -> Term:
        kind = term.kind
        if kind == "name":
            return self._name(term, bound)
        if not term.args:
            return term
        if kind == "reduce":
            clauses, inside = self._clauses(term.args[1:], bound, term.args[0])
            return term.with_args(self.resolve(term.args[0], inside), *clauses)
        if kind == "index":
            subscripts = [part for subscript in term.args[1:] for part in self._subscript(subscript, bound)]
            return term.with_args(self.resolve(term.args[0], bound), *subscripts)
        if kind == "transpose" and term.value == "T" and ("T" in bound or "T" in self.sizes or self._is_known("T")):
            base = term.args[0].text
            hint = f"Write `{base}'` for the transpose, or `{base}^(T)` for the power."
            raise ReadingError(f"`T` is a name in this model, so `{term.text}` has two readings.", term.span, hint)
        calls_a_name = kind == "call" and term.value in self.declared and is_function(term.value)
        if calls_a_name and self.declared[term.value].sizes == ():
            hint = f"Write `{term.value} * (...)` for the product, or rename the scalar to call the function."
            raise ParseError(f"`{term.value}` is both a function and a name in this model.", term.span, hint)
        words = _words_in(term) if kind in ("call", "norm", "power") else ()
        return term.with_args(
            *(self._word(arg, bound) if arg in words else self.resolve(arg, bound) for arg in term.args)
        )

    def _word(self, term: Term, bound: frozenset[str]) -> Term:
        """`F` under a norm and `rows` in a call are words whatever is declared; `e` in `e^x` only if it is not."""
        if term.bare.value == "e" and (self._is_known("e") or "e" in bound):
            return self.resolve(term, bound)
        return Term("word", term.span, term.value)

    def _subscript(self, term: Term, bound: frozenset[str]) -> Sequence[Term]:
        if term.kind == "name" and not self._is_known(term.value):
            if parts := self._subscripts(term.value, term.span, bound):
                return parts
            if term.value in self.indices | _USUAL_INDICES:
                raise free_index(term.value, term.span)
            return [self._name(term, bound, is_array=term.value != "end")]
        return [self.resolve(term, bound)]

    def _subscripts(self, suffix: str, span: Span, bound: frozenset[str]) -> list[Term] | None:
        """The indices, sizes and numbers that `ij`, `n` or `i1` spells."""
        for parts in (suffix.split("_"), _SUBSCRIPT_PARTS.findall(suffix)):
            countable = [part in bound or part in self.sizes or self._is_count(part) for part in parts]
            fits = all(counts or (part.isdecimal() and len(part) < 19) for part, counts in zip(parts, countable))
            if fits and len(parts) <= 2 and (len(parts) == 1 or any(part in bound for part in parts)):
                names = (Term("number", span, int(p)) if p.isdecimal() else Term("name", span, p) for p in parts)
                return [self.resolve(name, bound) for name in names]
        return None

    def _is_count(self, name: str) -> bool:
        """Whether it is a declared scalar that is also a size, as T may be."""
        return name in self.declared and name in self.syntax.size_names

    def _name(self, term: Term, bound: frozenset[str], is_array: bool = False) -> Term:
        name = term.value
        if name in bound:
            return Term("bound", term.span, name)
        if name in self.declared:
            return term
        if name in self.sizes:
            return Term("size", term.span, name)
        if name in self.lets:
            use = Term("let", term.span, name)
            use.depth, use.size = self.lets[name].depth + 1, self.lets[name].size
            return use
        if name in self.let_names:
            raise ParseError(f"`{name}` is used before it is defined.", term.span)
        if name not in self.with_data:
            if name in WORDS and not is_array:
                return Term("word", term.span, name)
            if indexed := self._indexed(term, bound):
                return indexed
            if name in self.indices or name in self.limits & _USUAL_INDICES:
                raise free_index(name, term.span)
        if name in KEYWORDS or name.lower() in ("minimize", "maximize", "minimise", "maximise"):
            raise ParseError(f"`{name}` is a keyword, and cannot stand inside brackets.", term.span)
        self.undeclared.setdefault(name, term.span)
        return term

    def _indexed(self, term: Term, bound: frozenset[str]) -> Term | None:
        """The reading of `x_i` as an entry of x, unless it is better read as a name that awaits its data."""
        cuts = list(_stems(term.value))
        for stem, suffix in sorted(cuts, key=lambda cut: not self._is_known(cut[0])):
            subscripts = self._subscripts(suffix, term.span, bound)
            if subscripts is None and suffix in ("S", "I", "J") and self._is_known(suffix):  # a set of indices
                subscripts = [self._name(Term("name", term.span, suffix), bound)]
            if subscripts is None:
                letters = [suffix] if suffix in GREEK.values() else list(suffix)
                if len(letters) <= 2 and set(letters) <= bound | self.indices | _USUAL_INDICES:
                    raise free_index(next(letter for letter in letters if letter not in bound), term.span)
            elif stem == "I" and not self._is_known(stem) and subscripts[0].kind != "bound":
                return Term("call", term.span, "eye", tuple(subscripts))
            elif any(part.kind == "bound" for part in subscripts) or self._has_entries(stem, suffix):
                base = self._name(Term("name", term.span, stem), bound, is_array=True)
                return Term("index", term.span, None, (base, *subscripts))
        return None

    def _has_entries(self, stem: str, suffix: str) -> bool:
        """Whether `x_1` or `x_n` is an entry. `x_0` may be a name whose data is yet to come."""
        if suffix == "0":
            return False
        if stem in self.declared:
            return self.declared[stem].sizes != ()
        if self._is_known(stem) or stem in self.written:
            return True
        if any(f"{stem}_{index}" in self.written for index in self.indices):
            return True
        return not self.variables_named and len(stem) == 1 and stem.islower()


def _words_in(term: Term) -> list[Term]:
    if term.kind == "power":
        return [term.args[0]] if term.args[0].kind == "name" and term.args[0].value == "e" else []
    wanted: tuple[str, ...] = ("F", "fro", "nuc") if term.kind == "norm" or term.value == "norm" else ()
    wanted += ("rows", "cols", "columns") if term.kind == "call" else ()
    return [arg for arg in term.args[1:] if arg.kind == "name" and arg.value in wanted]


def _by_name(declarations: list[Declared]) -> dict[str, Declared]:
    """`minimize over w` may name again a variable that is declared."""
    found: dict[str, Declared] = {}
    for declared in sorted(declarations, key=lambda each: each.sizes is None):
        earlier = found.setdefault(declared.name, declared)
        repeats = declared.sizes is None and not declared.attributes and earlier.role == "variable"
        if earlier is not declared and not repeats:
            raise ParseError(
                f"{listed([declared.name])} is declared twice.", declared.span, "Remove one, or rename it."
            )
    return found


def _defined_name(definition: Definition) -> str:
    target = definition.target
    if target.kind == "index":
        return target.args[0].text
    return (target.value.rpartition("_")[0] or target.value) if definition.clauses else target.value


def _without_indices(label: str, bound: frozenset[str]) -> str:
    """`alpha_i: ... for i` labels the whole family alpha."""
    stem, _, suffix = label.rpartition("_")
    return stem if stem and (suffix in bound or set(suffix) <= bound) else label
