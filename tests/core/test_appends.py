"""A matrix that nothing else holds grows in place, and every other is copied."""

import tracemalloc
import weakref

import numpy as np
import pytest
from nests import compare
from support import LEVELS, dml_values

from matfuse.backends.cpu import nest_state
from matfuse.compiler import stages
from matfuse.ops.core.concat import RBIND
from matfuse.support.errors import LimitError, ShapeError
from matfuse.values import as_dense, as_sparse, memory

every_level = pytest.mark.parametrize("level", LEVELS)
ROW = np.arange(1.0, 5001.0).reshape(1, -1)


@every_level
@pytest.mark.parametrize(
    ("start", "step", "axis"),
    [
        ("matrix(0, 0, ncol(x))", "rbind(R, x * i)", 0),
        ("matrix(0, 1, 0)", "cbind(R, x * i)", 1),
        ("matrix(0, 1, 0)", "cbind(R, x[, 1:7] * i, x[, 8:ncol(x)] * i)", 1),
    ],
)
def test_an_append_never_holds_two_copies(level, start, step, axis):
    script = f"R = {start}; for (i in 1:120) R = {step}"
    dml_values(script, {"x": ROW}, ["R"], level)  # so that imports and compiling are not counted
    tracemalloc.start()
    try:
        got = dml_values(script, {"x": ROW}, ["R"], level)["R"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(got, np.concatenate([ROW * i for i in range(1, 121)], axis), strict=True)
    assert peak < 1.6 * got.nbytes


def test_a_growing_matrix_is_planned_only_when_it_has_doubled(monkeypatch):
    plans, make_plan = [], stages.make_plan
    monkeypatch.setattr(stages, "make_plan", lambda *given: plans.append(given) or make_plan(*given))
    dml_values("R = x; for (i in 1:600) R = rbind(R, x * i)", {"x": ROW}, ["R"])
    assert 0 < len(plans) < 20


@every_level
def test_those_who_hold_the_old_matrix_keep_it(level):
    script = """
        for (i in 1:6) {
            if (i == 2) { kept = R } else if (i == 4) { L = list(R) } else if (i == 5) { top = R[1:9, ] }
            R = rbind(R, R[nrow(R), ] + 1)
        }
        listed = as.matrix(L[1])
        R = rbind(R, R)"""
    given = np.arange(8.0).reshape(-1, 1).copy()
    got = dml_values(script, {"R": given}, ["R", "kept", "listed", "top"], level)
    lengths = {"kept": 9, "listed": 11, "top": 9}
    assert {name: got[name].ravel().tolist() for name in lengths} == {
        name: list(range(length)) for name, length in lengths.items()
    }
    assert got["R"].ravel().tolist() == 2 * list(range(14)) and given.shape == (8, 1)


@every_level
@pytest.mark.parametrize("step", ["cbind(R, R[, i] + 1)", "rbind(R, S[i, 1:ncol(R)])", "rbind(S[i, ], R)"])
def test_other_joins_keep_their_order(level, step):
    S, R = np.eye(9), np.arange(81.0).reshape(9, 9)
    got = dml_values(f"R = R + 0; for (i in 1:9) R = {step}", {"R": R, "S": as_sparse(S)}, ["R"], level)
    want = {
        "cbind(R": np.hstack([R, R + 1]),
        "rbind(R": np.vstack([R, S]),
        "rbind(S": np.vstack([S[::-1], R]),
    }
    np.testing.assert_array_equal(as_dense(got["R"]), want[step[:7]])


@every_level
def test_an_append_checks_shapes_and_memory(level, monkeypatch):
    with pytest.raises(ShapeError, match="cannot `rbind` a 40 x 5000 matrix and a 1 x 4999 matrix"):
        dml_values("R = x; for (i in 1:50) R = rbind(R, x[, 1:(5000 - (i == 40))])", {"x": ROW}, ["R"], level)
    monkeypatch.setattr(memory, "machine_memory", lambda: 40.5 * ROW.nbytes)
    with pytest.raises(LimitError, match="a dense 41 x 5000 matrix needs"):
        dml_values("R = x; for (i in 1:50) R = rbind(R, x)", {"x": ROW}, ["R"], level)


def test_an_array_with_a_weak_reference_is_copied():
    first = np.ones((8, 2))
    watcher = weakref.ref(first)
    assert RBIND.bind_in_place()(first, np.ones((1, 2))).shape == (9, 2) and watcher().shape == (8, 2)


@every_level
@pytest.mark.parametrize("call", ["rbind(x * 2)", "cbind(x * 2)"])
def test_one_matrix_joined_to_nothing_is_itself(level, call):
    np.testing.assert_array_equal(dml_values(f"R = {call}", {"x": ROW}, ["R"], level)["R"], ROW * 2)


def test_a_native_loop_that_gets_no_memory_hands_its_block_back(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(nest_state.State, "_enlarge", refuse)
    _, seen = compare("s = x; for (i in 1:3) s = rbind(s, x * i)", {"x": ROW})
    assert seen.loops and seen.failures == 3
