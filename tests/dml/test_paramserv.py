"""`paramserv` on threads. The conformance cases hold it to SystemDS's numbers."""

import _thread
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from cases import run_command
from support import run_dml
from training import COUNTING, FUNCTIONS, X, Y, by_hand, call, counts, trained

from matfuse.runtime import Observer
from matfuse.runtime.paramserv import race
from matfuse.runtime.paramserv.team import LocalTeam
from matfuse.support.errors import Error
from matfuse.values import as_sparse

DATA = "X = seq(1, 12); Y = 10 * X; W = matrix(0, 12, 1)\n"
PRINTING = COUNTING.replace("  G =", '  print(min(features) + " from " + sum(as.matrix(model[1])))\n  G =')


@pytest.fixture
def on_threads(monkeypatch):
    monkeypatch.setattr(race, "SHORTEST_LAP", np.inf)


@pytest.fixture
def held_back(monkeypatch, on_threads):
    """The first worker's first step ends only after the server has made two updates."""
    perform, updates = LocalTeam.perform, threading.Semaphore(0)

    def slowly(team, step, model):
        if step.worker == step.positions.start == 0:
            assert updates.acquire(timeout=30) and updates.acquire(timeout=30)
        return perform(team, step, model)

    monkeypatch.setattr(LocalTeam, "perform", slowly)
    monkeypatch.setattr(LocalTeam, "note_update", lambda _: updates.release())


@pytest.mark.parametrize("freq", ["BATCH", "NBATCHES", "EPOCH"])
@pytest.mark.parametrize("scheme", ["DISJOINT_CONTIGUOUS", "DISJOINT_ROUND_ROBIN"])
@pytest.mark.parametrize("averages", [False, True])
def test_rounds_give_the_model_of_the_plain_loops_on_any_threads(freq, scheme, averages, on_threads):
    given = {"freq": freq, "scheme": scheme, "modelAvg": averages, "nbatches": 3}
    alone, together = [trained(given, threads=threads, level=0) for threads in (1, 3)]
    np.testing.assert_allclose(alone, by_hand(**given), rtol=1e-12)
    assert np.array_equal(alone, together)
    np.testing.assert_allclose(trained(given, inputs={"X": as_sparse(X)}), alone, rtol=1e-12)


def test_upd_may_ask_for_its_gradient():
    loss = "loss = function(matrix[double] W, matrix[double] A, matrix[double] b) return (double l) {\n"
    loss += "l = sum((A %*% W - b) ^ 2) / 2 }\n"
    written = "t(features) %*% (features %*% as.matrix(model[1]) - labels)"
    functions = loss + FUNCTIONS.replace(written, "grad(loss(as.matrix(model[1]), features, labels))")
    np.testing.assert_allclose(trained({}, functions, threads=3), by_hand(), rtol=1e-12)


@pytest.mark.parametrize("utype", ["BSP", "ASP"])
@pytest.mark.parametrize(
    ("scheme", "times"),
    [
        ("DISJOINT_CONTIGUOUS", 2),
        ("DISJOINT_ROUND_ROBIN", 2),
        ("DISJOINT_RANDOM", 2),
        ("OVERLAP_RESHUFFLE", 6),
    ],
)
def test_every_row_is_applied_in_every_epoch(utype, scheme, times):
    assert counts(23, {"utype": utype, "scheme": scheme}, threads=2) == [times] * 23


def test_uneven_partitions_lose_only_the_very_last_round():
    assert counts(10, {"batchsize": 1}) == [2, 2, 2, 1, 2, 2, 2, 1, 2, 2]


def test_workers_without_rows_take_no_part():
    assert counts(2, {"k": 5, "modelAvg": True}) == [1, 1]


@pytest.mark.parametrize("scheme", ["DISJOINT_RANDOM", "OVERLAP_RESHUFFLE"])
def test_a_seed_fixes_the_shuffle(scheme):
    models = [trained({"scheme": scheme, "seed": seed}, level=0).tobytes() for seed in (5, 5, 6, None, None)]
    assert models[0] == models[1] and len(set(models)) == 4


def test_asynchronous_workers_do_not_wait_for_a_slow_one(held_back, capsys):
    assert counts(8, {"utype": "ASP", "k": 2, "batchsize": 1, "epochs": 1}, PRINTING, threads=2) == [1] * 8
    assert {"1.0 from 0.0", "5.0 from 0.0", "6.0 from 1.0"} < set(capsys.readouterr().out.splitlines())


def test_backup_workers_stand_in_for_a_slow_one(held_back, capsys):
    counted = counts(6, {"utype": "SBP", "batchsize": 1, "epochs": 1}, PRINTING, threads=3)
    assert counted[::2] == [0, 1, 1] and sum(counted[1::2]) == 2
    assert len(capsys.readouterr().out.splitlines()) == 6


def test_on_one_thread_no_worker_is_always_left_out():
    assert counts(3, {"utype": "SBP", "epochs": 6}, threads=1) == [4, 4, 4]


def test_prints_and_errors_come_in_the_workers_order(on_threads, capsys):
    failing = PRINTING.replace(
        "  G =", '  if (max(features) %% 4 == 0 & max(features) > 4) stop("at " + max(features))\n  G ='
    )
    with pytest.raises(Error, match=r"(?s):6:\d+: error: at 8.0.*in slopes, called at"):
        counts(12, {"batchsize": 2}, failing, threads=3)
    printed = ["1.0 from 0.0", "5.0 from 0.0", "9.0 from 0.0", "3.0 from 6.0", "7.0 from 6.0"]
    assert capsys.readouterr().out.splitlines() == printed


def test_a_batch_is_a_copy_to_its_function():
    writing = FUNCTIONS.replace(
        "  G =", "  old = features[1, 1]; features[1, 1] = 9; labels[1, 1] = 9\n  G ="
    )
    inputs = {"X": X.copy(), "Y": Y.copy()}
    trained({"epochs": 3}, writing, inputs, level=3)
    assert np.array_equal(inputs["X"], X) and np.array_equal(inputs["Y"], Y)


def test_an_interrupt_ends_the_workers(on_threads):
    class Interrupter(Observer):
        times_steps = True

        def ran(self, *_):
            if (thread := threading.current_thread()) not in (threading.main_thread(), *workers):
                workers.append(thread)
                barrier.wait()

    workers, barrier = [], threading.Barrier(2, action=_thread.interrupt_main, timeout=30)
    endless = FUNCTIONS.replace("  G =", "  while (sum(labels ^ 2) > 0)\n labels = exp(-labels)\n  G =")
    with pytest.raises(KeyboardInterrupt):
        trained({"k": 2}, endless, observer=Interrupter(), threads=2, level=0)
    for worker in workers:
        worker.join(30)
    assert [worker.is_alive() for worker in workers] == [False, False]


def ways_taken(monkeypatch, laps, seconds_on_threads, busy_cores):
    """With a clock on which a lap in turn takes one second."""
    clock = SimpleNamespace(
        wall=0.0, cores=0.0, perf_counter=lambda: clock.wall, process_time=lambda: clock.cores
    )
    monkeypatch.setattr(race, "time", clock)
    timed, ways = race.Race(1, laps), ""
    for _ in range(laps):
        ways += "T" if timed.on_threads else "-"
        timed.count(1)
        clock.wall += seconds_on_threads if timed.on_threads else 1
        clock.cores += seconds_on_threads * busy_cores if timed.on_threads else 1
        timed.review()
    return ways


@pytest.mark.parametrize(
    ("seconds", "cores", "ways"),
    [(2, 1, "T--T---T--"), (0.9, 1.1, "T-T-TTT-TT"), (0.125, 8, "TTTTTTTTTT")],
    ids=["threads lose", "threads win", "a trial would cost too much"],
)
def test_the_faster_way_is_taken(seconds, cores, ways, monkeypatch):
    assert ways_taken(monkeypatch, 10, seconds, cores) == ways


@pytest.mark.parametrize("name", ["slopes", "it::slopes", "./own/file.dml::slopes", "own/file.dml::slopes"])
def test_ways_to_name_a_function(name, tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "file.dml").write_text(COUNTING.replace("G = list(", "G = list(2 * "))
    monkeypatch.chdir(tmp_path)
    script = f'source("own/file.dml") as it\n{COUNTING}{DATA}{call(upd=name, agg=".defaultNS::descend")}'
    assert run_dml(script + "print(max(as.matrix(trained[1])))") == ("2.0\n" if name == "slopes" else "4.0\n")


def test_numbers_and_inner_lists_are_added_too():
    functions = COUNTING.replace("G = list(table(", "G = list(1, list(table(").replace(", 1))\n", ", 1)))\n")
    added = "as.matrix(gradients[2]) * as.scalar(gradients[1])"
    assert counts(12, {}, functions.replace("as.matrix(gradients[1])", added)) == [6] * 12


OTHERS = """
rows = function(list[unknown] model, matrix[double] features, matrix[double] labels)
    return (list[unknown] G) {
  G = list(features) }
words = function(list[unknown] model, matrix[double] features, matrix[double] labels)
    return (list[unknown] G) {
  G = list("a") }
bare = function(list[unknown] model, list[unknown] gradients) return (matrix[double] M) { M = seq(1, 2) }
needy = function(list[unknown] model, list[unknown] gradients, int t) return (list[unknown] L) { L = model }
"""


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epochs": None}, "needs the argument `epochs`"),
        ({"epoch": 1}, "did you mean `epochs`?"),
        ({"batchsize": ["nrow(X) - sum(X > 0)"]}, "`batchsize` of `paramserv` must be at least 1, not 0"),
        ({"utype": "bsp"}, "did you mean `BSP`?"),
        ({"mode": "FEDERATED"}, "needs federated execution"),
        ({"scheme": "KEEP_DATA_ON_WORKER"}, "needs federated execution"),
        ({"utype": "ASP", "modelAvg": True}, "cannot average models"),
        ({"utype": "SBP", "num_backup_workers": 3}, "must be below `k`, 3"),
        ({"model": ["W"]}, "`model` of `paramserv` must be a list"),
        ({"labels": ["Y[1:5, ]"]}, "`features` has 12 rows, and `labels` only 5"),
        ({"features": ["matrix(0, 0, 1)"]}, "no rows"),
        ({"upd": "slope"}, "did you mean `slopes`?"),
        ({"upd": "./absent.dml::slopes"}, "cannot find the file ./absent.dml"),
        ({"upd": ".defaultNS::slope"}, "the script has no function `slope`"),
        ({"upd": "descend"}, "has no parameter `features`"),
        ({"agg": "needy"}, "gets nothing for its parameter `t`"),
        ({"agg": "bare"}, "must return one list: the model"),
        ({"upd": "rows", "k": 5}, "cannot add a 3 x 1 matrix to a 2 x 1 matrix"),
        ({"upd": "words"}, "adds up matrices and numbers, not a string"),
    ],
)
def test_a_mistake_is_named_at_the_call(given, message):
    before = COUNTING + OTHERS + DATA.replace("12", "14" if given.get("k") else "12")
    status, _, err = run_command("-s", before + call(**given))
    assert status == 1 and message in err and f":{before.count(chr(10)) + 1}:" in err.splitlines()[0], err
