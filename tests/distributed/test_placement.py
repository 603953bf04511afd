"""What runs here and what on workers."""

import os

import numpy as np
import pytest
from cases import run_command
from clusters import assert_same_cells, inline_cluster, spread
from support import dml_values, run_dml

from matfuse.backends.distributed import choice, connection, storage
from matfuse.compiler import remote
from matfuse.frontends.dml.builtins.indexing import INDEX
from matfuse.ir import Builder, Facts
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.reduce import SUM
from matfuse.ops.library.linalg.solvers import SOLVE
from matfuse.plan import placement
from matfuse.plan.schedule import literal_plan
from matfuse.support import settings
from matfuse.support.errors import LimitError, ShapeError

DESCENT = """
X = rand(rows=20000, cols=20, seed=1)
y = rand(rows=20000, cols=1, seed=2)
w = matrix(0, 20, 1)
for (i in 1:4)
  w = w - 1e-5 * t(X) %*% (X %*% w - y)
"""
X = np.random.default_rng(1).random((4000, 20))


def is_remote(value):
    return getattr(value, "is_remote", False)


@pytest.mark.parametrize("level", [0, 2, 3])
def test_only_what_exceeds_the_budget_is_distributed(level):
    want = dml_values(DESCENT, outputs=["w"], mode="singlenode")["w"]
    with inline_cluster() as cluster:
        got = dml_values(DESCENT, outputs=["X", "y", "w"], level=level, memory=2_000_000)
        assert [is_remote(got[name]) for name in "Xyw"] == [True, False, False]
        assert cluster.metrics.returned < 20_000
    assert_same_cells(got["w"], want)


@pytest.mark.parametrize("options", [{}, {"mode": "singlenode", "memory": 2_000_000}])
def test_nothing_is_distributed_if_all_fits_or_on_a_single_node(options):
    with inline_cluster() as cluster:
        dml_values(DESCENT, outputs=["w"], **options)
    assert cluster.metrics.stages == 0


@pytest.mark.parametrize(
    ("text", "matrices"),
    [
        ("R = solve(A, T[, 1])", 2.5),
        ("R = T[, 1]; for (i in 1:9) R = solve(A * i, R)", 2.5),
        ("R = abs(inv(A) %*% T)", 6),
        ("R = t(T[, 1:450]) %*% inv(A) %*% T[, 1:450]", 5),
    ],
)
def test_a_rewrite_does_not_break_a_budget_that_the_written_form_keeps(text, matrices):
    random = np.random.default_rng(0)
    inputs = {"A": random.random((300, 300)) + 30 * np.eye(300), "T": random.random((300, 750))}
    with inline_cluster():
        got, want = (
            dml_values(f"{text}; s = sum(R)", inputs, ["s"], level=level, memory=int(matrices * 720_000))["s"]
            for level in (3, 0)
        )
    assert got == pytest.approx(want, rel=1e-10)


def test_a_comparison_of_numbers_needs_no_estimate_of_memory(monkeypatch):
    monkeypatch.delattr(choice, "operation_needs")
    halve = "f = function(Double x) return (Double x) { while (x > 1e-20) x = x / 2 }"
    assert dml_values(f"{halve}\nx = f(start)", {"start": 1.0}, "x")["x"] == 2.0**-67


def test_a_step_that_surely_runs_here_is_left_as_it_is():
    build = Builder()
    small, row = build.variable("X", Facts.matrix(100, 100)), build.variable("i", Facts.scalar(int))
    far = build.variable("Y", Facts.matrix(100, 100)._replace(remote=True))
    whole = build.literal(None)
    near = build.add(SUM, small), build.add(INDEX, small, build.literal(1), row, whole, whole)
    doubled = build.add(ADD, far, far)
    results = [*near, build.add(SUM, far), build.add(SUM, doubled)]
    plan = literal_plan(build.finish({str(at): node for at, node in enumerate(results)}))
    with settings.use(settings.Settings()):
        here = set(plan.steps) - set(remote.place_steps(plan).undecided)
        assert {step.outputs[0] for step in here} == set(near)
        assert len(remote.place_steps(plan, remote_variables={"X"}).undecided) == len(plan.steps)


def test_estimates_count_working_memory_and_take_unknown_storage_for_dense():
    sparse, unknown = Facts.matrix(1000, 1000, True, 0.001), Facts.matrix(1000, 1000, None)
    column = Facts.matrix(1000, 1)
    assert placement.operation_memory(SUM, Facts.scalar(), [sparse]) < 100_000
    assert placement.operation_memory(SUM, Facts.scalar(), [unknown]) == 8e6
    assert placement.operation_memory(SOLVE, column, [Facts.matrix(1000, 1000), column]) > 16e6


def test_sizes_that_only_the_run_reveals_decide_again():
    script = "n = as.integer(sum(counts)); R = rand(rows=n, cols=20, seed=1)"
    with inline_cluster():
        for count, expected in ((10, False), (20000, True)):
            given = {"counts": np.array([[float(count)]])}
            assert is_remote(dml_values(script, given, ["R"], memory=2_000_000)["R"]) == expected


@pytest.mark.parametrize("level", [0, 2])
def test_cellwise_work_stays_on_workers_and_sizes_collect_nothing(level):
    script = """
    f = function(matrix[double] A) return (matrix[double] B) { while (FALSE) {}; B = A }
    L = list(rowSums(X))
    R = exp(f(as.matrix(L[1]))) + 1
    n = nrow(R) + ncol(X) + length(X)
    """
    with inline_cluster() as cluster:
        got = dml_values(
            script, spread(cluster, {"X": X}, block_size=65536), ["R", "n"], level, block_size=65536
        )
        assert (is_remote(got["R"]), got["n"], cluster.metrics.returned) == (True, 84020, 0)
        assert_same_cells(got["R"], np.exp(X.sum(axis=1, keepdims=True)) + 1)


@pytest.mark.parametrize("has_folder", [True, False])
def test_loop_invariant_inputs_are_sent_once(has_folder, tmp_path):
    script = "s = 0; for (i in 1:n) s = s + sum((X * i + Y) %*% V)"
    sent = []
    for n in (1, 10):
        with inline_cluster(tmp_path if has_folder else None) as cluster:
            given = spread(cluster, {"X": X}) | {"Y": X + 1, "V": np.ones((20, 300)), "n": n}
            before = cluster.metrics.sent
            dml_values(script, given, ["s"], level=0, block_size=400_000)
            sent.append(cluster.metrics.sent - before)
    assert sent == [X.nbytes + 48000] * 2


def test_an_input_that_changes_is_sent_again():
    script = "Y = X0 + 0; s = 0; for (i in 1:3) { s = s + sum(X * Y); Y[i, 1] = 100 }"
    want = dml_values(script, {"X": X, "X0": X}, ["s"], mode="singlenode")["s"]
    with inline_cluster() as cluster:
        assert dml_values(script, spread(cluster, {"X": X}) | {"X0": X}, ["s"])["s"] == pytest.approx(want)


def test_a_hoisted_value_may_be_partitioned():
    script = "v = matrix(1, 20, 1); for (i in 1:5) v = t(exp(X)) %*% (exp(X) %*% v) / sum(v) / 1e5"
    want = dml_values(script, {"X": X}, ["v"], mode="singlenode")["v"]
    with inline_cluster() as cluster:
        options = {"block_size": 65536}
        assert_same_cells(
            dml_values(script, spread(cluster, {"X": X}, **options), ["v"], 3, **options)["v"], want
        )


def test_printing_fetches_only_what_is_shown():
    script = "print(toString(X, rows=2, cols=3))"
    want = run_dml(f"X = rand(rows=4000, cols=20, seed=1); {script}")
    with inline_cluster() as cluster:
        assert run_dml(f"X = rand(rows=4000, cols=20, seed=1); {script}", mode="dask") == want
    assert cluster.metrics.returned == 48


def test_what_no_disk_could_hold_stops_before_any_worker_starts():
    before = dict(connection.clusters)
    with pytest.raises(LimitError, match=r"80 PB .* free on disk"):
        run_dml("R = rand(rows=1e8, cols=1e8); print(toString(R))")
    assert connection.clusters == before


@pytest.mark.parametrize("made", ["X + 1", "rand(rows=4000, cols=20)"], ids=["in the driver", "on a worker"])
def test_a_full_scratch_disk_is_named_at_the_line_that_filled_it(made, tmp_path, monkeypatch):
    if not os.path.exists("/dev/full"):
        pytest.skip("needs a device that is always full")
    monkeypatch.setattr(storage, "open", lambda _, mode: open("/dev/full", mode), raising=False)  # noqa: SIM115
    with inline_cluster(tmp_path, memory=0), pytest.raises(LimitError, match=f"{tmp_path} is full") as raised:
        dml_values(f"n = 1\nR = {made}", {"X": X}, ["R"], mode="dask")
    assert raised.value.span.line == 2


@pytest.mark.parametrize(("items", "depth"), [("L", 3000), ("L, L", 60)], ids=["deep", "shared"])
def test_placement_looks_into_any_nest_of_lists(items, depth):
    L = dml_values(f"L = list(X); for (i in 1:{depth}) L = list({items})", {"X": X}, ["L"])["L"]
    with inline_cluster():
        assert not choice.is_remote(L)
    assert [facts.shape for facts in choice.all_facts(L)] == [X.shape]


def test_explain_shows_places_and_bytes():
    with inline_cluster():
        _, out, err = run_command(
            "--memory", "2MB", "--threads", "2", "-explain", "-s", DESCENT + "print(sum(w))"
        )
    assert "X: on dask, 51 tasks, nothing moved" in out + err
    assert "w: here" in out + err
    assert "KB sent" in out + err


@pytest.mark.parametrize("expression", ["X[2:19000,]", "matrix(X, 40000, 10)", "rev(X)", "X - colMeans(X)"])
def test_explain_follows_a_builtin_to_the_primitives_that_workers_run(expression):
    script = f"X = rand(rows=20000, cols=20, seed=1); R = {expression}; print(max(cumsum(R)))"
    with inline_cluster():
        status, out, err = run_command("--memory", "2MB", "--threads", "2", "-explain", "-s", script)
    assert status == 0
    assert (out + err).count(": on dask") >= 4
    assert "collected" not in out + err


PARFOR = """
R = matrix(0, 30, 2); total = matrix(1, 1, 20)
parfor (i in 1:30) {
  R[i,] = cbind(as.matrix(sum(X[i,])), as.matrix(twice(i)))
  total += X[i,]
  if (i %% 10 == 0) print("row " + i)
  if (i == last) print(as.scalar(X[1, i]))
}
twice = function(int n) return (int m) { m = 0; while (m < 2 * n) m = m + 1 }
"""


@pytest.mark.parametrize(("memory", "as_tasks"), [(1 << 30, True), (1_000_000, False)])
def test_parfor_runs_as_tasks_if_its_inputs_fit_a_worker(memory, as_tasks, capsys):
    with inline_cluster() as cluster:
        got = dml_values(PARFOR, {"X": X, "last": 0}, ["R", "total"], mode="dask", memory=memory)
        assert (cluster.metrics.stages < 10) == as_tasks
        assert_same_cells(got["R"], np.column_stack([X[:30].sum(axis=1), 2 * np.arange(1, 31)]))
        assert_same_cells(got["total"], 1 + X[:30].sum(axis=0, keepdims=True))
    assert capsys.readouterr().out == "row 10\nrow 20\nrow 30\n"


def test_parfor_tasks_print_in_order_up_to_the_first_error(capsys):
    with inline_cluster(), pytest.raises(ShapeError, match="column 25") as raised:
        dml_values(PARFOR, {"X": X, "last": 25}, ["R"], mode="dask")
    assert raised.value.span.line == 7
    assert capsys.readouterr().out == "row 10\nrow 20\n"


def test_a_hoisted_value_may_stay_partitioned():
    script = "s = 0; for (i in 1:50) s = s + sum(exp(-i * cumsum(X)))"
    with inline_cluster() as cluster:
        given = spread(cluster, {"X": X}, block_size=65536)
        got = dml_values(script, given, ["s"], level=3, block_size=65536)["s"]
        assert cluster.metrics.returned < X.nbytes / 4
    assert got == pytest.approx(sum(np.exp(-i * X.cumsum(axis=0)).sum() for i in range(1, 51)))


def test_workers_keep_no_copy_of_an_input_after_the_run():
    with inline_cluster():
        changing = X.copy()
        for _ in range(2):
            changing += 1
            assert dml_values("s = sum(X)", {"X": changing}, "s", mode="dask")["s"] == pytest.approx(
                changing.sum()
            )
