"""k-means as it is written on a whiteboard. The model is not convex, so the answer is a local optimum."""

import numpy as np

from karush import compile_model

MODEL = """
parameter X[n, d]
variable  M[k, d]
minimize  sum_i min_j ||X_i - M_j||^2
"""


def main():
    random = np.random.default_rng(0)
    centres = np.array([[0.0, 0.0], [6.0, 1.0], [2.0, 7.0]])
    X = np.repeat(centres, 100, axis=0) + random.normal(size=(300, 2))

    solution = compile_model(MODEL).solve(X=X, k=3, local=True)
    print(f"{solution.status}: sum of squared distances {solution.value:.2f}, centres")
    print(solution["M"].round(2))

    # Another distance gives k-medians, which an outlier does not move.
    X[0] = 40.0
    medians = compile_model(MODEL.replace("||^2", "||_1")).solve(X=X, k=3, local=True)
    print(f"{medians.status}: medians")
    print(medians["M"].round(2))
    return solution, medians


if __name__ == "__main__":
    main()
