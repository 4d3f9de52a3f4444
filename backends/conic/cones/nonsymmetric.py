"""What the exponential and power cones share: the scaling and the corrector of Dahl and Andersen (2022).

The barrier f of the dual cone is a weighted sum of -log(z[i]) for two of the entries, and of -log(face(z)) for one or
two faces. Each face is concave, and curved along one direction only:

    face''[a, b] = -curvature * twist(a) * twist(b),   twist(a) = a[i] / z[i] - a[j] / z[j].

The shadow of z is -f'(z), a point of the primal cone, and the shadow of s is the point whose shadow is s. On the
central path each of s and z is mu times the other's shadow. Arrays have shape (3, cones).
"""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.base import Cone, dot
from karush.function import Array

BACKTRACK = 0.85  # a step that leaves the cones shrinks by this factor
SHORTEST_STEP = 1e-8
CENTRED = 1e-8  # a pair this near the central path has no second secant condition
_ROWS, _COLUMNS = np.tril_indices(3)


def _cross(a: Array, b: Array) -> Array:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


class Nonsymmetric(Cone):
    is_symmetric = False
    curved: tuple[int, int]  # the entries i and j
    log_weights: tuple[float, float]

    @property
    def degree(self) -> int:  # type: ignore[override]
        return self.size

    def holds(self, s: Array, z: Array) -> Array:
        """Whether each s lies inside the cone and each z inside its dual."""
        raise NotImplementedError

    def faces(self, z: Array) -> tuple[list[tuple[Array, Array]], Array, Array]:
        """Each face's value and gradient; their common curvature, and its gradient."""
        raise NotImplementedError

    def dual_shadow(self, s: Array) -> Array:
        raise NotImplementedError

    def _spread(self, first: Array | float, second: Array | float) -> Array:
        result = np.zeros((3, self.shape[1]))
        result[self.curved[0]], result[self.curved[1]] = first, second
        return result

    def barrier_force(self, s: Array) -> Array:
        return self.dual_shadow(s.reshape(self.shape)).ravel()

    def scale(self, s: Array, z: Array) -> None:
        self.s, self.z = s, z = s.reshape(self.shape), z.reshape(self.shape)
        faces, self.curvature, self.curvature_gradient = self.faces(z)
        self.normals = [(1 / value, gradient / value) for value, gradient in faces]
        self.reciprocal = self._spread(1 / z[self.curved[0]], 1 / z[self.curved[1]])
        self.twist = self.reciprocal * self._spread(1.0, -1.0)
        self.logs = self.reciprocal * self._spread(*self.log_weights)
        self.shadow = self.logs + sum(normal for _, normal in self.normals)
        self._factor_hessian()
        self._factor_scaling()

    def _factor_hessian(self) -> None:
        """f'' = B B' = L L', by Gram-Schmidt on the rows of B: f'' itself is too ill-conditioned to be formed."""
        (i, j), roots = self.curved, np.sqrt(self.logs * self.reciprocal)
        bend = self.twist * np.sqrt(self.curvature * sum(inverse for inverse, _ in self.normals))
        columns = [*(normal for _, normal in self.normals), bend, self._spread(roots[i], 0), self._spread(0, roots[j])]
        rows, self.lower = np.stack(columns, axis=1), np.zeros((3, *self.shape))
        for k in range(3):
            self.lower[k, k] = np.sqrt(dot(rows[k], rows[k]))
            unit = rows[k] / self.lower[k, k]
            for later in range(k + 1, 3):
                self.lower[later, k] = dot(rows[later], unit)
                rows[later] -= self.lower[later, k] * unit

    def _forward(self, v: Array) -> Array:
        """inv(L) v."""
        lower = self.lower
        first = v[0] / lower[0, 0]
        second = (v[1] - lower[1, 0] * first) / lower[1, 1]
        return np.array([first, second, (v[2] - lower[2, 0] * first - lower[2, 1] * second) / lower[2, 2]])

    def _backward(self, v: Array) -> Array:
        """inv(L') v."""
        lower = self.lower
        third = v[2] / lower[2, 2]
        second = (v[1] - lower[2, 1] * third) / lower[1, 1]
        return np.array([(v[0] - lower[1, 0] * second - lower[2, 0] * third) / lower[0, 0], second, third])

    def _factor_scaling(self) -> None:
        """H = the sum of three squares: mu f'', updated so that it maps z to s and the one shadow to the other."""
        s, z = self.s, self.z
        mu = dot(s, z) / 3
        s_off, z_off = s - mu * self.shadow, z - mu * self.dual_shadow(s)
        distance = dot(s_off, z_off)
        if (centred := ~(distance > CENTRED * mu)).any():
            # Any direction at right angles to z will do, with the image that mu f'' gives it.
            other = _cross(z, self._spread(z[self.curved[0]], -z[self.curved[1]]))
            image = self._backward(self._forward(other)) / mu
            s_off, z_off = np.where(centred, other, s_off), np.where(centred, image, z_off)
            distance = dot(s_off, z_off)
        axis = _cross(z, z_off)
        reduced = self._forward(axis)
        self.roots = np.array(
            [s / np.sqrt(3 * mu), s_off / np.sqrt(distance), axis * np.sqrt(mu / dot(reduced, reduced))]
        )

    def apply(self, dz: Array) -> Array:
        return np.einsum("kwc,kc->wc", self.roots, np.einsum("kwc,wc->kc", self.roots, dz.reshape(self.shape))).ravel()

    def values(self) -> Array:
        return np.einsum("kvc,kwc->vwc", self.roots, self.roots)[_ROWS, _COLUMNS].ravel()

    def third_derivative(self, a: Array, b: Array) -> Array:
        """f'''(z)[a, b]."""
        twist_a, twist_b = dot(self.twist, a), dot(self.twist, b)
        both = twist_a * twist_b
        turning = self.twist * self.reciprocal * (a * twist_b + b * twist_a)
        face_third = self.curvature * turning - self.curvature_gradient * both
        total = -2 * self.logs * self.reciprocal**2 * a * b
        for inverse, normal in self.normals:
            along_a, along_b = dot(normal, a), dot(normal, b)
            mixed = self.twist * (twist_a * along_b + twist_b * along_a) + normal * both
            total -= inverse * (face_third + self.curvature * mixed) + 2 * along_a * along_b * normal
        return total

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        curve = self.third_derivative(dz.reshape(self.shape), self._backward(self._forward(ds.reshape(self.shape))))
        return (self.s - target * self.shadow - curve / 2).ravel()

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        moving = np.array([self.s, self.z, ds.reshape(self.shape), dz.reshape(self.shape)])
        while limit > SHORTEST_STEP:
            outside = ~self.holds(*(moving[:2] + limit * moving[2:]))
            if not outside.any():
                return limit
            moving, limit = moving[:, :, outside], limit * BACKTRACK
        return 0.0
