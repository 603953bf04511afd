import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse.linalg
import scipy.special

import matfuse as mf


def branches(X): return X if X.sum() > 0 else -X  # fmt: skip


def writes(X): np.zeros(3)[0] = X.sum()  # fmt: skip


def narrows(X): X.argmax(1).__iadd__(0.5)  # fmt: skip


MISTAKES = [
    (branches, mf.TraceError, "a Python `if`"),
    (writes, mf.TraceError, "writing to an ndarray"),
    (narrows, mf.ArgumentError, "cannot store the float64 result"),
    (lambda X: X if X[0, 0] else 0, mf.TraceError, "np.where"),
    (lambda X: math.sqrt(X.sum()), mf.TraceError, "np.sqrt"),
    (lambda X: np.asarray(X), mf.TraceError, "conversion to an ndarray"),
    (lambda X: np.eye(3)[X.argmax(1)], mf.TraceError, "indexing an ndarray"),
    (lambda X: range(X.argmax()), mf.TraceError, "a size or count"),
    (lambda X: X.compute(), mf.TraceError, "has no value yet"),
    (lambda X: X[X > 0] @ X, mf.TraceError, "depends on the data"),
    (lambda X: X[X > 0] + X[X > 1], mf.TraceError, "depends on the data"),
    (lambda X: scipy.special.logsumexp(X), mf.TraceError, "`scipy.special.logsumexp`"),
    (lambda X: np.fft.fft(X), mf.UnsupportedError, "`numpy.fft.fft`"),
    (lambda X: np.frexp(X), mf.UnsupportedError, "`frexp`"),
    (lambda X: np.subtract.reduce(X), mf.UnsupportedError, "`subtract.reduce`"),
    (lambda X: np.diff(X, prepend=0), mf.UnsupportedError, "prepend"),
    (lambda X: np.cumsum(X, (0, 1)), mf.UnsupportedError, "takes one axis"),
    (lambda X: X.indptr, mf.UnsupportedError, "`.indptr`"),
    (lambda X: X[:, None] - X.T, mf.ShapeError, "shapes (4, 1, 3) and (3, 4)"),
    (lambda X: X * 1j // 2, mf.ArgumentError, "not defined for complex128"),
    (lambda X: X * np.ma.ones(3), mf.UnsupportedError, "masked"),
    (lambda X: X @ X, mf.ShapeError, "3 columns on the left, 4 rows on the right"),
    (lambda X: X - X.sum(1), mf.ShapeError, "v[:, None]"),
    (lambda X: X.sum(2), mf.ShapeError, "axis 2"),
    (lambda X: X.reshape(5, -1), mf.ShapeError, "cannot reshape"),
    (lambda X: X[:0].max(), mf.ShapeError, "no cells"),
    (lambda X: X[-5], mf.ShapeError, "index -5"),
    (lambda X: X[np.ones(3, bool)], mf.ShapeError, "a mask of size 3"),
    (lambda X: X[0.5], mf.ArgumentError, "must be an integer"),
    (lambda X: X > 0 & X, mf.ArgumentError, "bind more tightly"),
    # These fail only when the values are there.
    (lambda X: X[X.argmax() + 9], mf.ShapeError, "index 9"),
    (lambda X: np.bincount(X.argmax(1) - 1, minlength=3), mf.ShapeError, "out of bounds"),
    (lambda X: np.linalg.solve(X.T @ X, X[0]), mf.ArgumentError, "singular"),
    (lambda X: np.linalg.cholesky(-X.T @ X), mf.ArgumentError, "positive definite"),
]


@pytest.mark.parametrize(("function", "kind", "words"), MISTAKES, ids=[words for *_, words in MISTAKES])
def test_a_mistake_is_named_at_the_users_line(function, kind, words):
    with pytest.raises(kind) as caught:
        mf.jit(function)(np.ones((4, 3)))
    error = caught.value
    assert isinstance(error, mf.Error)
    assert words in str(error)
    assert (error.span.source.name, error.span.line) == (__file__, function.__code__.co_firstlineno)


def test_a_lazy_failure_marks_the_expression_and_not_the_call_of_compute():
    x = 1 + np.linalg.inv(mf.matrix(np.ones((2, 2))))
    with pytest.raises(mf.ArgumentError) as caught:
        x.compute()
    span = caught.value.span
    assert span.source_line[span.column - 1 :][: span.width] == "np.linalg.inv(mf.matrix(np.ones((2, 2))))"


def test_a_draw_that_every_call_would_repeat_is_refused(rng):
    for noisy in (
        lambda x, _: x + rng.random(),
        lambda x, g: x + g.normal(),
        lambda x, _: x + np.random.rand(),
    ):
        with pytest.raises(mf.TraceError, match="random numbers"):
            mf.jit(noisy)(1.0, np.random.default_rng())
    assert mf.jit(lambda x: x + np.random.default_rng(0).random())(0.0) == np.random.default_rng(0).random()


@pytest.mark.parametrize("function", [lambda X: SimpleNamespace(w=X), lambda X: (row for row in X)])
def test_arrays_in_other_containers_are_not_returned_uncomputed(function):
    with pytest.raises(mf.UnsupportedError, match="arrays inside"):
        mf.jit(function)(np.ones(2))


def test_a_traced_array_cannot_outlive_its_call():
    kept = []
    mf.jit(lambda X: kept.append(X))(np.ones(2))
    for use in (lambda X: X + 1, mf.compute, mf.jit(lambda X: X), lambda X: mf.jit(lambda: X)()):
        with pytest.raises(mf.TraceError, match="outside the call"):
            use(kept[0])


@pytest.mark.parametrize("data", [["a", "b"], [[1, 2], [3]], np.zeros(2, "datetime64[s]"), None, object()])
def test_what_is_no_matrix_is_refused(data):
    with pytest.raises(mf.Error, match="test_python_errors"):
        mf.matrix(data)


class Model:
    def __init__(self, weights):
        self.weights, self.cache = weights, None

    def rebinds(self, X):
        self.weights = self.weights + X

    def adds(self, X):
        self.weights += X

    def rebuilds(self, X):
        self.weights = [part + X for part in self.weights]

    def caches(self, X):
        self.cache = 2 * X
        return self.cache + self.weights


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        (Model.rebinds, lambda: np.ones(2)),
        (Model.rebinds, lambda: 0.0),
        (Model.adds, lambda: np.ones(2)),
        (Model.adds, lambda: mf.matrix(np.ones(2))),
        (Model.rebuilds, lambda: [np.ones(2)]),
    ],
)
def test_an_update_of_outer_state_is_refused(method, weights):
    with pytest.raises(mf.TraceError, match="updates an attribute"):
        mf.jit(method)(Model(weights()), np.ones(2))


def test_an_attribute_may_be_scratch():
    model, caches = Model(np.ones(2)), mf.jit(Model.caches)
    assert caches(model, np.ones(2)).tolist() == [3, 3]
    assert caches(model, np.full((1, 2), 2.0)).tolist() == [[5, 5]]


def test_a_function_that_only_changes_its_argument_is_refused():
    def step(X, U):
        U[0] -= X.sum()

    with pytest.raises(mf.TraceError, match="changes `U` and returns nothing"):
        mf.jit(step)(np.ones(2), np.ones(2))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda v: scipy.sparse.diags(v), r"v\[:, None\] \* X"),
        (lambda v: scipy.sparse.linalg.norm(v), "takes no array that `jit` is tracing"),
        (lambda v: scipy.sparse.csr_matrix((v, ([0, 1], [0, 1]))), "build it outside"),
        (lambda v: np.mean([v[0], v[1]]), "np.stack"),
        (lambda v: v.values, "plain array"),
    ],
)
def test_a_habit_that_cannot_be_traced_gets_advice(function, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        mf.jit(function)(np.ones(2))


@pytest.mark.parametrize("use", [mf.run, mf.load])
def test_script_files_are_found_and_decoded_as_by_the_command(use, tmp_path):
    (tmp_path / "train.dml").write_text("a = 1 + größe", "utf-16")
    with pytest.raises(mf.ParseError, match="größe"):
        use(tmp_path / "train.dml")
    with pytest.raises(mf.FileError, match=r"did you mean `.*train\.dml`"):
        use(str(tmp_path / "trian.dml"))


@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.linalg.solve(X.T @ X, X[0]),
        lambda X: np.linalg.inv(X.T @ X),
        lambda X: np.linalg.inv(X),
        lambda X: np.linalg.cholesky(-X.T @ X),
        lambda X: np.linalg.svd(X * np.nan),
        lambda X: X @ X,
        lambda X: X + X.T,
        lambda X: X.reshape(5, -1),
        lambda X: X[:0].max(),
        lambda X: X[::0],
        lambda X: X[4],
        lambda X: X[0, 0, 0],
        lambda X: X[0.5],
        lambda X: X[X.argmax() + 9],
        lambda X: X[np.ones(3, bool)],
        lambda X: X.sum(2),
        lambda X: X[:0.5],
        lambda X: X & X,
        lambda X: (X > 0) - (X > 0),
    ],
)
def test_a_mistake_is_caught_as_numpys_would_be(function, level):
    with pytest.raises(Exception) as numpys:
        function(np.ones((4, 3)))
    with pytest.raises(numpys.type) as ours:
        mf.jit(function)(np.ones((4, 3)))
    assert isinstance(ours.value, mf.Error)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


@pytest.mark.parametrize(
    ("script", "kinds"),
    [
        ("R = cholesky(-X)", (mf.ArgumentError, np.linalg.LinAlgError)),
        ("R = solve(X, X)", (mf.ArgumentError, np.linalg.LinAlgError)),
        ("R = inv(X[1, ])", (mf.ShapeError, np.linalg.LinAlgError)),
        ("[P, L, R] = lu(X)", (mf.ArgumentError, np.linalg.LinAlgError)),
        ("R = X[3, ]", (mf.ShapeError, IndexError)),
        ("L = list(a=1); R = L['b']", (mf.ShapeError, IndexError)),
        ("R = X[1, ] %*% X[1, ]", (mf.ShapeError, ValueError)),
        ("R = rand(rows=2, cols=2, sparsity=2)", (mf.ArgumentError, ValueError)),
        ("R = sum(list(X))", (mf.ArgumentError, TypeError)),
    ],
)
def test_a_mistake_in_dml_is_caught_as_pythons_would_be(script, kinds, level):
    with pytest.raises(kinds[0]) as caught:
        mf.run(script, {"X": np.ones((2, 2))}, "R")
    assert isinstance(caught.value, kinds[1])


@pytest.mark.parametrize(
    "function",
    [
        lambda X, k: X[k],
        lambda X, k: X[:1][k],
        lambda X, k: (X[0] + X[:, :1])[:, k],
        lambda X, k: np.ones_like(X)[k],
        lambda X, k: (X @ X.T)[k, 0],
        lambda X, k: X[:, None, :, None][0, k],
        lambda X, k: X[[0, k]],
    ],
)
def test_a_traced_index_is_checked_at_every_call(function, level):
    f, X = mf.jit(function), np.ones((4, 3))
    np.testing.assert_array_equal(f(X, -1), function(X, -1))
    for k in (4, -5):
        with pytest.raises(IndexError, match=f"index {k} is out of bounds"):
            f(X, k)
