"""A model for `paramserv`, and the same training written out in NumPy."""

import numpy as np
from support import dml_values

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(47, 4)) * (RANDOM.random((47, 4)) < 0.7)
Y = X @ np.arange(4.0).reshape(4, 1) + 1
FUNCTIONS = """
slopes = function(list[unknown] model, matrix[double] features, matrix[double] labels)
    return (list[unknown] G) {
  G = list(t(features) %*% (features %*% as.matrix(model[1]) - labels))
}
descend = function(list[unknown] model, list[unknown] hyperparams, list[unknown] gradients)
    return (list[unknown] moved) {
  moved = list(0.99 * as.matrix(model[1]) - as.scalar(hyperparams["rate"]) * as.matrix(gradients[1]))
}
"""
# The model counts how often each row was applied. Row i of the features is the number i.
COUNTING = """
slopes = function(list[unknown] model, matrix[double] features, matrix[double] labels)
    return (list[unknown] G) {
  if (sum(labels != 10 * features) > 0) stop("the labels are of other rows")
  G = list(table(features, 1, nrow(as.matrix(model[1])), 1))
}
descend = function(list[unknown] model, list[unknown] gradients) return (list[unknown] moved) {
  moved = list(as.matrix(model[1]) + as.matrix(gradients[1]))
}
"""


def call(**given):
    """The text of a statement that assigns `trained`. Strings that are DML go in a list of one."""
    usual = {"model": ["list(W)"], "features": ["X"], "labels": ["Y"], "upd": "slopes", "agg": "descend"}
    usual |= {
        "hyperparams": ["list(rate=0.01)"],
        "utype": "BSP",
        "freq": "BATCH",
        "epochs": 2,
        "batchsize": 4,
        "k": 3,
    }
    spelt = {
        name: value[0] if type(value) is list else f'"{value}"' if type(value) is str else str(value).upper()
        for name, value in (usual | given).items()
        if value is not None
    }
    return f"trained = paramserv({', '.join(f'{name}={text}' for name, text in spelt.items())})\n"


def trained(given, functions=FUNCTIONS, inputs=None, **settings):
    inputs = {"X": X, "Y": Y, "W": np.ones((4, 1))} | (inputs or {})
    return dml_values(functions + call(**given), inputs, ["trained"], **settings)["trained"].items[0]


def counts(rows, given, functions=COUNTING, **settings):
    numbers = np.arange(1.0, rows + 1).reshape(-1, 1)
    inputs = {"X": numbers, "Y": 10 * numbers, "W": np.zeros((rows, 1))}
    counted = trained(given, functions, inputs, **settings)
    return (counted if isinstance(counted, np.ndarray) else counted.to_dense()).ravel().tolist()


def by_hand(freq="BATCH", scheme="DISJOINT_CONTIGUOUS", modelAvg=False, nbatches=1, k=3, epochs=2):
    """For partitions that all have as many steps, in batches of 4."""
    rows, height = np.arange(len(X)), -(-len(X) // k)
    dealt = [rows[w::k] if "ROBIN" in scheme else rows[w * height : (w + 1) * height] for w in range(k)]
    length = {"BATCH": 4, "NBATCHES": 4 * nbatches, "EPOCH": height}[freq]
    W = np.ones((4, 1))
    for start in list(range(0, height, length)) * epochs:
        models, total = [], 0
        for step in [own[start : start + length] for own in dealt]:
            models.append(W)
            for batch in np.split(step, range(4, len(step), 4)):
                gradient = X[batch].T @ (X[batch] @ models[-1] - Y[batch])
                models[-1], total = 0.99 * models[-1] - 0.01 * gradient, total + gradient
        W = np.mean(models, axis=0) if modelAvg else 0.99 * W - 0.01 * total
    return W
