"""What `fuse` takes, and what its result passes for."""

import copy
import functools
import importlib
import inspect
import pickle
import sys
import typing

import cloudpickle
import numpy as np
import pytest

import matfuse as mf


def plain_total(x: np.ndarray, /, scale: float = 2.0, *more, start: int = 0, **named) -> float:
    """Adds them up."""
    total = 0.0
    for value in x[start:]:
        total += scale * value
    return total + len(more) + len(named)


@mf.fuse
def doubled(x):
    return x + x


class Averager:
    def __init__(self):
        self.total = np.zeros(3)

    @mf.fuse
    def add(self, x):
        """Takes one more."""
        self.total += x
        return self.total

    @classmethod
    @mf.fuse
    def named(cls, x):
        return cls.__name__, x * 2

    @mf.fuse
    @staticmethod
    def halved(x):
        return x / 2

    def __call__(self, x):
        return x - self.total


class Doubling(Averager):
    @mf.fuse
    def add(self, x):
        return super().add(2 * x)


X = np.arange(3.0)


def test_it_passes_for_the_plain_function(compiled):
    fused = mf.fuse(plain_total)
    assert fused.__wrapped__ is plain_total
    assert (fused.__name__, fused.__doc__, fused.__module__) == ("plain_total", "Adds them up.", __name__)
    assert inspect.signature(fused) == inspect.signature(plain_total)
    assert typing.get_type_hints(fused) == typing.get_type_hints(plain_total)
    assert inspect.isfunction(fused) and inspect.getsource(fused) == inspect.getsource(plain_total)
    assert {plain_total: "registered"}[fused] == "registered"
    assert fused(X) == 6 and fused(X, 3, "a", "b", start=2, x=1) == 9


def test_a_wrong_call_has_pythons_own_message():
    with pytest.raises(TypeError, match=r"plain_total\(\) missing 1 required positional argument: 'x'"):
        mf.fuse(plain_total)()


def test_methods_are_fused(compiled):
    averager = Doubling()
    assert averager.add(X) is averager.total and averager.total.tolist() == [0, 2, 4]
    assert averager.named(X)[0] == "Doubling" and averager.halved(X).tolist() == [0, 0.5, 1]
    assert Averager().add.__doc__ == "Takes one more." and inspect.ismethod(averager.add)
    assert averager.add == averager.add != Doubling().add
    assert list(inspect.signature(averager.add).parameters) == ["x"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Averager(), [0, 1, 2]),
        (Averager().__call__, [0, 1, 2]),
        (functools.partial(lambda a, b: a * b, 3), [0, 3, 6]),
        ((lambda x: x + 1, lambda x: x + 2)[1], [2, 3, 4]),
        (doubled, [0, 2, 4]),
    ],
    ids=["object", "bound method", "partial", "second lambda of a line", "fused already"],
)
def test_other_callables_are_fused(function, expected, compiled):
    assert mf.fuse(function)(X).tolist() == expected


def test_what_is_written_in_c_stays_as_it_is():
    assert mf.fuse(np.add) is np.add


def test_what_cannot_be_called_is_refused():
    with pytest.raises(mf.ArgumentError, match="takes a function, a class or a module, not a `bool`"):
        mf.fuse(True)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize(
    "function", [doubled, mf.fuse(plain_total), Averager().add, Averager.halved, mf.fuse(Averager())]
)
def test_it_is_still_fused_after_pickling(function, pickler, compiled):
    again = pickle.loads(pickler.dumps(function))
    result = np.copy(again(X))
    assert compiled and again.explain
    assert np.array_equal(result, copy.deepcopy(function)(X))


def test_closures_share_their_cells(compiled):
    count = 0

    @mf.fuse
    def advance(x):
        nonlocal count
        for value in x:
            count += int(value)
        return count

    assert advance(X) == count == 3
    count = 10
    assert advance(X) == count == 13


@pytest.fixture
def module(tmp_path, monkeypatch):
    def written(text):
        (tmp_path / "users_module.py").write_text(text)
        return importlib.import_module("users_module")

    monkeypatch.syspath_prepend(tmp_path)
    yield written
    del sys.modules["users_module"]


def test_a_module_has_its_own_functions_and_methods_fused(module, compiled):
    users = module(
        "from statistics import mean\n"
        "def square(x): return x * x\n"
        "alias = square\n"
        "def items(x): yield x\n"
        "class Shift:\n"
        "    def by(self, x): return x + 1\n"
    )
    mean = users.mean
    assert mf.fuse(users) is users
    assert users.square(X).tolist() == [0, 1, 4] and users.Shift().by(X).tolist() == [1, 2, 3]
    assert len(compiled) == 2
    assert users.alias is users.square and users.mean is mean and list(users.items(1)) == [1]
    assert pickle.loads(pickle.dumps(users.square)) is users.square


def test_source_that_has_changed_since_the_import_is_not_trusted(module, tmp_path, native_runs):
    users = module("def f(x): return x + 1\n")
    (tmp_path / "users_module.py").write_text("def f(x): return x + 200\n")
    with mf.configure(level=3):
        assert mf.fuse(users.f)(X).tolist() == [1, 2, 3]
    assert not native_runs and "the file has changed" in mf.fuse(users.f).explain(X)


def test_a_function_with_no_source_runs_as_it_is():
    function = eval("lambda x: x + 1")
    assert mf.fuse(function)(1) == 2
    with pytest.raises(mf.UnsupportedError, match="its source cannot be found"):
        mf.fuse(function, strict=True)


def test_the_environment_can_turn_it_off(monkeypatch, native_runs):
    monkeypatch.setenv("MATFUSE_DISABLE", "1")
    fused = mf.fuse(plain_total, strict=True)
    assert fused(X) == 6 and fused.__wrapped__ is plain_total and not native_runs


def test_level_0_is_plain_python(native_runs):
    with mf.configure(level=0):
        assert mf.fuse(plain_total, strict=True)(X) == 6
    assert not native_runs


def test_it_can_be_traced_by_jit_and_can_call_it(compiled):
    assert mf.jit(lambda x: doubled(x) + mf.fuse(Averager())(x))(X).tolist() == [0, 3, 6]
    halved = mf.jit(lambda x: x / 2)
    assert mf.fuse(lambda x: halved(x * 4) + 1)(X).tolist() == [1, 3, 5]
    assert mf.fuse(lambda x: (mf.matrix(x * 2) @ x).compute())(X) == 10


def test_a_function_that_resizes_an_array_in_place_stays_plain():
    def grown(n):
        y = np.zeros(2)
        for i in range(n):
            if i >= len(y):
                y.resize(2 * len(y))
            y[i] = i
        return y

    with mf.configure(level=3):
        assert np.array_equal(mf.fuse(grown)(20), grown(20))
    assert "`resize`" in str(mf.fuse(grown).explain(20))
