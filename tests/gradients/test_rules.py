"""Every primitive and every rule, to the second order, against finite differences."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from differences import assert_derivatives, assert_differentiates, dense, noting_rules
from scipy import special

import matfuse as mf
from matfuse.frontends.dml import catalogue  # noqa: F401  (it defines every builtin)
from matfuse.ops.core.call import Call, ScalarCall
from matfuse.ops.core.map import Cast, Cellwise, Converting, flat
from matfuse.ops.definition import _ALL
from matfuse.transforms.gradients import library, rules
from matfuse.transforms.gradients.special import DERIVATIVES

rng = np.random.default_rng(3)
SHAPES = {
    **dict.fromkeys("AB", (4, 3)), **dict.fromkeys(["T", "T2"], (2, 4, 3)), **dict.fromkeys("xz", 3),
    "Q": (4, 4), "K": (2, 3, 3), "y": 4, "c": (4, 1), "IMAGES": (2, 32), "FILTERS": (3, 8),
}  # fmt: skip
INPUTS = {name: rng.uniform(-0.9, 0.9, shape) for name, shape in SHAPES.items()}
INPUTS |= {"P": rng.uniform(0.5, 1.5, (4, 3)), "H": INPUTS["Q"] @ INPUTS["Q"].T + np.eye(4), "s": 0.45}
INPUTS["B"] = np.repeat(INPUTS["B"], 2, 1)[:, ::2]  # with gaps between its cells
INPUTS["S"] = sp.csr_array(INPUTS["B"] * (np.arange(12).reshape(4, 3) % 5 < 3))


def put(a, key, value):
    a = a.copy()
    a[key] = value
    return a


def added(a, key, value):
    np.add.at(a := a.copy(), key, value)
    return a


CONSTANTS = {
    "np": np, "la": np.linalg, "special": special, "put": put, "added": added,
    "I3": np.eye(3), "I4": np.eye(4),
    "i": np.array([3, 0, 3, 1, 3]), "j": np.array([2, 0, 2, 1, 0]), "WIDE": rng.normal(size=(4, 40)),
}  # fmt: skip
WITH_SOURCE = [
    lambda Q, y: scipy.linalg.solve(Q + 3 * np.eye(4), y, transposed=True),
    lambda H, A: scipy.linalg.solve(H, A, assume_a="pos"),
    lambda H, A: scipy.linalg.solve(H, A, assume_a="sym", lower=True),
    lambda H, y: scipy.linalg.solve_triangular(H, y, trans="T"),
    lambda H, A: scipy.linalg.solve_triangular(H, A, lower=True, unit_diagonal=True),
    lambda H: scipy.linalg.inv(H) * scipy.linalg.det(H),
    lambda H: scipy.linalg.cholesky(H) + scipy.linalg.cholesky(H, lower=True),
    lambda H, y: scipy.linalg.cho_solve(scipy.linalg.cho_factor(H), y),
    lambda A, y: scipy.linalg.lstsq(A, y)[0],
]
DML = """
twice = function(matrix[double] X) return (matrix[double] Y) { Y = 2 * X }
power = function(matrix[double] X, int n = 2) return (matrix[double] Y) {
  if (n == 1) Y = X else Y = X * power(X, n - 1)
}
cubes = function(matrix[double] X) return (double l) { l = sum(X ^ 3) }
pooled = function(matrix[double] X) return (double l) {
  l = sum(exp(max_pool(X, input_shape=[2, 2, 4, 4], pool_size=[2, 2], stride=[1, 1], padding=[0, 0])))
}
loss = function(PARAMETERS, boolean is_bent) return (double l) {
  G = matrix("1 3 1 2", 4, 1)
  BODY
  R = as.matrix(R)
  if (is_bent) l = sum(sin(R + matrix(seq(1, length(R)), nrow(R), ncol(R)))) else l = sum(R)
}
both = function(PARAMETERS, boolean is_bent) return (double l, list[unknown] found) {
  [l, RESULTS] = valueAndGrad(loss(NAMES, is_bent), QUOTED)
  found = list(RESULTS)
}
product = function(PARAMETERS, VECTORS, boolean is_bent) return (list[unknown] found) {
  [RESULTS] = hvp(loss(NAMES, is_bent), PAIRS)
  found = list(RESULTS)
}
"""


def cases_in(name, separator):
    lines = (Path(__file__).parent / name).read_text().splitlines()
    return [case.strip() for line in lines if line and line[0] != "#" for case in line.split(separator)]


def named_in(text):
    return [name for name in INPUTS if re.search(rf"(?<![\w.\"]){name}(?![\w(\"])", text)]


def check_numpy(function, names):
    """Under a plain sum, whose adjoint is only a number, and under one that differs at each cell."""
    point = [INPUTS[name] for name in names]

    def bent(*inputs):
        result = function(*inputs)
        return np.sin(result + np.arange(np.size(result)).reshape(np.shape(result))).sum()

    assert_differentiates(lambda *inputs: np.sum(function(*inputs)), *point, has_hessian=False)
    assert_differentiates(bent, *point)


def check_dml(text):
    names = named_in(text)
    declared = [f"{'double' if name == 's' else 'matrix[double]'} {name}" for name in names]
    quoted = [f'{"nonZeros=" * (name == "S")}"{name}"' for name in names]
    parts = {
        "PARAMETERS": declared,
        "VECTORS": [f"{each}_v" for each in declared],
        "RESULTS": [f"d{name}" for name in names],
        "NAMES": names,
        "QUOTED": quoted,
        "PAIRS": [f"{each}, {name}_v" for each, name in zip(quoted, names)],
        "BODY": [text if "R =" in text else f"R = {text}"],
    }
    script = mf.load(re.sub("|".join(parts), lambda found: ", ".join(parts[found[0]]), DML))
    point = [INPUTS[name] for name in names]

    def like_the_inputs(found):
        return [sp.csr_array(each) if sp.issparse(x) else dense(each) for each, x in zip(found, point)]

    for is_bent in (False, True):

        def value_and_grad(*given, is_bent=is_bent):
            value, found = script.both(*given, is_bent)
            return value, like_the_inputs(found)

        hvp = (lambda *given: script.product(*given[:-1], *given[-1], True)) if is_bent else None
        assert_derivatives(
            lambda *given, is_bent=is_bent: script.loss(*given, is_bent), value_and_grad, hvp, point
        )


def every_check():
    for text in cases_in("numpy_cases.txt", ";"):
        names = named_in(text)
        yield text, check_numpy, (eval(f"lambda {', '.join(names)}: {text}", CONSTANTS), names)
    for function in WITH_SOURCE:
        code = function.__code__
        yield f"line {code.co_firstlineno}", check_numpy, (function, code.co_varnames)
    for text in cases_in("dml_cases.txt", " | "):
        yield text, check_dml, (text,)


def test_every_rule_agrees_with_finite_differences():
    """One test, so that it can also tell that the cases leave no rule out."""
    failures = []
    with noting_rules() as seen:
        for name, check, arguments in every_check():
            try:
                check(*arguments)
            except Exception as error:
                failures.append(f"{name}: {type(error).__name__} {str(error)[:300]}")
    assert not failures, "\n".join(failures)

    library.load()
    reached = {op.function for op in seen if isinstance(op, Call | ScalarCall)}
    reached |= seen | {kind for op in seen for kind in type(op).__mro__}
    assert {*rules.PULLBACKS, *rules.EQUIVALENTS} - reached == {Cast, float}  # see the test of dtypes
    maps = [op for op in _ALL if isinstance(op, Cellwise) and op.derivative not in (None, flat)]
    assert [op.name for op in maps if op not in seen] == []
    assert set(DERIVATIVES) - {op.name for op in seen} == set()


def test_every_map_of_floats_has_a_derivative():
    maps = [op for op in _ALL if isinstance(op, Cellwise) and not isinstance(op, Converting)]
    assert len(maps) > 60
    assert [op.name for op in maps if "f" in op.kinds and op.derivative is None] == []


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "loss",
    [
        lambda A, x: np.logaddexp(0, A @ x).mean() + (1 / (2 + x**2)).max(),
        lambda A, x: (A[1:] * A[:-1]).sum() ** 2 + np.sort(A[[0, 0], :] * x).cumsum()[3],
        lambda A, x: np.sqrt((np.where(A > 0, A, 0).astype(np.float64) @ x).sum() + 9) * np.float64(2) * x[0],
    ],
)
def test_a_gradient_has_the_dtype_of_its_argument(loss, dtype):
    narrow = [INPUTS[name].astype(dtype) for name in "Ax"]
    wide = mf.grad(loss, (0, 1))(*[each.astype(float) for each in narrow])
    for got, want in zip(mf.grad(loss, (0, 1))(*narrow), wide):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, want, atol=30 * np.finfo(dtype).eps)
