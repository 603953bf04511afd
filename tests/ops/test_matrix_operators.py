"""Building, rearranging and summarising matrices, dense and sparse, against plain NumPy."""

import math

import numpy as np
import pytest
from ops.harness import INF, NAN, assert_close, check, column, matrix, scattered, value_of, vast
from support import run_dml

from matfuse.ops.library.searching import COUNT_HOLDING
from matfuse.values import Sparse, as_sparse

SHAPES = [(1, 1), (1, 7), (9, 1), (5, 4), (70, 45), (3, 600)]


def last_best(X, best):
    return column([max((j + 1 for j, x in enumerate(row) if x == best(row)), default=1) for row in X])


def padded_unique(X):
    rows = [np.unique(row) for row in X]
    return np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])


def variance(X, axis):
    n = X.size if axis is None else X.shape[axis]
    return X.var(axis, ddof=n > 1, keepdims=axis is not None)


def without_empty_rows(X):
    return X[X.any(axis=1)] if X.any() else np.zeros((1, X.shape[1]))


def sorted_rows(X, keys, decreasing):
    return sorted(range(len(X)), key=lambda i: tuple(X[i, keys]), reverse=decreasing)


OF_ONE_MATRIX = {
    "matrix(X, ncol(X), nrow(X))": lambda X: X.reshape(X.shape[::-1]),
    "matrix(X, ncol(X), nrow(X), byrow=FALSE)": lambda X: X.reshape(X.shape[::-1], order="F"),
    "matrix(X, length(X), 1, byrow=FALSE)": lambda X: X.reshape(-1, 1, order="F"),
    "cbind(X, rowSums(X), X * 2)": lambda X: np.hstack([X, X.sum(1, keepdims=True), X * 2]),
    "rbind(X, colSums(X), matrix(0, 0, ncol(X)), X)": lambda X: np.vstack([X, X.sum(0), X]),
    "diag(X[, 1])": lambda X: np.diag(X[:, 0]),
    "diag(X %*% t(X))": lambda X: (X * X).sum(1, keepdims=True),
    "trace(t(X) %*% X)": lambda X: (X * X).sum(),
    "rev(X)": lambda X: X[::-1],
    "roll(X, -11)": lambda X: np.roll(X, -11, 0),
    "lower.tri(target=X)": lambda X: np.tri(*X.shape, -1),
    "upper.tri(target=X, diag=TRUE)": lambda X: 1 - np.tri(*X.shape, -1),
    "lower.tri(target=X, diag=TRUE, values=TRUE)": np.tril,
    "upper.tri(target=X, values=TRUE)": lambda X: np.triu(X, 1),
    'removeEmpty(target=X, margin="rows")': without_empty_rows,
    'removeEmpty(target=X, margin="cols")': lambda X: without_empty_rows(X.T).T,
    'removeEmpty(target=X, margin="cols", select=X[1, ] >= 0, empty.return=FALSE)': lambda X: X[:, X[0] >= 0],
    'removeEmpty(target=X, margin="rows", select=X[, 1], empty.return=FALSE)': lambda X: X[X[:, 0] != 0],
    "replace(target=X, pattern=0, replacement=7)": lambda X: np.where(X == 0, 7, X),
    "replace(target=X, pattern=max(X), replacement=0)": lambda X: np.where(X.max() == X, 0, X),
    "replace(target=X / X, pattern=NaN, replacement=-1)": lambda X: np.where(X == 0, -1, 1),
    "order(target=X, by=ncol(X))": lambda X: X[sorted_rows(X, [-1], False)],
    "order(target=X, decreasing=TRUE, index.return=TRUE)": lambda X: column(sorted_rows(X, [0], True)) + 1,
    "order(target=X, by=rbind(as.matrix(ncol(X)), as.matrix(1)), decreasing=TRUE)": lambda X: X[
        sorted_rows(X, [-1, 0], True)
    ],
    "cumsum(X)": lambda X: X.cumsum(0),
    "rowcumsum(X)": lambda X: X.cumsum(1),
    "cumprod(X)": lambda X: X.cumprod(0),
    "cummin(X)": np.minimum.accumulate,
    "cummax(X)": np.maximum.accumulate,
    "var(X)": lambda X: variance(X, None),
    "sd(X)": lambda X: math.sqrt(variance(X, None)),
    "rowVars(X)": lambda X: variance(X, 1),
    "colSds(X)": lambda X: np.sqrt(variance(X, 0)),
    "prod(X[1:min(nrow(X), 2), 1])": lambda X: X[:2, 0].prod(),
    "colProds(X)": lambda X: X.prod(0, keepdims=True),
    "rowProds(sign(X))": lambda X: np.sign(X).prod(1, keepdims=True),
    "rowIndexMax(X)": lambda X: last_best(X, np.max),
    "rowIndexMin(X)": lambda X: last_best(X, np.min),
    "rowIndexMax(-abs(X))": lambda X: last_best(-abs(X), np.max),
    "countDistinct(X)": lambda X: len(np.unique(X)),
    "rowCountDistinct(X)": lambda X: column([len(set(row)) for row in X]),
    'countDistinctApprox(X, dir="c")': lambda X: matrix([len(set(col)) for col in X.T]),
    "unique(X)": lambda X: column(np.unique(X)),
    'unique(X, dir="r")': padded_unique,
    'unique(X, dir="c")': lambda X: padded_unique(X.T).T,
    "contains(target=X, pattern=0)": lambda X: 0 in X,
    "contains(target=X, pattern=-4)": lambda X: -4 in X,
    "contains(target=X, pattern=X[nrow(X), ])": lambda X: True,
    "contains(target=X, pattern=abs(X[1, ]))": lambda X: (abs(X[0]) == X).all(1).any(),
    "max(X, -X, 1)": lambda X: np.maximum(abs(X), 1),
    "min(0, X, 2 * X, X)": lambda X: np.minimum(0, 2 * X),
    'ppred(X, 0, "<")': lambda X: X < 0,
    "bitwXor(X, 5)": lambda X: X.astype(int) ^ 5,
    "bitwShiftR(X, 1)": lambda X: X.astype(int) >> 1,
    "quantize_compress(X, 0.4)": lambda X: np.floor(X * 0.4),
    "local(decompress(compress(X)))": lambda X: X,
    "bias_add(X, t(X[1, ]))": lambda X: X + X[0],
    "bias_multiply(cbind(X, X), seq(2, 3))": lambda X: np.hstack([2 * X, 3 * X]),
}


@pytest.mark.parametrize("expression", OF_ONE_MATRIX)
def test_against_numpy(expression):
    for shape, density in zip(SHAPES * 2, [1, 0.5, 0.5, 1, 0.1, 0.02, 0, 0, 1, 0.4, 0.9, 1]):
        X = scattered(*shape, density)
        check(expression, OF_ONE_MATRIX[expression](X), X=X)


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        *[(f"{name}(X)", None) for name in ("rev", "cumsum", "rowcumsum", "cumprod", "cummin", "cummax")],
        *[(text, None) for text in ("roll(X, 2)", "lower.tri(target=X)", "matrix(X, nrow(X), ncol(X))")],
        *[(f"{name}(X)", "column") for name in ("rowVars", "rowIndexMax", "rowCountDistinct", "rowProds")],
        *[(f"{name}(X)", "row") for name in ("colSds", "colCountDistinct", "colProds")],
    ],
)
@pytest.mark.parametrize(("rows", "cols"), [(0, 3), (3, 0), (0, 0)])
def test_no_cells(expression, shape, rows, cols):
    shape = {None: (rows, cols), "column": (rows, 1), "row": (1, cols)}[shape]
    check(expression, np.full(shape, "Prods" in expression, float), X=np.zeros((rows, cols)))


def test_aggregates_of_no_cells():
    for expression, want in {
        "var(X)": NAN,
        "prod(X)": 1,
        "countDistinct(X)": 0,
        "nrow(unique(X))": 0,
    }.items():
        check(expression, want, X=np.zeros((0, 2)))


@pytest.mark.parametrize(
    ("expression", "shape", "nonzeros"),
    [
        ("rev(X)", (200_000, 3_000_000), 1000),
        ("roll(X, 5)", (200_000, 3_000_000), 1000),
        ("cbind(X, X)", (200_000, 6_000_000), 2000),
        ("rbind(X, X)", (400_000, 3_000_000), 2000),
        ("matrix(X, 100000, 6000000, byrow=FALSE)", (100_000, 6_000_000), 1000),
        ("order(target=X, by=7)", (200_000, 3_000_000), 1000),
        (
            "upper.tri(target=X, diag=TRUE, values=TRUE) + lower.tri(target=X, values=TRUE)",
            (200_000, 3_000_000),
            1000,
        ),
        ("replace(target=X, pattern=NaN, replacement=1)", (200_000, 3_000_000), 1000),
        ("bitwAnd(X, 15)", (200_000, 3_000_000), 1000),
        ("cumprod(X)", (200_000, 3_000_000), 0),
        ('einsum("ij,ij->ij", X, X)', (200_000, 3_000_000), 1000),
        ('aggregate(target=X, groups=seq(1, nrow(X)), fn="sum")', (200_000, 3_000_000), 1000),
        ('removeEmpty(target=X, margin="cols", select=matrix(1, 1, ncol(X)))', (200_000, 3_000_000), 1000),
        ('outer(seq(1, 1e6), t(seq(1e6, 1)), "==")', (10**6, 10**6), 10**6),
        ("table(seq(1, 1e6), seq(1e6, 1))", (10**6, 10**6), 10**6),
        ("diag(seq(1, 1e6))", (10**6, 10**6), 10**6),
    ],
)
@pytest.mark.parametrize("level", [0, 2])
def test_vast_sparse_results_cost_their_nonzeros(expression, shape, nonzeros, level):
    result = value_of(expression, level, X=vast())
    assert (type(result), result.shape, result.nnz) == (Sparse, shape, nonzeros)


def test_summaries_of_a_vast_matrix():
    X = vast()
    n = X.shape[0] * X.shape[1]
    assert value_of("var(X)", 2, X=X) == pytest.approx(((X.data**2).sum() - X.data.sum() ** 2 / n) / (n - 1))
    assert value_of("countDistinct(X)", 2, X=X) == 9
    assert value_of("sum(rowIndexMax(X) < ncol(X))", 2, X=X) == np.count_nonzero(np.diff(X.indptr))
    assert value_of('ncol(removeEmpty(target=X, margin="cols"))', 2, X=X) == len(set(X.indices))


def test_missing_values():
    X = matrix([[NAN, 3, NAN], [NAN, NAN, NAN], [-INF, NAN, -INF], [0, NAN, -1], [NAN, 3, NAN]])
    check("rowIndexMax(X)", column([2, 1, 3, 1, 2]), X=X)
    check("rowIndexMin(X)", column([2, 1, 3, 3, 2]), X=X)
    check("rowCountDistinct(X)", column([2, 1, 2, 3, 2]), X=X)
    check("order(target=X, index.return=TRUE)", column([3, 4, 1, 2, 5]), X=X)
    check("order(target=X, decreasing=TRUE, index.return=TRUE)", column([1, 2, 5, 4, 3]), X=X)
    check("contains(target=X, pattern=X[1, ])", True, X=X)
    check("cummax(X[, 2])", column([3, NAN, NAN, NAN, NAN]), X=X)
    check("cumprod(X[3:5, ])", matrix([[-INF, NAN, -INF], [NAN, NAN, INF], [NAN, NAN, NAN]]), X=X)


def test_row_index_of_a_computed_matrix_is_the_same_when_fused():
    X = scattered(40_000, 7, 0.8)
    X[::5, 3], X[::35] = NAN, NAN
    want = value_of("rowIndexMin(X * 2)", 0, X=X)
    assert_close(value_of("rowIndexMin(X * 2)", 3, X=X), want)


@pytest.mark.parametrize("decreasing", [False, True])
def test_long_sorts_are_stable(decreasing):
    X = scattered(5000, 2, 0.9)
    X[::7, 0] = NAN
    want = column(sorted_rows(np.nan_to_num(X, nan=INF), [0, 1], decreasing)) + 1
    check("order(target=X, by=seq(1, 2), decreasing=d, index.return=TRUE)", want, X=X, d=decreasing)


def test_running_sums_are_compensated():
    x = column([1e16, *[1] * 40_000, -1e16, INF, 1, -INF])
    assert_close(value_of("cumsum(x)", x=x)[-4:], column([40_000, INF, INF, NAN]))
    assert_close(value_of("rowcumsum(t(x))", x=x)[:, -4:], matrix([40_000, INF, INF, NAN]))
    assert (value_of("cumsum(matrix(0.1, 1000, 300))")[-1] == 100).all()


@pytest.mark.parametrize("n", [0, 5, 250_000])
def test_cumsumprod(n):
    X, want, before = np.random.default_rng(0).uniform(-1, 1, (n, 2)), [], 0
    for y, w in X.tolist():
        want.append(before := y + w * before)
    assert_close(value_of("cumsumprod(X)", X=X), column(want))


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("0, 0.3, 0.1", [0, 0.1, 0.2]),
        ("2, 2, 0", [2]),
        ("3, 1, 1", [3, 2, 1]),
        ("1, -6, -3", [1, -2, -5]),
        ("0.5, -1", [0.5, -0.5]),
        ("1, 2, 1e30", [1]),
    ],
)
def test_seq(arguments, values):
    check(f"seq({arguments})", column(values))


@pytest.mark.parametrize("op", ["==", "!=", "<", "<=", ">", ">="])
@pytest.mark.parametrize("row", ["sorted", "shuffled", "missing", "constant"])
@pytest.mark.parametrize("shift", [0, 45, -45])
def test_outer_comparisons(op, row, shift):
    random = np.random.default_rng(0)
    u, v = column([NAN, INF, *random.integers(0, 50, 60) + shift]), np.sort(random.integers(0, 50, 70)) + 0.0
    v = {"sorted": v, "shuffled": random.permutation(v), "missing": np.append(v, NAN), "constant": v * 0}[row]
    check(f'outer(u, v, "{op}")', eval(f"u {op} v"), u=u, v=matrix(v))
    assert_close(COUNT_HOLDING(u, matrix(v), op), eval(f"u {op} v").sum(1, keepdims=True))


@pytest.mark.parametrize("op", ["*", "&&", "bitwAnd"])
def test_outer_with_a_sparse_row_is_sparse(op):
    u, v = column([2, 0, 3]), abs(scattered(1, 2000, 0.01))
    want = {"*": u * v, "&&": u * v != 0, "bitwAnd": u.astype(int) & v.astype(int)}[op]
    check(f'outer(u, v, "{op}")', want, u=u, v=v)
    assert isinstance(value_of(f'outer(u, v, "{op}")', 2, u=u, v=as_sparse(v)), Sparse)


def test_outer_accepts_a_row_repeated_for_each_cell_of_the_column():
    check('outer(seq(2, 1), matrix(1, 2, 1) %*% t(seq(1, 3)), "==")', matrix([[0, 1, 0], [1, 0, 0]]))


@pytest.mark.parametrize("first", [1, -30, 0.5])
def test_outer_equality_with_a_sequence(first):
    u = column([NAN, -INF, 1.5, 1 + 2**-52, *range(-35, 45)])
    check('outer(u, t(seq(a, a + 39)), "==")', u == first + np.arange(40), u=u, a=first)


@pytest.mark.parametrize("name", ["cumsum", "rowcumsum", "cumprod", "cummin", "cummax"])
def test_running_aggregates_stay_sparse_where_they_can(name):
    X = np.zeros((600, 500))
    X[:40, :30], X[-3:, -3:] = scattered(40, 30, 0.9), scattered(3, 3, 1)
    X[100, 200], X[101, 200], X[0, 300:303], X[7, 301] = INF, -INF, [NAN, INF, -1], 2
    X[300:304, 400] = X[400, 400:404] = [1e16, 1, 1, -1e16]
    result = value_of(f"{name}(X)", 2, X=as_sparse(X))
    assert isinstance(result, Sparse)
    assert_close(result, value_of(f"{name}(X)", X=X), 1e-15)


def test_running_sums_of_markers_give_a_vast_band():
    markers = "table(seq(1, n), seq(1, n), n + 3, n) - table(seq(4, n + 3), seq(1, n), n + 3, n)"
    assert value_of(f"cumsum({markers})", 2, n=500_000).nnz == 1_500_000


@pytest.mark.parametrize("level", [0, 2, 3])
@pytest.mark.parametrize(
    "same_cells",
    [
        "matrix(X, 3, 2)",
        'removeEmpty(target=X, margin="rows")',
        "as.matrix(list(X))",
        "local(X)",
        "rbind(list(X))",
    ],
)
def test_a_result_that_shares_cells_behaves_as_a_copy(same_cells, level):
    script = f"""
        X = matrix(seq(1, 6), 2, 3) + 0
        Y = {same_cells}
        Z = {same_cells}
        for (i in 1:2) {{ Y[i, 1] = 0; X[i, 2] = 100 }}
        for (i in 1:2) X = X + 1
        print(max(Y) + " " + min(X) + " " + sum(Z))
    """
    assert run_dml(script, level) == "6.0 3.0 21.0\n"
