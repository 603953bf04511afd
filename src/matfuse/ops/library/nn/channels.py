"""Batch normalisation, which scales and shifts each channel of a batch of images."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import dense_like, require_choice, require_columns, require_one_shape
from matfuse.ops.definition import operator
from matfuse.support.errors import ShapeError
from matfuse.values import Dense


def check_channels(name: str, X: Facts, *per_channel: Facts) -> None:
    require_columns(name, *per_channel)
    channels = per_channel[0].rows
    if X.cols is not None and channels is not None and (channels == 0 or X.cols % channels):
        raise ShapeError(f"`{name}` cannot divide {X.cols} columns among {channels} channels")


def _channels_of(X: Dense, count: int) -> Dense:
    """Laid out (image, channel, cell), against which a column broadcasts by channel."""
    return X.reshape(len(X), count, X.shape[1] // count)


def _channel_sums(*factors: Dense) -> Dense:
    sums: Dense = np.einsum(",".join(["nck"] * len(factors)) + "->c", *factors)
    return sums[:, None]


def _normalisation_facts(
    X: Facts, gamma: Facts, beta: Facts, mean: Facts, var: Facts, mode: Facts, *_: Facts
) -> Facts:
    check_channels("batch_norm2d", X, gamma, beta, mean, var)
    require_choice("batch_norm2d", "mode", mode.value, ("train", "test"))
    return Facts.several(dense_like(X), *[dense_like(gamma)] * 4)


@operator("batch_norm2d", facts=_normalisation_facts, work=lambda result, X, *_: 6 * X.cells)
def BATCH_NORM(
    X: Dense, gamma: Dense, beta: Dense, ema_mean: Dense, ema_var: Dense, mode: str, epsilon: float, mu: float
) -> tuple[Dense, Dense, Dense, Dense, Dense]:
    """`[out, ema_mean, ema_var, mean, inverse_sd]`: each channel standardised, times `gamma`, plus `beta`.

    `"train"` uses the batch's mean and variance, and moves the running ones toward them by `1 - mu`.
    `"test"` uses the running ones.
    """
    cells, mean, variance = _channels_of(X, len(gamma)), ema_mean, ema_var
    count = X.size / len(gamma)
    with np.errstate(all="ignore"):
        mean = _channel_sums(cells) / count if mode == "train" else mean
        out = cells - mean
        if mode == "train":
            variance = _channel_sums(out, out) / count
            ema_mean, ema_var = mu * ema_mean + (1 - mu) * mean, mu * ema_var + (1 - mu) * variance
        inverse_sd = 1 / np.sqrt(variance + epsilon)
        out *= gamma * inverse_sd
        out += beta
    return out.reshape(X.shape), ema_mean, ema_var, mean, inverse_sd


def _gradient_facts(
    X: Facts, dout: Facts, gamma: Facts, epsilon: Facts, mean: Facts, inverse_sd: Facts
) -> Facts:
    require_one_shape("batch_norm2d_backward", X, dout)
    check_channels("batch_norm2d_backward", X, gamma, mean, inverse_sd)
    return Facts.several(dense_like(X), dense_like(gamma), dense_like(gamma))


@operator("batch_norm2d_backward", facts=_gradient_facts, work=lambda result, X, *_: 10 * X.cells)
def BATCH_NORM_BACKWARD(
    X: Dense, dout: Dense, gamma: Dense, epsilon: float, mean: Dense, inverse_sd: Dense
) -> tuple[Dense, Dense, Dense]:
    """`[dX, dgamma, dbeta]` for `batch_norm2d` in training, from its last two results."""
    gradient, count = _channels_of(dout, len(gamma)), X.size / len(gamma)
    with np.errstate(all="ignore"):
        dX = _channels_of(X, len(gamma)) - mean
        dgamma, dbeta = _channel_sums(gradient, dX) * inverse_sd, _channel_sums(gradient)
        dX -= _channel_sums(dX) / count  # which is zero if `mean` is this batch's own
        dX *= -inverse_sd * dgamma / count
        dX += gradient
        dX -= dbeta / count
        dX *= gamma * inverse_sd
    return dX.reshape(X.shape), dgamma, dbeta
