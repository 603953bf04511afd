"""Every distributed operator against the reference, on many small blocks."""

import numpy as np
import pytest
from clusters import assert_same_cells, cells_of, inline_cluster, recording_collections, spread
from support import dml_values

from matfuse.support.errors import ArgumentError, LimitError, ShapeError
from matfuse.values import Sparse

BLOCK = 2000  # bytes, so that X is in nine blocks


def operands():
    rng = np.random.default_rng(1)
    ties = rng.integers(-2, 3, (90, 3)).astype(float)
    ties[rng.random(ties.shape) < 0.1] = np.nan
    odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, 1.5, -1.5, 1e308], (700, 1))
    return {
        "X": rng.normal(size=(90, 24)),
        "Q": rng.normal(size=(50, 50)),
        "S": Sparse.from_dense(
            rng.random((90, 70)) * (rng.random((90, 70)) < 0.08) * (rng.random((90, 1)) < 0.7)
        ),
        "U": rng.random((90, 4)),
        "V": rng.random((70, 4)),
        "B": rng.random((70, 20)),  # too large to broadcast
        "A": rng.random((90, 20)),
        "y": rng.normal(size=(90, 1)),
        "v": rng.normal(size=(24, 1)),
        "z": rng.normal(size=(1500, 1)),
        "w": rng.integers(0, 4, (1500, 1)).astype(float),
        "g": rng.integers(1, 6, (90, 1)).astype(float),
        "T": ties,
        "odd": odd,
    }


OPERANDS = operands()

EXPRESSIONS = """
    X * y + t(v) - exp(X); ifelse(X > 0, X, 2); S * 2 + S; S + 1; t(X) * t(y); outer(y, t(v), "<")
    sum(X); min(S); max(X); colSums(X); rowSums(t(X)); colMaxs(S); rowMins(S); mean(X); colMeans(S)
    prod(S); colProds(X); rowProds(t(X)); rowIndexMax(t(X)); rowIndexMin(S); rowcumsum(X); rowVars(S)
    var(S); sd(X); colVars(S); colSds(X); moment(z, 3); cov(z, w); trace(Q); colCountDistinct(T)
    X %*% v; t(X) %*% y; t(X) %*% X; X %*% t(X); Q %*% Q; Q + t(Q); t(S) %*% X; S %*% t(S); S %*% B
    t(X) %*% (y * (X %*% v)); (X - colMeans(X)) / rowSums(X ^ 2); sum(X * X) + colSums(X)
    (S / (U %*% t(V) + 1e-9)) %*% V; t(U) %*% (S * (U %*% t(V))); sum(S * log(U %*% t(V)))
    (S / (A %*% t(B) + 1e-9)) %*% B; t(A) %*% (S * (A %*% t(B))); sum((S != 0) * (S - A %*% t(B)) ^ 2)
    sum((S - U %*% t(V)) ^ 2); rowSums((S - U %*% t(V)) ^ 2); sum((U %*% t(V) - (U + 1e-9) %*% t(V)) ^ 2)
    t(X); t(S); X[5:77, 3:9]; S[40:41,]; S[, 2:60]; X[90, 24]; X[, 2:5] * 2
    cbind(X, S, y); rbind(X, t(v), X); cbind(t(X), t(X)); rbind(t(S), t(S)); cbind(list(X, y))
    rev(X); rev(S); rev(t(X)); roll(X, 13); roll(S, -200); diag(z); diag(Q); lower.tri(target=Q, values=TRUE)
    upper.tri(target=S, diag=TRUE); matrix(X, 40, 54); matrix(S, 2, 3150); matrix(X, 24, 90, byrow=FALSE)
    cumsum(X); cumsum(S); cummin(T); cummax(t(X)); cumprod(X); cumprod(S); cumsumprod(cbind(z, w / 3))
    cumsum(t(z)); cumsum(cbind(Q, Q, Q, Q, Q)); cumprod(odd); cummax(odd)
    median(z); median(z, w); median(w); quantile(z, 0.3); quantile(z, w, 0.99); quantile(z, seq(0, 100) / 100)
    interQuartileMean(z); interQuartileMean(z, w); interQuartileMean(w); quantile(odd, seq(0, 20) / 20)
    interQuartileMean(odd); median(S[, 3])
    order(target=X, by=3); order(target=S, by=2, decreasing=TRUE); order(target=z); order(target=odd)
    order(target=T, by=matrix("2 1", 1, 2), index.return=TRUE); order(target=w, index.return=TRUE)
    order(target=T, by=matrix("3 1", 2, 1), decreasing=TRUE); order(target=t(X), by=80)
    removeEmpty(target=S, margin="rows"); removeEmpty(target=t(S), margin="cols")
    removeEmpty(target=X, margin="rows", select=t(y > 0)); removeEmpty(target=X, margin="cols", select=v > 0)
    removeEmpty(target=X, margin="rows", select=w); removeEmpty(target=X, margin="cols", select=w)
    removeEmpty(target=X * 0, margin="rows"); removeEmpty(target=X * 0, margin="cols", empty.return=FALSE)
    table(g, abs(T[, 1]) + 1); table(seq(1, 1500), w + 1); table(w + 1, 1, z); table(g, t(g), 2, 3, 4)
    table(round(abs(z) * 300) + 1, w + 1, z); table(seq(1, 1500), w + 1, 700, 2); rexpand(target=g, max=5)
    aggregate(target=X, groups=g, fn="sum"); aggregate(target=S[, 1:30], groups=g, fn="max")
    aggregate(target=X, groups=g, fn="mean", ngroups=7); aggregate(target=y, groups=g, fn="variance")
    aggregate(target=y, groups=g, weights=g, fn="centralmoment", order=3)
    aggregate(target=X, groups=g, fn="min")
    unique(round(z * 50)); unique(odd); countDistinct(S); contains(target=X, pattern=X[77,])
    contains(target=S, pattern=7); replace(target=T, pattern=NaN, replacement=9)
"""
STATEMENTS = """
    R = X; R[20:60, 3:22] = A[1:41,]
    R = X; R[90, 1] = 7
    R = S; R[2:71, 5:24] = B
    R = t(X); R[, 30:33] = t(X[1:4,])
    R = matrix(0, 90, 30); R[, 2:25] = X
    R = t(X); R = R[2:20, 11:80]
    n = max(g); R = X[n:(9 * n), 2:n]
    n = max(g); R = X; R[n:(n + 3),] = X[1:4,]; R[g[1, 1], n] = n
    n = max(g); R = matrix(X, 9 * n, 48, byrow=(n < 2))
    R = y; for (i in 1:40) R = rbind(R, y[1:i,])
"""
SOURCES = """
    rand(rows=2500, cols=3, seed=4); rand(rows=1200, cols=40, sparsity=0.02, pdf="normal", seed=5)
    rand(rows=3, cols=2300, seed=6); seq(1, 300, 0.1); seq(2000, 1); matrix(2.5, 100, 30)
"""


def each(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


def read_by(script):
    words = set("".join(c if c.isalnum() else " " for c in script).split())
    return {name: value for name, value in OPERANDS.items() if name in words}


def check(script, cluster, level, **options):
    given = read_by(script)
    want = dml_values(script, given, ["R"], level=0, mode="singlenode")["R"]
    moved = spread(cluster, given, block_size=BLOCK)
    tasks = cluster.metrics.tasks
    with recording_collections() as collected:
        got = dml_values(script, moved, ["R"], level=level, block_size=BLOCK, **options)["R"]
    assert cluster.metrics.tasks > tasks
    assert collected == []
    assert_same_cells(got, want)


SCRIPTS = [f"R = {expression}" for expression in each(EXPRESSIONS)]
SCRIPTS += [line.strip() for line in STATEMENTS.strip().splitlines()]


@pytest.mark.parametrize("script", SCRIPTS)
def test_operator_runs_on_partitions(script):
    with inline_cluster() as cluster:
        check(script, cluster, level=0)


@pytest.mark.parametrize("script", SCRIPTS)
def test_optimised_operator_runs_on_blocks_in_files(script, tmp_path):
    with inline_cluster(tmp_path, memory=0) as cluster:
        check(script, cluster, level=3)


@pytest.mark.parametrize("expression", each(SOURCES))
def test_sources_have_exactly_their_local_values(expression):
    want = dml_values(f"R = {expression}", outputs=["R"], mode="singlenode")["R"]
    with inline_cluster():
        got = dml_values(f"R = {expression}", outputs=["R"], mode="dask", block_size=BLOCK)["R"]
    assert len(got.blocks) > 1
    np.testing.assert_array_equal(cells_of(got), cells_of(want))


def test_two_large_sides_multiply_on_a_grid():
    with inline_cluster() as cluster:
        given = spread(cluster, {"Q": OPERANDS["Q"]}, block_size=BLOCK)
        product = dml_values("R = Q %*% Q", given, ["R"], block_size=BLOCK)["R"]
    assert product.grid.across > 1
    assert max(block.summary.size for block in product.blocks) <= 2 * BLOCK


def test_carries_that_do_not_fit_stay_on_workers():
    X = np.random.default_rng(2).random((200, 120))
    with inline_cluster() as cluster:
        given = spread(cluster, {"X": X}, block_size=BLOCK)
        result = dml_values("R = cumsum(X)", given, ["R"], block_size=BLOCK)["R"]
        assert cluster.metrics.returned <= BLOCK < 8 * 120 * len(given["X"].blocks)
        assert_same_cells(result, X.cumsum(axis=0))


def test_quantiles_take_several_rounds_on_a_long_column(monkeypatch):
    monkeypatch.setattr("matfuse.backends.distributed.forms.quantiles.PIVOTS_IN_A_ROUND", 8)
    for script in ("R = quantile(z, w, seq(0, 1, 0.125))", "R = interQuartileMean(z)", "R = median(z)"):
        with inline_cluster() as cluster:
            check(script, cluster, level=0)
            assert cluster.metrics.returned < 8 * 1500 * 20


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("R = table(g - 1, g)", ArgumentError, "start at 1"),
        ("R = table(round(z * 300), w + 1)", ArgumentError, "start at 1"),
        ("R = median(z, w - 0.5)", ArgumentError, "whole numbers"),
        ("R = median(z, w * 0)", ShapeError, "no values"),
        ("R = quantile(z, 2)", ArgumentError, "from 0 to 1"),
        ("R = X[1:91,]", ShapeError, "outside the 90 rows"),
        ("R = X %*% y", ShapeError, "cannot multiply"),
    ],
)
def test_mistakes_are_refused_as_they_are_locally(script, error, words):
    with inline_cluster() as cluster, pytest.raises(error, match=words) as raised:
        given = spread(cluster, read_by(script), block_size=BLOCK)
        dml_values(f"\n{script}", given, ["R"], level=0, block_size=BLOCK)
    assert raised.value.span.line == 2


def test_another_operator_collects_what_fits_and_otherwise_stops():
    with inline_cluster() as cluster:
        given = spread(cluster, {"Q": OPERANDS["Q"]}, block_size=BLOCK)
        inverse = dml_values("R = inv(Q)", given, ["R"], block_size=BLOCK)["R"]
        assert_same_cells(inverse, np.linalg.inv(OPERANDS["Q"]))
        with pytest.raises(
            LimitError, match=r"`inv` needs about 80 KB of memory, and the budget is 50 KB"
        ) as raised:
            dml_values("n = 1\nR = inv(Q)", given, ["R"], block_size=BLOCK, memory=50_000)
    assert raised.value.span.line == 2
