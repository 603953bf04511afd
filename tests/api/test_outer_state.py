"""What plain Python does to plain arrays, around a traced function and inside it."""

import gc
import os
import subprocess
import sys
import weakref
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse.api import contents

pytestmark = pytest.mark.filterwarnings("error")

x = np.array([1.0, 2, 3])


def through_an_alias(x):
    total = np.zeros(3)
    alias = total
    total += x
    return alias * x


def through_numpy_alone(x):
    total = np.ones(3)
    kept = [total]
    total *= x
    return kept[0].sum()


def through_the_base(x):
    M = np.zeros((2, 3))
    for row in M:
        row += x
    return M @ x


def through_a_few_cells_of_many(x):
    G = np.zeros((5000, 3))
    column = G[1:4, 1]
    column += x
    return 2 * G @ x


def through_a_second_update(x):
    m = v = np.zeros(3)
    m += x
    v += x
    return m + v


def through_a_helper(x):
    def add(total):
        total += x > 1

    counts = np.zeros(3, int)
    add(counts)
    return counts


@pytest.mark.parametrize(
    "function",
    [
        through_an_alias,
        through_numpy_alone,
        through_the_base,
        through_a_few_cells_of_many,
        through_a_second_update,
        through_a_helper,
    ],
)
def test_reading_an_ndarray_that_missed_a_traced_update_is_refused(function):
    with pytest.raises(mf.TraceError, match="under another name"):
        mf.jit(function)(x)


def accumulates(x):
    total, parts = np.ones(3), {"sum": np.zeros((1, 3))[0]}
    before = total * x
    for power in range(3):
        total += x**power
        parts["sum"] -= x
    return before, np.where(total > 0, total, float("nan")), parts["sum"]


def follows_the_hint(x):
    total = mf.matrix(np.zeros(3))
    alias = total
    total += x
    return alias * x


def reuses_a_buffer(x):
    pick, picked = np.zeros(3), []
    for i in range(3):
        pick[:] = 0
        pick[i] = 1
        picked.append(pick @ x)
    return picked


@pytest.mark.parametrize(
    ("function", "expected"),
    [(accumulates, [x, 2 + x + x**2, -3 * x]), (follows_the_hint, x * x), (reuses_a_buffer, x)],
)
def test_updates_that_can_be_followed(function, expected):
    np.testing.assert_array_equal(mf.jit(function)(x), expected)


def test_an_update_of_an_outer_array_under_a_local_name_is_warned_of():
    outer = np.ones(3)

    def step(x):
        w = outer
        w -= x
        return w

    with pytest.warns(UserWarning, match="its other names do not see"):
        assert mf.jit(step)(x).tolist() == [0, -1, -2]
    assert outer.tolist() == [1, 1, 1]


def test_an_alias_that_changes_nothing_is_only_warned_of():
    def add(total, part):
        total += part
        return total

    def function(x):
        start = np.zeros(3)
        return np.where(x > 0, add(start, x), float("nan"))

    with pytest.warns(UserWarning, match="its other names do not see"):
        assert mf.jit(function)(x).tolist() == [1, 2, 3]


class Penalised:
    def __init__(self, w):
        self.lam, self.w = 0.5, w

    @property
    def penalty(self):
        return self.lam * self.w


class Ridge(Penalised):
    @mf.jit
    def gradient(self, x):
        return x + self.penalty


@dataclass(slots=True, weakref_slot=True)
class Slotted:
    w: np.ndarray

    @mf.jit
    def gradient(self, x):
        return x + 0.5 * self.w


@pytest.mark.parametrize("kind", [Ridge, Slotted])
@pytest.mark.parametrize("shape", [(3,), (300_000,), (600, 500)])
def test_a_method_sees_an_attribute_that_was_edited_in_place(kind, shape):
    model, zero = kind(np.ones(shape)), np.zeros(shape)
    assert model.gradient(zero).sum() == zero.size / 2
    model.w *= 2
    assert model.gradient(zero).sum() == zero.size
    model.w.flat[1] = 4
    assert model.gradient(zero).sum() == zero.size + 1


def test_outer_data_of_every_kind_is_followed():
    S, table = sp.csr_array(np.eye(3)), pd.DataFrame({"a": [1.0, 2], "b": ["p", "q"]})
    scales, shifts, large = [1.0] * 40, {"first": 1.0}, np.zeros((600, 500))

    def plain(x):
        return (
            x * S.sum() * table["a"].sum() * sum(scales)
            + sum(shifts.values())
            + large.sum()
            + (x[0] * large).max()
        )

    f = mf.jit(plain)
    for edit in [
        "S.data[1] = 5",
        "table.loc[0, 'a'] = 7",
        "scales[35] = 2.0",
        "scales.append(3.0)",
        "shifts['second'] = 2.0",
        "large += 1",
    ]:
        f(x)
        exec(edit, {"S": S, "table": table, "scales": scales, "shifts": shifts, "large": large})
        np.testing.assert_array_equal(f(x), plain(x), edit)


def test_every_route_to_an_outer_array_is_followed():
    w = np.ones(3)
    named, queue, many, module = {"a": 1.0, "w1": w}, deque([w]), [x] * 39 + [w], ModuleType("weights")
    module.w = w
    base = type(
        "Base",
        (),
        {"__module__": "elsewhere", "twice": eval("lambda self: 2 * self.w", {"__name__": "elsewhere"})},
    )
    model = type("Model", (base,), {"__module__": __name__})()
    model.w = w
    for function in [
        lambda x: named["a"] * x + 2 * named[f"w{len(named) - 1}"],
        lambda x: x + 2 * queue[0],
        lambda x: x + 2 * many[39],
        lambda x: x + 2 * module.w,
        lambda x: x + model.twice(),
        lambda x, given=w: x + 2 * given,
        partial(lambda given, x: x + 2 * given, w),
    ]:
        f = mf.jit(function)
        f(x)
        w[1] += 1
        np.testing.assert_array_equal(f(x), x + 2 * w)


def test_a_large_matrix_is_compared_whole_only_if_numpy_alone_uses_it(monkeypatch):
    G, w, wholes = np.zeros((2000, 100)), np.ones(100), []
    centred, direct = (
        mf.jit(lambda w: G @ w - G.mean(0) @ w),
        mf.jit(lambda w: G.T @ (G @ w) / len(G) / G.shape[1]),
    )
    centred(w), direct(w)
    G[7, 1] = 2000
    assert (centred(w)[0], direct(w)[1]) == (-1, 20)
    monkeypatch.setattr(contents, "fingerprint", lambda value, sampled: wholes.append(not sampled))
    for f in (centred, direct):
        (traced,) = next(iter(f._memory.traces.values()))
        traced.guards.hold()
    assert wholes == [True, False]


def test_a_large_matrix_is_followed_into_the_parameters_of_helpers():
    G, w = np.zeros((2000, 100)), np.ones(100)

    def centred(w, M):
        return M @ w - M.mean(0) @ w

    def passes_on(w, *, data):
        return centred(w, data)

    def direct(w, G):
        return G @ w

    functions = [mf.jit(lambda w: centred(w, G)), mf.jit(lambda w: passes_on(w, data=G))]
    functions += [mf.jit(lambda w: direct(w, G))]
    assert [f(w)[0] for f in functions] == [0, 0, 0]
    G[7, 1] = 2000
    assert [f(w)[7] for f in functions] == [1999, 1999, 2000]
    (traced,) = next(iter(functions[2]._memory.traces.values()))
    assert [each.is_sampled for each in traced.guards._contents] == [True]


def test_outer_arrays_that_stay_the_same_are_traced_once():
    data, traces = {"w": np.ones(3)}, []
    f = mf.jit(lambda x: traces.append(1) or x + 2 * data["w"])
    for _ in range(3):
        assert f(x).tolist() == [3, 4, 5]
    assert len(traces) == 1


@pytest.mark.parametrize("kind", [Ridge, Slotted])
def test_a_method_keeps_no_dropped_instance_alive(kind, level):
    kept, references = kind(np.ones(3)), []
    for size in range(1, 6):
        model = kind(np.full(3, float(size)))
        assert model.gradient(x)[0] == 1 + size / 2
        references += [weakref.ref(model), weakref.ref(model.w)]
        assert kept.gradient(x)[0] == 1.5
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 10


MAIN_SCRIPT = """
import multiprocessing, pickle
import joblib, numpy as np, matfuse as mf

SHIFT = np.ones(2)

@mf.jit
def inner(x):
    return x + SHIFT

@mf.jit(static="power")
def outer(x, *, power=2):
    return (inner(x) ** power).sum() if power else x

class Model:
    @mf.jit
    def score(self, x):
        return outer(x, power=3)

if __name__ == "__main__":
    assert outer(1.0) == 8 and pickle.loads(pickle.dumps(outer)) is outer
    calls = [joblib.delayed(f)(2.0) for f in (outer, Model().score)]
    print(*joblib.Parallel(n_jobs=2)(calls))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(outer, [2.0]))
"""


def test_a_function_of_the_main_script_goes_to_other_processes(tmp_path):
    (script := tmp_path / "main.py").write_text(MAIN_SCRIPT)
    environment = os.environ | {"JOBLIB_TEMP_FOLDER": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment, timeout=120
    )
    assert done.stdout == "18.0 54.0\n18.0\n", done.stderr
