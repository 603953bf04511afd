"""Products by halves, and the tests of structure that allow them."""

import numpy as np
import precise
import pytest
from clusters import inline_cluster, recording_collections, spread

from matfuse.backends.distributed.dispatch import Dispatcher, collected
from matfuse.compiler.tasks import Task
from matfuse.ops.library.linalg.halves import SYMMETRIC_PRODUCT, TRIANGULAR_PRODUCT
from matfuse.support import settings
from matfuse.values import as_dense, as_sparse
from matfuse.values.structure import Structure, structure_of

RANDOM = np.random.default_rng(2)
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "window": lambda X: np.pad(X, 2)[2:-2, 2:-2],
    "steps": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "sparse": as_sparse,
}


def whole_numbers(*shape, dtype=float):
    """Their products are exact in any order."""
    return RANDOM.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (4, 0), (300, 20)])
def test_symmetric_product(shape, dtype, layout):
    X, w = whole_numbers(*shape, dtype=dtype), whole_numbers(shape[1], dtype=dtype)
    A = layout(X)
    np.testing.assert_array_equal(SYMMETRIC_PRODUCT.reference(A, (X * w).T), X * w @ X.T, strict=True)
    if layout is not as_sparse:
        np.testing.assert_array_equal(SYMMETRIC_PRODUCT.reference(A, A.T), X @ X.T, strict=True)


def test_a_symmetric_product_is_exactly_symmetric():
    X = RANDOM.normal(size=(300, 50))
    product = SYMMETRIC_PRODUCT(X, (X * RANDOM.normal(size=50)).T)
    assert product.flags.c_contiguous and (product == product.T).all()


@pytest.mark.parametrize("condition", [10, 1e4, 1e8])
def test_the_error_of_an_ill_conditioned_operand_is_not_scattered(condition):
    random = np.random.default_rng(0)
    S, A, b = precise.symmetric(random, 40, condition), random.normal(size=(200, 40)) / 9, np.ones((200, 1))
    exact = precise.eliminated(A @ precise.eliminated(S, A.T)[0] + np.eye(200), b)[0]
    products = SYMMETRIC_PRODUCT(A, solved := np.linalg.solve(S, A.T)), A @ solved
    ours, written = (precise.error_of(np.linalg.solve(M + np.eye(200), b), exact) for M in products)
    assert ours <= 100 * written
    assert (products[0] == products[0].T).all() == (condition == 10)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("columns", [0, 1, 7])
def test_triangular_product(columns, lower, dtype, layout):
    T, X = (
        (np.tril if lower else np.triu)(whole_numbers(9, 9, dtype=dtype)),
        whole_numbers(9, columns, dtype=dtype),
    )
    for side, (A, B) in enumerate([(T, X), (X.T, T)]):
        given = layout(A), layout(B)
        product = as_dense(TRIANGULAR_PRODUCT.reference(*given, side, lower))
        np.testing.assert_array_equal(product, A @ B, strict=True)
        assert product.flags.c_contiguous and (as_dense(given[1 - side]) == (X.T if side else X)).all()


def test_on_partitions_they_are_plain_products():
    T = np.tril(whole_numbers(30, 30))
    with inline_cluster() as cluster, settings.use(settings.Settings(mode="dask", block_size=1000)):
        operands = spread(cluster, {"A": T, "B": T.T.copy()}, block_size=1000).values()
        for op, options in (SYMMETRIC_PRODUCT, ()), (TRIANGULAR_PRODUCT, (0, True)):
            with recording_collections() as collections:
                product = Dispatcher(Task, "product").apply(op, *operands, *options)
            assert not collections
            np.testing.assert_array_equal(collected(product), T @ T.T)


def examples(n):
    A = RANDOM.uniform(1, 2, (n, n))
    return {
        Structure.GENERAL: A,
        Structure.SYMMETRIC: A + A.T,
        Structure.LOWER: -np.tril(A),  # with negative zeros
        Structure.UPPER: np.triu(A),
        Structure.DIAGONAL: np.diag(A[0]),
        Structure.CONSTANT_OFF_DIAGONAL: np.diag(A[0]) - 0.25,
    }


@pytest.mark.parametrize("layout", ["rows", "columns", "window", "steps"])
@pytest.mark.parametrize("n", [3, 129, 270])
def test_the_most_specific_structure_is_found(n, layout):
    for structure, A in examples(n).items():
        A = LAYOUTS[layout](A)
        assert structure_of(A) is structure_of(A.astype(np.float32)) is structure


@pytest.mark.parametrize("order", "CF")
def test_one_cell_anywhere_breaks_a_structure(order):
    places = [0, 1, 2, 128, 129, 130, 269]
    for structure, A in list(examples(270).items())[1:]:
        for row in places:
            for col in places:
                broken = A.copy(order)
                broken[row, col] = np.nan
                assert structure_of(broken) is Structure.GENERAL
                broken[row, col] = 1e-310 if row != col else 7
                is_free = row == col or structure is (Structure.LOWER if row > col else Structure.UPPER)
                assert (structure_of(broken) is structure) == is_free
