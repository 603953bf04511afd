"""The algebra applies to ints as it does to floats, and never changes an int's value."""

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse.api.computation import RANGE_USED
from matfuse.backends.cpu.routines import products

ROWS, COLUMNS = 3000, 2000

NEVER_FORMED = [
    ("(1 - (R != 0)) @ V", "distribute over a sum"),
    ("(1 + 40 * R) @ V", "distribute over a sum"),
    ("(R - k) @ V", "distribute over a sum"),
    ("(R - P @ Q.T) @ V", "distribute over a sum"),
    ("(P @ Q.T) @ V", "reorder products and sums"),
    ("(P @ Q.T).mean()", "reorder products and sums"),
    ("np.outer(a, b) @ V", "reorder products and sums"),
    ("(np.outer(a, b) / 7).sum(1)", "reorder products and sums"),
    ("((R - P @ Q.T) ** 2).sum()", "expand a square"),
    ("((R - P @ Q.T) ** 2).mean(1)", "expand a square"),
    ("((P @ Q.T) ** 2).sum(0)", "expand a square"),
    ("((R - 3) ** 2).sum(0)", "expand a square"),
    ("(a[:, None] > b).sum(1)", "count_by_search"),
    ("(b <= a[:, None]).sum(0)", "count_by_search"),
    ("(a[:, None] == b).sum()", "count_by_search"),
    ("(a[:, None] != b).mean(0)", "count_by_search"),
]


def operands(rng, scale=1, offset=0, dtype=np.int64):
    def ints(*shape):
        return (rng.integers(-9, 10, shape) * scale + offset).astype(dtype)

    cells = ints(500), (rng.integers(ROWS, size=500), rng.integers(COLUMNS, size=500))
    return {
        "R": sp.csr_array(cells, (ROWS, COLUMNS)),
        "P": ints(ROWS, 3),
        "Q": ints(COLUMNS, 3),
        "a": ints(ROWS),
        "b": ints(COLUMNS),
        "V": rng.random((COLUMNS, 2)),
        "k": 3,
    }


def function_of(text):
    return eval(f"lambda R, P, Q, a, b, V, k: {text}", {"np": np})


def assert_numpys(ours, text, given):
    expected = function_of(text)(**given | {"R": given["R"].toarray()})
    if expected.dtype.kind == "i":
        np.testing.assert_array_equal(ours, expected, strict=True)
    else:
        np.testing.assert_allclose(ours, expected, rtol=1e-11, atol=1e-11 * np.abs(expected).max())


@pytest.mark.parametrize(("text", "rule"), NEVER_FORMED)
def test_a_large_int_expression_is_rewritten(text, rule, rng):
    given, f = operands(rng), mf.jit(function_of(text))
    with mf.configure(level=3):
        assert_numpys(f(**given), text, given)
        assert rule in f.explain(**given)


@pytest.mark.parametrize(("scale", "offset"), [(2**40, 1), (1, 2**60)], ids=["overflows", "past 2^53"])
@pytest.mark.parametrize("text", [text for text, _ in NEVER_FORMED] + ["(a[:, None] - b) @ V"])
def test_large_values_after_small_ones_are_exact(text, scale, offset, rng):
    f, large = mf.jit(function_of(text)), operands(rng, scale, offset)
    with mf.configure(level=3):
        f(**operands(rng))
        assert_numpys(f(**large), text, large)


@pytest.mark.parametrize(("scale", "speculates"), [(1, True), (100, False)])
def test_a_narrow_int_still_wraps(scale, speculates, rng):
    text, given = "(P @ Q.T) @ V", operands(rng, scale, dtype=np.int16)
    f = mf.jit(function_of(text), dtypes="numpy")
    assert_numpys(f(**given), text, given)
    assert (RANGE_USED in f.explain(**given)) == speculates


def test_a_lazy_array_is_checked_against_the_values_that_it_reads(rng):
    given = operands(rng)
    lazy = (mf.matrix(given["P"]) @ given["Q"].T) @ given["V"]
    assert RANGE_USED in lazy.explain()
    given["Q"] *= 2**59
    assert_numpys(mf.compute(lazy), "(P @ Q.T) @ V", given)


def test_level_0_and_plain_cellwise_work_compute_ints_as_written(rng):
    given = operands(rng)
    with mf.configure(level=0):
        assert RANGE_USED not in mf.jit(function_of("(P @ Q.T) @ V")).explain(**given)
    assert RANGE_USED not in mf.jit(lambda K: (K * K + 1) / 2).explain(np.ones((500, 500), int))


@pytest.mark.parametrize(
    ("dtype", "scale", "is_compiled"), [("int64", 1, True), ("int8", 14, True), ("int64", 2**27 + 1, False)]
)
def test_sparse_ints_are_multiplied_as_doubles_only_where_that_is_exact(
    dtype, scale, is_compiled, rng, monkeypatch
):
    calls, compiled = [], products.sparse_product
    monkeypatch.setattr(products, "sparse_product", lambda *given: calls.append(1) or compiled(*given))
    K = (rng.integers(-9, 10, (300, 200)) * (rng.random((300, 200)) < 0.02) * scale).astype(dtype)
    with mf.configure(level=3):
        ours = mf.jit(lambda R: R.T @ R, dtypes="numpy")(sp.csr_array(K))
    np.testing.assert_array_equal(ours.toarray(), K.T @ K, strict=True)
    assert bool(calls) == is_compiled


@pytest.mark.parametrize("text", ["(a[:, None] - b) @ V", "(a[:, None] - b).mean(1)"])
def test_differences_of_timestamps_keep_their_digits(text, rng):
    given = operands(rng, offset=1_700_000_000_000_000)
    assert_numpys(mf.jit(function_of(text))(**given), text, given)
