"""A plain function may loop, branch on values and write into its own arrays."""

import math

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


def asks_for_types(w):
    S = sp.csr_array(np.outer(x, x))
    is_plain = isinstance(w, np.ndarray) and type(w) is np.ndarray and not sp.issparse(w)
    return S.dot(w) @ w if is_plain and isinstance(w[0], float) and np.isscalar(w[0]) else 0.0


def has_rarer_forms(w):
    np.array(mine := np.zeros(4), copy=False)[:] = w
    unused_peak = scipy.special.logsumexp(w + np.array([1000, 0, 0, 0]), b=[0, 1, 1, 2])
    return mine @ mine + math.hypot(w[0], w[1], w[2]) + unused_peak + math.floor(w[1]) * w[0]


@pytest.mark.parametrize(
    "loss",
    [
        branches,
        converges,
        writes,
        writes_into_copies,
        converts,
        uses_scipy,
        counts_and_selects,
        asks_for_types,
        has_rarer_forms,
    ],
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


def test_a_branch_sees_an_array_as_it_was_when_it_was_read():
    def loss(w):
        buffer = np.arange(4)
        total = w @ buffer
        buffer[:] = -9
        return total if total > 0 else 0 * total

    assert_allclose(mf.grad(loss)(x), np.arange(4))


def test_a_handler_catches_what_it_would_in_a_plain_call():
    def loss(w):
        try:
            return float(np.linalg.cholesky(np.diag(w[:2])).sum()) + math.log(w[2])
        except np.linalg.LinAlgError:
            return -w.sum()
        except Exception:
            return w.sum()

    found = mf.grad(loss)
    for point, want in [([1, 4, 2], [0.5, 0.25, 0.5]), ([-1, 4, 2], [-1] * 3), ([1, 4, -2], [1] * 3)] * 2:
        assert_allclose(found(np.array(point, float)), want)


def test_a_handler_cannot_turn_a_refusal_into_a_zero():
    def loss(w):
        try:
            return np.fft.fft(w).real.sum()
        except Exception:
            return np.inf

    with pytest.raises(mf.TraceError, match="fft"):
        mf.grad(loss)(x)


def shuffles(w):
    np.random.default_rng(0).shuffle(rows := np.outer(w, x))
    return rows[0] @ w


@pytest.mark.parametrize(
    ("loss", "name"), [(shuffles, "shuffle"), (lambda w: (sp.diags(w) @ x).sum(), "diags")]
)
def test_a_library_cannot_take_a_traced_array_for_a_sequence(loss, name):
    with pytest.raises(mf.TraceError, match=f"differentiate through `[a-z.]+{name}`"):
        mf.grad(loss)(x)
