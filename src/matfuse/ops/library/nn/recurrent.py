"""A long short-term memory layer, and its gradient.

There are N sequences of T steps, with D inputs at each step and M units. A row of `X` is a sequence. `W` has
D rows for the inputs and then M for the previous output, and M columns for each of the input, forget and
output gates and the candidate, in that order.
"""

from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import dense_like, require_shape, times
from matfuse.ops.definition import operator
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense
from matfuse.values.memory import require_dense


def _steps(name: str, X: Facts, W: Facts, b: Facts, out0: Facts, c0: Facts) -> int | None:
    """T, with the other sizes checked."""
    if any(facts.is_opaque for facts in (X, W, out0)):
        return None
    (N, width), M = X.shape, out0.shape[1]
    for parameter, given, rows, cols in (
        ("W", W, W.rows, 4 * M),
        ("b", b, 1, 4 * M),
        ("out0", out0, N, M),
        ("c0", c0, N, M),
    ):
        require_shape(name, parameter, given, rows, cols)
    D = W.shape[0] - M
    if D < 1 or width == 0 or width % D:
        raise ShapeError(
            f"the {width} columns of `X` in `{name}` are no whole number of steps",
            label=f"`W` has {W.rows} rows, {M} of them for the previous output",
        )
    return width // D


def _out_facts(out0: Facts, steps: int | None, sequences: Facts) -> Facts:
    kept = {True: steps, False: 1}.get(sequences.value)
    return Facts.matrix(out0.rows, times(kept, out0.cols))


def _cache_facts(out0: Facts, steps: int | None) -> list[Facts]:
    return [Facts.matrix(steps, times(out0.rows, out0.cols, count)) for count in (1, 1, 4)]


def _forward_facts(X: Facts, W: Facts, b: Facts, out0: Facts, c0: Facts, sequences: Facts) -> Facts:
    steps = _steps("lstm", X, W, b, out0, c0)
    return Facts.several(_out_facts(out0, steps, sequences), dense_like(c0), *_cache_facts(out0, steps))


def _work(result: Facts, X: Facts, W: Facts, b: Facts, out0: Facts, *_: Facts) -> float:
    return 2 * W.cells * X.cells / max(W.shape[0] - out0.shape[1], 1)


def _by_step(sequences: Dense, steps: int) -> Dense:
    """(N, T * width) as (T, N, width)."""
    N, cols = sequences.shape
    return np.ascontiguousarray(sequences.reshape(N, steps, cols // steps).transpose(1, 0, 2))


def _by_sequence(steps: Dense) -> Dense:
    T, N, width = steps.shape
    return steps.transpose(1, 0, 2).copy().reshape(N, T * width)


@operator("lstm", facts=_forward_facts, work=_work)
def LSTM(
    X: Dense, W: Dense, b: Dense, out0: Dense, c0: Dense, return_sequences: bool
) -> tuple[Dense, Dense, Dense, Dense, Dense]:
    """`[out, c, cache_out, cache_c, cache_ifog]`: the last output or all of them, and the last cell state.

    The caches have a row for each step, and are what `lstm_backward` needs.
    """
    N, M = out0.shape
    D = len(W) - M
    T = X.shape[1] // D
    require_dense(T, 6 * N * M)
    outs, cells, out, c = np.empty((T, N, M)), np.empty((T, N, M)), out0, c0
    with np.errstate(all="ignore"):
        gates = (_by_step(X, T).reshape(T * N, D) @ W[:D]).reshape(T, N, 4 * M)
        for t, step in enumerate(gates):
            step += out @ W[D:] + b
            step[:, : 3 * M] = 1 / (1 + np.exp(-step[:, : 3 * M]))
            step[:, 3 * M :] = np.tanh(step[:, 3 * M :])
            i, f, o, g = np.split(step, 4, axis=1)
            cells[t] = c = f * c + i * g
            outs[t] = out = o * np.tanh(c)
    result = _by_sequence(outs) if return_sequences else out
    return result, c, outs.reshape(T, N * M), cells.reshape(T, N * M), gates.reshape(T, 4 * N * M)


def _backward_facts(
    X: Facts,
    W: Facts,
    b: Facts,
    out0: Facts,
    c0: Facts,
    sequences: Facts,
    dout: Facts,
    dc: Facts,
    *caches: Facts,
) -> Facts:
    steps = _steps("lstm_backward", X, W, b, out0, c0)
    if len({cache.is_matrix for cache in caches}) > 1:
        raise ArgumentError("`lstm_backward` takes all three caches, or none")
    names = ("dout", "dc", "cache_out", "cache_c", "cache_ifog")
    wanted = (_out_facts(out0, steps, sequences), c0, *_cache_facts(out0, steps))
    for parameter, given, facts in zip(names, (dout, dc, *caches), wanted):
        require_shape("lstm_backward", parameter, given, facts.rows, facts.cols)
    return Facts.several(*map(dense_like, (X, W, b, out0, c0)))


@operator("lstm_backward", facts=_backward_facts, work=lambda *facts: 2 * _work(*facts))
def LSTM_BACKWARD(
    X: Dense,
    W: Dense,
    b: Dense,
    out0: Dense,
    c0: Dense,
    given_sequences: bool,
    dout: Dense,
    dc: Dense,
    cache_out: Dense | None = None,
    cache_c: Dense | None = None,
    cache_ifog: Dense | None = None,
) -> tuple[Dense, Dense, Dense, Dense, Dense]:
    """`[dX, dW, db, dout0, dc0]`, given the gradients for `lstm`'s `out` and `c`.

    Without the caches, it runs `lstm` again.
    """
    caches: Any = (
        (cache_out, cache_c, cache_ifog) if cache_out is not None else LSTM(X, W, b, out0, c0, False)[2:]
    )
    N, M = out0.shape
    D = len(W) - M
    T = X.shape[1] // D
    outs, cells, gates = (np.reshape(cache, (T, N, count * M)) for cache, count in zip(caches, (1, 1, 4)))
    douts = _by_step(dout, T) if given_sequences else None
    dh, dgates = np.zeros((N, M)) if given_sequences else dout, np.empty((T, N, 4 * M))
    with np.errstate(all="ignore"):
        for t in reversed(range(T)):
            dh = dh if douts is None else dh + douts[t]
            (i, f, o, g), squashed = np.split(gates[t], 4, axis=1), np.tanh(cells[t])
            dc = dc + dh * o * (1 - squashed**2)
            before = cells[t - 1] if t else c0
            parts = (
                dc * g * i * (1 - i),
                dc * before * f * (1 - f),
                dh * squashed * o * (1 - o),
                dc * i * (1 - g**2),
            )
            np.concatenate(parts, axis=1, out=dgates[t])
            dh, dc = dgates[t] @ W[D:].T, dc * f
        flat = dgates.reshape(T * N, 4 * M)
        inputs = np.concatenate([_by_step(X, T), np.concatenate([out0[None], outs[:-1]])], axis=2)
        dX = _by_sequence((flat @ W[:D].T).reshape(T, N, D))
        return dX, inputs.reshape(T * N, D + M).T @ flat, flat.sum(axis=0, keepdims=True), dh, dc
