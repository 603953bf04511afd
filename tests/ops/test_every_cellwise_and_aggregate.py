"""Every cellwise operator and aggregate, over all pairings of storage and shape, against dense NumPy."""

import numpy as np
import pytest
from guarded import guard_pages
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from ops.harness import INF, NAN, value_of

from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.frontends.dml.builtins.means import Mean
from matfuse.frontends.dml.catalogue import BUILTINS
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.values import as_dense, as_sparse


def word(a):
    return np.clip(np.nan_to_num(a), -(2**31), 2**31 - 1).astype(np.int32)


def power(a, b):
    return np.where((abs(a) == 1) & ~np.isfinite(b), NAN, np.power(a, b))


def rounded(a):
    return np.where(a - np.floor(a) >= 0.5, np.ceil(a), np.floor(a))


UNARY = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "sqrt", "exp", "log")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "round": rounded,
    "-": np.negative,
    "!": np.logical_not,
    "isNaN": np.isnan,
    "isInf": np.isinf,
}
BINARY = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": power,
    "%/%": lambda a, b: np.trunc(a / b),
    "%%": lambda a, b: a - np.trunc(a / b) * b,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "xor": np.logical_xor,
    "min": np.minimum,
    "max": np.maximum,
    "log": lambda a, b: np.log(a) / np.log(b),
    "bitwAnd": lambda a, b: word(a) & word(b),
    "bitwOr": lambda a, b: word(a) | word(b),
    "bitwXor": lambda a, b: word(a) ^ word(b),
    "bitwShiftL": lambda a, b: word(a) << word(b) % 32,
    "bitwShiftR": lambda a, b: word(a) >> word(b) % 32,
}


def variance(X, axis):
    n = X.size if axis is None else X.shape[axis]
    return ((X - X.sum(axis, keepdims=True) / n) ** 2).sum(axis) / max(n - 1, 1)


def product(X, axis):
    return np.where((X == 0).any(axis), 0, X.prod(axis))


# The three names, the function, and the result for no cells at all and for an empty row or column.
FOLDS = [
    ("sum rowSums colSums", np.sum, 0, 0),
    ("mean rowMeans colMeans", np.mean, NAN, 0),
    ("min rowMins colMins", np.min, INF, 0),
    ("max rowMaxs colMaxs", np.max, -INF, 0),
    ("prod rowProds colProds", product, 1, 1),
    ("var rowVars colVars", variance, NAN, 0),
    ("sd rowSds colSds", lambda X, axis: np.sqrt(variance(X, axis)), NAN, 0),
]
AGGREGATES = {
    name: (fold, axis, of_nothing if axis is None else of_empty_line)
    for names, fold, of_nothing, of_empty_line in FOLDS
    for name, axis in zip(names.split(), (None, 1, 0))
}


def aggregated(name, X):
    fold, axis, of_nothing = AGGREGATES[name]
    shape = {None: (), 1: (len(X), 1), 0: (1, X.shape[1])}[axis]
    return np.reshape(fold(X, axis), shape) if X.size else np.full(shape, float(of_nothing))


def test_no_operator_is_left_out():
    for builtin in (builtin for builtins in BUILTINS.values() for builtin in builtins):
        if isinstance(builtin, Cellwise | RightBroadcast) and builtin.name not in ("ifelse", "negate"):
            assert builtin.name in (UNARY if len(builtin.parameters) == 1 else BINARY)
        if isinstance(builtin, Reduce | Mean):
            assert builtin.name in AGGREGATES


ORDINARY = [0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -2.5, 0.25, 7.0]
SPECIAL = [*ORDINARY, NAN, INF, -INF]
# No cells, one cell, and widths on both sides of 4 and 8 doubles, the widths of vector registers.
shapes = st.tuples(st.sampled_from([0, 1, 2, 5, 37]), st.sampled_from([1, 2, 3, 7, 8, 9, 17, 35, 0]))


@st.composite
def operands(draw, shape, forms=("matrix",)):
    """The value as matfuse gets it, and as a dense array."""
    form, pool = draw(st.sampled_from(forms)), draw(st.sampled_from([ORDINARY, SPECIAL]))
    if form == "scalar":
        return (number := draw(st.sampled_from(pool))), np.float64(number)
    shape = {"matrix": shape, "column": (shape[0], 1), "row": (1, shape[1]), "cell": (1, 1)}[form]
    random = np.random.default_rng(draw(st.integers(0, 99)))
    density = draw(st.sampled_from([1, 0.3, 0.05, 0]))
    cells = np.where(random.random(shape) < density, random.choice(pool, shape), 0.0)
    return as_sparse(cells) if draw(st.booleans()) else cells, cells


@st.composite
def pairs(draw):
    shape = draw(shapes)
    if draw(st.integers(0, 5)) == 5:
        return draw(operands(shape, ["scalar"])), draw(operands(shape))
    return draw(operands(shape)), draw(operands(shape, ["matrix", "column", "row", "cell", "scalar"]))


def seeded(examples):
    """The same examples in every run. Shrinking would compile a kernel for each step, so it is left out."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def spelled(name, *arguments):
    if name[0].isalpha():
        return f"{name}({', '.join(arguments)})"
    return f"({name}{arguments[0]})" if len(arguments) == 1 else f"({arguments[0]} {name} {arguments[1]})"


def assert_cells(got, want, may_be_zero=False):
    got, want = np.asarray(as_dense(got)), np.asarray(want, np.float64)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, np.where(may_be_zero & (got == 0), 0, want), rtol=1e-13, atol=1e-12)


def zero_times_anything(name, a, b):
    """Where a zero that is not stored multiplies NaN or infinity, which may give 0."""
    return (name == "*") & ((a == 0) | (b == 0))


def at_levels(examples_at_0, examples_at_3):
    return pytest.mark.parametrize(
        ("level", "examples"), [(0, examples_at_0), (3, examples_at_3)], ids=["O0", "O3"]
    )


@pytest.fixture(autouse=True)
def quiet_numpy_and_guarded_kernels():
    with np.errstate(all="ignore"), guard_pages():
        yield


@at_levels(12, 3)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, level, examples):
    @seeded(examples)
    @given(shapes.flatmap(operands))
    @example((np.array([SPECIAL]), np.array([SPECIAL])))
    def compare(operand):
        assert_cells(value_of(spelled(name, "A"), level, A=operand[0]), UNARY[name](operand[1]))

    compare()


EVERY_PAIR = [(cells.copy(), cells) for cells in np.meshgrid(SPECIAL, SPECIAL)]


@at_levels(50, 6)
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, level, examples):
    @seeded(examples)
    @given(pairs())
    @example(EVERY_PAIR)
    def compare(pair):
        (A, a), (B, b) = pair
        got = value_of(spelled(name, "A", "B"), level, A=A, B=B)
        assert_cells(got, BINARY[name](a, b), zero_times_anything(name, a, b))

    compare()


@at_levels(12, 2)
@pytest.mark.parametrize("name", [{"&": "&&", "|": "||"}.get(name, name) for name in BINARY])
def test_outer(name, level, examples):
    @seeded(examples)
    @given(shapes.flatmap(lambda shape: st.tuples(operands(shape, ["column"]), operands(shape, ["row"]))))
    def compare(pair):
        (A, a), (B, b) = pair
        want = BINARY.get(name, BINARY.get(name[0]))(a, b)
        assert_cells(
            value_of(f'outer(A, B, "{name}")', level, A=A, B=B), want, zero_times_anything(name, a, b)
        )

    compare()


@at_levels(60, 10)
def test_ifelse(level, examples):
    either = ["matrix", "scalar"]

    @seeded(examples)
    @given(
        shapes.flatmap(
            lambda shape: st.tuples(operands(shape), operands(shape, either), operands(shape, either))
        )
    )
    def compare(three):
        (A, a), (B, b), (C, c) = three
        assert_cells(value_of("ifelse(A, B, C)", level, A=A, B=B, C=C), np.where(a != 0, b, c))

    compare()


@at_levels(20, 4)
@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregate(name, level, examples):
    @seeded(examples)
    @given(shapes.flatmap(operands))
    def compare(operand):
        assert_cells(value_of(f"{name}(A)", level, A=operand[0]), aggregated(name, operand[1]))

    compare()


@at_levels(200, 60)
def test_aggregate_of_cellwise(level, examples):
    names = st.sampled_from([name for name in AGGREGATES if "rod" not in name])

    @seeded(examples)
    @given(names, st.sampled_from(sorted(BINARY)), pairs())
    def compare(aggregate, name, pair):
        (A, a), (B, b) = pair
        cells = np.asarray(BINARY[name](a, b), np.float64)
        if not (zero_times_anything(name, a, b) & np.isnan(cells)).any():
            got = value_of(f"{aggregate}({spelled(name, 'A', 'B')})", level, A=A, B=B)
            np.testing.assert_allclose(as_dense(got), aggregated(aggregate, cells), rtol=1e-9, atol=1e-9)

    compare()
