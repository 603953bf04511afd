"""Each primitive on many small blocks of each dtype, against NumPy."""

import itertools

import numpy as np
import pytest
from clusters import cells_of, inline_cluster, recording_collections, spread

from matfuse.backends.distributed.axes import IterationSpace
from matfuse.backends.distributed.dispatch import Dispatcher
from matfuse.backends.distributed.formula import Formula
from matfuse.compiler.tasks import Task
from matfuse.ir import Builder, Facts
from matfuse.ops.core.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.scan import Scan
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import BROADCAST, SLICE, TRANSPOSE, Slice
from matfuse.ops.signature import facts_of
from matfuse.support import settings
from matfuse.support.errors import LimitError
from matfuse.values import Sparse

BLOCK = 2000  # bytes
ROWS, COLS = 300, 40
DTYPES = [np.dtype(name) for name in ("bool", "uint8", "int64", "float32", "float64", "complex128")]


def cells(dtype, density=1.0, shape=(ROWS, COLS), seed=0):
    """Whole numbers, so that sums are exact in any order; those of int64 are beyond a double."""
    rng = np.random.default_rng(seed)
    whole = rng.integers(1, 6, shape) + (2**55 if dtype == np.int64 else 1j if dtype.kind == "c" else 0)
    return (whole * (rng.random(shape) < min(density, 0.9))).astype(dtype)


@pytest.fixture
def on_workers(tmp_path):
    """Applies an operator, or runs a graph as one step, and insists that workers did all of it."""
    chosen = settings.Settings(mode="dask", block_size=BLOCK)
    with inline_cluster(tmp_path, memory=100_000) as cluster, settings.use(chosen):

        def run(work, *values):
            matrices = {at: value for at, value in enumerate(values) if len(getattr(value, "shape", ())) == 2}
            moved = spread(cluster, matrices, block_size=BLOCK)
            given = [moved.get(at, value) for at, value in enumerate(values)]
            tasks, dispatcher = cluster.metrics.tasks, Dispatcher(Task, "test")
            with recording_collections() as collected:
                if isinstance(work, Formula):
                    result = dispatcher.fused(work, given, lambda *_: pytest.fail("it ran in the driver"))
                else:
                    result = dispatcher.apply(work, *given)
            assert cluster.metrics.tasks > tasks or result.is_remote  # shared blocks take no task
            assert collected == []
            return result

        yield run


def assert_identical(got, want):
    assert facts_of(got).dtype == want.dtype
    np.testing.assert_array_equal(cells_of(got), want, strict=True)


def assigned(X, key, value):
    X = X.copy()
    X[key] = value
    return X


def cases(X):
    """The kinds of dtype, the operator and its further operands, and what NumPy gives."""
    dtype, one = X.dtype, X.dtype.type(1)
    yield "iufc", (ADD, 3), lambda: X + 3
    yield "iufc", (MULTIPLY, dtype.type(3)), lambda: X * 3
    yield "biuf", (MAXIMUM, X[:1]), lambda: np.maximum(X, X[:1])
    yield "biuf", (Cast(np.dtype(np.int16)),), lambda: X.astype(np.int16)
    yield "iufc", (Reduce(ADD, None),), lambda: X.sum(dtype=dtype)
    yield "iufc", (Reduce(ADD, (0,)),), lambda: X.sum(0, dtype, keepdims=True)
    yield "biuf", (Reduce(MAXIMUM, None),), lambda: X.max()
    yield "biuf", (Reduce(MINIMUM, (1,)),), lambda: X.min(1, keepdims=True)
    yield "iufc", (PRODUCTS[True, False], X), lambda: X.T @ X
    yield "iufc", (MATMUL, X[:COLS]), lambda: X @ X[:COLS]
    yield "biufc", (TRANSPOSE,), lambda: X.T
    yield "biufc", (SLICE, 17, 200, 3, 30), lambda: X[17:217, 3:33]
    yield "biufc", (Slice((-7, 3)), 290, 42, 1, 13), lambda: X[290::-7, 1::3]
    yield "biufc", (Update((1, 1)), X[:90], 55, 90, None, None), lambda: assigned(X, np.s_[55:145], X[:90])
    yield "biufc", (Update((2, -9)), one, 1, 150, 39, 5), lambda: assigned(X, np.s_[1::2, ::-9], one)
    yield "biufc", (RESHAPE, 75, 160), lambda: X.reshape(75, 160)
    yield "biufc", (RESHAPE, ROWS * COLS, 1), lambda: X.reshape(-1, 1)
    yield "biufc", (Concat(0), X[:5]), lambda: np.vstack([X, X[:5]])
    yield "biufc", (Concat(1), X), lambda: np.hstack([X, X])
    yield "iufc", (Scan(ADD, 0),), lambda: X.cumsum(0, dtype)
    yield "iufc", (Scan(ADD, 1),), lambda: X.cumsum(1, dtype)
    yield "iu", (Scan(MULTIPLY, 0),), lambda: X.cumprod(0, dtype)
    yield "biuf", (Scan(MAXIMUM, 0),), lambda: np.maximum.accumulate(X)


@pytest.mark.parametrize("density", [1.0, 0.05], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_primitives_keep_the_dtype_and_every_digit(on_workers, dtype, density):
    X = cells(dtype, density)
    for kinds, (op, *operands), expected in cases(X):
        if dtype.kind in kinds:
            assert_identical(
                on_workers(op, Sparse.from_dense(X) if density < 1 else X, *operands), expected()
            )


WINDOWS = [np.s_[:], np.s_[::-1], np.s_[1::2], np.s_[-2:0:-3], np.s_[2::61], np.s_[3:4]]


@pytest.mark.parametrize("shape", [(ROWS, COLS), (5, 2000)], ids=["tall", "wide"])
def test_strided_windows_are_read_and_written_where_the_blocks_are(on_workers, shape):
    X = np.arange(shape[0] * shape[1]).reshape(shape)
    for key in itertools.product(WINDOWS, repeat=2):
        ranges = [range(size)[part] for size, part in zip(shape, key)]
        steps, window = (
            tuple(run.step for run in ranges),
            [n for run in ranges for n in (run.start, len(run))],
        )
        if X[key].shape != shape or steps != (1, 1):
            assert_identical(on_workers(Slice(steps), X, *window), X[key])
        assert_identical(on_workers(Update(steps), X, -X[key], *window), assigned(X, key, -X[key]))


def test_an_update_of_a_local_or_a_sparse_matrix_cuts_it_to_suit_the_result():
    X, value = np.zeros((ROWS, COLS)), cells(np.dtype(float), shape=(200, COLS))
    with inline_cluster() as cluster, settings.use(settings.Settings(mode="dask", block_size=BLOCK)):
        for target in (X, spread(cluster, {"X": Sparse.from_dense(X)}, block_size=BLOCK)["X"]):
            got = Dispatcher(Task, "test").apply(Update((1, 1)), target, value, 50, 200, None, None)
            assert max(block.summary.size for block in got.blocks) <= 4 * BLOCK
            assert_identical(got, assigned(X, np.s_[50:250], value))


def test_an_update_shares_the_blocks_that_it_misses_and_keeps_the_others_sparse():
    with inline_cluster() as cluster, settings.use(settings.Settings(block_size=BLOCK)):
        X = spread(cluster, {"X": Sparse.from_dense(cells(np.dtype(int), 0.05))}, block_size=BLOCK)["X"]
        Y = Dispatcher(Task, "test").apply(Update((1, 1)), X, np.int64(7), 0, 2, 3, 2)
    assert [new is old for new, old in zip(Y.blocks, X.blocks)] == [False] + [True] * (len(X.blocks) - 1)
    assert all(block.summary.is_sparse for block in Y.blocks)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(ROWS, COLS), (2, 5000)], ids=["tall", "wide"])
def test_broadcasts_are_made_on_workers(on_workers, dtype, shape):
    X = cells(dtype, shape=shape)
    for part in (X[:, :1], X[:1], X[:1, :1], X.max()):
        assert_identical(on_workers(BROADCAST, part, *shape), np.broadcast_to(part, shape))


def nearest(X, C, finish):
    """`finish` gets the builder and the squared differences, which have three dimensions."""
    build = Builder()
    x, c = build.variable("0", facts_of(X)), build.variable("1", facts_of(C))
    rows = build.add(RESHAPE, x, *map(build.literal, (None, 1, X.shape[1])))
    difference = build.add(SUBTRACT, rows, c)
    return Formula.of(build.finish({"0": finish(build, build.add(MULTIPLY, difference, difference))}))


@pytest.mark.parametrize("dtype", DTYPES[2:5], ids=str)
def test_a_step_with_small_tensors_of_rank_three_runs_blockwise(on_workers, dtype):
    X, C = cells(dtype), cells(dtype, shape=(1, 4, COLS), seed=1)
    squares = (X[:, None, :] - C) ** 2

    def distances(build, node):
        return build.add(RESHAPE, build.add(Reduce(ADD, (2,)), node), *map(build.literal, (None, 4)))

    (got,) = on_workers(nearest(X, C, distances), X, C)
    assert len(got.blocks) > 1
    assert_identical(got, squares.sum(2))
    (got,) = on_workers(nearest(X, C, lambda build, node: build.add(Reduce(ADD, (0,)), node)), X, C)
    assert_identical(got, squares.sum(0, keepdims=True))


def test_a_large_tensor_of_rank_three_is_made_here_or_refused():
    X, C = cells(np.dtype(float)), cells(np.dtype(float), shape=(1, 4, COLS))
    formula = nearest(X, C, lambda _, node: node)
    with inline_cluster() as cluster:
        given = [spread(cluster, {"X": X}, block_size=BLOCK)["X"], C]
        with settings.use(settings.Settings(block_size=BLOCK)):
            (got,) = Dispatcher(Task, "test").fused(formula, given, Task(formula))
        assert_identical(got, (X[:, None, :] - C) ** 2)
        with settings.use(settings.Settings(memory=200_000)), pytest.raises(LimitError) as raised:
            Dispatcher(Task, "test").fused(formula, given, Task(formula))
    assert "more than two dimensions" in raised.value.label


def test_an_operator_without_index_maps_pins_only_its_own_axes():
    build = Builder()
    X, v = build.variable("0", Facts.matrix(90, 6)), build.variable("1", Facts.matrix(2, 3))
    row = build.add(RESHAPE, v, build.literal(1), build.literal(6))
    space = IterationSpace(build.finish({"0": build.add(ADD, X, row)}))
    assert [axis in space.whole for axis in space.of(X)] == [False, True]
