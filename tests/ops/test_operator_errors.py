"""Bad input ends in a message that names the cause and the line, at every level."""

import re

import numpy as np
import pytest
from support import run_dml

from matfuse.support import errors
from matfuse.values.memory import refused_allocation

PRELUDE = 'X = matrix(seq(1, 12), 4, 3); v = seq(1, 4); S = matrix("2 1 1 3", 2, 2); L = list(a=1, b=2)\n'
IMAGES = "input_shape=[4, 1, 1, 3], stride=[1, 1], padding=[0, 0]"

ARGUMENTS = {
    'print("%d", 1.5)': "`%d` needs an int, not a double",
    'print("%f", 1)': "`%f` needs a double, not an int",
    'print("%d %d", 1)': "no argument for the format `%d`",
    'print("%y", 1)': "`%y` is not a format",
    'print("100%", 1)': "`%` is not a format",
    'R = as.double("1,5")': 'cannot read "1,5" as a number',
    'R = as.integer("1_000")': "cannot read",
    'R = matrix("1 x", 1, 2)': 'cannot read "x"',
    'R = as.matrix(list(1, "a"))': "element 2 of the list is a string",
    "R = rbind(list(X, 1))": "element 2 of the list is an int",
    "R = X[v > 1, ]": "select=mask",
    "R = seq(1, 5, -1)": "cannot get from 1 to 5",
    "R = seq(1, 5, 0)": "in steps of 0",
    "R = seq(1, NaN)": "must be finite",
    'R = outer(v, t(v), "=")': "`op` of `outer` must be one of",
    'R = ppred(X, 1, "+")': "`op` of `ppred`",
    "R = rand(rows=-1, cols=2)": "`rows` of `rand` must be at least 0",
    "R = rand(rows=2, cols=2, sparsity=1.5)": "from 0 to 1",
    'R = rand(rows=2, cols=2, pdf="gauss")': "`pdf` of `rand`",
    'R = rand(rows=2, cols=2, pdf="poisson", lambda=0)': "`lambda`",
    "R = rand(rows=2, cols=2, sparsity=v[2, 1])": "from 0 to 1",
    "R = moment(v, v[1, 1])": "must be 2, 3 or 4",
    "R = sample(3, 4)": "cannot sample 4 distinct numbers from 3",
    "R = sample(3, 4, 42)": "cannot sample 4",
    "R = sample(0, 0)": "`range` of `sample`",
    'R = solve(matrix("1 2 2 4", 2, 2), seq(1, 2))': "singular",
    'R = solve(matrix(seq(1, 9) / 10, 3, 3), matrix("1 0 0", 3, 1))': "singular",
    "R = solve(diag(seq(0, 2999)), seq(1, 3000))": "singular",
    "R = inv(matrix(seq(1, 9) / 10, 3, 3))": "singular",
    "R = cholesky(-S)": "positive definite",
    'R = cholesky(matrix("2 0 1 2", 2, 2))': "symmetric",
    '[a, b] = eigen(matrix("0 1 -1 0", 2, 2))': "complex eigenvalues",
    "[a, b, c] = svd(X / 0)": "NaN or infinite",
    "[a, b, c] = lu(S * 0)": "singular",
    "R = sqrtMatrixJava(-S)": "negative eigenvalue",
    "R = moment(v, 5)": "must be 2, 3 or 4",
    "R = quantile(v, 1.5)": "from 0 to 1",
    "R = median(v, v / 2)": "whole numbers",
    "R = table(v - 1, v)": "start at 1, and one is 0.0",
    'R = aggregate(target=v, groups=v * NaN, fn="sum")': "one is NaN",
    'R = aggregate(target=v, groups=v, fn="median")': "`fn` of `aggregate`",
    'R = aggregate(target=v, groups=v, fn="centralmoment")': "needs an `order`",
    "R = rexpand(target=v - 1, max=3, ignore=FALSE)": "start at 1",
    'R = removeEmpty(target=X, margin="row")': "did you mean `rows`",
    'R = unique(X, dir="x")': "`dir` of `unique`",
    'R = einsum("ij,jk", X, t(X))': "not an equation",
    'R = einsum("ij->ik", X)': "occur on the left",
    'R = einsum("ij,jk->ik", X)': "describes 2 matrices",
    "[a, b] = stft(X, 2, 2)": "cannot overlap",
    "R = qnorm(target=2)": "must be a probability",
    "R = pt(target=1, df=0.5)": "`df` of a distribution must be positive",
    'R = cdf(target=1, dist="f", df1=2)': "needs the argument `df2`",
    f"R = max_pool(X, pool_size=[1], {IMAGES})": "must hold 2 numbers",
    f"R = max_pool(X, pool_size=[0, 1], {IMAGES})": "numbers from 1, not 0",
}
SHAPES = {
    "R = matrix(X, 5, 2)": "cannot reshape a 4 x 3 matrix to 5 x 2",
    'R = matrix("1 2 3", 2, 2)': "needs 4 numbers, not 3",
    "R = diag(t(v))": "t() makes a row a column",
    "R = cbind(X, S)": "cannot `cbind` a 4 x 3 matrix and a 2 x 2 matrix",
    "R = rbind(X, matrix(0, 0, 2))": "cannot `rbind`",
    'R = outer(v, v, "+")': "needs a column and a row",
    "R = min(X, X, v)": "matrices of one shape",
    "R = L[3]": "element 3 is outside the 2 elements",
    'R = L["c"]': "no element `c`",
    "R = L[1, 2]": "one index",
    "L[1] = list(1, 2, 3)": "cannot assign 3 value(s) to 1 element(s)",
    "R = as.scalar(L)": "one element, not of 2",
    "R = solve(X, v)": "square",
    "R = solve(S, v)": "right-hand side",
    "R = trace(X)": "square",
    "R = median(X)": "column vector",
    "R = median(matrix(0, 0, 1))": "no values",
    "R = cov(v, seq(1, 3))": "one shape",
    "R = cumsumprod(X)": "must be 4 x 2",
    "R = order(target=X, by=4)": "column 4 is outside",
    "R = order(target=X, by=v)": "column 4 is outside",
    'R = removeEmpty(target=X, margin="rows", select=seq(1, 3))': "each of the 4 rows",
    "R = contains(target=X, pattern=t(v))": "must be 1 x 3",
    "R = table(v, X)": "one shape",
    'R = aggregate(target=S, groups=v, fn="sum")': "4 groups for the 2 rows",
    'R = einsum("ij,jk->ik", X, X)': "`j` in `einsum` stands for both 3 and 4",
    "R = bias_add(X, seq(1, 2))": "cannot divide 3 columns among 2 channels",
    f"R = max_pool(X, pool_size=[2, 2], {IMAGES})": "2 x 2 window does not fit in a 1 x 3 image",
    f"R = avg_pool(S, pool_size=[1, 1], {IMAGES})": "must be 4 x 3",
    f"R = conv2d(X, S, filter_shape=[2, 2, 1, 1], {IMAGES})": "1 channels, and the filters 2",
    f"R = conv2d(X, S, filter_shape=[2, 1, 1, 3], {IMAGES})": "`W` of `conv2d` must be 2 x 3",
    "[a, b] = lstm(X, S, S, X, X, TRUE)": "`W` of `lstm`",
}
LIMITS = [
    "R = rand(rows=1e8, cols=1e8)",
    "R = rand(rows=1e8, cols=1e8, sparsity=0.01)",
    "R = seq(1, 1e15)",
    "R = matrix(1, 0, 2^62)",
    "R = matrix(0, 2^50, 100)",
    "R = t(matrix(0, 1, 2^50))",
    "R = colSums(matrix(0, 1, 2^50))",
    "R = colVars(matrix(1, 0, 2^50))",
    "R = removeEmpty(target=matrix(0, 1, 2^50), margin='rows')",
    "R = cbind(matrix(0, 1, 2^62), matrix(0, 1, 2^62))",
    "R = table(v, v, 4, 2^62) + table(v, rev(v), 4, 2^62)",
    "R = toString(X, decimal=2^50, sparse=TRUE)",
    "R = sample(10, 1e15, TRUE)",
    "R = table(v * 1e14, v)",
    "R = table(v / 0, v)",
    'R = aggregate(target=v, groups=v * 1e14, fn="sum")',
    "R = cumsum(diag(seq(1, 2e6)))",
    "R = inv(diag(seq(1, 2e6)))",
    "R = lower.tri(target=diag(seq(1, 2e6)))",
    'R = outer(seq(1, 2e6), t(seq(1, 2e6)), "<")',
    'R = outer(matrix(1, 2e6, 1), matrix(1, 1, 2e6), "==")',
    "R = max_pool(X, pool_size=[1, 1], input_shape=[4, 1, 1, 3], stride=[1, 1], padding=[1e7, 1e7])",
]
CASES = [
    *[(errors.ArgumentError, *case) for case in ARGUMENTS.items()],
    *[(errors.ShapeError, *case) for case in SHAPES.items()],
    (errors.Stopped, 'stop("enough: " + 3)', "enough: 3"),
    (errors.Stopped, "assert(sum(v) < 0)", "assertion failed"),
]


def failure(kind, statement, level, mode="hybrid"):
    target = statement[: statement.find(" = ")].strip("[]").split(",")[0].split("[")[0]
    with pytest.raises(kind) as caught:
        run_dml(f"{PRELUDE}{statement}\n{f'print({target})' if ' = ' in statement else ''}", level, mode=mode)
    return caught.value


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(("kind", "statement", "cause"), CASES, ids=[case[1] for case in CASES])
def test_the_message_gives_the_cause_and_the_line(kind, statement, cause, level):
    error = failure(kind, statement, level)
    assert cause in str(error)
    assert error.span.line == 2


@pytest.mark.parametrize("statement", LIMITS)
def test_what_cannot_fit_is_refused(statement):
    assert failure(errors.LimitError, statement, 0, "singlenode").span.line == 2


@pytest.mark.parametrize(("cells", "need"), [(2**57, "1.15 EB more"), (2**62, "more than 9.22 EB")])
def test_working_memory_that_cannot_be_had_names_the_limit(cells, need):
    with pytest.raises((MemoryError, ValueError)) as caught:
        np.empty(cells)
    assert re.search(f"needs {need}.*this machine has", refused_allocation(caught.value).message)
    assert refused_allocation(ValueError("another problem")) is None
