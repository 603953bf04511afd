"""Image and sequence operators against plain loops, and their gradients against finite differences."""

import numpy as np
import pytest
from ops.harness import assert_close, check, column, matrix, results_of, scattered, value_of

from matfuse.ops.library.nn import windows

# images, channels, (height, width), window, stride, padding
GEOMETRIES = [
    (1, 1, (1, 1), (1, 1), (1, 1), (0, 0)),
    (5, 3, (6, 7), (3, 2), (1, 1), (1, 0)),
    (4, 2, (7, 8), (2, 3), (2, 3), (1, 2)),
    (3, 2, (5, 5), (2, 2), (3, 3), (0, 0)),
    (2, 1, (3, 4), (3, 4), (1, 1), (0, 0)),
    (0, 2, (3, 3), (2, 2), (1, 1), (0, 0)),
]


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr(windows, "CELLS_IN_BATCH", 1000)


def windows_of(X, geometry, fill):
    """(image, channel, place, cell of the window)."""
    n, channels, size, (high, wide), (down, across), (top, left) = geometry
    margins = ((0, 0), (0, 0), (top, top), (left, left))
    padded = np.pad(X.reshape(n, channels, *size), margins, constant_values=fill)
    places = [
        padded[:, :, i : i + high, j : j + wide].reshape(n, channels, high * wide)
        for i in range(0, padded.shape[2] - high + 1, down)
        for j in range(0, padded.shape[3] - wide + 1, across)
    ]
    return np.stack(places, axis=2)


def rows(array):
    return array.reshape(len(array), np.prod(array.shape[1:])) + 0.0


def spread_back(shares, geometry):
    """The sum, for each cell of each image, of its shares in all the windows that cover it."""
    n, channels, (height, width) = geometry[:3]
    cells = channels * height * width
    numbers = windows_of(np.arange(n * cells), geometry, n * cells)
    return np.bincount(numbers.ravel(), shares.ravel(), n * cells + 1)[:-1].reshape(n, cells)


def options(geometry):
    _, channels, (height, width), _, stride, padding = geometry
    shape = f"[nrow(X), {channels}, {height}, {width}]"
    return f"input_shape={shape}, stride={list(stride)}, padding={list(padding)}"


def images(geometry):
    return scattered(geometry[0], geometry[1] * np.prod(geometry[2]), 0.6)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_convolution(geometry):
    X, (n, channels, _, (high, wide), *_) = images(geometry), geometry
    W, windows = scattered(3, channels * high * wide, 1, seed=1), windows_of(X, geometry, 0)
    filters, places = W.reshape(3, channels, -1), windows.shape[2]
    dout = scattered(n, 3 * places, 0.7, seed=2)
    by_filter = dout.reshape(n, 3, places)
    sizes, inputs = (
        f"filter_shape=[3, {channels}, {high}, {wide}], {options(geometry)}",
        {"X": X, "W": W, "dout": dout},
    )
    check(f"conv2d(X, W, {sizes})", rows(np.einsum("ncpk,fck->nfp", windows, filters)), **inputs)
    check(
        f"conv2d_backward_filter(X, dout, {sizes})",
        rows(np.einsum("ncpk,nfp->fck", windows, by_filter)),
        **inputs,
    )
    dX = spread_back(np.einsum("fck,nfp->ncpk", filters, by_filter), geometry)
    check(f"conv2d_backward_data(W, dout, {sizes})", dX, **inputs)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_pooling(geometry):
    X, sizes = images(geometry), f"pool_size={list(geometry[3])}, {options(geometry)}"
    windows = windows_of(X, geometry, -np.inf)
    check(f"max_pool(X, {sizes})", rows(windows.max(3)), X=X)
    check(f"avg_pool(X, {sizes})", rows(windows_of(X, geometry, 0).mean(3)), X=X)
    dout = scattered(*rows(windows.max(3)).shape, 0.7, seed=2)
    gradients, cells = dout.reshape(*windows.shape[:3], 1), windows.shape[3]
    is_first_largest = windows.argmax(3)[..., None] == np.arange(cells)
    check(
        f"max_pool_backward(X, dout, {sizes})",
        spread_back(gradients * is_first_largest, geometry),
        X=X,
        dout=dout,
    )
    shares = np.repeat(gradients / cells, cells, 3)
    check(f"avg_pool_backward(X, dout, {sizes})", spread_back(shares, geometry), X=X, dout=dout)


def test_sizes_may_be_computed():
    X = matrix([[1, 2, 3, 4]])
    sizes = "input_shape=[1, 1, max(X) / 2, 2], pool_size=[min(X), 2], stride=[1, 1], padding=[0, 0]"
    assert_close(value_of(f"max_pool(X, {sizes}) + 1", 2, X=X), matrix([[3, 5]]))


def assert_gradients(loss, inputs, gradients):
    random = np.random.default_rng(5)
    for name, gradient in gradients.items():
        step = random.normal(size=gradient.shape) * 1e-6
        rise = loss({**inputs, name: inputs[name] + step}) - loss({**inputs, name: inputs[name] - step})
        assert rise / 2 == pytest.approx((gradient * step).sum(), rel=1e-5), name


LSTM_INPUTS = {
    "X": np.sin(np.arange(1.0, 13)).reshape(2, 6),
    "W": np.cos(np.arange(1.0, 41)).reshape(5, 8),
    "b": matrix(np.arange(1, 9) / 10),
    "out0": matrix([[0.2, 0.4], [0.6, 0.8]]),
    "c0": matrix([[-0.1, 0.1], [0.3, 0.5]]),
}


def test_lstm_gives_what_systemds_printed():
    out, c, cache_out, _, gates = results_of("lstm(X, W, b, out0, c0, TRUE)", 5, **LSTM_INPUTS)
    assert_close(
        out, [[0.241058, 0.000281, 0.232068, 0.327202], [0.361753, 0.216728, 0.303852, 0.437525]], 1e-6
    )
    assert_close(c, [[0.792800, 0.750814], [0.961371, 0.768784]], 1e-6)
    assert_close(cache_out[0], [0.241, 0.000, 0.362, 0.217], 1e-3)
    assert_close(gates[0, :9], [0.470, 0.263, 0.308, 0.606, 0.838, 0.859, 0.695, -0.229, 0.506], 1e-3)


@pytest.mark.parametrize("sequences", ["TRUE", "FALSE"])
@pytest.mark.parametrize("caches", ["", ", k1, k2, k3"])
def test_lstm_gradients(sequences, caches):
    given = f"X, W, b, out0, c0, {sequences}"
    out, c, k1, k2, k3 = results_of(f"lstm({given})", 5, 2, **LSTM_INPUTS)
    dout, dc = np.cos(out * 9), np.sin(c * 9)

    def loss(inputs):
        out, c = results_of(f"lstm({given})", 2, **inputs)
        return (out * dout).sum() + (c * dc).sum()

    more = {"dout": dout, "dc": dc, "k1": k1, "k2": k2, "k3": k3}
    gradients = results_of(f"lstm_backward({given}, dout, dc{caches})", 5, 2, **LSTM_INPUTS, **more)
    assert_gradients(loss, LSTM_INPUTS, dict(zip(LSTM_INPUTS, gradients)))


def test_batch_normalisation():
    X = LSTM_INPUTS["X"]
    inputs = {
        "X": X,
        "gamma": column([2, 3]),
        "beta": column([1, -1]),
        "m": column([4, 6]),
        "v": column([6, 9]),
    }
    call = 'batch_norm2d(X, gamma, beta, m, v, "{}", 0.01, 0.9)'
    channels = X.reshape(2, 2, 3)
    mean, variance = column(channels.mean((0, 2))), column(channels.var((0, 2)))

    def normalised(mean, variance):
        return ((channels - mean) / np.sqrt(variance + 0.01) * inputs["gamma"] + inputs["beta"]).reshape(2, 6)

    assert_close(results_of(call.format("test"), 2, **inputs)[0], normalised(inputs["m"], inputs["v"]))
    out, ema_mean, ema_var, k1, k2 = results_of(call.format("train"), 5, 2, **inputs)
    assert_close(out, normalised(mean, variance))
    assert_close(ema_mean, 0.9 * inputs["m"] + 0.1 * mean)
    assert_close(ema_var, 0.9 * inputs["v"] + 0.1 * variance)
    gradients = results_of("batch_norm2d_backward(X, X * X, gamma, 0.01, k1, k2)", 3, k1=k1, k2=k2, **inputs)
    assert_gradients(
        lambda inputs: (results_of(call.format("train"), 2, **inputs)[0] * X * X).sum(),
        inputs,
        dict(zip(("X", "gamma", "beta"), gradients)),
    )
