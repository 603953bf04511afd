"""A write reaches the array that it came from just when it would in NumPy."""

import itertools

import numpy as np
import pytest

import matfuse as mf

PARTS = [
    "X", "X[1:3]", "X[::2]", "X[::-1]", "X[::-1, ::-1]", "X[:, ::2]", "X[:, :2]", "X[:, 0]", "X[:, -1:]",
    "X[1, None]", "X[1, ::2]", "X[1:2, 1:2]", "X.T", "X.T.T", "X.T[1]", "X.T[:, 1]", "X[:, 0][:, None].T",
    "X.reshape(2, -1)[1]", "X[:, 0].reshape(2, 2)", "X.ravel()[::2]", "X[1]",
    "X.reshape(2, 3, 4)", "X.reshape(2, 3, 4)[:, 1:]", "X.reshape(2, 3, 4)[..., ::2]",
    "X.reshape(2, 3, 4).swapaxes(0, 1)", "X.reshape(2, 3, 4)[::-1, None, :, 1]", "X.T.reshape(2, 3, 4)",
]  # fmt: skip
RESHAPES = ["ravel()", "reshape(-1)", "reshape(1, -1)", "flatten()", "squeeze()", "reshape(-1, 1, order='F')"]


@pytest.mark.parametrize("part", PARTS)
def test_writing_to_a_reshaped_part(part):
    for reshape, order in itertools.product(RESHAPES, ("", ".T")):

        def function(X, text=f"{part}{order}.{reshape}"):
            X = X.copy()
            cells = eval(text)
            if cells.ndim:
                cells *= -1
            return X

        X = np.arange(1.0, 25).reshape(4, 6)
        with mf.configure(level=0):
            assert np.array_equal(mf.jit(function)(X), function(X)), (order, reshape)


def test_a_write_goes_through_any_number_of_views():
    base = part = mf.matrix(np.zeros(60))
    for _ in range(50):
        part = part[1:]
    part += 1
    base[-1] = 5
    assert (base.sum().compute(), part[-2:].tolist()) == (14, [1, 5])
