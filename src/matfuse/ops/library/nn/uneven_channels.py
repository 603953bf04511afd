"""Batch normalisation as SystemDS does it when the number of channels does not fit the images.

Apache's `mbconv` layer, and so its EfficientNet, hands one layer the parameters of another. SystemDS checks
nothing: it takes the first cells of the matrix for narrower images, and the first rows of longer vectors.
"""

from collections.abc import Callable

import numpy as np

from matfuse.ir import Facts, Kind, Node, NodeBuilder
from matfuse.ops.checks import dense_like
from matfuse.ops.definition import Definition, operator
from matfuse.ops.library.nn.channels import BATCH_NORM, BATCH_NORM_BACKWARD
from matfuse.support import output
from matfuse.support.errors import ShapeError
from matfuse.values import Dense


def _unless_uneven(usual: Definition) -> Callable[..., Node | None]:
    def expand(build: NodeBuilder, *inputs: Node) -> Node | None:
        if any(node.facts.is_opaque or node.facts.kind is Kind.UNKNOWN for node in inputs):
            return None
        try:
            usual.facts(*[node.facts for node in inputs])
        except ShapeError:
            return None
        return build.add(usual, *inputs)

    return expand


def _fitted(name: str, X: Dense, gamma: Dense, *vectors: Dense) -> tuple[int, list[Dense]]:
    """The columns that whole channels fill, and the vectors at the length of `gamma`."""
    channels, cols = len(gamma), X.shape[1]
    if not 0 < channels <= cols or any(len(vector) < channels for vector in vectors):
        return cols, list(vectors)  # for the usual operator to refuse
    if cols % channels or any(len(vector) > channels for vector in vectors):
        counts = " and ".join(map(str, sorted({channels, *map(len, vectors)})))
        message = f"`{name}` has parameters for {counts} channels, and images of {cols} cells"
        output.write(output.Notice(f"{message}; it mixes up the channels, as SystemDS does", "channels"))
    return cols - cols % channels, [vector[:channels] for vector in vectors]


def _narrowed(X: Dense, cols: int) -> Dense:
    return X.reshape(-1)[: len(X) * cols].reshape(len(X), cols)


def _widened(narrow: Dense, rest: Dense) -> Dense:
    return np.concatenate([narrow.reshape(-1), rest.reshape(-1)[narrow.size :]]).reshape(rest.shape)


@operator(
    facts=lambda X, gamma, *_: Facts.several(dense_like(X), *[dense_like(gamma)] * 4),
    expand=_unless_uneven(BATCH_NORM),
)
def uneven_batch_norm2d(
    X: Dense, gamma: Dense, beta: Dense, ema_mean: Dense, ema_var: Dense, mode: str, epsilon: float, mu: float
) -> tuple[Dense, Dense, Dense, Dense, Dense]:
    cols, vectors = _fitted("batch_norm2d", X, gamma, beta, ema_mean, ema_var)
    results = BATCH_NORM.reference(_narrowed(X, cols), gamma, *vectors, mode, epsilon, mu)
    out, ema_mean, ema_var, mean, inverse_sd = results
    return _widened(out, X), ema_mean, ema_var, mean, inverse_sd


@operator(
    facts=lambda X, dout, gamma, *_: Facts.several(dense_like(X), dense_like(gamma), dense_like(gamma)),
    expand=_unless_uneven(BATCH_NORM_BACKWARD),
)
def uneven_batch_norm2d_backward(
    X: Dense, dout: Dense, gamma: Dense, epsilon: float, mean: Dense, inverse_sd: Dense
) -> tuple[Dense, Dense, Dense]:
    cols, vectors = _fitted("batch_norm2d_backward", X, gamma, mean, inverse_sd)
    images = [_narrowed(each, cols) if X.shape == dout.shape else each for each in (X, dout)]
    dX, dgamma, dbeta = BATCH_NORM_BACKWARD.reference(*images, gamma, epsilon, *vectors)
    return _widened(dX, np.zeros_like(X)), dgamma, dbeta


FORGIVING = {BATCH_NORM.name: uneven_batch_norm2d, BATCH_NORM_BACKWARD.name: uneven_batch_norm2d_backward}
