"""Random programs, on inputs of every layout and storage, give what NumPy gives on dense float64 ones.

`MATFUSE_EXAMPLES=3000 MATFUSE_SEED=7` makes it a long run. test_random_tensors.py has other ranks and dtypes.
"""

import os
import warnings
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from scipy.special import expit

import matfuse as mf

pytestmark = pytest.mark.filterwarnings("ignore:.*a matrix product for SciPy")

# Inputs are small halves, so that these forms are exact, and those after them may jump at exact values.
EXACT = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {b}", "-{a}", "abs({a})", "{a} ** 2", "{a} * {number}",
    "{number} - {a}", "{a} + {number}", "np.maximum({a}, {b})", "np.minimum({a}, {number})", "{a} @ {b}",
    "{a}.T @ {b}", "{a} @ {b}.T", "{a}.T", "{a}.sum({axis})", "{a}.max({axis})", "{a}.min({axis})",
    "{a}[{index}]", "{a}[{index}, {index}]", "{a}.reshape(-1)", "{a}.cumsum(0)", "np.hstack([{a}, {b}])",
    "np.vstack([{a}, {b}])", "np.median({a}, {axis})", "np.outer({a}[0], {b}[0])",
]  # fmt: skip
JUMPING = [
    "{a} > {b}", "{a} != 0", "{a} <= {number}", "{a} == {b}", "np.where({a} > 0, {b}, {number})",
    "np.where({a}, {b}, 0)", "{a} // {number}", "{a} % {number}", "np.round({a})", "np.floor({a})",
    "np.sign({a})", "{a}.argmax({axis})", "{a}.argmin({axis})", "{a}.any({axis})", "({a} > 0) & ({b} < 1)",
    "np.sqrt(abs({a}) * 1.0)",
]  # fmt: skip
ROUNDING = [
    "{a} / (abs({b}) + 0.3)", "{a}.mean({axis})", "{a}.var({axis})", "np.tanh({a} * 1.0)", "expit({a} * 1.0)",
    "np.log1p(abs({a}) * 1.0)", "np.exp(-1.0 * abs({a}))",
]  # fmt: skip
NUMBERS = ["0", "1", "-1", "2", "0.5", "-1.5", "t"]
AXES = ["axis=None", "axis=0", "axis=-1", "axis=0, keepdims=True", "axis=1, keepdims=True"]
INDICES = ["0", "-1", ":", ":", "1:", ":-1", "::2", "::-1", "None", "[0, -1, 0]"]
LARGEST = 1e4


def untidy_csr(X):
    """With unsorted columns, every cell split in two, and stored zeros."""
    rows, cols = X.shape
    indices = np.tile(np.arange(cols)[::-1], 2 * rows)
    data = np.hstack([X[:, ::-1] - 1, np.ones_like(X)]).ravel()
    return sp.csr_array((data, indices, np.arange(rows + 1) * 2 * cols), shape=X.shape)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


DENSE = [
    np.copy, np.asfortranarray, read_only, lambda X: X.astype(np.float32), lambda X: X.astype(">f8"),
    lambda X: np.repeat(X, 2, -1)[..., ::2], lambda X: X[::-1].copy()[::-1],
    lambda X: mf.matrix(X, copy=True),
]  # fmt: skip
SPARSE = [
    sp.csr_array, sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.lil_array, sp.dok_array,
    sp.bsr_array, sp.dia_array, untidy_csr, lambda X: mf.matrix(sp.csc_array(X), copy=True),
]  # fmt: skip


class Program(NamedTuple):
    source: str
    inputs: list
    expected: tuple


@st.composite
def programs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))  # for the choices that need no shrinking
    n, m, k = (draw(st.sampled_from(sizes)) for sizes in ([1, 5, 70], [1, 4, 19], [1, 3]))
    shapes = {"X": (n, m), "Y": (n, m), "U": (n, k), "V": (m, k), "c": (n,), "r": (m,)}
    values, inputs = {"t": 1.5}, [1.5]
    for name, shape in shapes.items():
        values[name] = rng.integers(-4, 5, shape) / 2 * (rng.random(shape) < rng.choice([0.1, 0.5, 1]))
        is_sparse = len(shape) == 2 and draw(st.booleans())
        inputs.append(draw(st.sampled_from(SPARSE if is_sparse else DENSE))(values[name]))
    names, rounded, lines = list(shapes), set(), []
    for form in draw(st.lists(st.sampled_from(EXACT + JUMPING + ROUNDING), min_size=2, max_size=9)):
        for _ in range(10):  # until the operands fit
            a, b = (names[-min(rng.geometric(0.3), len(names))] for _ in "ab")
            text = form.replace("{index}", rng.choice(INDICES), 1).format(
                a=a, b=b, number=rng.choice(NUMBERS), axis=rng.choice(AXES), index=rng.choice(INDICES)
            )
            inexact = {a, b} & rounded
            value = None if inexact and form in JUMPING else evaluate(text, values)
            if value is not None:
                names.append(f"v{len(lines)}")
                values[names[-1]] = value
                lines.append(f"    {names[-1]} = {text}\n")
                if inexact or form in ROUNDING or "sqrt" in form:
                    rounded.add(names[-1])
                break
    results = names[-draw(st.integers(1, 3)) :]
    source = f"def f(t, {', '.join(shapes)}):\n{''.join(lines)}    return {', '.join(results)},"
    return Program(source, inputs, tuple(values[name] for name in results))


def evaluate(text, values):
    try:
        with warnings.catch_warnings(action="error"):
            value = eval(text, {"np": np, "expit": expit}, values)
    except (ValueError, TypeError, IndexError, RuntimeWarning):
        return None
    usable = value.ndim <= 2 and value.size < 10_000 and value.dtype in (bool, np.int64, np.float64)
    return value if usable and (np.abs(value) < LARGEST).all() else None


def check(program, level, assert_same):
    scope = {"np": np, "expit": expit}
    exec(program.source, scope)
    t, *arrays = program.inputs
    with mf.configure(level=level):
        assert_same(mf.jit(scope["f"])(t, *arrays), program.expected, 1e-9)
        assert_same(mf.compute(scope["f"](t, *map(mf.matrix, arrays))), program.expected, 1e-9)


EXAMPLES, SEED = int(os.environ.get("MATFUSE_EXAMPLES", "100")), int(os.environ.get("MATFUSE_SEED", "1"))


@pytest.mark.parametrize(("level", "share"), [(0, 3), (2, 1), (3, 1)])
def test_random_programs_agree_with_numpy(level, share, assert_same, launches):
    @seed(SEED)
    @settings(
        max_examples=EXAMPLES * share, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(programs())
    def run(program):
        check(program, level, assert_same)

    run()
    assert level < 3 or len(launches) > EXAMPLES * share / 4
