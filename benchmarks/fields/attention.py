"""Neural networks: attention with a softmax, a layer norm and a GELU, in float32."""

import numpy as np


def make(rng):
    return tuple(rng.normal(size=(3, 16, 8, 384, 32)).astype(np.float32))


def run(queries, keys, values):
    scores = np.einsum("bhid,bhjd->bhij", queries, keys) / queries.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    x = (weights / weights.sum(axis=-1, keepdims=True)) @ values
    x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
