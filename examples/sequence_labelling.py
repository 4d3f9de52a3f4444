"""A structured SVM that labels sequences, with one constraint for every way of labelling the whole training set.

They are too many to list, so the cutting-plane method asks a function for the most violated one.
"""

import numpy as np

from karush import compile_model

# E scores a label against a position's features, and P scores a label against the one before it.
MODEL = """
parameter C > 0
variable  E[k, d], P[k, k], xi >= 0
minimize  1/2 ||E||_F^2 + 1/2 ||P||_F^2 + C xi
"""
LABELS = 3


def sequences(count, length, random):
    """Labels that mostly repeat, each seen through heavy noise."""
    steps = random.random((count, length)) < 0.15
    labels = (random.integers(LABELS, size=(count, 1)) + steps.cumsum(axis=1)) % LABELS
    return np.eye(LABELS)[labels] + 0.7 * random.normal(size=(count, length, LABELS)), labels


def best_labels(scores, P):
    """The Viterbi algorithm, on all sequences at once."""
    best, choices = scores[:, 0], []
    for position in range(1, scores.shape[1]):
        paths = best[:, :, None] + P
        choices.append(paths.argmax(axis=1))
        best = paths.max(axis=1) + scores[:, position]
    labels = [best.argmax(axis=1)]
    for choice in reversed(choices):
        labels.append(choice[np.arange(len(scores)), labels[-1]])
    return np.column_stack(labels[::-1])


def features(X, labels):
    """What E and P are multiplied by in the mean score of these labellings."""
    chosen = np.eye(LABELS)[labels]
    return np.einsum("stk,std->kd", chosen, X) / len(X), np.einsum("stj,stk->jk", chosen[:, :-1], chosen[:, 1:]) / len(
        X
    )


def train(X, labels, C):
    true_E, true_P = features(X, labels)
    mistakes = 1 - np.eye(LABELS)[labels]

    def most_violated(values):
        """The true labels must outscore the others by the number of mistakes in those, less the slack."""
        worst = best_labels(X @ values["E"].T + mistakes, values["P"])
        worst_E, worst_P = features(X, worst)
        return {"E": true_E - worst_E, "P": true_P - worst_P, "xi": 1}, (worst != labels).sum() / len(X)

    model = compile_model(MODEL, {"C": C, "k": LABELS, "d": X.shape[2]})
    return model.solve(backend="cutting-plane", options={"oracle": most_violated})


def main():
    random = np.random.default_rng(0)
    solution = train(*sequences(100, 12, random), C=10.0)
    X, labels = sequences(200, 12, random)
    together = (best_labels(X @ solution["E"].T, solution["P"]) == labels).mean()
    alone = (X.argmax(axis=2) == labels).mean()
    print(f"{solution.status} after {solution.iterations} constraints, with a gap of {solution.certificate.gap:.1e}")
    print(f"test accuracy {together:.1%}; labelling each position alone gives {alone:.1%}")
    return together, alone


if __name__ == "__main__":
    main()
