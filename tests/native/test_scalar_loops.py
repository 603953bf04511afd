"""Loops compiled whole give the interpreter's values, types and errors, between guard pages."""

import _thread
import threading

import nests
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nests import outcome
from support import dml_values

from matfuse.runtime import Observer, functions, native_loops
from matfuse.values import Sparse, as_dense


def exactly(value):
    if isinstance(value, np.ndarray | Sparse):
        return repr((as_dense(value) + 0.0).tolist())
    return repr(value)


def compare(text, inputs=None, outputs=("s",), **options):
    """The outcome, which must be the reference's, and how many times a loop was compiled."""
    (printed, values, error), seen = nests.compare(text, inputs, outputs, **options)
    return (printed, error or {name: exactly(value) for name, value in values.items()}), seen.loops


EDIT_DISTANCE = """
n = nrow(a); D = matrix(0, n + 1, n + 1); D[, 1] = seq(0, n); D[1, ] = t(seq(0, n))
for (i in 1:n) for (j in 1:n)
  D[i + 1, j + 1] = min(D[i, j] + (a[i] != b[j, ]), min(D[i, j + 1], D[i + 1, j]) + 1)
s = as.scalar(D[n + 1, n + 1])
"""


@pytest.mark.parametrize("target", ["host", "128", "512"])
def test_a_nest_on_cells_is_one_kernel(target):
    words = {"a": "sitting", "b": "kittens"}
    inputs = {name: np.array([[float(ord(letter))] for letter in word]) for name, word in words.items()}
    assert compare(EDIT_DISTANCE, inputs, target=target) == (("", {"s": "3.0"}), 1)


@pytest.mark.parametrize(
    "text",
    [
        "s = 0; for (i in 1:5) { t = 0; for (j in i:1) t = t + j / 2; s = ifelse(i < 5, t, i) }",
        "s = 0; n = 27; while (n != 1) { if (n %% 2 == 0) n = n %/% 2 else n = 3 * n + 1; s = s + 1 }",
        "s = 0; for (i in 1:3) for (j in seq(9, i, -4)) s = 10 * s + j",
        "s = 0; for (i in 1:3) for (j in 0.5:(i + 0.9)) s = s + j",
        "s = 1; for (i in 1:9) { s = s * 2 + i %% 3 - 1; if (i %% 4 == 0) print('now ' + s) }",
        "s = 1; for (i in 1:9) { s = s + i * i - 1; if (i == 4) s = as.double(as.string(s)) }",
        "s = seq(5, 1); for (i in 1:2) { t = s[i]; s[i] = s[6 - i]; s[6 - i] = t + s[i] }",
        "s = seq(1, 4); for (i in 1:6) { s[i] = i * i + 1; if (i >= 4) s = rbind(s, s[1]) }",
        "s = 7; for (i in 1:40) s = bitwXor(bitwShiftL(s, 5), bitwOr(bitwShiftR(s, 3), bitwAnd(i, 6.5)))",
        "s = 9007199254740990; t = 0; for (i in 1:6) { t = t + (s + i > 9007199254740992.0) }; s = t",
        "s = 0; for (i in 1:9) s = s + sin(i) ^ 2 + exp(-i) * log(i) + sqrt(i) ^ 3 + round(i / 2)",
    ],
)
def test_values_and_types_are_the_interpreters(text):
    (_, values), compilations = compare(text)
    assert "s" in values
    assert compilations >= 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s = 1; for (i in 1:99) s = s * 3", "overflows"),
        ("s = 0; for (i in 3:-3) s = s + 7 %% i", "by zero"),
        ("s = seq(1, 4); for (i in 1:9) s[i, 1] = i", "row 5 is outside"),
        ("X = seq(1, 4); s = 0; for (i in 4:-1) s = s + X[i, 1]", "row 0 is outside"),
        ("X = seq(1, 4); s = 0; for (i in 2:0) s = s + X[i / i, 1]", "NaN"),
        ("s = 0; for (i in 1:9) { if (i > 5) t = 1; s = s + t }", "no value"),
        ("s = 0; for (i in 1:9) { s = s + i; if (s > 9) stop('enough') }", "enough"),
        ("s = 0; for (i in 1:9) { s = s + i; assert(s < 9) }", "assertion"),
        ("X = seq(1, 4); s = 1; while (s) { t = X[1, 1]; if (s > 0) s = t }", "condition"),
        ("s = 0; for (i in 2:0) for (j in seq(1, 4, i)) s = s + j", "step"),
    ],
)
def test_errors_are_the_interpreters(text, message):
    (_, (_, said, *_)), compilations = compare(text)
    assert message in said
    assert compilations >= 1


FUNCTIONS = """
gcd = function(int a, int b = 360) return (int a, int steps) {
  steps = 0
  while (b != 0) { t = b; b = a %% b; a = t; steps = steps + 1 }
}
root = function(matrix[double] P, int i) return (int r) {
  r = i
  while (as.scalar(P[r, 1]) != r) r = as.scalar(P[r, 1])
}
both = function(matrix[double] P, int i) return (double s) {
  if (i == 7) print("seven")
  if (i < 3) t = 1
  s = root(P, i) + gcd(i, 12)
  if (i == 9) s = t
}
changed = function(matrix[double] P, int i) return (double s) {
  for (j in 1:2) P[i, 1] = P[i, 1] + j
  s = as.scalar(P[i, 1])
}
bumped = function(matrix[double] P, matrix[double] Q, int i) return (matrix[double] P, double s) {
  for (j in 1:2) P[i, 1] = P[i, 1] + Q[i, 1]
  s = as.scalar(P[i, 1] * Q[i, 1])
}
vast = function(double x) return (double x) { for (j in 1:2) x = (MANY_TERMS) / 1e5 }
factorial = function(int n) return (int f) { if (n < 2) f = 1 else f = n * factorial(n - 1) }
cell = function(matrix[double] P, int i) return (double x) { x = as.scalar(P[i, 1]) / nrow(P) }
sweep = function(matrix[double] P, int n) return (double x) {
  x = 0
  for (j in seq(n, 1, -2)) for (i in 1:1) x = x + cell(P, j) * i
  if (n == 5) parfor (j in 1:2, par=n) y = j
}
P = matrix("1 1 2 4 4 5 6 3 9", 9, 1)
s = 0
""".replace("MANY_TERMS", " + ".join(f"x * {n}" for n in range(2, 160)))


@pytest.mark.parametrize(
    ("loop", "calls"),
    [
        ("for (i in 1:9) { [g, n] = gcd(i * 7); s = s + g * n + gcd(b=i, a=6.5) }", 0),
        ("for (i in 1:9) { s = s + root(P, i); P[i, 1] = 1 }", 0),
        ("for (i in 1:8) s = s + both(P, i)", 0),
        ("for (i in 1:9) s = s + both(P, i)", 0),
        ("for (i in 1:10) s = s + root(P, i)", 0),
        ("for (i in 1:9) s = s + changed(P, i) + sum(P)", 0),
        ("for (i in 1:9) s = 2 * s + cell(P, i)", 0),
        ("for (i in 1:9) { n = 3; s = s + sweep(P, i) + n * i }", 0),
        ("Q = P * 2; for (i in 1:9) { [P, t] = bumped(P, Q, i); s = s + t }", 0),
        ("for (i in 1:9) { [P, t] = bumped(P, P, i); s = s + t }", 0),
        ("for (i in 1:9) { Q = P; P = bumped(P, P * 2, i); s = s + sum(P - Q) }", 0),
        ("for (i in 1:2) s = vast(s + i)", 2),
        ("for (i in 1:3) s = s + factorial(i)", 2),
        ("for (i in 1:3) { if (i == 3) P = 5; s = s + root(P, i) }", 0),
    ],
)
def test_calls_run_inside_the_kernel_unless_they_cannot(monkeypatch, loop, calls):
    _, compilations = compare(FUNCTIONS + loop, outputs=("s", "P"))
    assert compilations >= 1
    depths = []
    deeper = functions.deeper
    monkeypatch.setattr(functions, "deeper", lambda variables: depths.append(deeper(variables)) or depths[-1])
    outcome(FUNCTIONS + loop, None, ("s",), level=3)
    assert depths.count(1) == calls


def test_shared_matrices_are_copied_before_a_write():
    X = np.zeros((4, 1))
    text = "A = X; s = X; for (i in 1:4) { s[i] = s[i] + i * 2; if (i == 2) A = s }"
    (_, values), compilations = compare(text, {"X": X}, ("s", "A"))
    assert values == {"s": "[[2.0], [4.0], [6.0], [8.0]]", "A": "[[2.0], [4.0], [0.0], [0.0]]"}
    assert compilations >= 1
    assert not X.any()


def test_cells_of_a_sparse_matrix_are_read_in_place():
    X = np.random.default_rng(0).integers(1, 9, (40, 50)) * (np.random.default_rng(1).random((40, 50)) < 0.1)
    text = "s = 0; for (i in 1:nrow(X)) for (j in 1:ncol(X)) s = abs(s) + j * as.scalar(X[i, j])"
    expected = repr(float((X * np.arange(1, 51)).sum()))
    assert compare(text, {"X": Sparse.from_dense(X.astype(float))}) == (("", {"s": expected}), 1)


def test_new_sizes_do_not_recompile():
    text = """
    total = function(matrix[double] X) return (double s) {
      s = 0; for (i in 1:nrow(X)) s = max(s, 0) + as.scalar(X[i])
    }
    s = 0
    for (n in 2:9) s = s + total(seq(1, n))
    """
    assert compare(text) == (("", {"s": "164.0"}), 1)


def test_only_loops_that_repay_it_are_compiled():
    assert compare("s = 0; for (i in 1:50) s = s + i", level=2)[1] == 0
    assert compare("s = 0; for (i in 1:200000) s = s / 2 + i", level=2)[1] == 1
    assert compare("s = 0; while (s < 100000) s = s + 1", level=2)[1] == 1
    assert compare("s = seq(1, 3); for (i in 1:4) s = order(target=s)")[1] == 0


def test_a_loop_that_keeps_leaving_its_kernel_goes_back_to_the_interpreter():
    for header in ("for (i in 1:50000) {", "i = 0; while (i < 50000) { i = i + 1;"):
        _, seen = nests.compare(f"s = 0; {header} s = s + i * i; if (i > 0) print(s) }}", level=2)
        assert 0 < seen.exits.total() < 200


def test_a_nest_resumes_after_every_return(monkeypatch):
    monkeypatch.setattr(native_loops, "NANOSECONDS_BETWEEN_RETURNS", 100)
    text = "s = 0; for (i in 1:20) { j = 0; while (j < i) { j = j + 1; for (k in 1:j) s = s + k } }"
    assert compare(text) == (("", {"s": "8855"}), 1)


def test_an_endless_loop_can_be_interrupted():
    class Interrupter(Observer):
        def nested(self, nest):
            threading.Timer(0.05, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        dml_values(
            "s = 0; while (s >= 0) { while (s >= 0) s = s * 0.5 + 1 }", level=3, observer=Interrupter()
        )


NAMES = ("a", "b", "c")
BINARY = ("+", "-", "*", "/", "%%", "%/%", "<", "<=", "==", "!=", ">", "&", "|")
UNARY = ("abs", "floor", "round", "sign", "sqrt", "as.integer", "as.double", "as.logical", "-", "!", "isNaN")
LEAVES = st.sampled_from(
    [*NAMES, *NAMES, "i", "0", "1", "2", "7", "0.5", "2.0", "TRUE", "3037000500", "nrow(M)"]
)
INDICES = st.sampled_from(["1", "2", "3", "i", "i", "4 - i", "i + 0.5", "min(abs(a), 2) + 1", "i + 1"])
CELLS = st.builds("M[{}, {}]".format, INDICES, INDICES)
EXPRESSIONS = st.recursive(
    LEAVES | CELLS.map("as.scalar({})".format),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(BINARY), inner),
        st.builds("({}({}))".format, st.sampled_from(UNARY), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "xor"]), inner, inner),
        st.builds("ifelse({}, {}, {})".format, inner, inner, inner),
    ),
    max_leaves=5,
)
ASSIGNMENTS = st.one_of(
    st.builds("{} = {};".format, st.sampled_from(NAMES), EXPRESSIONS),
    st.builds("{} = {};".format, CELLS, EXPRESSIONS),
    st.builds("{} = {} {} as.double({});".format, CELLS, CELLS, st.sampled_from(BINARY), EXPRESSIONS),
)
STATEMENTS = st.recursive(
    st.lists(ASSIGNMENTS, min_size=1, max_size=3).map(" ".join),
    lambda inner: st.one_of(
        st.builds("{} {}".format, inner, inner),
        st.builds("if ({}) {{ {} }} else {{ {} }}".format, EXPRESSIONS, inner, inner),
        st.builds("if (i == 2) {{ print(a); N = M; }} {}".format, inner),
        st.builds("for (i in {}) {{ {} }}".format, st.sampled_from(["1:2", "i:1", "seq(1, 3, 2)"]), inner),
        st.builds("while (w < 3 * i) {{ w = w + 2; {} }}".format, inner),
    ),
    max_leaves=4,
)


def test_random_nests_match_the_reference():
    compiled = []

    @settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(STATEMENTS)
    def compare_nest(statements):
        # Every value is kept, since an optimised block need not fail on one that nothing reads.
        text = "N = M; w = 0; for (i in 1:3) { " + statements.replace(";", "; while (FALSE) {}") + " }"
        inputs = {"a": 2, "b": -1.5, "c": True, "M": np.arange(9.0).reshape(3, 3) - 3}
        compiled.append(compare(text, inputs, (*NAMES, "M", "N", "w", "i"))[1] > 0)

    compare_nest()
    assert np.mean(compiled) > 0.8
