"""Scans, concatenations, diagonals and places of extremes at every rank and dtype, against NumPy."""

import pickle

import numpy as np
import pytest

from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from matfuse.ops.core.concat import CBIND, Concat
from matfuse.ops.core.scan import CUMSUM, Scan
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.signature import facts_of
from matfuse.support.errors import KindError, ShapeError
from matfuse.values import Sparse, as_dense

DTYPES = ["bool", "int8", "uint8", "int64", "uint64", "float32", "float64", "complex64", "complex128"]
SHAPES = [(0, 3), (3, 0), (1, 1), (9000, 3), (70, 300), (2, 3, 4), (2, 0, 3), (3, 1, 2, 5)]
FOLDS = {ADD: np.add, MULTIPLY: np.multiply, MINIMUM: np.minimum, MAXIMUM: np.maximum}


def cells(shape, dtype, density=1.0):
    """Floats on which every fold is exact, and ints that no double holds."""
    random, dtype = np.random.default_rng(1), np.dtype(dtype)
    if dtype.kind in "iu":
        drawn = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        drawn = random.choice({"b": [0, 1], "f": [-1, 1], "c": [-1, 1, 1j]}[dtype.kind], shape).astype(dtype)
    drawn[random.random(shape) >= density] = 0
    return drawn


def check(op, expected, *operands):
    result, promised = op.reference(*operands), op.facts(*map(facts_of, operands))
    assert (promised.sizes, promised.dtype) == (expected.shape, expected.dtype)
    assert promised.sparse in (None, isinstance(result, Sparse))
    assert result.data.all() if isinstance(result, Sparse) else result.flags.c_contiguous
    np.testing.assert_array_equal(as_dense(result), expected, strict=True)
    return result


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fold", FOLDS, ids=str)
def test_scans(fold, dtype):
    for shape in SHAPES:
        X = cells(shape, dtype)
        for axis in range(X.ndim):
            check(Scan(fold, axis), FOLDS[fold].accumulate(X, axis, X.dtype), X)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fold", FOLDS, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_scans_of_sparse_matrices(fold, dtype, axis):
    for density, stays_sparse in [(0.0005, True), (0.1, False)]:
        X = cells((200, 150), dtype, density)
        result = check(Scan(fold, axis), FOLDS[fold].accumulate(X, axis, X.dtype), Sparse.from_dense(X))
        assert isinstance(result, Sparse) == stays_sparse


@pytest.mark.parametrize("dtype", DTYPES)
def test_concatenations(dtype):
    for shape in SHAPES:
        X = cells(shape, dtype)
        for axis in range(X.ndim):
            parts = [X, X.take([], axis), X.repeat(2, axis)]
            check(Concat(axis), np.concatenate(parts, axis), *parts)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_sparse_parts_stay_sparse(dtype, axis):
    X = cells((60, 50), dtype, 0.05)
    edge = cells((60, 50), dtype).take([0], axis)
    result = check(
        Concat(axis), np.concatenate([X, edge, X], axis), Sparse.from_dense(X), edge, Sparse.from_dense(X)
    )
    assert isinstance(result, Sparse)


def test_parts_must_agree():
    with pytest.raises(KindError, match="a matrix of int64"):
        CBIND.reference(np.ones((2, 2)), np.ones((2, 2), np.int64))
    with pytest.raises(ShapeError, match="2 x 2 x 2 matrix and a 2 x 3 x 2"):
        Concat(2).reference(np.ones((2, 2, 2)), np.ones((2, 3, 2)))


def test_only_the_axis_that_they_work_along_stays_whole():
    cube = facts_of(np.ones((2, 3, 4)))
    assert str(Scan(ADD, 1).index_maps(cube, cube)) == "i_k->i_k"
    assert str(Concat(2).index_maps(Concat(2).facts(cube, cube), cube, cube)) == "ij_,ij_->ij_"


def test_the_named_operators_are_the_primitives():
    assert Scan(ADD, 0) is CUMSUM is pickle.loads(pickle.dumps(CUMSUM))
    assert Concat(1) is CBIND is pickle.loads(pickle.dumps(CBIND))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [0, 1, 5, 50])
@pytest.mark.parametrize("stored", [np.asarray, Sparse.from_dense])
def test_diagonals(dtype, side, stored):
    X, column = cells((side, side), dtype, 0.7), cells((side, 1), dtype, 0.7)
    check(DIAG, np.diag(X)[:, None], stored(X))
    assert isinstance(check(DIAG, np.diag(column[:, 0]), stored(column)), Sparse) == (side == 50)
    total = TRACE.reference(stored(X))
    assert type(total) is TRACE.facts(facts_of(X)).scalar_type
    assert total == np.trace(X, dtype=X.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("density", [0, 0.1, 0.9, 1])
def test_places_of_extremes_in_sparse_matrices(dtype, density):
    X = cells((40, 6), dtype, density)
    if X.dtype.kind == "f":
        X[::7, 2::3] = np.nan
    for fold, find in [(MAXIMUM, np.argmax), (MINIMUM, np.argmin)]:
        for axis in (0, 1):
            check(ArgExtreme(fold, axis), find(X, axis, keepdims=True), Sparse.from_dense(X))
