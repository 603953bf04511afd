"""Each rewrite that can lose digits, on data for which it would: the long way is taken, and only then."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import precise
import pytest
import scipy.sparse as sp
from optimising import LONG_WAY, Recorder, assert_same_value, same_at_both_levels, through_jit
from random_formulas import in_long_doubles
from support import dml_values

import matfuse as mf
from matfuse.compiler.checked import CheckedStep
from matfuse.ir import Builder, Graph
from matfuse.ops.checks import FactorisationError
from matfuse.ops.core.arithmetic import SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.scan import CUMSUM
from matfuse.ops.library.guards import KEEPS_DIGITS
from matfuse.ops.signature import facts_of
from matfuse.runtime.hot_loops import HotLoop
from matfuse.support import settings
from matfuse.transforms import optimise_block
from matfuse.transforms.algebra.long_way import OPERAND
from matfuse.values import as_dense, as_sparse

N = 300


def large_mean(random, mean):
    X, K = random.normal(size=(N, 60)) + mean, random.normal(size=(N, N))
    S = random.random((N, N)) * (random.random((N, N)) < 0.01)
    S[:, 7] = random.normal(size=N) + mean
    U, V = random.normal(size=(2, N, 3)) + np.array([mean, 0, 0]) ** 0.5
    y = random.normal(size=(N, 1))
    return {
        "X": X,
        "K": K + K.T + mean,
        "S": sp.csr_array(S),
        "U": U,
        "V": V,
        "y": y - y.mean(),
        "m": mean + 0 * y,
    }


J = "(np.diag(m[:, 0] * 0 + 1) - 1 / 300)"
CANCELLING = [
    "(S - S.mean(0)).T @ y",
    "(S - S.mean(0)) @ K[:, :3]",
    "((S - S.mean(0)) ** 2).sum(0)",
    "(S - S.mean(0)).T @ (S - S.mean(0))",
    "(U @ V.T).var()",
    "(U @ V.T - m).sum(1)",
    "((U @ V.T - m) ** 2).sum(0)",
    "(K - U @ V.T) @ (y + 3)",
    f"X.T @ {J} @ X",
    f"{J} @ K @ {J}",
    f"np.trace(K @ {J} @ K @ {J})",
]


def errors(text, operands, exact=None):
    operands = {name: cells for name, cells in operands.items() if name in text}
    function = eval(f"lambda {', '.join(operands)}: {text}", {"np": np})
    (got, rules), (written, _) = through_jit(function, operands), through_jit(function, operands, level=0)
    exact = in_long_doubles(text, operands) if exact is None else exact
    return precise.error_of(got, exact), precise.error_of(written, exact), rules


@pytest.mark.parametrize("mean", [0, 3, 30, 1e3, 1e8])
@pytest.mark.parametrize("text", CANCELLING)
def test_a_large_mean_costs_no_digits(text, mean):
    ours, written, rules = errors(text, large_mean(np.random.default_rng(0), mean))
    assert {"distribute over a sum", "expand a square"} & rules
    assert ours <= 100 * written
    assert mean or LONG_WAY not in rules


@pytest.mark.parametrize("mean", [0, 4, 30, 1e3, 1e6])
@pytest.mark.parametrize(
    "text",
    [
        "(U @ V.T).T @ (U @ V.T)",
        "(U @ V.T) @ (U @ W.T).T",
        "((U @ V.T) * (U @ W.T)).sum()",
        "((U @ V.T) * (U @ W.T)).sum(0)",
        "np.trace((U @ V.T) @ (W @ U.T))",
    ],
)
def test_two_products_that_cancel_within_are_not_both_taken_apart(text, mean):
    U, V, W = np.random.default_rng(0).normal(size=(3, N, 3))
    U[:, 0], U[:, 1] = 1, U[:, 1] + mean  # an intercept takes the mean off again
    V[:, 0], W[:, 0] = V[:, 0] - mean * V[:, 1], W[:, 0] - mean * W[:, 1]
    ours, written, rules = errors(text, {"U": U, "V": V, "W": W})
    # As written, a fused multiply-add may by luck spare the one rounding of `mean` that any other order has.
    assert ours <= max(100 * written, mean * np.finfo(float).eps)
    assert "reorder products and sums" in rules and (LONG_WAY in rules) == (mean > 10)


@pytest.mark.parametrize("condition", [3, 30, 300, 1e5])
@pytest.mark.parametrize(
    "text",
    [
        "(A @ X) @ (A @ X).T",
        "A @ X @ X.T @ A.T",
        "np.linalg.solve(L, X) @ np.linalg.solve(L, X).T",
        "np.linalg.inv(L) @ X @ X.T @ np.linalg.inv(L.T)",
        "np.diag(A @ X @ X.T @ A.T)",
    ],
)
def test_whitening_on_both_sides_does_not_square_the_condition_number(text, condition):
    random = np.random.default_rng(0)
    L = precise.general(random, 110, condition)
    ours, written, rules = errors(
        text, {"L": L, "A": np.linalg.inv(L), "X": L @ random.normal(size=(110, 2500))}
    )
    assert ours <= 100 * written
    assert "check the accuracy at run time" in rules
    assert condition == 30 or (LONG_WAY in rules) == (condition > 3)


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-5])
@pytest.mark.parametrize(
    "text", ["(B.T @ X) @ (B.T @ X).T", "np.linalg.solve(L, X) @ np.linalg.solve(L, X).T"]
)
def test_one_weak_direction_is_enough_to_go_the_long_way(text, noise):
    X = np.random.default_rng(0).normal(size=(110, 4000))
    X[-1] = X[0] + noise * X[-1]
    L = np.linalg.cholesky(X @ X.T)
    ours, written, rules = errors(text, {"X": X, "L": L, "B": np.linalg.inv(L.T)})
    assert ours <= 100 * written
    assert "check the accuracy at run time" in rules and (LONG_WAY in rules) == (noise < 1)


def test_a_sandwich_of_correlated_columns_need_not_go_the_long_way():
    random = np.random.default_rng(0)
    text = "np.linalg.inv(T.T @ T) @ (T * w).T @ (T * w) @ np.linalg.inv(T.T @ T)"
    ours, written, rules = errors(
        text, {"T": random.random((3000, 120)) + 1, "w": random.normal(size=(3000, 1))}
    )
    assert ours <= 100 * written
    assert "check the accuracy at run time" in rules and LONG_WAY not in rules


@pytest.mark.parametrize("missing", [0, -99999, 1e30])
@pytest.mark.parametrize(
    "text",
    ["rowSums((1 - S) * G)", "(G * (1 - S)) %*% v", "colSums(t(1 - S) * t(G))", "(t(G) * t(1 - S)) %*% v"],
)
def test_a_mask_that_leaves_out_huge_cells_costs_no_digits(text, missing):
    random, recorder = np.random.default_rng(0), Recorder()
    is_missing = random.random((1500, 1500)) < 0.001
    G, v = np.where(is_missing, missing, random.normal(size=is_missing.shape)), random.random((1500, 1))
    inputs = {"S": as_sparse(1.0 * is_missing), "G": G, "v": v}
    ours, written = (dml_values(f"R = {text}", inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert precise.error_of(ours, written) < 1e-14
    assert "distribute over a sum" in recorder.rules and (LONG_WAY in recorder.rules) == bool(missing)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_exact_differences_of_one_column_of_timestamps_are_not_regrouped(storage):
    random, D = np.random.default_rng(0), sp.csr_array(np.diff(np.eye(1500), axis=0))
    X = random.normal(size=(1500, 900)) * (random.random((1500, 900)) < 0.05)
    X[:, 0] = 1.7e9 + np.arange(1500)
    y = random.normal(size=900)
    exact = in_long_doubles("np.diff(X, axis=0) @ y", {"X": X, "y": y})
    ours, written, rules = errors("D @ X @ y", {"D": D, "X": storage(X), "y": y}, exact)
    assert ours <= 100 * written and LONG_WAY in rules


@pytest.mark.parametrize("mean", [0, 5, 20, 1e8])
@pytest.mark.parametrize(
    ("text", "by_differences"),  # a product of two matrices of long doubles takes seconds
    [
        ("D @ X @ y", "E @ y"),
        ("(X.T @ D.T).sum(0)", "E.sum(1)"),
        ("(D @ X) @ (D @ X).T @ y[1:]", "E @ (y[1:] @ E)"),
    ],
)
def test_exact_differences_of_a_large_mean_are_not_regrouped(text, by_differences, mean):
    random, D = np.random.default_rng(0), sp.csr_array(np.diff(np.eye(900), axis=0))
    operands = {"D": D, "X": random.normal(size=(900, 900)) + mean, "y": random.normal(size=900)}
    exact = in_long_doubles(by_differences.replace("E", "np.diff(X, axis=0)"), operands)
    ours, written, rules = errors(text, operands, exact)
    assert ours <= 100 * written
    assert "check the accuracy at run time" in rules and (LONG_WAY in rules) == (mean > 5)


def test_a_long_way_within_a_long_way_keeps_all_its_operands():
    """The inner one numbers its operands, among which are the numbered operands of the outer."""
    values = large_mean(np.random.default_rng(0), 1e8)
    S, m, y = as_sparse(values["S"].toarray()), values["S"].mean(0)[None], values["y"]
    for names in permutations([f"{OPERAND}{place}" for place in range(3)]):
        build = Builder()
        nodes = [build.variable(name, facts_of(value)) for name, value in zip(names, (S, m, y))]
        product = build.add(MATMUL, build.add(SUBTRACT, *nodes[:2]), build.add(CUMSUM, nodes[2]))
        with settings.use(replace(settings.current(), level=3)):
            node = optimise_block(build.finish({"R": product})).graph.outputs["R"]
        assert len(node.op.names) == len(Graph.of(node.op.long_way).variables) == 3


@pytest.mark.parametrize("size", [1, 1e9])
@pytest.mark.parametrize("cells", [1, 40])
@pytest.mark.parametrize(
    "text",
    [
        "(Q - S) @ y",
        "(2 * S - Q - S + 1) @ y",
        "(Q - S - U @ V.T) @ V",
        "(K - S - U @ V.T) @ V",
        "((K - S) * (U @ V.T)).sum()",
        "(Q.T - S.T - U @ V.T).sum(0)",
        "(L - np.diag(d) - U @ V.T) @ y",
    ],
)
def test_outliers_that_a_sparse_matrix_takes_off_cost_no_digits(text, cells, size):
    random, side = np.random.default_rng(0), 600
    noise, S, d = random.normal(size=(side, side)), np.zeros((side, side)), np.zeros(side)
    S.flat[random.choice(S.size, cells)], d[:cells] = size * random.uniform(1, 2, (2, cells))
    U, V = random.normal(size=(2, side, 3))
    Q = sp.csr_array(S + noise * (random.random(S.shape) < 0.01))
    operands = {"S": sp.csr_array(S), "Q": Q, "K": noise + S, "L": noise + np.diag(d), "U": U, "V": V}
    ours, written, rules = errors(text, operands | {"y": noise[:, :1]} | ({"d": d} if "L" in text else {}))
    assert ours <= 100 * written
    assert "distribute over a sum" in rules and (LONG_WAY in rules) == (size > 1)


@pytest.mark.parametrize("change", [1, 1e-9])
def test_sparse_matrices_that_are_nearly_equal_cost_no_digits(change):
    random = np.random.default_rng(0)
    Q = sp.random_array((1500, 1500), density=0.002, format="csr", rng=random)
    S = sp.csr_array((Q.data + change * random.normal(size=Q.nnz), Q.indices, Q.indptr), Q.shape)
    ours, written, rules = errors(
        "(Q - S + c) @ y",
        {"Q": Q, "S": S, "y": random.normal(size=1500), "c": change / 1e3 * np.ones((1, 1))},
    )
    assert ours <= 100 * written
    assert "distribute over a sum" in rules and (LONG_WAY in rules) == (change < 1)


@pytest.mark.parametrize("mean", [2, 1e8])
@pytest.mark.parametrize(
    "text",
    [
        "colSums(P * (S - (c + i)))",
        "(P * (S - m - i)) %*% V",
        "(M * (X - (m + i))) %*% V",
        "t(M) %*% (w * (y - c - i))",
        "t(w) %*% (Y - c - i)",
        "sum(w * (y - (c + i)))",
    ],
)
def test_a_mask_that_keeps_only_cells_near_a_large_mean_costs_no_digits(text, mean, interpreted):
    random, side = np.random.default_rng(0), 900
    cells, chance = random.normal(size=(side, side)) + mean, random.random((side, side))
    P, M = 1.0 * (chance < 0.02), 1.0 * (chance < 0.4)
    inputs = {"P": as_sparse(P), "S": as_sparse(P * cells), "M": M, "X": M * cells, "w": M[:, :1].copy()}
    inputs |= {"Y": inputs["w"] * cells, "y": inputs["w"] * cells[:, :1], "V": chance[:, :3].copy()}
    inputs |= {"c": mean + 0.5, "m": mean + chance[:, 1:2]}
    text, recorder = f"R = 0; for (i in 1:20) R = R + sqrt(abs({text}))", Recorder()
    ours, written = (as_dense(dml_values(text, inputs, ["R"], level, recorder)["R"]) for level in (3, 0))
    assert precise.error_of(ours, written) < 1e-12
    assert "distribute over a sum" in recorder.rules and (LONG_WAY in recorder.rules) == (mean > 2)


@pytest.mark.parametrize("mean", [0, 3, 10, 20])
@pytest.mark.parametrize("shape", [(8, 8), (16, 500)])
def test_cells_that_cancel_by_chance_seldom_fail_a_check(shape, mean):
    samples = np.random.default_rng(0).normal(size=(500, *shape)) + mean
    assert sum(not KEEPS_DIGITS(30.0, True, "+-", cells, mean + 0.1) for cells in samples) <= 2


@pytest.mark.parametrize("stored", [1, 2, 3])
def test_the_only_stored_cells_of_a_sample_must_not_all_cancel(stored):
    cells = np.zeros((3, 5))
    cells[0, :stored] = 1e6 + np.arange(1, stored + 1)
    assert KEEPS_DIGITS(30.0, True, "+-", cells, 9e5) and not KEEPS_DIGITS(30.0, True, "+-", cells, 1e6)


def test_only_the_doubtful_cells_of_a_vector_are_computed_again(monkeypatch):
    random, counts, mended = np.random.default_rng(0), [], CheckedStep._mended
    monkeypatch.setattr(CheckedStep, "_mended", lambda *given: counts.append(len(given[2])) or mended(*given))
    S = random.random((N, N)) * (random.random((N, N)) < 0.02)
    S[[5, 77, 200]] = S[5] * (1 + 1e-9 * random.random((3, N)))
    for text, operands in [
        ("((S - c) ** 2).sum(1)", {"S": sp.csr_array(S), "c": S[5:6] * (1 + 1e-9)}),
        ("((S - c) ** 2).sum(0)", {"S": sp.csr_array(S.T), "c": S[5:6].T * (1 + 1e-9)}),
    ]:
        got, _ = through_jit(eval(f"lambda S, c: {text}"), operands)
        np.testing.assert_allclose(got, in_long_doubles(text, operands).astype(float), rtol=1e-13)
    assert counts == [3, 3]


CONJUGATE_GRADIENTS = """
w = matrix(0, ncol(X), 1); r = b; p = r; size = sum(r ^ 2)
for (i in 1:400) if (size > 1e-60) {{
    q = {}
    step = size / sum(p * q)
    w = w + step * p; r = r - step * q
    p = r + p * (sum(r ^ 2) / size); size = sum(r ^ 2)
}}
"""
GRAMS = {
    "t(X) %*% (X %*% p)": "X.T @ X",
    "t(t(p) %*% t(X) %*% X)": "X.T @ X",
    "T %*% (t(T) %*% p)": "X.T @ X",
    "t(X) %*% (v * (X %*% p))": "X.T @ (v * X)",
    "t(X / v) %*% (X %*% p)": "X.T @ (X / v)",
    "t(S) %*% (S %*% p)": "X.T @ X",
    "t(X) %*% (X %*% p) / 7 + t(Z) %*% (Z %*% p)": "X.T @ X / 7 + Z.T @ Z",
    "d * (t(X) %*% (X %*% (d * p)))": "d * (X.T @ X) * d.T",
}


def iterated(text, exact, condition):
    """The errors of a solution by conjugate gradients, rewritten and as written, and what was done."""
    random, recorder = np.random.default_rng(0), Recorder()
    mixing = precise.general(random, 8, condition)
    X, Z = (np.linalg.qr(random.normal(size=(20000, 8)))[0] @ mixing for _ in range(2))
    v, d = random.uniform(1, 2, (len(X), 1)), random.uniform(1, 2, (8, 1))
    inputs = {"X": X, "Z": Z, "T": X.T.copy(), "S": as_sparse(X), "v": v, "d": d}
    G = in_long_doubles(exact, {"X": X, "Z": Z, "v": v, "d": d})
    inputs["b"] = (G @ random.normal(size=(8, 1))).astype(float)
    solution, script = precise.eliminated(G, inputs["b"])[0], CONJUGATE_GRADIENTS.format(text)
    ours = dml_values(script, inputs, ["w"], level=3, observer=recorder)["w"]
    written = dml_values(script, inputs, ["w"], level=0)["w"]
    return precise.error_of(ours, solution), precise.error_of(written, solution), recorder


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(HotLoop, "offer", lambda hot, variables, trips, values, done=0: done)


@pytest.mark.parametrize("condition", [3, 1e3, 1e5])
@pytest.mark.parametrize("text", GRAMS)
def test_a_hoisted_gram_matrix_is_accurate_at_any_condition(text, condition, interpreted):
    ours, written, recorder = iterated(text, GRAMS[text], condition)
    assert ours <= 100 * written
    assert "keep a Gram matrix for the whole loop" in recorder.rules and LONG_WAY not in recorder.rules


@pytest.mark.parametrize(
    "p",
    ["seq(1, 20) == i %% 20 + 1", "(seq(1, 20) == i %% 20 + 1) * 0.3", "round(i * sign(seq(1, 20) - 10.5))"],
)
def test_a_gram_matrix_of_dependent_columns_keeps_exact_zeros(p, interpreted):
    a, b = np.random.default_rng(0).integers([[10], [2]], size=(2, 20000))
    X = np.hstack([np.eye(10)[a], np.eye(10)[(a + b) % 10]])
    text = f"R = 0; for (i in 1:200) R = R + sum(t(X) %*% (X %*% ({p})) != 0)"
    assert "keep a Gram matrix for the whole loop" in same_at_both_levels(text, {"X": X}).rules


def test_weights_that_cancel_on_the_diagonal_cost_a_gram_matrix_no_digits(interpreted):
    random, recorder = np.random.default_rng(0), Recorder()
    X = np.hstack([np.ones((20000, 1)), random.normal(size=(20000, 7))])
    y, p = X[:, 1:2] ** 2 + X[:, 2:3], random.normal(size=(8, 1))
    inputs = {"X": X, "w": y - y.mean(), "p": p}
    text = "R = p; for (i in 1:200) R = t(X) %*% (w * (X %*% abs(p * i)))"
    exact = in_long_doubles("X.T @ (w * (X @ abs(p * 200)))", inputs)
    ours, written = (dml_values(text, inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert precise.error_of(ours, exact) <= 100 * precise.error_of(written, exact)
    assert "keep a Gram matrix for the whole loop" in recorder.rules


@pytest.mark.parametrize("condition", [3, 30, 1e3, 1e5])
def test_the_gram_matrix_of_a_computed_one_must_be_well_conditioned(condition, interpreted):
    ours, written, recorder = iterated("t(X + Z) %*% ((X + Z) %*% p)", "(X + Z).T @ (X + Z)", condition)
    assert ours <= 100 * written
    assert "keep a Gram matrix for the whole loop" in recorder.rules
    assert (LONG_WAY in recorder.rules) == (condition > 100)


SOLVING = {  # each also in terms of the inverse and the pivots
    "np.linalg.inv(A) @ B": "I @ B",
    "B.T @ np.linalg.inv(A) @ B": "B.T @ I @ B",
    "np.diag(B.T @ np.linalg.solve(A, B))": "np.diag(B.T @ I @ B)",
    "np.linalg.solve(A.T, np.linalg.solve(A, B))": "I.T @ (I @ B)",
    "np.trace(np.linalg.inv(A) @ B @ B.T)": "np.trace(I @ B @ B.T)",
    "np.linalg.slogdet(A)[1]": "np.log(abs(pivots)).sum()",
    "np.linalg.inv(A).sum(0)": "I.sum(0)",
}
KINDS = [precise.general, precise.symmetric, precise.indefinite, precise.nearly_symmetric, precise.lower]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("condition", [1e6, 1e12])
def test_an_inverse_that_is_applied_is_as_accurate_as_one_that_is_formed(kind, condition):
    random = np.random.default_rng(0)
    operands = {"A": kind(random, 260, condition), "B": random.normal(size=(260, 4))}
    inverse, pivots = precise.eliminated(operands["A"], np.eye(260))
    known = {"I": inverse, "pivots": pivots}
    for text, exact in SOLVING.items():
        ours, written, rules = errors(text, operands, in_long_doubles(exact, operands | known))
        assert "factorise once" in rules
        assert ours <= 100 * written, text


@pytest.mark.parametrize("condition", [10, 1e4, 1e6])
def test_a_given_triangular_factor_is_as_accurate_as_its_product(condition):
    random = np.random.default_rng(0)
    L = np.linalg.cholesky(precise.symmetric(random, 400, condition**2)) * random.choice([-1, 1], 400)
    B, long = random.normal(size=(400, 4)), L.astype(np.longdouble)
    solved, pivots = precise.eliminated(long @ long.T, B.astype(np.longdouble))
    for text, exact in [
        ("np.linalg.solve(L @ L.T, B)", solved),
        ("B.T @ np.linalg.inv(L @ L.T) @ B", B.T @ solved),
        ("np.linalg.slogdet(L @ L.T)[1]", np.log(abs(pivots)).sum()),
    ]:
        ours, written, rules = errors(text, {"L": L, "B": B}, exact)
        assert "solve with the triangular factors that are given" in rules
        assert ours <= 100 * written, text


@pytest.mark.parametrize("pivot", [0, 1e-12])
def test_a_singular_product_of_triangular_factors_raises(pivot):
    L = np.tril(np.random.default_rng(0).normal(size=(400, 400))) / 80 + np.eye(400)
    L[0, 0], L[1, 1] = 1, pivot
    with mf.configure(level=3), pytest.raises(np.linalg.LinAlgError, match="singular"):
        mf.jit(lambda L: np.linalg.inv(L @ L.T) @ L[:, :2])(L)


@pytest.mark.parametrize("ridge", [1, 1e-4, 1e-8, 1e-11])
def test_a_small_system_is_as_accurate_as_the_large_one(ridge):
    random = np.random.default_rng(0)
    operands = {
        "X": random.normal(size=(20, 200)) / 10,
        "y": random.normal(size=20),
        "d": np.full(200, ridge),
    }
    ours, written, rules = errors("np.linalg.inv(X.T @ X + np.diag(d)) @ X.T @ y", operands)
    assert "solve a small system (Woodbury)" in rules
    assert ours <= 100 * written


@pytest.mark.parametrize("mean", [0, 1e7])
@pytest.mark.parametrize(
    ("base", "is_kept_whole"),
    [
        ("K - m", True),
        ("(K - c) / 3 + diag(o)", True),
        ("K - m * sign(i)", False),
        ("(K - c * sign(i)) / 3", False),
        ("K - o %*% c", False),
    ],
)
def test_an_update_that_takes_off_a_large_mean_costs_no_digits(base, is_kept_whole, mean, interpreted):
    random, recorder = np.random.default_rng(0), Recorder()
    K, U = random.normal(size=(N, N)) / 80 + np.eye(N) + mean, random.normal(size=(N, 3)) / 20
    inputs = {"K": K, "U": U, "m": mean + 0.001, "c": K[:1] / 9 + mean * 8 / 9, "o": np.ones((N, 1))}
    text = f"R = o; for (i in 1:30) R = R + solve({base} + U %*% t(U) * i, o)"
    ours, written = (dml_values(text, inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert precise.error_of(ours, written) < 1e-12
    assert "solve a small system (Woodbury)" in recorder.rules
    assert (LONG_WAY in recorder.rules) == (mean > 0 and not is_kept_whole)


@pytest.mark.parametrize(
    "text",
    [
        *[text for text in SOLVING if "det" not in text],
        "np.linalg.inv(np.diag(A[0] * 0) + B @ B.T) @ B",
        "np.linalg.inv(A) @ (A @ B)",  # which has solutions
    ],
)
@pytest.mark.parametrize("side", [90, 150])
def test_a_singular_matrix_raises_what_it_does_as_written(text, side):
    random, messages = np.random.default_rng(0), []
    half, B = random.normal(size=(side, 60)), random.normal(size=(side, 4))
    for level in (0, 3):
        with mf.configure(level=level), pytest.raises(np.linalg.LinAlgError) as caught:
            mf.jit(eval(f"lambda A, B: {text}", {"np": np}))(half @ half.T, B)
        messages.append(caught.value.message)
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("x = solve(A, b)\nR = sum(x)", 1),
        ("P = inv(A)\nR = t(b) %*% P %*% b * 2", 1),
        ("D = diag(A[, 1] * 0)\nP = inv(D)\nR = P %*% A %*% b", 2),
        ("R = b; for (i in 1:50) {\nx = solve(A, R)\nprint(i)\nR = x * 3 / 2 + 1 }", 2),
    ],
)
def test_a_singular_matrix_is_reported_where_it_is_solved_with(text, line, interpreted, capsys):
    A = np.random.default_rng(0).random((N, N))
    A[1] = A[0]
    with pytest.raises(FactorisationError) as caught:
        dml_values(text, {"A": A, "b": A[:1].T.copy()}, ["R"], level=3)
    assert caught.value.span.line == line and not capsys.readouterr().out


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("text", [text for text in CANCELLING if "S" not in text])
def test_a_cell_that_is_not_finite_spoils_the_same_cells(text, odd):
    operands = large_mean(np.random.default_rng(0), 0)
    for name in "XKU":
        operands[name][3, 1] = odd
    function = eval(f"lambda {', '.join(operands)}: {text}", {"np": np})
    with np.errstate(all="ignore"):
        want = function(**operands)
    got, _ = through_jit(function, operands)
    np.testing.assert_allclose(*[np.where(np.isfinite(x), x, np.nan) for x in (got, want)], atol=1e-9)
    assert not np.isfinite(want).all()


@pytest.mark.parametrize("spread", ["var", "rowVars", "colSds"])
def test_equal_cells_of_a_product_have_no_spread_at_all(spread):
    inputs, recorder = {"U": np.full((700, 2), 0.1), "V": np.full((900, 2), 0.7)}, Recorder()
    assert not np.any(dml_values(f"R = {spread}(U %*% t(V))", inputs, ["R"], 3, recorder)["R"])
    assert LONG_WAY in recorder.rules


@pytest.mark.parametrize("divisor", [2.0, 0.0])
@pytest.mark.parametrize(
    "text",
    [
        "(diag(v) / t(d)) %*% A",
        "rowSums(diag(v) / t(d))",
        "(D / t(d)) %*% A %*% A",
        "trace(abs(diag(v) / s) %*% A)",
        "inv(2 * (diag(v) / s)) %*% A",
    ],
)
def test_the_zeros_of_a_diagonal_matrix_meet_their_divisor(text, divisor):
    v, d = np.random.default_rng(0).uniform(1, 2, (2, N, 1))
    d[3] = divisor
    inputs, recorder = {"v": v, "d": d, "D": np.diag(v[:, 0]), "A": v + v.T, "s": divisor}, Recorder()
    ours, written = (dml_values(f"R = {text}", inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert_same_value(ours, written)
    assert "check the accuracy at run time" in recorder.rules
    assert (LONG_WAY in recorder.rules) == (divisor == 0)


@pytest.mark.parametrize("divisor", [2.0, 0.0, np.nan])
@pytest.mark.parametrize("base", ["diag(v) / s", "diag(v) / t(d)"])
def test_the_zeros_of_an_updated_matrix_meet_their_divisor(base, divisor):
    v, d = np.random.default_rng(0).uniform(1, 2, (2, N, 1))
    d[3] = divisor
    inputs, recorder = {"v": v, "d": d, "s": divisor}, Recorder()
    text = f"R = solve({base} + v %*% t(v), v)"
    ours, written = (dml_values(text, inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert_same_value(ours, written)
    assert "solve a small system (Woodbury)" in recorder.rules and np.isnan(ours).all() == (divisor != 2)


@pytest.mark.parametrize(("cell", "sign"), [(2.0, 1), (2.0, -1), (-2.0, 1), (0.0, 1), (np.nan, 1)])
@pytest.mark.parametrize("divisor", ["sqrt(v %*% t(d))", "t(d %*% t(v) / 3)"])
def test_an_outer_product_that_divides_gives_what_it_does_as_written(divisor, cell, sign):
    random = np.random.default_rng(0)
    v, d = random.uniform(1, 2, (2, N, 1))
    d[3] = cell
    inputs = {"v": sign * v, "d": sign * d, "S": as_sparse(1.0 * (random.random((N, N)) < 0.01))}
    text, recorder = f"R = ((S - 1) / {divisor}) %*% v", Recorder()
    ours, written = (dml_values(text, inputs, ["R"], level, recorder)["R"] for level in (3, 0))
    assert_same_value(ours, written)
    is_sound = cell > 0 < sign if "sqrt" in divisor else abs(cell) > 0
    assert "distribute over a sum" in recorder.rules and (LONG_WAY in recorder.rules) != is_sound


@pytest.mark.parametrize(
    "divisor",
    [
        "v %*% t(d) * 2 + v %*% t(d)",
        "v %*% t(d) %*% diag(v)",
        "v %*% t(d) %*% A",
        "t(A %*% (v %*% t(d)))",
        "solve(A + 1000 * diag(v), v %*% t(d))",
    ],
)
@pytest.mark.parametrize("text", ["(v %*% t(v) / E) %*% d", "((S - E) / E) %*% v", "sum((S - E) ^ 2 / E)"])
def test_a_divisor_that_only_the_search_has_made_an_outer_product(text, divisor):
    random = np.random.default_rng(0)
    (v, d), A = random.uniform(1, 2, (2, 1200, 1)), random.random((1200, 1200))
    same_at_both_levels(
        f"E = {divisor}; R = {text}", {"v": v, "d": d, "A": A, "S": as_sparse(A * (A < 0.01))}
    )


@pytest.mark.parametrize("mean", [0, 1e9])
@pytest.mark.parametrize(
    "text", ["(S - o @ m) @ y", "(S - np.outer(o, m)).T @ y", "(S.T - (o @ m).T) @ y", "(S - G @ M).T @ y"]
)
def test_a_product_that_repeats_a_large_mean_costs_no_digits(text, mean):
    operands = large_mean(np.random.default_rng(0), mean)
    S, groups = operands["S"].toarray(), np.eye(30)[np.arange(N) % 30]
    operands |= {
        "o": np.ones((N, 1)),
        "m": S.mean(0)[None],
        "G": sp.csr_array(groups),
        "M": groups.T @ S / 10,
    }
    ours, written, rules = errors(text, operands)
    assert "distribute over a sum" in rules
    assert ours <= 100 * written
    assert (LONG_WAY in rules) == bool(mean)


@pytest.mark.parametrize("shift", [0, 1e8])
@pytest.mark.parametrize("text", ["({}) @ x", "x.T @ ({})", "({}).T @ x", "(2 * np.kron(A, I) + ({})) @ x"])
def test_a_shift_that_kronecker_products_share_costs_no_digits(text, shift):
    random, I = np.random.default_rng(0), np.eye(30)
    A, B, C = random.normal(size=(3, 30, 30))
    operands = {"A": A, "B": B + shift * I, "C": C + shift * I, "I": I, "x": random.normal(size=(900, 1))}
    ours, written, rules = errors(text.format("np.kron(I, B) - np.kron(C, I)"), operands)
    assert "kronecker_applied" in rules
    assert ours <= 100 * written
    assert (LONG_WAY in rules) == bool(shift)


def test_a_null_vector_does_not_have_a_sum_of_kronecker_products_formed():
    A = np.random.default_rng(0).normal(size=(700, 700))  # their sum would take 2 TB
    operands = {"A": A, "I": np.eye(700), "x": (A @ A).reshape(-1, 1)}
    got, rules = through_jit(lambda A, I, x: (np.kron(A, I) - np.kron(I, A.T)) @ x, operands)
    assert abs(got).max() < 1e-9
    assert LONG_WAY in rules


@pytest.mark.parametrize(
    "text", ["(S - 1) * 1e15 + (S + 2) * v", "t(t(S) - 1) * 1e15 + U %*% t(U * v) + U %*% t(U)"]
)
def test_a_mask_leaves_the_digits_of_the_cells_that_it_keeps(text):
    random = np.random.default_rng(0)
    S = as_sparse(1.0 * (random.random((1500, 1500)) < 0.01))
    same_at_both_levels(
        f"R = exp({text})", {"S": S, "U": random.random((1500, 3)), "v": random.random((1500, 1))}
    )
