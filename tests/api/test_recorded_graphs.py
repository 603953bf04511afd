"""What the front end hands to the compiler: the algebra and the planner depend on its form."""

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse.compiler.specialise import specialise
from matfuse.frontends.dml import translate
from matfuse.ir import Graph
from matfuse.ir.text import node_text
from matfuse.ops.signature import facts_of

SHAPES = {"X": (50, 40), "Y": (50, 40), "U": (50, 3), "V": (40, 3), "C": (7, 40), "w": (40,), "y": (50,)}
SHAPES |= {"T": (5, 50, 40), "B": (5, 40, 3)}


def specialised(text):
    """The graph of a NumPy expression, and the facts of its variables."""
    names = [name for name in SHAPES if name in compile(text, "", "eval").co_names]
    function = mf.jit(eval(f"lambda {', '.join(names)}: {text}", {"np": np}))
    traced, data = function._prepare(tuple(np.ones(SHAPES[name]) for name in names), {})
    results = traced.results
    known = dict(zip(names, map(facts_of, results.computation.inputs(data))))
    return specialise(Graph.of(results.computation.flat), known), known


def operators(text):
    return [node.op.name for node in specialised(text)[0].nodes if node.inputs]


@pytest.mark.parametrize(
    ("text", "dml"),
    [
        ("(X != 0) * (X - U @ V.T)", "(X != 0.0) * (X - U %*% t(V))"),
        ("((X > 0) & ~(Y > 0) | (X == Y)) * X", "((X > 0.0) & !(Y > 0.0) | (X == Y)) * X"),
        ("(X > 0).T[1:3] @ U", "M = t(X > 0.0); result = M[2:3, ] %*% U"),
        ("np.where(X > 0, Y > 0, X < Y) * Y", "ifelse(X > 0.0, Y > 0.0, X < Y) * Y"),
        ("X / (X > 0).sum(1, keepdims=True)", "X / rowSums(X > 0.0)"),
        ("X.T @ (y * (X @ w))", "t(X) %*% (y * (X %*% w))"),
        ("X * np.exp(X.sum(0) * Y.max(0))", "X * exp(colSums(X) * colMaxs(Y))"),
        ("(X[None, :, None] * Y[:, None]).sum((0, 2, 3))", "rowSums(X * Y)"),
        ("np.einsum('ij,jk->ik', X, V)", "X %*% V"),
        ("np.einsum('ij,ij->i', X, Y)", "rowSums(X * Y)"),
        ("np.tensordot(X, U, (0, 0))", "t(X) %*% U"),
    ],
)
def test_matrices_of_doubles_give_the_graph_that_dml_gives(text, dml):
    ours, known = specialised(text)
    (block,) = translate(dml if "result" in dml else f"result = {dml}", "<test>", inputs=known).body
    assert node_text(ours.outputs["result"]) == node_text(specialise(block.graph, known).outputs["result"])


def test_nearest_centres_need_no_transpose_or_copy_of_the_cube():
    graph, _ = specialised("((X[:, None, :] - C) ** 2).sum(-1).argmin(1)")
    cubes = [node.op.name for node in graph.nodes if node.facts.rank == 3]
    assert cubes == ["reshape", "reshape", "-", "square", "sum[2]"]
    assert graph.outputs["result"].facts.dtype == np.int64
    assert not any(node.op.name.startswith("arg") for node in graph.nodes)


@pytest.mark.parametrize(("points", "centres"), [(20_000, 12), (2000, 300), (500, 2000)])
def test_nearest_centres_are_one_pass(points, centres, rng, peak_bytes):
    X, C = rng.random((points, 16)), rng.random((centres, 16))
    f = mf.jit(lambda X, C: ((X[:, None, :] - C) ** 2).sum(-1).argmin(1))
    with mf.configure(level=3):
        assert str(f.explain(X, C)).partition("plan:")[2].count("fused") == 1
        assert peak_bytes(lambda: f(X, C)) < 8 * len(X) * len(C) / 2
        np.testing.assert_array_equal(f(X, C), f.__wrapped__(X, C), strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T @ V", ["reshape", "%*%", "reshape"]),
        ("T @ B", ["%*%"]),
        ("np.einsum('...ij,...jk', T, B)", ["%*%"]),
        ("np.tensordot(T, X, 2)", ["reshape", "reshape", "%*%"]),
        ("T[2].T @ y", ["slice", "reshape", "t", "%*%"]),
        ("T.transpose(1, 0, 2).sum()", ["sum"]),
    ],
)
def test_contractions_of_tensors_are_matrix_products(text, expected):
    assert operators(text) == expected


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_argmax_is_exact_for_large_ints(storage, width, axis, rng, level):
    K = (2**62 + rng.integers(3, size=(width, width))) * rng.integers(-1, 2, (width, width))
    ours = mf.jit(lambda K: (K.argmax(axis), K.argmin(axis)))(storage(K))
    np.testing.assert_array_equal(ours, (K.argmax(axis), K.argmin(axis)), strict=True)
