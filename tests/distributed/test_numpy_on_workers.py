"""`mf.jit` and lazy arrays on workers, against NumPy."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster, recording_collections

import matfuse as mf

rng = np.random.default_rng(0)
PARTITIONED = {
    "X": rng.normal(size=(300, 12)),
    "y": rng.normal(size=300),
    "N": rng.integers(0, 5, (300, 12)) + 2**55,  # beyond a double
    "g": rng.integers(0, 4, 300),
    "M": rng.random((300, 12)) < 0.5,
    "B": rng.integers(0, 256, (300, 12), np.uint8),
    "F": rng.integers(-9, 9, (300, 12)).astype(np.float32),
    "Z": rng.normal(size=(300, 12)) + 1j * rng.normal(size=(300, 12)),
}
LOCAL = {
    "C": rng.normal(size=(4, 12)),
    "T": rng.normal(size=(12, 50, 9)).transpose(2, 1, 0),  # strided, and too large to travel in a task
    "S": sp.csr_array((rng.integers(1, 9, (300, 80)) + 2**55) * (rng.random((300, 80)) < 0.05)),
    "at": 17,
}


def assigned(X, key, value):
    X = X.copy()
    X[key] = value
    return X


NEAREST = "((X[:, None, :] - C) ** 2).sum(-1).argmin(1)"
ON_EVERY_ENGINE = [
    *(NEAREST, "N.sum()", "N.T @ (N % 7)", "M & (X > 0)", "M.any(0)", "B * B", "F.sum(0)", "Z.conj().T @ Z"),
    *("N[::-3, 1::2]", "assigned(N, np.s_[::2], -1)", "N.cumsum(0)", "S.T @ g + N.max()"),
]
EXPRESSIONS = """
    N + 1; N // 3; N * at; N.max(0); N.argmax(1); N.mean(0); N.T; N.astype(np.int16); B.sum()
    B - 200; F * 2.5; Z * Z; Z.sum(); abs(Z); Z.cumsum(0); np.roll(B, 5, 0)
    M.sum(0); ~M; M.all(); M.T @ M; M.cumsum(0); np.where(M, N, 0); X[M].sum()
    N[at]; N[at : at + 64]; M[::-1]; y[::2]; N[g]; C[g]; np.take_along_axis(N, g[:, None], 1)
    assigned(N, np.s_[:, 2], g); assigned(M, np.s_[3:100], True); assigned(F, M, 0); assigned(Z, at, 1j)
    N.reshape(100, 36); B.ravel(); np.concatenate([M, M]); np.hstack([X, N]); np.diff(N, axis=0); np.diag(g)
    np.broadcast_to(g[:, None], (300, 9)); np.ones_like(N); np.tril(N); np.tile(B, (2, 1))
    S[::2] * g[::2, None]; (S > 0).sum(1) + g; S.sum(0) + N.max()
    ((X[:, None, :] - C) ** 2).sum(-1); abs(N[:, None, :] - 3 * C.astype(int)).max(2)
    (X[:, :, None] * F[:, None, :]).sum(0); (X[:, None, None, :] * T).max(3).sum((1, 2))
"""


def check(expression, as_lazy=False):
    code = compile(expression, "<expression>", "eval")
    given = {name: value for name, value in (PARTITIONED | LOCAL).items() if name in code.co_names}

    def function(operands):
        return eval(code, {"np": np, "assigned": assigned, **operands})

    want = function({name: value.toarray() if name == "S" else value for name, value in given.items()})
    given |= {name: da.from_array(given[name], chunks=70) for name in given.keys() & PARTITIONED.keys()}
    with recording_collections() as collected:
        if as_lazy:
            got = function({name: mf.matrix(value) for name, value in given.items()}).compute()
        else:
            got = mf.jit(function, dtypes="numpy")(given)
    assert collected == []
    if isinstance(got, da.Array):
        assert got.dtype == want.dtype
        got = got.compute(scheduler="synchronous")
    got = got.toarray() if sp.issparse(got) else got
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize(
    "expression", [part.strip() for line in EXPRESSIONS.strip().splitlines() for part in line.split(";")]
)
def test_expression_runs_on_blocks_in_files(expression, level, tmp_path):
    with (
        inline_cluster(tmp_path, memory=0) as cluster,
        mf.configure(mode="dask", block_size=25_000, level=level),
    ):
        check(expression)
    assert cluster.metrics.tasks


@pytest.mark.parametrize("expression", ON_EVERY_ENGINE)
def test_function_runs_on_an_engine(cluster, expression):
    before = cluster.metrics.tasks
    with mf.configure(mode=cluster.engine.name, threads=2):
        check(expression)
    assert cluster.metrics.tasks > before


@pytest.mark.parametrize("expression", [NEAREST, "N.sum(0)", "M[::2] | (X[1::2] > 0)"])
def test_lazy_array_runs_on_an_engine(cluster, expression):
    before = cluster.metrics.tasks
    with mf.configure(mode=cluster.engine.name, threads=2):
        check(expression, as_lazy=True)
    assert cluster.metrics.tasks > before


def test_small_types_are_widened_by_default_and_never_wrap():
    B, total = PARTITIONED["B"], mf.jit(lambda A: (A * A).sum())
    with inline_cluster(), mf.configure(mode="dask"):
        assert total(da.from_array(B)) == (B.astype(np.int64) ** 2).sum()
        with pytest.warns(UserWarning, match="rounded to float64"):
            assert total(da.full((300, 2), 2**63, dtype=np.uint64)) == 600 * 2.0**126


def test_a_dask_array_is_loaded_afresh_for_another_dtype():
    B = da.from_array(PARTITIONED["B"])
    with inline_cluster(), mf.configure(mode="dask"):
        doubled = [mf.jit(lambda A: (A + A).max(), **options)(B) for options in ({}, {"dtypes": "numpy"})]
        assert mf.run("s = max(A) / 2", {"A": B}, "s")["s"] == 127.5
    assert doubled == [510, 254]


def test_what_has_three_dimensions_runs_here_if_it_fits():
    X, C = PARTITIONED["X"], LOCAL["C"]
    differences, total = mf.jit(lambda X, C: X[:, None, :] - C), mf.jit(lambda T: T.sum(1))
    T = da.ones((50, 60, 7))
    with inline_cluster(), mf.configure(mode="dask"):
        np.testing.assert_array_equal(differences(da.from_array(X), C), X[:, None, :] - C)
        np.testing.assert_array_equal(total(T), np.full((50, 7), 60))
        with mf.configure(memory=100_000):
            with pytest.raises(mf.LimitError, match="more than two dimensions cannot be partitioned"):
                differences(da.from_array(X), C)
            with pytest.raises(mf.LimitError, match="Dask array of 3 dimensions needs 168 KB"):
                total(T)


def test_a_view_of_three_dimensions_needs_no_room():
    T = rng.random((40, 50, 30))
    with mf.configure(memory=1.5 * T.nbytes, level=3):
        got = mf.jit(lambda T: T.transpose(1, 0, 2).sum(2))(T)
    np.testing.assert_allclose(got, T.sum(2).T)
