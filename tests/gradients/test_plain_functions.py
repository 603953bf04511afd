"""A plain function may loop, branch on values and write into its own arrays. No trace of it is ever stale."""

import gc
import math
import sys
import types
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from differences import assert_differentiates
from numpy.testing import assert_allclose

import matfuse as mf

x = np.array([0.3, -1.2, 2.0, 0.7])


def branches(w):
    total = 0.0
    for cell in w:
        total += cell**2 if cell > 0 else max(np.sin(cell), -5)
    return total if total < 100 and w.any() else np.sqrt(total)


def converges(w):
    root = target = 1 + w**2
    while abs(root**2 - target).max() > 1e-13:
        root = (root + target / root) / 2
    return root.sum()


def writes(w):
    states, counts = np.zeros((len(w), 2)), np.ones(2)
    alias = counts
    for t in range(1, len(w)):
        states[t] = np.tanh(states[t - 1] + w[t])
        states[t, 0] *= w[0]
        counts += states[t]
    return (states**2).sum() * alias.prod()


def writes_into_copies(w):
    table, identity, filled = x.copy(), np.eye(4), np.full(3, w[0])
    table[1:3] = w[:2] ** 2
    identity[0] = w
    np.add.at(filled, [0, 0, 2], w[1:])
    np.multiply(table, w, out=table)
    return (identity @ table).sum() * (filled @ filled)


def converts(w):
    w = np.asarray(w, dtype=float)
    rotation = np.array([[math.cos(w[0]), -np.sin(w[0])], [math.sin(w[0]), 1]])
    return float((rotation @ w[1:3]).sum()) + math.log(1 + float(w[3]) ** 2, 3) + math.fsum(c**2 for c in w)


def uses_scipy(w):
    weighted = scipy.special.logsumexp(np.outer(w, w), axis=1, b=x**2)
    return scipy.special.logsumexp(w) + scipy.special.softmax(w) @ weighted + math.erf(w[0])


def counts_and_selects(w):
    positive = np.flatnonzero(w > 0)
    (negative,) = np.where(w < 0)
    return (w[positive] ** 3).sum() * w[negative][0] * w[int(w.argmax())] * int(w[2] + 0.5) + w[w > 0].mean()


@pytest.mark.parametrize(
    "loss", [branches, converges, writes, writes_into_copies, converts, uses_scipy, counts_and_selects]
)
def test_against_finite_differences(loss):
    assert_differentiates(loss, x)


def test_each_call_takes_its_own_branches():
    found = mf.grad(branches)
    for w in (x, -x, x, 9 * abs(x)) * 20:
        want = np.where(w > 0, 2 * w, np.cos(w))
        assert_allclose(found(w), want if w.max() < 9 else want / 2 / np.linalg.norm(w))


def test_a_long_loop_that_tests_a_value_computes_each_turn_once(monkeypatch):
    from matfuse.api import valued_traces

    def loss(w):
        while w.sum() > 1:
            w = w * 0.99
        return w.sum()

    lengths, run = [], valued_traces._run
    monkeypatch.setattr(
        valued_traces, "_run", lambda graph, v: lengths.append(len(graph.lines)) or run(graph, v)
    )
    assert_allclose(mf.grad(loss)(np.ones(2)), [0.99**69] * 2)
    assert len(lengths) == 70 and max(lengths) < 12


def test_data_may_go_through_anything(rng):
    def loss(w, labels, S):
        classes, sizes = np.unique(labels, return_counts=True)
        rows, cols = S.nonzero()
        return (w[classes] / sizes).sum() + w[rows] * w[cols] @ S.data * math.sqrt(float(labels.sum()))

    found = mf.grad(loss)
    for labels in ([0, 0, 3, 1], [2, 2, 2, 3]):
        S = sp.random_array((4, 4), density=0.5, format="csr", rng=rng)
        sizes = np.bincount(labels, minlength=4)
        want = (sizes > 0) / np.maximum(sizes, 1) + (S + S.T) @ x * math.sqrt(sum(labels))
        assert_allclose(found(x, np.array(labels), S), want)


def test_a_function_that_we_lack_cannot_lose_a_write():
    def loss(w, data):
        np.put(mine := data.copy(), 0, 5.0)
        return w @ mine

    with pytest.raises(ValueError, match="read-only"):
        mf.grad(loss)(x, x)


def test_one_trace_serves_many_calls(traces):
    def loss(w, data, penalty):
        data = np.asarray(data)
        return w @ data + (penalty * w @ w if penalty > 0 else 0)

    for penalty in (0.5, 0.25, 0.0, 2.0, -1.0) * 20:
        assert_allclose(mf.grad(loss)(x, x + penalty, penalty), x + penalty + 2 * max(penalty, 0) * x)
    assert len(traces) == 3  # the first attempt, and one for each side of the test


def test_draws_and_effects_happen_at_every_call(capsys):
    generator, twin, steps, batches = np.random.default_rng(0), np.random.default_rng(0), [], iter(np.eye(4))

    def drawing(w):
        return w @ generator.normal(size=4) * generator.random()

    def counting(w):
        steps.append(1)
        return w.sum() * len(steps)

    def printing(w):
        print(f"{w.sum():.1f}")
        return w.sum()

    found = [mf.grad(each) for each in (drawing, counting, lambda w: w @ next(batches), printing)]
    for turn in range(3):
        wanted = twin.normal(size=4) * twin.random(), np.full(4, turn + 1), np.eye(4)[turn], np.ones(4)
        assert_allclose([each(x) for each in found], wanted)
    assert capsys.readouterr().out == "1.8\n" * 3


def test_it_sees_changes_in_other_modules(tmp_path, monkeypatch):
    (tmp_path / "penalties.py").write_text("RATE = 1.0\nOTHER = 0.0\ndef penalty(w): return RATE * w.sum()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "penalties", raising=False)
    import penalties

    options = types.SimpleNamespace(scale=1.0)
    found = mf.grad(lambda w: options.scale * penalties.penalty(w) + penalties.OTHER * w.sum())
    for owner, name, value, want in [
        (penalties, "RATE", 1, 1),
        (penalties, "RATE", 2, 2),
        (penalties, "OTHER", 3, 5),
    ]:
        setattr(owner, name, value)
        assert found(x)[0] == want
    options.scale = 2.0
    assert found(x)[0] == 7


def test_a_branch_sees_an_array_as_it_was_when_it_was_read():
    def loss(w):
        buffer = np.arange(4)
        total = w @ buffer
        buffer[:] = -9
        return total if total > 0 else 0 * total

    assert_allclose(mf.grad(loss)(x), np.arange(4))


def test_nothing_outlives_the_function():
    def make(data):
        return lambda w: w @ data

    loss = make(data := np.ones(4))
    mf.grad(loss)(x)
    reference = weakref.ref(data)
    del loss, data
    gc.collect()
    gc.collect()
    assert reference() is None
