"""The forms `grad`, `valueAndGrad` and `hvp`. Their rules are checked in test_rules.py."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import matfuse as mf
from matfuse.runtime.gradients.calls import DerivativeRunner

LOSS = """
loss = function(matrix[double] W, matrix[double] X, double rate = 2, int power = 3)
  return (double l, string note) {
  l = sum(X * W ^ power) * rate
  note = "done"
}
"""
W, X = np.array([[1.0, 0], [3, 4]]), np.array([[2.0, 5], [0, 1]])


def values(text, *outputs, **inputs):
    found = mf.run(LOSS + text, inputs={"W": W, "X": X} | inputs, outputs=list(outputs))
    return [found[name] for name in outputs]


@pytest.fixture
def recordings(monkeypatch):
    seen, recorded = [], DerivativeRunner._recorded
    monkeypatch.setattr(DerivativeRunner, "_recorded", lambda *given: seen.append(1) or recorded(*given))
    return seen


def test_the_three_forms(level):
    text = """
    a = grad(loss(W, X))
    [l, b, c, note] = valueAndGrad(loss(X=X, W=W, rate=1), "X", "rate")
    d = hvp(loss(W, X), X)
    [e, f] = hvp(loss(W, X, 1), "W", 0 * W, "rate", 1)
    """
    a, l, b, c, note, d, e, f = values(text, "a", "l", "b", "c", "note", "d", "e", "f")
    assert (l, c, note, f) == (66, 66, "done", 0)
    assert_allclose([a, b, d, e], [6 * X * W**2, W**3, 12 * X * W * X, 3 * X * W**2])


def test_storage_does_not_decide_which_cells_have_a_gradient():
    S = sp.random_array((60, 50), density=0.05, format="csr", rng=0)
    text = """
    f = function(matrix[double] S) return (double l) { l = sum(exp(S)) }
    a = grad(f(S)); b = grad(f(S), nonZeros="S")
    """
    for given in (S, S.toarray()):
        a, b = [each.toarray() if sp.issparse(each) else each for each in values(text, "a", "b", S=given)]
        assert_allclose([a, b], [np.exp(S.toarray()), np.exp(S.toarray()) * (S != 0).toarray()])


def test_a_list_has_a_list_for_its_gradient():
    text = """
    f = function(list[unknown] model) return (double l) {
      inner = as.list(model["inner"])
      l = sum(as.matrix(model["W"]) ^ 2) * as.scalar(inner[1])
    }
    G = grad(f(list(W=W, inner=list(0.5, X))))
    H = hvp(f(list(W=W, inner=list(0.5, X))), list(W=X, inner=list(0, X)))
    """
    G, H = values(text, "G", "H")
    assert list(G) == ["W", "inner"] and G["inner"][0] == 26
    assert_allclose([G["W"], G["inner"][1], H["W"]], [W, 0 * X, X])


def test_one_recording_serves_a_loop_over_batches(recordings):
    text = """
    f = function(matrix[double] w, matrix[double] X, int first, double penalty) return (double l) {
      l = sum(X[first:(first + 1), ] %*% w)
      if (penalty > 0) l = l + penalty * sum(w ^ 2)
    }
    w = matrix(1, 3, 1); total = 0 * w
    for (i in 1:19) total = total + grad(f(w, D, i, i / 100))
    """
    D = np.arange(60.0).reshape(20, 3)
    assert_allclose(values(text, "total", D=D)[0].ravel(), D[1:].sum(0) + D[:-1].sum(0) + 3.8)
    assert len(recordings) == 2  # before `first` was seen to change, and after


def test_an_option_that_is_computed_chooses_the_rule():
    text = """
    f = function(matrix[double] X, int epoch) return (double l) {
      one = matrix(1, 1, 1); mode = ifelse(epoch <= 1, "train", "test")
      [Y, a, b, c, d] = batch_norm2d(X, one, 0 * one, 0 * one, one, mode, 0.0, 0.9)
      Z = removeEmpty(target=X, margin=ifelse(epoch <= 1, "rows", "cols"), select=matrix("1 0", 2, 1))
      l = sum(Y) + sum(Z)
    }
    R = matrix(0, 0, 2)
    for (epoch in 1:2) R = rbind(R, grad(f(W, epoch)))
    """
    assert_allclose(values(text, "R")[0], [[1, 1], [0, 0], [2, 1], [2, 1]], atol=1e-12)


def test_a_gradient_cannot_be_lost_in_a_file(tmp_path):
    text = function_of("write(W, FILE); l = sum(read(FILE))".replace("FILE", f'"{tmp_path}/W"'))
    with pytest.raises(mf.Error, match="a `read` after a `write`"):
        values(text, "R")


def test_effects_happen_once_a_call_and_a_draw_is_the_same_both_ways(capsys):
    text = """
    f = function(matrix[double] W) return (double l, matrix[double] mask) {
      mask = rand(rows=nrow(W), cols=ncol(W))
      l = sum(mask * W)
      print("sum " + sum(W))
    }
    same = TRUE; last = W
    for (i in 1:3) {
      [dW, mask] = grad(f(W * i))
      same = same & max(abs(dW - mask)) == 0 & sum(mask != last) > 0; last = mask
    }
    """
    assert values(text, "same") == [True]
    assert capsys.readouterr().out == "sum 8.0\nsum 16.0\nsum 24.0\n"


def test_in_a_parfor_and_in_a_hot_loop(level):
    text = """
    R = matrix(0, 4, 1)
    parfor (i in 1:4) R[i, 1] = grad(loss(W * i, X, 1.0), "rate")
    f = function(double x) return (double y) { y = (x - 3) ^ 2 }
    x = 0.0
    for (i in 1:3000) x = x - 0.01 * grad(f(x))
    """
    R, x = values(text, "R", "x")
    assert R.ravel().tolist() == [66, 66 * 8, 66 * 27, 66 * 64] and x == pytest.approx(3)


def test_a_scripts_own_names_come_first():
    text = "grad = function(double x) return (double y) { y = x + 1 }\nhvp = 2\nr = grad(hvp)"
    assert values(text, "r") == [3]


def function_of(body, result="double"):
    return f"f = function(matrix[double] W) return ({result} l) {{\n{body}\n}}\nR = grad(f(W))"


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("R = grad(W)", "needs a call of a function", "grad(W)"),
        ("R = grad(sum(W))", "needs a call of a function", "grad(sum"),
        ("R = grad(los(W, X))", "there is no function `los`", "los("),
        ("R = grad(loss(W))", "needs the argument `X`", "loss(W)"),
        ("R = grad(loss(W, X), W)", "the name of a parameter, in quotes", "X), W"),
        ('R = grad(loss(W, X), "w")', "has no parameter `w`", '"w"'),
        ('R = grad(loss(W, X, 1, 2), "power")', "declared as int", '"power"'),
        ('R = grad(loss(W, X), "rate")', "must pass `rate`", '"rate"'),
        ('R = grad(loss(W, X), "W", "W")', "names a parameter twice", '"W", "W"'),
        ('R = grad(loss(W, X), by="W")', "has no `by`", "by="),
        ("[a, b, c] = grad(loss(W, X))", "gives 2 result(s), not 3", "[a, b, c]"),
        ("R = hvp(loss(W, X))", "a name and a vector", "hvp("),
        ("R = hvp(loss(W, X), W[1, ])", "must have its form", "hvp("),
        (function_of("l = W", "matrix[double]"), "`f` gives a matrix", "grad("),
        (function_of("l = sum(unique(W))"), "cannot differentiate `unique`", "unique"),
        (function_of("l = sum(as.matrix(as.frame(W)))"), "cannot differentiate `as.matrix`", "as.frame"),
        (function_of('l = as.double("" + sum(W))'), "cannot differentiate through a string", "as.double"),
        (function_of("l = sum(rand(rows=2, cols=2, max=sum(W)))"), "cannot differentiate `rand`", "rand"),
        (function_of("l = sum(W %*% W[1, ])"), "cannot multiply", "%*%"),
        (function_of('if (sum(W) > 0) stop("too large"); l = 1'), "too large", "stop"),
        (function_of("if (sum(W) < 0) k = 1; l = k"), "`k` has no value", "l = k"),
        (
            "f = function(list[unknown] L) return (double l) { l = 1 }\nR = grad(f(list(W, 1)))",
            "`L`, which holds an int",
            "grad(",
        ),
    ],
)
def test_errors_name_the_cause_and_the_line(text, message, line):
    with pytest.raises(mf.Error) as raised:
        values(text + "\nprint(1)", "W")
    assert message in raised.value.message
    assert line in raised.value.span.source_line
