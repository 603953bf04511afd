"""No trace of a plain function is stale."""

import dataclasses
import gc
import sys
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
from numpy.testing import assert_allclose

import matfuse as mf

x = np.array([0.3, -1.2, 2.0, 0.7])


@dataclasses.dataclass
class Scale:
    rate: float = 1.0

    def __call__(self, w):
        return self.rate * w


def scaled(w, rate):
    return rate * w.sum()


def called_object():
    scale = Scale()
    return lambda w: scale(w).sum(), lambda: setattr(scale, "rate", 2.0)


def one_of_many_layers():
    layers = [Scale() for _ in range(40)]
    return lambda w: sum(each(w) for each in layers).sum(), lambda: setattr(layers[3], "rate", 2.0)


def unpacked_fields():
    scale = Scale()
    return lambda w: scaled(w, **dataclasses.asdict(scale)), lambda: setattr(scale, "rate", 2.0)


def static_method():
    rates = [1.0]

    class Model:
        @staticmethod
        def loss(w):
            return rates[0] * w.sum()

    return lambda w: Model.loss(w), lambda: rates.insert(0, 2.0)


def default_argument():
    options = {"rate": 1.0}
    return lambda w, given=options: scaled(w, given["rate"]), lambda: options.update(rate=2.0)


def function_attribute():
    def loss(w):
        return scaled(w, loss.rate)

    loss.rate = 1.0
    return loss, lambda: setattr(loss, "rate", 2.0)


def members_of_a_set():
    places = {0}
    return lambda w: sum(w[at] for at in places), lambda: places.add(2)


def one_of_many_records():
    records = [{"y": 1.0} for _ in range(50)]
    return lambda w: scaled(w, sum(each["y"] for each in records)), lambda: records[0].update(y=9.0)


def cell_of_a_dok_array():
    cells = sp.dok_array(np.eye(4))
    return lambda w: (cells.toarray() @ w).sum(), lambda: cells.__setitem__((0, 1), 5.0)


def mask_of_an_array():
    cells = np.ma.array(x, mask=[0, 0, 0, 0])
    return lambda w: w @ cells.filled(0), lambda: cells.__setitem__(0, np.ma.masked)


@pytest.mark.parametrize(
    "make",
    [
        called_object,
        one_of_many_layers,
        unpacked_fields,
        static_method,
        default_argument,
        function_attribute,
        members_of_a_set,
        one_of_many_records,
        cell_of_a_dok_array,
        mask_of_an_array,
    ],
)
def test_it_sees_a_change_in(make):
    loss, change = make()
    found = mf.grad(loss)
    before = found(x)
    change()
    assert_allclose(found(x), [loss(unit) for unit in np.eye(4)])
    assert not np.array_equal(found(x), before)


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


@pytest.mark.parametrize(
    "draw",
    [
        lambda: scipy.stats.norm.rvs(size=4),
        lambda: pd.Series(np.arange(1e4)).sample(4).to_numpy(),
        lambda: np.random.default_rng(None).normal(size=4),
    ],
)
def test_a_draw_that_a_library_hides_is_made_anew(draw):
    found = mf.grad(lambda w: w @ draw())
    assert len({tuple(found(x)) for _ in range(3)}) == 3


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
