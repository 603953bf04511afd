"""Repeated work is done once, nothing stale is ever taken, and what is kept stays within the budget."""

import numpy as np
import pytest
from encoded import Watcher, as_if_large
from optimising import assert_same_value
from support import dml_values, run_dml

import matfuse as mf
from matfuse.compiler.reuse import parts, results
from matfuse.compiler.reuse.results import Results

RNG = np.random.default_rng(0)
INPUTS = {"X": RNG.random((640, 12)), "C": RNG.random((640, 40)), "y": RNG.random((640, 1))}
RIDGE = """
ridge = function(matrix[double] X, matrix[double] y, double reg) return (matrix[double] w) {
  %s
  w = solve(t(X) %%*%% X + diag(matrix(reg, ncol(X), 1)), t(X) %%*%% y)
}
"""
INLINED, CALLED = RIDGE % "", RIDGE % "for (i in 1:2) reg = reg * 2"
BREAK = "for (once in 1:1) { if (i < 0) stop() }"  # which ends a block
FOLDS = """
Xs = list(); ys = list()
for (i in 1:8) {
  Xs = append(Xs, X[(i * 80 - 79):(i * 80), ] + 0.5); ys = append(ys, y[(i * 80 - 79):(i * 80), ])
}
R = matrix(0, 8, 1)
%s (i in 1:8) {
  [A, heldA] = remove(Xs, i); [b, heldb] = remove(ys, i)
  R[i, 1] = sum(%s)
}
"""


@pytest.fixture(autouse=True)
def large():
    with as_if_large():
        yield


@pytest.fixture
def crossed(monkeypatch):
    """The shapes of the products of parts that were really computed."""
    shapes, product = [], parts.crossed
    monkeypatch.setattr(parts, "crossed", lambda A, B: shapes.append((*A.shape, B.shape[1])) or product(A, B))
    return shapes


def watched(text, inputs=INPUTS, **settings):
    watcher, want = Watcher(), dml_values(text, inputs, ["R"], level=0)
    assert_same_value(dml_values(text, inputs, ["R"], observer=watcher, **settings)["R"], want["R"])
    return watcher


def test_a_grid_search_by_eval_repeats_only_what_its_setting_changes():
    script = RIDGE % "X = (X - colMeans(X)) / colSds(X)"
    script += 'R = 0\nfor (i in 1:10) R = R + sum(eval("ridge", list(X, y, 2 ^ i)))'
    watcher = watched(script)
    assert watcher.reuses["fused rows"] >= 9 * 4  # the mean, the spread, the scaling and the products
    assert not watcher.reuses["solve"] and not watcher.reuses["a call of ridge"]


def test_one_output_of_a_kernel_is_reused_while_another_changes(monkeypatch):
    from matfuse.compiler.fused import FusedStep

    grams, run = [], FusedStep.run

    def counted(self, *values, **named):
        grams.extend(node for node in self.step.outputs if node.shape == (40, 40) and self.step.rows == 640)
        return run(self, *values, **named)

    monkeypatch.setattr(FusedStep, "run", counted)
    watched(CALLED + "R = 0\nfor (j in 1:10) R = R + sum(ridge(C, X[, j], 1))")
    assert len(grams) == 1


@pytest.mark.parametrize("loop", ["for", "parfor"])
@pytest.mark.parametrize("function", [INLINED, CALLED], ids=["inlined", "called"])
def test_each_fold_is_multiplied_once(function, loop, crossed):
    watcher = watched(function + FOLDS % (loop, "ridge(rbind(A), rbind(b), 0.1)"), threads=1)
    assert crossed.count((80, 12, 12)) == crossed.count((80, 12, 1)) == 8
    assert watcher.largest_dense <= 80 * 12


def test_folds_on_several_threads(crossed):
    watched(CALLED + FOLDS % ("parfor", 'eval("ridge", list(rbind(A), rbind(b), 0.1))'), threads=4)


def test_folds_with_an_intercept(crossed):
    watched(CALLED + FOLDS % ("for", "ridge(cbind(rbind(A), matrix(1, 560, 1)), rbind(b), 0.1)"))
    assert crossed.count((80, 12, 12)) == 8


def test_folds_that_an_inner_loop_leaves_unchanged(crossed):
    script = RIDGE % "X = cbind(X, matrix(1, nrow(X), 1))" + FOLDS % ("for", "ridge(rbind(A), rbind(b), j)")
    watcher = watched(script.replace("R[i, 1] = ", "for (j in 1:5) R[i, 1] = R[i, 1] + "))
    assert crossed.count((80, 12, 12)) == 8 and watcher.largest_dense <= 80 * 12


def test_folds_are_still_found_after_the_matrix_has_been_copied(crossed):
    watched(RIDGE % "for (k in 1:2) if (max(X) > 9) stop()" + FOLDS % ("for", "ridge(rbind(A), rbind(b), 1)"))
    assert sum(rows for rows, *cols in crossed if cols == [12, 12]) == 640


def test_runs_of_rows_share_their_work_wherever_they_are_cut(crossed):
    body = "A = rbind(X[1:(i * 57), ], X[(i * 57 + 60):640, ])\nR = R + t(A) %*% A"
    watched(f"R = matrix(0, 12, 12)\nfor (i in 1:10) {{ {body} }}")
    assert 640 <= sum(rows for rows, *_ in crossed) < 2 * 640


def test_an_added_column_costs_only_its_own_products(crossed):
    watched(INLINED + "R = 0\nfor (j in 1:40) R = R + sum(ridge(cbind(X, C[, j]), y, 0.1))")
    assert crossed.count((640, 12, 12)) == 1
    assert crossed.count((640, 12, 40)) == 1 and crossed.count((640, 12, 1)) < 10  # soon all at once


@pytest.mark.parametrize(
    "use",
    [
        "R = R + sum(A %*% y[1:12, ])",
        "A[1, 1] = i\nR = R + sum(A)",
        'R = R + nrow(removeEmpty(target=A > 0.99, margin="rows"))',
        f"L = list(A)\n{BREAK}\nR = R + sum(as.matrix(L[1])) + sum(rbind(L))",
        "for (k in 1:900) R = R + as.scalar(A[k, 1])",
        "parfor (k in 1:4) A[k, 1] = k\nR = R + sum(A)",
        "R = A",
        "R = cbind(A, diag(seq(1, 1280)))",
    ],
)
def test_a_matrix_in_parts_serves_as_any_other(use):
    script = f"R = 0\nfor (i in 1:3) {{ A = rbind(X * i, X)\n{BREAK}\n{use} }}"
    assert "joined" in watched(script).encodings


def test_joining_is_not_put_off_where_that_serves_nothing(monkeypatch):
    from matfuse.values.joined import Joined

    copies, copy = [], Joined._within
    monkeypatch.setattr(Joined, "_within", lambda *arguments: copies.append(1) or copy(*arguments))
    watched(f"R = 0\nfor (i in 1:9) {{ A = rbind(X * i, X)\n{BREAK}\nR = R + median(A[, 1]) }}")
    assert len(copies) == 3


def test_parts_are_given_up_where_none_comes_twice(crossed):
    watched("R = 0\nfor (i in 1:20) { A = cbind(X * i, C * i)\nR = R + max(t(A) %*% A) }")
    assert len(crossed) == 3 * 3


POWERS = """
powers = function(matrix[double] A, boolean verbose) return (matrix[double] v) {
  v = matrix(1, ncol(A), 1)
  for (k in 1:5) { v = t(A) %*% (A %*% v); v = v / max(v) }
  if (verbose) print("largest " + round(sum(v)))
}
"""


def test_a_call_with_the_same_arguments_is_skipped_and_prints_again():
    script = POWERS + "X = matrix(seq(1, 60), 20, 3)\nR = 0\nfor (i in 1:4) R = R + i * sum(powers(X, TRUE))"
    assert run_dml(script) == "largest 3.0\n" * 4
    assert watched(script, {}).reuses["a call of powers"] == 3


@pytest.mark.parametrize("draw", ["rand(rows=640, cols=12)", "rand(rows=640, cols=12, seed=s)", "inner(A)"])
def test_a_draw_is_never_reused(draw):
    script = f"""
        inner = function(matrix[double] A) return (matrix[double] B) {{ for (k in 1:1) B = sample(999, 640) }}
        f = function(matrix[double] A, int s) return (double r) {{
          for (k in 1:2) r = sum(exp(A * {draw} / 999))
        }}
        R = matrix(0, 6, 1)
        for (i in 1:6) R[i, 1] = f(X, -1)
    """
    assert len(np.unique(dml_values(script, INPUTS, ["R"])["R"])) == 6


def test_a_file_is_read_again(tmp_path):
    script = f"""
        f = function() return (double r) {{ for (k in 1:2) r = sum(read("{tmp_path}/a.csv") ^ 2) }}
        R = 0
        for (i in 1:4) {{ write(X * i, "{tmp_path}/a.csv"); R = R + f() }}
    """
    watched(script)


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize(
    "change",
    [
        "A[i, 1] = i * 9",
        "A = A * 2",
        "A = rbind(A, X[i, ])",
        "for (k in 1:300) A[k, 2] = i + k",
        "parfor (k in 1:4) A[k, 2] = i + k",
        "G = gram(A); G[1, 1] = -i; R = R + sum(G)",
    ],
)
def test_a_write_in_place_makes_a_new_value(change, level):
    script = f"""
        gram = function(matrix[double] A) return (matrix[double] G) {{ for (k in 1:1) G = t(A) %*% A }}
        A = rbind(X, X) + 0; R = 0
        for (i in 1:5) {{ R = R + sum(gram(A)) + sum(gram(A[1:900, ]))
{BREAK}
{change} }}
    """
    watched(script, level=level)


def test_what_is_overwritten_does_not_keep_the_digest_of_its_old_cells():
    steps = ["A = matrix(sign(i), 20, 1)", "A[2:3, 1] = X[1:2, i]", "R = R + sum(exp(A))"]
    watched("R = 0\nfor (i in 1:5) { " + f"\n{BREAK}\n".join(steps) + " }")


def test_the_caller_may_change_its_array_between_runs():
    module, cells = mf.load(POWERS), RNG.random((640, 12))
    for _ in range(4):
        cells[:, 0] *= 2
        with mf.configure(level=0):
            want = mf.load(POWERS).powers(cells, False)
        (got := module.powers(cells, False))
        np.testing.assert_allclose(got, want)
        got[...] = 0


def test_what_a_script_times_is_really_done():
    watcher = watched(POWERS + "R = 0\nfor (i in 1:4) { start = time(); R = R + sum(powers(X, FALSE)) }")
    assert not watcher.reuses["a call of powers"]


def test_what_is_kept_stays_within_a_quarter_of_the_budget(monkeypatch):
    monkeypatch.setattr(results.memory, "held", lambda: kept.size)
    kept = Results(budget=1e6)
    for number in range(40):
        kept.keep(b"%d" % number, np.zeros(4000), seconds=1)
        assert kept.size <= 250_000
    assert kept.find(b"39") is not None and kept.find(b"0") is None


def test_kept_results_give_way_to_live_ones(monkeypatch):
    monkeypatch.setattr(results.memory, "held", lambda: kept.size + 500_000)
    kept = Results(budget=1e6)
    for number in range(7):
        kept.keep(b"%d" % number, np.zeros(4000), seconds=1)
    assert kept.size == 7 * 32_000
    kept.make_room(400_000)
    assert kept.size == 3 * 32_000


def test_a_large_result_is_kept_only_once_it_has_been_wanted_twice(monkeypatch):
    monkeypatch.setattr(results, "SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT", 1e-8)
    kept, cells = Results(budget=1e12), np.zeros(1 << 20)
    kept.offer(b"key", cells, seconds=0.01, maker="step")
    assert kept.find(b"key") is None
    kept.offer(b"key", cells, seconds=0.01, maker="step")
    assert kept.find(b"key") is cells


def test_results_that_come_only_twice_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(results, "SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT", 1)
    kept = Results(budget=1e12)
    for number in np.repeat(range(30), 2):
        kept.offer(b"%d" % number, np.zeros(1000), seconds=1, maker="step")
    assert kept.size == 8000


def test_results_that_come_in_a_cycle_are_all_kept_in_the_end(monkeypatch):
    monkeypatch.setattr(results, "SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT", 1)
    kept, made = Results(budget=1e12), 0
    for number in np.tile(range(5), 20):
        if kept.find(key := b"%d" % number) is None:
            made += 1
            kept.offer(key, np.zeros(1000), seconds=1, maker="step")
    assert made <= 3 * 5
