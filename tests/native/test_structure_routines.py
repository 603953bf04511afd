"""Compiled transposes, joins, sparse products, convolution and pooling."""

import numpy as np
import pytest
from support import dml_values

from matfuse.compiler import stages
from matfuse.ops.core.contract import PRODUCTS
from matfuse.plan import make_plan
from matfuse.support.errors import ShapeError
from matfuse.values import Sparse

RANDOM = np.random.default_rng(1)


def sparse(rows, cols, count):
    """Small whole numbers, so that products cancel, with a few long rows and columns."""
    at = [(size * RANDOM.random(count) ** 2).astype(np.int64) for size in (rows, cols)]
    return Sparse.from_cells((rows, cols), *at, RANDOM.choice([-2.0, -1.0, 1.0, 2.0], count))


@pytest.mark.parametrize("shape", [(2, 3), (1000, 3), (5, 777), (129, 257)])
def test_dense_transposes_and_joins(check, shape):
    X = RANDOM.normal(size=shape)
    check("t(X)", X=X)
    check("cbind(X, y, X)", X=X, y=X[:, :1].copy())
    check("rbind(X, y, X)", X=X, y=X[:1].copy())


@pytest.mark.parametrize("sizes", [(40, 50, 1), (3000, 70, 9000), (60, 5000, 6000)])
def test_sparse_transpose(check, sizes):
    check("t(X)", X=sparse(*sizes))


@pytest.mark.parametrize("cols", [60, 65, 5000, 300_000])
def test_sparse_products(check, cols):
    A, B = sparse(400, 300, 900), sparse(300, cols, 400)
    check("A %*% B", A=A, B=B)
    if cols < 10_000:
        check("t(B) %*% t(A)", A=A, B=B)
        check("t(A) %*% A", A=A)
        check("B %*% t(B)", B=B)


def test_a_sparse_product_with_a_dense_result(check):
    check("t(A) %*% A", A=sparse(3000, 40, 9000))


GEOMETRIES = [  # images, channels, size, filters, window, stride, padding
    (1, 1, (1, 1), 1, (1, 1), (1, 1), (0, 0)),
    (5, 2, (7, 9), 3, (2, 2), (2, 2), (0, 0)),
    (3, 3, (8, 6), 17, (3, 2), (1, 2), (1, 1)),
    (40, 2, (6, 6), 8, (5, 4), (1, 1), (2, 3)),
    (2, 1, (3, 3), 2, (2, 2), (3, 3), (3, 3)),
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_windows(check, geometry):
    images, channels, size, filters, window, stride, padding = geometry
    places = np.prod([(n + 2 * p - w) // s + 1 for n, w, s, p in zip(size, window, stride, padding)])
    X = RANDOM.integers(-3, 3, (images, channels * size[0] * size[1])) * 1.0
    W = RANDOM.normal(size=(filters, channels * window[0] * window[1]))
    G = RANDOM.normal(size=(images, filters * places))
    shared = f"input_shape={[images, channels, *size]}, stride={list(stride)}, padding={list(padding)}"
    options = f"{shared}, filter_shape={[filters, channels, *window]}"
    check(f"conv2d(X, W, {options})", tolerance=1e-12, X=X, W=W)
    check(f"conv2d(X, W, {options})", tolerance=1e-12, X=Sparse.from_dense(X), W=W)
    check(f"conv2d_backward_filter(X, G, {options})", tolerance=1e-12, X=X, G=G)
    check(f"conv2d_backward_data(W, G, {options})", tolerance=1e-12, W=W, G=G)

    G, options = RANDOM.normal(size=(images, channels * places)), f"{shared}, pool_size={list(window)}"
    X[0, 0], X[-1, -1], X[0, -1] = np.nan, np.inf, -np.inf
    for kind in ("max", "avg"):
        check(f"{kind}_pool(X, {options})", X=X)
        check(f"{kind}_pool_backward(X, G, {options})", tolerance=1e-14, X=X, G=G)


@pytest.mark.parametrize("call", ["max_pool(X, pool_size=[2, 2]", "conv2d(X, W, filter_shape=[1, 1, 2, 2]"])
def test_images_of_the_wrong_size_are_refused(call):
    text = f"Y = {call}, input_shape=[2, 1, 9, 9], stride=[1, 1], padding=[0, 0])"
    with pytest.raises(ShapeError, match="must be 2 x 81"):
        dml_values(text, {"X": np.ones((2, 16)), "W": np.ones((1, 4))}, ["Y"], level=3)


@pytest.mark.parametrize("flips", PRODUCTS)
@pytest.mark.parametrize("width", [1, 7, 21])
def test_products_of_sparse_and_dense(check, monkeypatch, flips, width):
    monkeypatch.setattr(stages, "make_plan", lambda graph, fuse=True: make_plan(graph, fuse=False))
    left, right = ("t({})" if flip else "{}" for flip in flips)
    expression = f"{left.format('A')} %*% {right.format('B')}"

    def stored(rows, cols, flip, is_sparse):
        shape = (cols, rows) if flip else (rows, cols)
        return sparse(*shape, 3000) if is_sparse else RANDOM.normal(size=shape)

    check(expression, 1e-13, A=stored(700, 90, flips[0], True), B=stored(90, width, flips[1], False))
    check(expression, 1e-13, A=stored(width, 700, flips[0], False), B=stored(700, 90, flips[1], True))


def test_sparse_rows_are_joined_and_chosen(check):
    X, kept = sparse(3000, 70, 9000), RANDOM.integers(0, 2, (3000, 1)) * 1.0
    check("cbind(X, kept, X)", X=X, kept=kept)
    for target in (X, X.to_dense()):
        check("removeEmpty(target=X, margin='rows', select=kept)", X=target, kept=kept)


def test_64_bit_indices(check, monkeypatch):
    """As in a matrix with 2^31 non-zeros, which is too large for a test."""
    for module in ("values.sparse", "backends.cpu.routines.sparse", "backends.cpu.routines.random"):
        monkeypatch.setattr(f"matfuse.{module}.index_type", lambda *sizes: np.int64)
    monkeypatch.setattr(stages, "make_plan", lambda graph, fuse=True: make_plan(graph, fuse=False))
    inputs = {"X": sparse(3000, 70, 9000), "D": RANDOM.integers(0, 2, (3000, 7)) * 1.0}
    assert inputs["X"].indices.dtype == np.int64
    for expression in ("t(X)", "cbind(X, X)", "t(X) %*% D", "t(D) %*% X", "X %*% D[1:70, ]"):
        check(expression, **inputs)
    check("removeEmpty(target=X, margin='rows', select=D[, 1])", **inputs)
    check("rand(rows=1100, cols=1100, sparsity=0.01, seed=1)")


@pytest.mark.parametrize("categories", [(1, 1), (9, 7), (300, 2000), (5000, 40)])
def test_table(check, categories):
    a, b = (1 + size * RANDOM.random((4000, 1)) ** 3 for size in categories)
    weights = RANDOM.integers(-1, 2, (4000, 1)) * 1.0
    check("table(a, b)", a=a, b=b)
    check("table(a, b, weights)", a=a, b=b, weights=weights)
    check("table(2 * seq(1, 4000), b, weights)", b=b, weights=weights)
    check("table(a, 3, 0.5, 6000, 11)", a=a)
    check("table(a, b, 2, 5)", declines=True, a=a, b=b)
