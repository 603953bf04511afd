"""`jit` reads a function's source for hints. What is typed at a prompt, or given to `exec`, has none."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf


def typed(text, **names):
    namespace = {"np": np, "__name__": "prompt", **names}
    exec(compile(text, "<stdin>", "exec"), namespace)
    return mf.jit(namespace["f"])


def test_an_ndarray_accumulates_traced_values():
    f = typed("def f(x):\n total = np.zeros(3)\n total += x\n total += x\n return total")
    with warnings.catch_warnings(action="error"):
        assert f(np.arange(3.0)).tolist() == [0, 2, 4]


def test_out_is_not_taken_for_an_update_that_only_rebinds():
    f = typed("def f(x):\n total = np.zeros(3)\n np.add(total, x, out=total)\n return total")
    with pytest.raises(mf.TraceError):
        f(np.arange(3.0))


def test_an_int_is_pinned_where_python_compares_it():
    f = typed("def f(x, k): return x[: min(k, 2)]")
    assert [f(np.arange(3.0), k).tolist() for k in (1, 5)] == [[0], [0, 1]]


def test_a_global_sparse_array_leaves_a_product_to_the_trace():
    f = typed("def f(x): return S @ x", S=sp.csr_array(2 * np.eye(3)))
    assert f(np.arange(3.0)).tolist() == [0, 2, 4]


def test_an_edit_of_one_cell_of_a_large_global_is_seen():
    G = np.zeros((600, 600))
    f = typed("def f(x): return (G @ x).sum() + G.sum()", G=G)
    assert f(np.ones(600)) == 0
    G[17, 33] = 1
    assert f(np.ones(600)) == 2
