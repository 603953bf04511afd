"""The gather, the scatter and the iota, against loops over their cells."""

import itertools
import pickle

import numpy as np
import pytest

from matfuse.ir.index_maps import WHOLE
from matfuse.ops.core.gather import Gather, Scatter
from matfuse.ops.core.iota import Iota
from matfuse.ops.signature import facts_of
from matfuse.support.errors import BoundsError
from matfuse.values import Sparse, as_dense

# The shape of `X`, and that of the indices for each of some axes.
CASES = [
    ((5, 4), {0: (7, 1)}),
    ((5, 4), {1: (1, 6)}),
    ((5, 4), {1: (5, 2)}),
    ((5, 4), {0: (3, 1), 1: (3, 2)}),
    ((5, 4), {0: (0, 1)}),
    ((3, 5, 4), {1: (1, 6, 1)}),
    ((3, 5, 4), {0: (6, 1, 1), 2: (6, 1, 1)}),
    ((1, 5, 4), {2: (3, 5, 2)}),
]


def operands(shape, index_shapes, dtype):
    rng = np.random.default_rng(0)
    X = (rng.integers(1, 9, shape) * (rng.random(shape) < 0.5)).astype(dtype)
    indices = {axis: rng.integers(-shape[axis], shape[axis], size) for axis, size in index_shapes.items()}
    return X, indices, [X, Sparse.from_dense(X)] if X.ndim == 2 else [X]


def places(X, indices):
    """The common shape, and for each of its positions the cell of `X` that it stands for."""
    others = [1 if axis in indices else size for axis, size in enumerate(X.shape)]
    shape = np.broadcast_shapes(others, *[index.shape for index in indices.values()])
    spread = {axis: np.broadcast_to(index, shape) for axis, index in indices.items()}
    return shape, {
        at: tuple(spread[axis][at] if axis in spread else at[axis] % X.shape[axis] for axis in range(X.ndim))
        for at in np.ndindex(shape)
    }


def run(op, *values):
    result, promised = op.reference(*values), op.facts(*map(facts_of, values))
    assert facts_of(result)._replace(density=1) == promised._replace(density=1)
    return as_dense(result)


@pytest.mark.parametrize("dtype", [np.float64, np.int16, np.complex64])
@pytest.mark.parametrize(("shape", "index_shapes"), CASES)
def test_a_gather_reads_and_a_scatter_writes_the_same_cells(shape, index_shapes, dtype):
    X, indices, storages = operands(shape, index_shapes, dtype)
    common, cells = places(X, indices)
    new = np.arange(len(cells)).astype(dtype).reshape(common)
    read, stored, added = np.zeros_like(new), X.copy(), X.copy()
    for at, cell in cells.items():
        read[at], stored[cell] = X[cell], new[at]
        added[cell] += new[at]
    for given in storages:
        np.testing.assert_array_equal(
            run(Gather(tuple(indices)), given, *indices.values()), read, strict=True
        )
        for adds, expected in ((False, stored), (True, added)):
            result = run(Scatter(tuple(indices), adds), given, new, *indices.values())
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("shape", "index_shapes"), CASES[:-1])
def test_a_run_of_each_lettered_axis_gives_that_run_of_the_result(shape, index_shapes):
    X, indices, _ = operands(shape, index_shapes, float)
    new = np.random.default_rng(1).random(places(X, indices)[0])
    calls = [(Gather(tuple(indices)), [X]), (Scatter(tuple(indices), True), [X, new])]
    for (op, leading), run_of in itertools.product(calls, (slice(1), slice(1, None))):
        values = [*leading, *indices.values()]
        whole = op.reference(*values)
        maps = op.index_maps(facts_of(whole), *map(facts_of, values))
        for letter in set(maps.output) - {WHOLE}:

            def part(value, word, letter=letter, run_of=run_of):
                return value[
                    tuple(
                        run_of if (c, n == 1) == (letter, False) else slice(None)
                        for c, n in zip(word, value.shape)
                    )
                ].copy()

            np.testing.assert_allclose(
                op.reference(*map(part, values, maps.inputs)), part(whole, maps.output)
            )


@pytest.mark.parametrize("index", [3, -4])
def test_indices_are_checked(index):
    X, at = np.ones((3, 3)), np.array([[0], [index]])
    for op, values in ((Gather((0,)), [at]), (Gather((0, 1)), [at, at]), (Scatter((0,), False), [1.0, at])):
        with pytest.raises(BoundsError, match=f"index {index} "):
            op.reference(X, *values)


def test_an_iota_is_an_exact_column():
    iota = Iota(np.dtype(np.int64))
    assert run(iota, 2**60, -3, 3).tolist() == [[2**60], [2**60 - 3], [2**60 - 6]]
    assert run(iota, 5, 1, 0).shape == (0, 1)
    assert pickle.loads(pickle.dumps(iota)) is iota
