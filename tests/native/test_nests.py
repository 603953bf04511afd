"""Loops over matrices, compiled whole: they agree with level 0, and hand back only what they must."""

import _thread
import itertools
import threading
import tracemalloc

import numpy as np
import pytest
from nests import Seen, compare, natively
from random_nests import compare_nest
from support import dml_values

from matfuse.backends.cpu import nest_state
from matfuse.compiler.nest.compiling import CompiledNest
from matfuse.diagnostics.explain import nest_explanation
from matfuse.diagnostics.profile import Profile
from matfuse.frontends.dml import translate
from matfuse.loops import ir
from matfuse.loops.nest import builders, linalg, scans
from matfuse.loops.nest import words as w
from matfuse.loops.text import function_text
from matfuse.runtime import Runtime, hot_loops, native_loops, native_services
from matfuse.support.settings import Settings
from matfuse.values import Sparse

RNG = np.random.default_rng(0)
TARGETS = ("host", "128", "512")


def matrices(rows, cols):
    S = RNG.normal(size=(rows, cols)) * (RNG.random((rows, cols)) < 0.2)
    square = RNG.normal(size=(cols, cols)) + cols * np.eye(cols)
    given = {
        "X": RNG.normal(size=(rows, cols)),
        "Y": RNG.random((rows, cols)),
        "v": RNG.normal(size=(cols, 1)),
    }
    return {**given, "A": square, "S": Sparse.from_dense(S)}


def whole(text, inputs=None, outputs=("s",), **options):
    """It must be one function that never returns a statement."""
    found, seen = compare(text, inputs, outputs, tolerance=1e-11, **options)
    assert (seen.loops, seen.exits.total(), found.error) == (1, 0, ())
    return found.values, seen.nests[0]


EXPRESSIONS = [
    "tanh(X) * exp(-Y) + log(Y) / sqrt(Y + 1) - sin(X) ^ 2",
    "(X - colMeans(X)) / rowMaxs(Y) + mean(X)",
    "t(X) %*% Y + A %*% t(A)",
    "X %*% A %*% t(Y)",
    "t(X) %*% (X %*% v) + t(t(v) %*% A)",
    "rowSums(X * Y) + rowSums(X ^ 2) + rowMins(X) + rowIndexMax(X) - rowIndexMin(Y) + rowMeans(Y)",
    "colSums(X * Y) + colMaxs(abs(X)) + colSums(t(t(X) + 1))",
    "cumsum(X) + rowcumsum(Y) + cummin(X) + rev(Y)",
    "solve(A + t(X) %*% X, t(Y))",
    "inv(A + t(X) %*% Y / nrow(X) / 9) + diag(diag(A) * trace(t(X) %*% X))",
    "rbind(X, t(v), Y) %*% cbind(v, A)",
    "matrix(t(X), nrow(X), ncol(X)) + matrix(Y, nrow(X), ncol(X), byrow=FALSE)",
    "replace(target=round(X), pattern=0, replacement=7) + bitwShiftR(X * 99, 2) + X %/% 0.3",
    "X * S + (S %*% A) / 2 + S ^ 2",
    "X + rowSums(S ^ 2 * X) - colSums(S * Y) + t(colSums(t(S * X)))",
    "t(S) %*% X + t(X) %*% S + sum(S * X)",
    "table(seq(1, nrow(X)), rowIndexMax(X), nrow(X), ncol(X)) %*% A",
    "t(table(seq(1, nrow(X)), rowIndexMin(X), Y[, 1], nrow(X), ncol(X))) %*% Y + outer(v, X[1, ], '<')",
    "Y %*% t(table(seq(1, nrow(X)), rowIndexMax(X), nrow(X), ncol(X))) + outer(X[, 1], t(Y[, 1]), '-')",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize(
    ("rows", "cols", "target"), [(2, 2, "128"), (7, 3, "512"), (37, 29, "host"), (300, 5, "host")]
)
@pytest.mark.parametrize("sizes", ["constant", "changing"])
def test_operators(expression, rows, cols, target, sizes):
    taken = "" if sizes == "constant" else "1:(nrow(P) + 1 - i)"
    text = f"""
        P = X; Q = Y; T = S
        for (i in 1:2) {{
          X = P[{taken}, ] + i; Y = Q[{taken}, ] * i; S = T[{taken}, ]; A = A + 0.1
          if (i == 1) first = {expression} else s = {expression}
        }}"""
    whole(text, matrices(rows + 1, cols), ("first", "s"), target=target)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_result_does_not_depend_on_the_threads(expression, monkeypatch):
    monkeypatch.setattr(builders, "LEAST_SHARED", 20)
    monkeypatch.setattr(builders, "NANOSECONDS_PER_THREAD", 20)
    monkeypatch.setattr(scans, "LEAST_CHUNKED", 20)
    monkeypatch.setattr(native_loops, "NANOSECONDS_BETWEEN_RETURNS", 1)
    teams, provided = set(), native_services.Services.provided
    monkeypatch.setattr(
        native_services.Services,
        "provided",
        lambda *given: teams.add(given[1][w.THREADS]) or provided(*given),
    )
    text, inputs = (
        f"for (i in 1:5) {{ X = X + 0.1; Y = Y * 1.1; A = A + 0.1; s = {expression}; t = sum(s) }}",
        matrices(41, 23),
    )
    alone, _ = whole(text, inputs, ("s", "t"), threads=1)
    shared, _ = whole(text, inputs, ("s", "t"), threads=3)
    assert 3 in teams
    np.testing.assert_equal(shared, alone)


@pytest.mark.parametrize(
    "expression",
    ["X %*% A", "t(X) %*% Y", "X[2:i, 2:5] %*% t(Y[, 3:6])", "solve(A + i, t(X))", "inv(A[1:i, 1:i])"],
)
def test_large_steps_go_to_blas_and_lapack(expression, monkeypatch):
    for name in ("LEAST_FOR_BLAS", "LEAST_FOR_LAPACK"):
        monkeypatch.setattr(linalg, name, 0)
    monkeypatch.setattr(native_loops, "NANOSECONDS_BETWEEN_RETURNS", 1)
    inline, provided = [], native_services.Services.close
    monkeypatch.setattr(
        native_services.Services, "close", lambda run: inline.append(run.needs.for_blas) or provided(run)
    )
    for last in (4, 8):
        whole(f"for (i in 3:{last}) {{ X = X + 1; s = {expression} }}", matrices(11, 9))
    assert inline[0] == inline[1] > 0  # only the first iteration went without them


def test_a_slice_that_shrinks_is_compiled_once_and_written_in_place():
    text = """
        n = nrow(s)
        for (k in 1:(n - 1)) {
          s[(k + 1):n, k] = s[(k + 1):n, k] / as.scalar(s[k, k])
          s[(k + 1):n, (k + 1):n] = s[(k + 1):n, (k + 1):n] - s[(k + 1):n, k] %*% s[k, (k + 1):n]
        }"""
    A = matrices(1, 300)["A"]
    values, _ = whole(text, {"s": A})
    np.testing.assert_allclose((np.tril(values["s"], -1) + np.eye(300)) @ np.triu(values["s"]), A, atol=1e-10)
    tracemalloc.start()
    dml_values(text, {"s": A}, ["s"], level=3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * A.nbytes  # the copy of the caller's matrix, and the compiler's own


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("t(v)", "rbind(s, t(v) * i)"),
        ("matrix(0, 0, 3)", "rbind(s, t(v), t(v) + i)"),
        ("v", "cbind(s, s[, ncol(s)] + 1)"),
        ("matrix(0, 1, 0)", "cbind(s, as.matrix(i))"),
    ],
)
def test_appends_are_amortised(start, step, monkeypatch):
    grown, make_room = [], nest_state.State.make_room
    monkeypatch.setattr(nest_state.State, "make_room", lambda state: grown.append(1) or make_room(state))
    values, _ = whole(f"s = {start}; for (i in 1:2000) s = {step}", matrices(1, 3))
    assert values["s"].size >= 2000 and 0 < len(grown) < 20


def test_a_matrix_that_grows_both_ways_is_still_itself():
    text = """
        s = matrix(1, 1, 1)
        for (i in 1:12) {
          s = rbind(cbind(s, s[, 1] + i), t(seq(1, i + 1)))
          t = matrix(s, 1, length(s)) %*% seq(1, length(s)) + sum(s %*% t(s))
        }"""
    whole(text, outputs=("s", "t"))


@pytest.mark.parametrize(
    "statement",
    [
        "s[2:6, ] = s[1:5, ]",
        "s[, 1:5] = s[, 2:6] + s[, 1:5]",
        "s[1:5, 1:5] = t(s[1:5, 1:5])",
        "s[i, ] = s[i, ] / as.scalar(s[i, 1] + 9)",
        "s[1:6, ] = s - s[i, ] * 0.5",
        "s[1:6, ] = s * 0.1 + s[, i] %*% s[i, ] * 0.1",
        "old = s[i, ]; s[i, ] = s[7 - i, ]; s[7 - i, ] = old",
        "old = s; s[i, i] = 0; s = s + t(old)",
    ],
)
def test_a_write_does_not_disturb_what_it_reads(statement):
    whole(f"for (i in 1:4) {{ {statement} }}", {"s": RNG.random((6, 6))})


@pytest.mark.parametrize(
    "statement", ["s = s * 0.5 + t(s)", "s = s - s[i, ]", "s = rev(s) + s", "s = s + Y; Y = Y - s"]
)
def test_nor_does_a_map_that_replaces_a_large_variable(statement):
    whole(f"for (i in 1:4) {{ {statement} }}", {"s": RNG.random((40, 40)), "Y": RNG.random((40, 40))})


def test_a_write_is_undone_if_its_block_fails_later():
    """Natively a badly scaled system is refused, and the interpreter then runs the whole block."""
    text = """
        s = diag(matrix(1, 2, 1)); t = matrix(0, 2, 1)
        for (i in 1:8) { s[1, ] = s[1, ] * 1000; s[2, 1] = s[2, 1] + 1; t = t + solve(s, matrix(1, 2, 1)) }"""
    found, seen = compare(text, outputs=("s", "t"), tolerance=1e-12)
    assert seen.loops == 1 and 0 < seen.failures < 8
    assert found.values["s"].tolist() == [[1e24, 0], [8, 1]]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("s = X[i:(i + 2), ]", "row range 4:6 is outside"),
        ("s = X[2:(4 - i), ]", "runs backwards"),
        ("s = X[1:i, ] + Y[1:min(i, 2), ]", "cannot apply `+`"),
        ("unread = X[1:i, ] + Y[1:min(i, 2), ]; s = X", "cannot apply `+`"),
        ("s = X[, 1:min(i, 2)] %*% Y[1:i, ]", "cannot multiply"),
        ("X[1:i, ] = Y[1:min(i, 2), ]; s = X", "cannot assign"),
        ("s = cbind(X[1:i, ], Y[1:min(i, 2), ])", "cannot `cbind`"),
        ("s = as.scalar(X[1:i, 1])", "needs a 1 x 1"),
        ("s = matrix(X[1:i, ], 1, 4)", "cannot reshape"),
        ("s = inv(A[1:2, 1:(i + 1)])", "square"),
        ("s = inv(A * (3 - i))", "singular"),
        ("s = matrix(1, 2 - i, 2)", "cannot have -1"),
        ("s = table(seq(1, 2), seq(1, 2) + 2 - i, 2, 9)", "start at 1"),
        ("if (i < 3) x = 0.5 else x = TRUE; s = X + x", "a matrix and a boolean"),
        ("s = X * (4611686018427387904 * i)", "overflows"),
    ],
)
def test_errors_have_their_message_and_place(statement, message):
    found, seen = compare(f"for (i in 1:5) {{\nprint(i)\n{statement}\n}}", matrices(5, 4))
    assert seen.loops >= 1 and message in found.error[1] and found.printed


def test_only_a_right_operand_broadcasts_whatever_its_size_turns_out_to_be():
    found, seen = compare("for (i in 2:1) { Y = Y + 1; s = X[1:2, ] + Y[1:i, ] }", matrices(5, 4))
    assert seen.loops >= 1 and not found.error
    found, _ = compare("for (i in 1:2) { Y = Y + 1; s = X[1, ] + Y[1:i, ] }", matrices(5, 4))
    assert "only the right operand" in found.error[1]


@pytest.mark.parametrize(
    "expression",
    ["X[, 1:k] %*% Y[i, ]", "X[, i] %*% Y[1:k, ]", "X[, 1] + Y[, 1:k] + X[, 2]", "X - (X[i, ] + Y[1:k, ])"],
)
def test_a_size_that_turns_out_to_be_one(expression):
    whole(f"for (i in 1:3) {{ k = min(i, 1); X = X + 1; s = {expression} }}", matrices(5, 4))


def test_rows_of_a_vast_sparse_matrix_are_never_spread_out():
    rows, cols = np.repeat(np.arange(50), 3), RNG.permutation(3_000_000)[:150]
    S = Sparse.from_cells((50, 3_000_000), rows, cols, RNG.random(150))
    text = """
        s = matrix(1, ncol(S), 1); t = 0
        for (i in 1:nrow(S)) {
          x = S[i, ]; e = as.scalar(x %*% s) + sum(x ^ 2)
          if (e > 1) s = s - 0.1 * e * t(x) else t = t + sum(x * t(s))
        }"""
    whole(text, {"S": S}, ("s", "t", "x"))


def test_a_sparse_zero_still_absorbs_an_infinity():
    S = Sparse.from_dense(np.eye(3, 2000) * 2)
    values, _ = whole(
        "s = 0; for (i in 1:3) { x = S[i, ] * 2; if (i > 0) s = s + sum(x * log(x)) }", {"S": S}
    )
    assert values["s"] == pytest.approx(12 * np.log(4))


def test_sums_are_compensated():
    X = np.array([[1e16, 1, 1, 1, 1, -1e16, 1, 1, 1]])
    values, _ = whole(
        "for (i in 1:2) { Y = rbind(X, X) * i; s = sum(Y) + rowSums(Y) + t(colSums(t(Y))) }", {"X": X}
    )
    assert values["s"].tolist() == [[56], [56]]


def test_a_block_is_cut_around_what_only_the_interpreter_can_do():
    text = """
        for (i in 1:4) {
          X = X * 0.5 + Y; e = sum(X %*% v); print("error " + e)
          s = order(target=X, by=1) * rand(rows=5, cols=4, seed=i); Y = s - X
        }"""
    _, seen = compare(text, matrices(5, 4), ("s", "X", "Y"), tolerance=1e-12)
    assert (seen.loops, seen.failures) == (1, 0)
    text = nest_explanation(seen.nests[0])
    assert "one native function" in text and "X: 5 x 4 dense" in text and "left to the interpreter" in text


def test_invariant_work_that_is_not_native_is_done_once():
    text = 's = v; for (i in 1:5) for (j in 1:5) if (how == "root") s = cholesky(t(A) %*% A) %*% s / 9'
    _, seen = compare(text, {**matrices(1, 4), "how": "root"}, tolerance=1e-11)
    assert (seen.loops, seen.exits.total()) == (1, 2)


def test_a_column_that_is_read_many_times_comes_from_a_transposed_copy():
    _, nest = whole("s = 0; for (i in 1:9) for (j in 1:3) s = s / 2 + sum(X[, j] * i)", matrices(64, 3))
    assert "compact(t(X))" in nest_explanation(nest)


def test_other_sizes_recompile_once():
    text = """
        f = function(matrix[double] X) return (matrix[double] X) { for (i in 1:3) X = X * 0.5 + rowSums(X) }
        s = 0
        for (n in 2:9) s = s + sum(eval("f", list(matrix(n, n, 2))))"""
    _, seen = compare(text, tolerance=1e-12)
    assert sum(nest.nest.loop.variable == "i" for nest in seen.nests) == 2 and not seen.failures


def test_a_value_of_an_unexpected_type_is_learnt_in_the_middle_of_a_run():
    text = "s = matrix(0, 4, 1); for (i in 1:30) { x = as.matrix(L[1]); if (i > 0) s = s + x }"
    _, seen = compare("L = list(matrix(1, 1, 1))\n" + text)
    assert seen.loops == 2 and seen.failures == 1


CONSTANT_BRANCH = """
    f = function(matrix[double] X, boolean sorts) return (matrix[double] X) {
      for (i in 1:3) { if (sorts) X = order(target=X, by=2) + i else X = X * 0.5 + rowSums(X) }
    }
    s = f(X, FALSE)
"""


def test_a_branch_that_cannot_run_is_not_compiled():
    _, nest = whole(CONSTANT_BRANCH, matrices(5, 4))
    assert not any(exit.is_planned for exit in nest.layout.exits.values())
    _, seen = compare(CONSTANT_BRANCH + "s = f(s, TRUE) + f(s, FALSE)", matrices(5, 4), tolerance=1e-12)
    assert (seen.loops, seen.failures) == (2, 0)


@pytest.mark.parametrize(
    "surprise",
    ["x = matrix(7, 2, 2)", "x = list(1)", 'x = "one"', "x = eval('g', list())"],
    ids=["matrix", "list", "string", "call"],
)
def test_tags_are_checked_again_once_python_hands_over_another_type(surprise):
    text = f"""
        g = function() return (matrix[double] x) {{ x = matrix(3, 1, 3) }}
        L = list(2.5); s = 0.5; x = 1.5; y = as.matrix(1)
        for (i in 1:9) {{
          if (i == 4) {{ {surprise} }}
          if (i == 6) y = as.matrix(list(i, i))
          if (i > 0) s = s + sum(y * 2) + x
          if (i > 0) x = as.scalar(L[1])
        }}"""
    assert compare(text)[1].loops >= 1


def test_tags_that_are_sure_to_fit_are_not_checked(monkeypatch):
    monkeypatch.delattr(CompiledNest, "checking_kernel")
    text = "s = 0.5; for (i in 1:9) { if (i == 2) t = i; if (i > 2) s = s + t * as.scalar(X[1, 1]) }"
    _, nest = whole(text, matrices(2, 2))
    assert len([*ir.walk(nest.trusting.function.body)]) < 0.9 * len([*ir.walk(nest.k.function.body)])


def test_a_parfor_runs_native_tasks_on_each_thread():
    text = "s = matrix(0, 600, 3); parfor (i in 1:600) s[i, ] = colSums(exp(X * i / 600))"
    _, seen = compare(text, matrices(5, 3), tolerance=1e-12, threads=3)
    assert (seen.loops, seen.exits.total()) == (1, 0)


def test_only_loops_of_small_steps_are_compiled_by_default():
    text = "for (i in 1:n) X = X * 0.5 + t(X) / 9; s = sum(X)"
    for side, trips, loops in ((4, 20, 0), (4, 20_000, 1), (1200, 20, 0)):
        assert natively(text, {"X": np.ones((side, side)), "n": trips}, level=2)[1].loops == loops


@pytest.mark.parametrize(("seconds", "loops"), [(1e-6, 1), (1e-2, 0)])
def test_a_while_loop_whose_trips_are_mostly_work_stays_in_the_interpreter(monkeypatch, seconds, loops):
    monkeypatch.setattr(hot_loops.HotLoop, "_pace", lambda own, done: seconds)
    text = "i = 0; while (i < 20000) { i = i + 1; X = X * 0.5 + t(X) / 9 }; s = sum(X)"
    assert natively(text, {"X": np.ones((4, 4))}, level=2)[1].loops == loops


@pytest.mark.parametrize(("runs", "loops"), [(10, 0), (10_000, 1)])
def test_a_few_runs_of_a_while_loop_are_not_compiled_as_one_nest(runs, loops):
    solve = "i = 0; while (i < 2) { i = i + 1; X = X * 0.5 + t(X) / 9 }"
    restarts = (
        f"f = function(matrix[double] X) return (matrix[double] X) {{ for (r in 1:{runs}) {{ {solve} }} }}"
    )
    seen = Seen()
    runtime = Runtime(translate(restarts, "<test>"), Settings(), seen)
    for _ in range(60):
        runtime.call("f", {"X": np.ones((4, 4))})
    assert seen.loops == loops


def test_a_few_hundred_trips_with_new_shapes_repay_compiling():
    _, seen = compare(
        "s = 0; for (i in 1:900) s = s + sum(X[1:i, ] ^ 2)", matrices(900, 3), tolerance=1e-12, level=2
    )
    assert seen.loops == 1


@pytest.mark.parametrize(("seconds", "loops"), [(0, 0), (1, 1)])
def test_a_while_loop_is_compiled_only_once_it_has_really_taken_that_long(monkeypatch, seconds, loops):
    monkeypatch.setattr("matfuse.runtime.loops.perf_counter", itertools.count(0, seconds).__next__)
    text = "s = 0; i = 0; while (i < 20000) { i = i + 1; s = s + sum(tanh(X / i) %*% v) }"
    assert natively(text, matrices(4, 3), level=2)[1].loops == loops


@pytest.mark.parametrize(("seconds", "rises"), [(50e-6, False), (900e-6, True)])
def test_a_step_that_algebra_may_avoid_is_native_only_while_the_interpreter_is_no_faster(
    monkeypatch, seconds, rises
):
    compared = native_services.Allowance.compare
    monkeypatch.setattr(
        native_services.Allowance, "compare", lambda own, native, _: compared(own, native, seconds)
    )
    text = "s = 0; for (i in 1:3000) { B = X[1:(99 + i %% 2), ] / i; s = s + sum(t(B) %*% B %*% v) }"
    _, seen = natively(text, matrices(100, 200), level=2)
    assert seen.loops == 1 and (seen.failures == 64 if rises else seen.failures > 2900)


def test_dead_variables_do_not_keep_their_memory(monkeypatch):
    monkeypatch.setattr(nest_state, "MOST_SPARE_BYTES", 4 << 20)
    steps = "\n".join(f"C{n} = X[1:(400 + i), ] * {n}; if (i > 0) s = s + max(C{n})" for n in range(2, 22))
    X, seen = RNG.random((500, 500)), Seen()
    tracemalloc.start()
    dml_values(f"s = 0; for (i in 1:3) {{ {steps} }}", {"X": X}, ["s"], level=3, observer=seen)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert seen.loops and peak < 10 * X.nbytes


def test_loops_nest_deeply():
    text = "s = v\n" + "".join(
        f"for (i{n} in 1:{1 + (n % 10 == 0)} + 0 * as.scalar(s[1]))" for n in range(40)
    )
    whole(text + " s = s * 0.5 + 1", matrices(1, 3))


def test_statistics_count_and_time_each_line():
    profile = Profile()
    text = "for (i in 1:3000) {\n  X = X %*% A / 30\n  s = sum(X)\n}"
    dml_values(text, matrices(30, 30), ["s", "X"], level=3, observer=profile)
    product = profile.by_operator["%*%, in a native loop"]
    assert product.runs == 3000 and product.seconds > 0
    assert {line for _, line in profile.by_line} >= {2, 3}


def test_a_loop_on_several_threads_can_be_interrupted():
    class Interrupter(Seen):
        def nested(self, nest):
            assert "parallel for" in function_text(nest.k.function)
            threading.Timer(0.1, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        text = "while (sum(X) != 0.123) X = tanh(X %*% A)"
        dml_values(text, matrices(90, 90), level=3, threads=2, observer=Interrupter())


def test_a_callers_matrix_is_never_written():
    for shape in ((4, 4), (120, 120)):
        X = np.ones(shape)
        values = dml_values("for (i in 1:3) { X[i, ] = X[i, ] * 2; X = X + 1 }", {"X": X}, ["X"], level=3)
        assert (X == 1).all() and values["X"][2, 0] == 7


@pytest.mark.parametrize("batch", range(6))
def test_random_nests_match_the_reference(batch):
    results = [compare_nest(seed, target=TARGETS[seed % 3]) for seed in range(30 * batch, 30 * batch + 30)]
    assert sum(seen.loops > 0 for _, seen in results) >= 27
    assert sum(seen.failures == 0 for _, seen in results) >= 20
    assert 0 < sum(bool(found.error) for found, _ in results) < 15
