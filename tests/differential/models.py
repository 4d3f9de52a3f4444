"""A convex model composed at random from a seed: as text, as text in other units, and in CVXPY.

A random point, the anchor, lies inside every domain. Limits are set near its values, so most models are feasible, and
some only just or not at all. In the text `$x` stands for the variable x in its original units.
"""

import inspect
from string import Template
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse

from .vocabulary import PALETTES, POLYHEDRAL, QUADRATIC, SMOOTH

# Units of whole variables, constraints and the objective span this many decades each way, and entries a few more.
DECADES, ENTRY_DECADES = 6, 2


class Twin(NamedTuple):
    text: str
    peer: Any
    is_nonnegative: bool = False


class RandomModel:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.n = int(self.random.integers(2, 6))
        self.kind = self.pick([*PALETTES, "fit", "classifier"])
        self.palette = PALETTES.get(self.kind, POLYHEDRAL)
        self.data, self.declared, self.variables, self.units, self.anchor = {}, [], {}, {}, {}
        self.relations, self.constraints = [], []
        self.objective = {"fit": self.fit, "classifier": self.classifier}.get(self.kind, self.composition)()
        self.sign = 1 if self.chance(0.75) else -1
        self.worth = self.unit()
        self.domain = [d for part in (self.objective.peer, *self.constraints) for d in _domain(part)]

    def text(self, rescaled=False):
        def times(factor, side):
            return f"{factor!r} * ({side})" if rescaled else side

        objective = times(self.worth, self.objective.text)
        rows = [
            f"{times(unit, left)} {relation} {times(unit, right)}" for left, relation, right, unit in self.relations
        ]
        lines = [*self.declared, f"minimize {objective}" if self.sign > 0 else f"maximize -({objective})"]
        names = {name: f"(unit{name} .* {name})" if rescaled else name for name in self.variables}
        units = [f"parameter unit{name}{_shape(unit)} > 0" for name, unit in self.units.items() if rescaled]
        return Template("\n".join([*units, *lines, *(["subject to", *rows] if rows else [])])).substitute(names)

    def rescaled_data(self):
        return self.data | {f"unit{name}": unit for name, unit in self.units.items()}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def unit(self):
        return float(f"{10 ** self.random.uniform(-DECADES, DECADES):.1e}")

    def variable(self, name, size=None):
        """x and z are vectors, z >= 0; t is a scalar, W a matrix, and S a symmetric one."""
        if name not in self.variables:
            shape = {"t": (), "W": (self.n, 2), "S": (self.n, self.n)}.get(name, (size or self.n,))
            value = self.random.normal(size=shape)
            value = np.abs(value) if name == "z" else (value + value.T) / 2 if name == "S" else value
            self.variables[name] = cp.Variable(shape, symmetric=name == "S")
            self.variables[name].value = self.anchor[name] = value
            spread = self.random.uniform(-ENTRY_DECADES, ENTRY_DECADES, () if name == "S" else shape)
            self.units[name] = self.unit() * 10**spread
            self.declared.append(f"variable {name}{_shape(value)} " + {"z": ">= 0", "S": "symmetric"}.get(name, ""))
            self.constraints += [self.variables[name] >= 0] if name == "z" else []
        return Twin(f"${name}", self.variables[name])

    def given(self, value, attribute=""):
        name, value = f"c{len(self.data)}", np.asarray(value, float)
        is_sparse = value.ndim == 2 and not value.all() and not attribute and self.chance(0.7)
        self.data[name] = scipy.sparse.csr_array(value) if is_sparse else value
        self.declared.append(f"parameter {name}{_shape(value)} {attribute}")
        return Twin(name, value)

    def noise(self, *shape):
        return self.given(self.random.normal(size=shape))

    def matrix(self, rows, columns):
        """Often degenerate: sparse, of whole numbers, with a repeated row, or with a column that is a multiple."""
        A, kind = self.random.normal(size=(rows, columns)), self.random.integers(9)
        if kind < 2:
            A *= self.random.random(A.shape) < 0.5
        A = np.round(A) if kind == 2 else A
        A[-1] = A[0] if kind == 3 else A[-1]
        A[:, -1] = 2 * A[:, 0] if kind == 4 else A[:, -1]
        return self.given(A)

    def weights(self, size):
        return self.given(self.random.uniform(0.2, 2, size) * (self.random.random(size) > 0.15), ">= 0")

    def gram(self, rank, attribute):
        factor = self.random.normal(size=(self.n, rank))
        return self.given(factor @ factor.T / rank, attribute)

    def apply(self, text, peer, *twins, is_nonnegative=False):
        return Twin(text.format(*(twin.text for twin in twins)), peer(*(twin.peer for twin in twins)), is_nonnegative)

    def image(self, rows):
        x = self.variable("x")
        if self.chance(0.25):
            return self.apply(
                "({} {} + {})", lambda A, x, t: A @ x + t, self.matrix(rows, self.n), x, self.variable("t")
            )
        A = self.matrix(rows, self.n)
        b = self.given(A.peer @ self.anchor["x"]) if self.chance(0.2) else self.noise(rows)
        return self.apply("({} {} - {})", lambda A, x, b: A @ x - b, A, x, b)

    def vector(self):
        x, kind = self.variable("x"), self.random.integers(9 if self.kind == "semidefinite" else 8)
        if kind < 3:
            return self.image(self.n) if kind else x
        text, peer, other = [
            ("({} - {})", lambda x, c: x - c, lambda: self.noise(self.n)),
            ("({1} .* {0} - 1)", lambda x, k: cp.multiply(k, x) - 1, lambda: self.weights(self.n)),
            ("(cumsum({}) - {})", lambda x, c: np.tri(self.n) @ x - c, lambda: self.noise(self.n)),
            ("({} - {})", lambda x, z: x - z, lambda: self.variable("z")),
            ("({} + {}[:, 1])", lambda x, W: x + W[:, 0], lambda: self.variable("W")),
            ("({} - diag({}))", lambda x, S: x - cp.diag(S), lambda: self.variable("S")),
        ][kind - 3]
        return self.apply(text, peer, x, other())

    def any_vector(self):
        kind = self.random.integers(8)
        if kind == 0:
            return self.apply("diff({})", cp.diff, self.vector())
        if kind == 1:
            return self.apply("[{}; {}]", lambda v, s: cp.hstack([v, s]), self.vector(), self.scalar())
        return self.vector() if kind < 5 else self.image(int(self.random.integers(2, 12)))

    def scalar(self):
        if self.chance(0.2):
            return self.apply("({}[1] - {})", lambda x, t: x[0] - t, self.variable("x"), self.variable("t"))
        if self.kind == "semidefinite" and self.chance(0.5):
            return self.apply(
                "trace({} {})", lambda G, S: cp.trace(G @ S), self.noise(self.n, self.n), self.variable("S")
            )
        return self.apply("({}' {})", lambda c, v: c @ v, self.noise(self.n), self.vector())

    def positive(self):
        v = self.vector()
        return self.apply("({} + {})", lambda v, c: v + c, v, self.given(self.random.uniform(0.3, 2) - v.peer.value))

    def declared_positive(self):
        shift = self.given(self.random.uniform(0.2, 1, self.n), "> 0")
        return self.apply("({} + {})", lambda z, k: z + k, self.variable("z"), shift)

    def rectangle(self):
        W = self.variable("W")
        if self.chance(0.5):
            return self.apply("({} {} - {})", lambda A, W, B: A @ W - B, self.matrix(3, self.n), W, self.noise(3, 2))
        return self.apply("({} - {} [1; 2]')", lambda W, v: W - cp.outer(v, np.array([1, 2])), W, self.vector())

    def symmetric(self):
        S, P = self.variable("S"), self.gram(1, "symmetric")
        if self.chance(0.3):
            return self.apply("(diag({}) + {})", lambda v, P: cp.diag(v) + P, self.vector(), P)
        if self.chance(0.3):
            G = self.noise(self.n, self.n)
            return self.apply("({0} {1} + {1} {0}' + {2})", lambda G, S, P: G @ S + S @ G.T + P, G, S, P)
        return self.apply("({} - {})", lambda S, P: S - P, S, P)

    def definite(self):
        S = self.symmetric()
        shift = self.given(self.random.uniform(0.3, 2) - np.linalg.eigvalsh(S.peer.value)[0])
        return self.apply(f"({{}} + {{}} eye({self.n}))", lambda S, c: S + c * np.eye(self.n), S, shift)

    def word(self, palette, **fixed):
        draw = dict.fromkeys("vw", self.vector) | dict.fromkeys("pq", self.positive)
        draw |= {"u": self.any_vector, "z": self.declared_positive, "s": self.scalar, "M": self.rectangle}
        draw |= {"S": self.symmetric, "D": self.definite, "k": lambda: self.weights(self.n)}
        draw |= {"P": lambda: self.gram(self.n - 1, "psd"), "R": lambda: self.gram(2 * self.n, "pd")}
        word = self.pick([word for word in palette if all(f"{{{field}}}" in word.text for field in fixed)])
        fields = {name: fixed.get(name) or draw[name]() for name in inspect.signature(word.peer).parameters}
        text = word.text.format(**{name: twin.text for name, twin in fields.items()})
        return Twin(f"({text})", word.peer(*(twin.peer for twin in fields.values())), word.is_nonnegative)

    def term(self):
        first, kind = self.word(self.palette), self.random.integers(14)
        if kind == 0:
            return self.apply("max({}, {})", cp.maximum, first, self.term())
        if kind == 1:
            return self.apply("[{} - 1]_+", lambda f: cp.pos(f - 1), first, is_nonnegative=True)
        if kind == 2 and self.kind != "linear" and first.is_nonnegative:
            return self.apply("({} / 4)^2", lambda f: cp.square(f / 4), first, is_nonnegative=True)
        if kind == 3 and self.kind not in ("linear", "quadratic"):
            return self.apply("softplus({})", cp.logistic, first, is_nonnegative=True)
        return first

    def total(self, first, *others):
        for other in others:
            weight = self.given(0.0 if self.chance(0.05) else 10 ** self.random.uniform(-2, 0.5), ">= 0")
            first = self.apply("{} + {} * {}", lambda a, k, b: a + k * b, first, weight, other)
        return first

    def require(self, left, relation, right):
        self.relations.append((left.text, relation, right.text, self.unit()))
        a, b = left.peer, right.peer
        if isinstance(b, np.ndarray) and not np.isfinite(b).all():
            a, b = a[np.isfinite(b)], b[np.isfinite(b)]
        if relation == ">>":
            self.constraints.append(a >> b)
        else:
            self.constraints.append(a == b if relation == "=" else a <= b if relation == "<=" else a >= b)

    def margins(self, size):
        """Some rows are tight at the anchor and some have no limit."""
        margins = self.random.uniform(0, 1, size) * (self.random.random(size) > 0.2)
        margins[1:][self.random.random(size - 1) < 0.15] = np.inf
        return margins - (self.chance(0.12) and self.random.uniform(0, 3))

    def limit(self, v, *relations):
        for relation in relations:
            margins = {"<=": 1, ">=": -1}[relation] * self.margins(v.peer.size) if relation != "=" else 0.0
            self.require(v, relation, self.given(v.peer.value + margins))

    def constrain(self):
        kind = self.random.integers(9 if self.kind == "semidefinite" else 7)
        if kind == 0:
            self.limit(self.variable("x"), "<=", ">=")
        elif kind == 1:
            self.limit(self.image(int(self.random.integers(1, self.n + 1))), "=")
        elif kind == 2:
            self.limit(self.any_vector(), *self.pick([["<="], [">="], ["<=", ">="]]))
        elif kind == 3:
            entrywise = [("|{}|", cp.abs), ("{}^2", cp.square), ("exp({})", cp.exp)]
            self.limit(self.apply(*self.pick(entrywise[: 1 if self.kind == "linear" else 3]), self.vector()), "<=")
        elif kind < 7:
            term = self.term()
            margin = self.random.uniform(-4, 0) if self.chance(0.15) else self.random.uniform(0.05, 1)
            self.require(term, "<=", self.given(term.peer.value + margin))
        else:
            self.require(self.definite(), ">>", self.given(np.eye(self.n) * self.pick([0, 0, 0.2, 2]), "symmetric"))

    def composition(self):
        objective = self.total(*(self.term() for _ in range(self.random.integers(1, 4))))
        for _ in range(self.random.integers(2 if self.kind == "smooth" else 4)):
            self.constrain()
        if self.chance(0.3):
            return objective
        pulls = []
        for name, variable in self.variables.items():
            text, peer = ("sum(|{}|)", cp.norm1) if self.kind == "linear" else ("sum({}.^2)", cp.sum_squares)
            pulls.append(self.apply(text, peer, Twin(f"${name}", variable)))
        return self.total(objective, *pulls)

    def fit(self):
        """A loss on residuals with penalties and simple constraints: what the fast back ends take."""
        self.n = int(self.random.integers(2, 12))
        x, residual = self.variable("x"), self.image(int(self.random.integers(3, 30)))
        loss = self.word(POLYHEDRAL[:7] + 3 * QUADRATIC + QUADRATIC[:1] * 8 + SMOOTH, u=residual)
        penalties = [("||{}||_1", cp.norm1), ("||{}||^2", cp.sum_squares), ("||{}||", cp.norm)]
        kind = self.random.integers(8)
        if kind == 0:
            self.limit(x, *self.pick([[">="], ["<=", ">="]]))
        elif kind == 1:
            self.require(self.apply(*self.pick(penalties), x), "<=", self.given(10 ** self.random.uniform(-2, 2)))
        elif kind == 2:
            self.require(self.apply("sum({})", cp.sum, x), "=", self.given(1))
            self.require(x, ">=", self.given(0))
        return self.total(loss, *(self.apply(*self.pick(penalties), x) for _ in range(self.random.integers(3))))

    def classifier(self):
        """A support vector machine with hinges, with slacks or as its dual; or logistic regression."""
        rows, kind = int(self.random.integers(4, 25)), self.random.integers(5)
        X, y = self.matrix(rows, self.n), self.given(self.random.choice([-1, 1], rows), "in {-1, 1}")
        if kind == 0:
            z = self.variable("z", rows)
            self.require(z, "<=", self.given(10 ** self.random.uniform(-2, 2)))
            if self.chance(0.7):
                self.require(self.apply("{}' {}", lambda y, z: y @ z, y, z), "=", self.given(0))
            text = "1/2 ||{0}' ({1} .* {2})||^2 - sum({2})"
            return self.apply(text, lambda X, y, z: cp.sum_squares((X.T * y) @ z) / 2 - cp.sum(z), X, y, z)
        x = self.variable("x")
        score = self.apply("{} {}", lambda X, x: X @ x, X, x)
        score = self.apply("{} + {}", lambda s, t: s + t, score, self.variable("t")) if self.chance(0.7) else score
        margin = self.apply("{} .* ({})", cp.multiply, y, score)
        if kind == 1:
            self.require(margin, ">=", self.apply("1 - {}", lambda z: 1 - z, self.variable("z", rows)))
            loss = self.apply(*self.pick([("sum({})", cp.sum), ("||{}||^2", cp.sum_squares)]), self.variable("z"))
        elif kind == 2:
            loss = self.apply("sum([1 - {}]_+)", lambda m: cp.sum(cp.pos(1 - m)), margin)
        else:
            loss = self.apply("sum(softplus(-{}))", lambda m: cp.sum(cp.logistic(-m)), margin)
        penalty = self.apply(*self.pick([("||{}||_1", cp.norm1)] + 3 * [("||{}||^2", cp.sum_squares)]), x)
        return loss if kind == 4 else self.total(loss, penalty)


def _shape(value):
    return str(list(np.shape(value))) if np.ndim(value) else ""


def _domain(part):
    return [
        constraint for side in ([part] if isinstance(part, cp.Expression) else part.args) for constraint in side.domain
    ]
