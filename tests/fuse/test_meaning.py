"""What generated programs do not reach: other kinds of array, warnings, and what callers see of errors."""

import gc
import traceback
import types
import typing
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse.fusing import variants
from matfuse.fusing.mode import CompilerFault

pytestmark = pytest.mark.usefixtures("compiled")


def product_and_sums(A, x):
    return A * A, A.sum(axis=0), np.exp(x) + 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array, np.matrix, np.ma.masked_invalid])
def test_each_kind_of_array_keeps_its_own_meaning(kind):
    A = kind(np.array([[1.0, 2], [0, 3]]))
    function = lambda x, A: product_and_sums(A, np.cos(x) * 2)  # noqa: E731
    for ours, expected in zip(mf.fuse(function)(np.ones(2), A), function(np.ones(2), A)):
        assert type(ours) is type(expected)
        assert abs(ours - expected).max() < 1e-15


def test_a_table_is_matched_by_label_and_skips_nan():
    def centred(table, weights, x):
        y = x * 2 + 1
        return (table - table.mean()) * weights + y[0]

    table, weights = pd.DataFrame({"a": [1, np.nan, 3], "b": [4, 5, 9]}), pd.Series({"b": 2, "a": 10})
    arguments = table, weights, np.ones(2)
    pd.testing.assert_frame_equal(mf.fuse(centred)(*arguments), centred(*arguments))


def test_a_python_int_grows_beyond_64_bits():
    @mf.fuse
    def factorial(n):
        result = 1
        for i in range(1, n + 1):
            result *= i
        return result

    assert factorial(25) == 15511210043330985984000000


def test_a_view_is_one_object_wherever_it_goes():
    @mf.fuse
    def collect(x, same, others):
        tail = x[1:]
        for _ in range(20):
            same.append(tail)
            others.append(latest := x[1:])
        return tail, latest, np.squeeze(tail)

    tail, latest, squeezed = collect(np.zeros(3), same := [], others := [])
    assert all(each is tail for each in (*same, squeezed))
    assert latest is others[-1] and len(set(map(id, others))) == 20


def test_a_rebound_global_or_helper_is_seen(monkeypatch):
    fused = mf.fuse(lambda x: product_and_sums(x, x)[0] + 0)
    assert fused(np.full(2, 3.0)).tolist() == [9, 9]
    monkeypatch.setitem(globals(), "product_and_sums", lambda a, b: (a - b,))
    assert fused(np.full(2, 3.0)).tolist() == [0, 0]


def test_no_argument_or_result_is_kept_alive():
    fused = mf.fuse(lambda x: x[1:] * 2)
    gc.disable()
    try:
        x = np.ones(100_000)
        references = weakref.ref(x), weakref.ref(fused(x))
        del x
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def reciprocals(x):
    for i in range(len(x)):
        x[i : i + 1] = 1 / x[i : i + 1]


@pytest.mark.parametrize(
    ("listening", "error"),
    [
        (lambda: np.errstate(divide="raise"), FloatingPointError),
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
    ],
)
def test_a_floating_point_error_that_is_asked_for_is_raised(listening, error):
    fused, x = mf.fuse(reciprocals), np.array([2.0, 0, 4])
    fused(x.copy())
    with listening(), pytest.raises(error, match="divide by zero"):
        fused(x)
    assert x.tolist() == [0.5, 0, 4]


def test_a_floating_point_warning_that_is_asked_for_is_given():
    fused = mf.fuse(reciprocals)
    fused(np.ones(3))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        fused(np.zeros(3))


def test_a_warning_names_the_callers_line():
    @mf.fuse
    def deprecated(x):
        for i in range(len(x)):
            x[i] += 1
        warnings.warn("old", stacklevel=2)

    with warnings.catch_warnings(record=True, action="default") as heard:
        deprecated(np.ones(3))
    assert heard[0].filename == __file__ and heard[0].lineno == deprecated.__code__.co_firstlineno + 7


def cell(x, i):
    return x[i]


def shift(x):
    for i in range(len(x)):
        x[i] = cell(x, i + 1)


def factorise(x):
    A = np.outer(x, x)
    return np.linalg.cholesky(-A)


@pytest.mark.parametrize("function", [shift, factorise])
def test_a_traceback_shows_the_users_lines_and_none_of_ours(function):
    def raised(function):
        with pytest.raises((IndexError, np.linalg.LinAlgError)) as caught:
            function(x := np.arange(3.0))
        frames = traceback.extract_tb(caught.tb)[1:]
        lines = [(frame.name, frame.line) for frame in frames if not frame.line.startswith("def ")]
        return repr(caught.value), caught.value.__context__, x.tolist(), lines

    assert raised(mf.fuse(function)) == raised(function)


def test_a_fault_of_the_compiler_runs_the_plain_code_and_warns_once(monkeypatch):
    assert mf.fuse(lambda x: x + 1)(np.ones(2)).tolist() == [2, 2]
    monkeypatch.setattr(variants, "specialise", lambda *_: 1 / 0)
    with warnings.catch_warnings(record=True, action="always", category=CompilerFault) as heard:
        fused = mf.fuse(lambda x: x + 2)
        assert [fused(np.ones(1, dtype)).item() for dtype in (float, int, float)] == [3, 3, 3]
    (warning,) = heard
    assert "Please report" in str(warning.message) and warning.filename == __file__
    with pytest.raises(CompilerFault, match="ZeroDivisionError"):
        mf.fuse(lambda x: x + 3, strict=True)(np.ones(2))
    with pytest.raises(CompilerFault):  # by the settings of these tests
        mf.fuse(lambda x: x + 4)(np.ones(2))


def test_vectors_that_cross_are_copied_as_numpy_copies_them():
    def fold(A):
        A += 1
        A[:, 2] = A[1]

    mf.fuse(fold)(ours := np.arange(9.0).reshape(3, 3))
    fold(expected := np.arange(9.0).reshape(3, 3))
    assert ours.tolist() == expected.tolist()


@pytest.mark.parametrize("length", [2**14, 2**16], ids=["too large", "whose size overflows"])
def test_an_array_that_cannot_be_made_raises_and_leaves_the_code_sound(length):
    @mf.fuse
    def fourth_power(x):
        cells = x[:, None, None, None] * x[:, None, None] * x[:, None] * x
        cells[0] += 1
        return cells[0, 0, 0, 0]

    assert fourth_power(np.ones(4)) == 2
    with pytest.raises((MemoryError, ValueError)):
        fourth_power(np.ones(length))
    bystanders = [np.zeros(4**4) for _ in range(20)]
    assert fourth_power(np.ones(4)) == 2 and not np.any(bystanders)


def test_a_property_that_fails_falls_back_on_getattr():
    class Lazy:
        @property
        def weights(self):
            return self.missing.weights

        def __getattr__(self, name):
            if name == "missing":
                raise AttributeError(name)
            return 3

    assert mf.fuse(lambda owner, x: (x + 1) * owner.weights)(Lazy(), np.ones(1)) == 6


def test_a_protocol_is_tested_on_each_instance():
    @typing.runtime_checkable
    class Weighted(typing.Protocol):
        weights: int

    fused = mf.fuse(lambda owner, x: (x + 1) * isinstance(owner, Weighted))
    owners = types.SimpleNamespace(weights=1), types.SimpleNamespace()
    assert [fused(owner, np.ones(1)).item() for owner in owners] == [2, 0]


def test_a_size_in_a_dtype_is_not_kept_from_an_earlier_call():
    fused = mf.fuse(lambda x, n: np.zeros(1, np.dtype((float, n))) + (x * 2))
    assert [fused(np.ones(1), n).shape for n in (2, 3)] == [(1, 2), (1, 3)]


def test_an_attribute_that_is_read_from_the_class_and_assigned_to_an_instance_is_guarded():
    class Layer:
        weights = np.ones(4)

    @mf.fuse
    def reset(layer):
        layer.weights = Layer.weights.copy()
        return layer.weights

    for Layer.weights in (np.ones(4), np.arange(4), np.ones((2, 2), np.uint8)):
        np.testing.assert_array_equal(reset(Layer()), Layer.weights, strict=True)


def test_the_compiler_keeps_no_generator_open_until_the_next_collection(compiled):
    def items(log):
        try:
            yield from (1, 2)
        finally:
            log.append("closed")

    @mf.fuse
    def add_first(x, log):
        for item in items(log):
            x += item
            break
        log.append("after")

    gc.disable()
    try:
        add_first(np.ones(3), log := [])
    finally:
        gc.enable()
    assert log == ["closed", "after"]
