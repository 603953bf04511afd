"""Convolution, pooling, batch normalisation and the LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.frontends.numpy.maps import cells
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.ops.core.elementary import EXPIT
from matfuse.ops.library.nn import convolution, pooling
from matfuse.ops.library.nn.channels import BATCH_NORM
from matfuse.ops.library.nn.recurrent import LSTM
from matfuse.transforms.gradients.library.notation import equivalent
from matfuse.transforms.gradients.rules import Gain, pullback
from matfuse.transforms.gradients.terms import Term, apply

# Each gives one of the images, the filters and the outputs from the other two, and is linear in both.
BY_RESULT = {
    "dout": convolution.CONV2D,
    "W": convolution.CONV2D_BACKWARD_FILTER,
    "X": convolution.CONV2D_BACKWARD_DATA,
}


@pullback(*BY_RESULT.values())
def convolve(node: Recorded, g: Term) -> list[Gain]:
    a, b, *sizes = node.inputs
    roles = convolution.ROLES[node.op.name]
    given = dict(zip(roles, (a, b, g.spread(node.facts.sizes))))
    ops = [BY_RESULT[role] for role in roles[:2]]
    return [apply(op, *[given[role] for role in convolution.ROLES[op.name][:2]], *sizes) for op in ops]


@pullback(pooling.MAX_POOL, pooling.AVG_POOL)
def pool(node: Recorded, g: Term) -> list[Gain]:
    X, *sizes = node.inputs
    op = pooling.MAX_POOL_BACKWARD if node.op is pooling.MAX_POOL else pooling.AVG_POOL_BACKWARD
    return [apply(op, X, g.spread(node.facts.sizes), *sizes).exact]


@pullback(pooling.AVG_POOL_BACKWARD)
def share_out(node: Recorded, g: Term) -> list[Gain]:
    return [None, apply(pooling.AVG_POOL, g.spread(node.facts.sizes), *node.inputs[2:])]


@pullback(pooling.MAX_POOL_BACKWARD, pooling.AT_LARGEST)
def to_or_from_the_largest(node: Recorded, g: Term) -> list[Gain]:
    """Each is the transpose of the other."""
    X, _, *sizes = node.inputs
    op = pooling.AT_LARGEST if node.op is pooling.MAX_POOL_BACKWARD else pooling.MAX_POOL_BACKWARD
    return [None, apply(op, X, g.spread(node.facts.sizes), *sizes).exact]


@equivalent(BATCH_NORM)
def batch_norm(
    X: Any, gamma: Any, beta: Any, means: Any, variances: Any, mode: str, epsilon: Any, mu: Any
) -> Any:
    images, mean, variance = X.reshape(len(X), len(gamma), -1), means, variances
    if mode == "train":
        mean, variance = images.mean((0, 2))[:, None], images.var((0, 2))[:, None]
        means, variances = mu * means + (1 - mu) * mean, mu * variances + (1 - mu) * variance
    inverse_sd = 1 / np.sqrt(variance + epsilon)
    return (images - mean) * (gamma * inverse_sd) + beta, means, variances, mean, inverse_sd


@equivalent(LSTM)
def lstm(X: Any, W: Any, b: Any, out: Any, c: Any, return_sequences: bool) -> Any:
    """Its caches are left out."""
    features, outs = len(W) - out.shape[1], []
    for step in np.split(X, X.shape[1] // features, axis=1):
        *gates, new = np.split(step @ W[:features] + out @ W[features:] + b, 4, axis=1)
        lets_in, keeps, lets_out = [cells(EXPIT, gate) for gate in gates]  # type: ignore[arg-type]
        c = keeps * c + lets_in * np.tanh(new)
        outs.append(out := lets_out * np.tanh(c))
    return np.hstack(outs) if return_sequences else out, c
