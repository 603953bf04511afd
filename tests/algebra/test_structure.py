"""Structure that nothing declares is found, used, and never assumed of a matrix that has lost it."""

import numpy as np
import pytest
from optimising import Recorder, assert_same_value, same_at_both_levels
from support import dml_values

from matfuse.ir.text import node_text
from matfuse.ops.library.linalg import factors
from matfuse.ops.library.linalg.dense_choice import dense_method
from matfuse.ops.library.linalg.halves import WEIGHTED_GRAM
from matfuse.values import as_sparse

N = 1000
RANDOM = np.random.default_rng(3)
NOISE = RANDOM.normal(size=(N, N)) / N**0.5 / 4
INPUTS = {
    "A": NOISE + 2 * np.eye(N),
    "P": NOISE + NOISE.T + 2 * np.eye(N),
    "L": np.tril(NOISE) + 2 * np.eye(N),
    "T": np.triu(NOISE) - 2 * np.eye(N),
    "D": np.diag(RANDOM.uniform(1, 2, N)),
    "J": np.eye(N) - 1 / N,
    "S": as_sparse(4 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)),
    "H": RANDOM.normal(size=(200, N)),
    "U": RANDOM.normal(size=(N, 5)),
    "x": RANDOM.normal(size=(N, 1)),
}


@pytest.mark.parametrize(
    ("text", "said", "operator"),
    [
        ("R = A %*% P %*% t(A)", "find that P is symmetric", "SYMMETRIC_PRODUCT"),
        ("R = P %*% t(H) %*% inv(H %*% P %*% t(H)) %*% H %*% P", "find that P is symmetric", "INVERSE_FORM"),
        (
            "R = P[1:500, 501:1000] %*% solve(P[501:1000, 501:1000], P[501:1000, 1:500])",
            "find that P is symmetric",
            "INVERSE_FORM",
        ),
        ("R = A %*% t(L)", "find that L is lower triangular", "TRIANGULAR_PRODUCT"),
        ("R = cholesky(P) %*% A", "skip the zeros of a triangular factor", "TRIANGULAR_PRODUCT"),
        ("R = D %*% A %*% D", "find that D is diagonal", "diag"),
        ("R = J %*% A", "find that J is constant off the diagonal", "colSums"),
        ("R = t(A) %*% diag(x) %*% A", "compute half of a symmetric product", "WEIGHTED_GRAM"),
        ("R = A %*% (t(A) * x)", "compute half of a symmetric product", "WEIGHTED_GRAM"),
        ("R = solve(D + U %*% t(U) / 3, x)", "solve a small system (Woodbury)", "FACTORISE_UPDATE"),
        (
            "R = solve((S - x %*% t(U[, 1]) + 1) / 7, x)",
            "solve a small system (Woodbury)",
            "FACTORISE_UPDATE",
        ),
        ("R = solve(A, x) * det(t(A) / 2) + det(t(A))", "factorise once", "DETERMINANT_OF"),
        ("R = H %*% inv(L %*% t(L)) %*% t(H)", "find that L is lower triangular", "FACTORISE_CHAIN"),
        ("R = inv(L %*% t(L))", "solve with the triangular factors that are given", "INVERSE_OF"),
        (
            "R = solve(t(T) %*% T, U) * det(L %*% t(L) / 4)",
            "find that T is upper triangular",
            "FACTORISE_CHAIN",
        ),
        ("R = solve(t(L) %*% L, U)", "find that L is lower triangular", "FACTORISE_CHAIN"),
        ("R = solve(t(2 * L %*% diag(x) %*% T), U)", "find that T is upper triangular", "FACTORISE_CHAIN"),
        ("R = H %*% inv(L %*% D %*% t(L)) %*% t(H)", "find that D is diagonal", "FACTORISE_CHAIN"),
        (
            "R = solve((L * t(exp(x))) %*% t(L) + U %*% t(U), x)",
            "solve a small system (Woodbury)",
            "FACTORISE_CHAIN",
        ),
        ("R = inv(inv(P) + t(H) %*% H)", "solve a small system (Woodbury)", "FACTORISE_INVERSE"),
        (
            "R = solve(inv(A) / 3 + U %*% t(U), x)",
            "multiply rather than invert an inverse",
            "FACTORISE_UPDATE",
        ),
        ("R = x * det(2 * inv(P))", "multiply rather than invert an inverse", "DETERMINANT_OF"),
        ("R = solve(A, x) + solve(A + U %*% t(U), x)", "solve a small system (Woodbury)", "FACTORISE_UPDATE"),
        ("R = solve(t(H) %*% inv(P[1:200, 1:200]) %*% H + D, x)", "factorise once", "FACTORISE_UPDATE"),
        ("R = solve(D + matrix(0.3, 1000, 1000), x)", "solve a small system (Woodbury)", "FACTORISE_UPDATE"),
        ("R = x * trace(inv(P))", "factorise once", "DIAGONAL_OF_INVERSE"),
        ("R = diag(inv(D + U %*% t(U)))", "solve a small system (Woodbury)", "DIAGONAL_OF_INVERSE"),
        ("R = diag(H %*% inv(A) %*% t(H))", "solve rather than invert", "INVERSE_DIAGONAL"),
    ],
)
def test_structure_is_found_and_used(text, said, operator):
    recorder = same_at_both_levels(text, INPUTS)
    assert said in recorder.rules
    assert operator in recorder.operators


@pytest.mark.parametrize("name", "PLDJ")
def test_a_matrix_that_loses_its_structure_in_a_loop_is_multiplied_in_full(name):
    text = f"""
        R = A * 0
        for (i in 1:4) {{
            R = R + A %*% {name} %*% t(A)
            if (i == 2) {name}[400, 555] = 0.5
        }}"""
    assert any(rule.startswith(f"find that {name} is") for rule in same_at_both_levels(text, INPUTS).rules)


def test_a_loop_factorises_its_matrix_once_and_updates_the_factors():
    text = "R = x; for (i in 1:9) R = solve(A + R %*% t(x) / 9999, R)"
    recorder = same_at_both_levels(text, INPUTS)
    assert "FACTORISE(A)" in map(node_text, recorder.hoisted)
    assert "FACTORISE_UPDATE" in recorder.operators


@pytest.mark.parametrize(
    "text",
    [
        "R = solve(P, x) * det(P / 2) + inv(-P) %*% x + solve(sum(x) * P, x)",
        "R = x; for (i in 1:9) R = solve(P * (1 / i), R)",
    ],
)
def test_the_multiples_of_a_matrix_share_its_factors(text, monkeypatch):
    sides = []
    monkeypatch.setattr(factors, "dense_method", lambda A: sides.append(len(A)) or dense_method(A))
    assert "take a scalar out of a factorisation" in same_at_both_levels(text, INPUTS).rules
    assert sides == [N]


def test_the_default_level_finds_structure_too():
    recorder, text = Recorder(), "R = A %*% P %*% t(A)"
    assert_same_value(*[dml_values(text, INPUTS, ["R"], level, recorder)["R"] for level in (2, 0)])
    assert "find that P is symmetric" in recorder.rules


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("least", [-1, 0.5])
def test_weighted_gram(dtype, order, least):
    random = np.random.default_rng(0)
    X, w = (
        random.normal(size=(2500, 7)).astype(dtype, order),
        random.uniform(least, 1, (2500, 1)).astype(dtype),
    )
    got, weighted = WEIGHTED_GRAM(X, w), X.astype(np.longdouble) * w
    assert (got.dtype, got.shape) == (dtype, (7, 7))
    rounding = len(X) ** 0.5 * np.finfo(dtype).eps * (abs(weighted).T @ abs(X))
    assert (abs(got - weighted.T @ X) <= rounding).all()


def test_a_diagonal_keeps_its_digits_beside_a_far_larger_constant():
    M = np.where(np.eye(N), INPUTS["x"], -1e15)
    same_at_both_levels("Q = M %*% A; R = diag(M %*% D)", INPUTS | {"M": M}, outputs=("Q", "R"))


@pytest.mark.parametrize("step", ["solve(A, R) * 2", "solve(A, t(A) %*% R)", "solve(A, R) * x"])
def test_a_chain_too_long_to_order_exactly_is_still_solved_with_one_factorisation(step):
    operators = same_at_both_levels("R = x\n" + f"R = {step}\n" * 15, INPUTS).operators
    assert "SOLVE_WITH" in operators and not {"solve", "INVERSE_OF"} & set(operators)
