"""A block's printed form after each stage, and the guards under which its code is kept."""

import numpy as np
import pytest

from matfuse.compiler import stages
from matfuse.compiler.context import Context
from matfuse.compiler.guards import GuardedCache
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.stages import Compilation, Job
from matfuse.frontends.dml import translate
from matfuse.ir import Block, Builder, Facts, Program
from matfuse.ir.text import graph_text
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.runtime import Runtime
from matfuse.support.settings import Settings
from matfuse.transforms import Loop
from matfuse.values import Sparse

LINE = "w = exp(w - solve(A, b)) * trace(A %*% A)"
FACTS = {"A": Facts.matrix(300, 300), "b": Facts.matrix(300, 1), "w": Facts.matrix(300, 1)}


def compilation(**options):
    (block,) = translate(LINE, inputs=FACTS).body
    return Compilation(block.graph, Job(Context(Settings(), Observer(), Ledger()), FACTS, **options))


def test_each_stage_prints_what_it_did():
    printed = compilation(loop=Loop(frozenset("Ab"), 100)).printed()
    assert list(printed) == ["specialise", "rewrite", "hoist", "plan", "place", "bind", "generate"]
    assert "%*%" in printed["specialise"] and "%*%" not in printed["rewrite"]
    preheader, body = printed["hoist"].split("# each time")
    assert "FACTORISE" in preheader and "solve" not in body.lower() and "exp" in body
    assert "300 x 1 dense" in printed["plan"] and "SOLVE_WITH: here" in printed["place"]
    assert "SOLVE_WITH: reference" in printed["bind"] and "kernel" in printed["bind"]
    assert "variables['w'] = " in printed["generate"]


@pytest.mark.parametrize("optimises", [False, True])
def test_the_last_stage_gives_a_function_that_runs_the_block(optimises):
    A, b = 0.1 * np.eye(300), np.full((300, 1), 0.1)
    variables = {"A": A, "b": b, "w": 20 * b}
    compiled = compilation(optimises=optimises)
    assert ("fused" in compiled.printed()["plan"]) == optimises
    compiled.after(stages.generate).body.function(variables)
    np.testing.assert_allclose(variables["w"], np.full((300, 1), 3 * np.e))


def sparse(dtype):
    return Sparse.from_dense(np.eye(4, dtype=dtype))


def test_guards_tell_dtypes_ranks_and_scalar_types_apart():
    distinct = [
        *[np.ones(shape, dtype) for shape in [(4, 4), (4, 4, 1), (4, 4, 2)] for dtype in "df?lD"],
        *[sparse(np.float64), sparse(np.float32)],
        *[1, 1.0, True, np.int64(1), np.int8(1), np.float32(1), np.True_, np.complex128(1)],
    ]
    cache = GuardedCache(("x",), {})
    for position, value in enumerate(distinct):
        assert cache.guards({"x": value}) not in cache.runners
        cache.add({"x": value}, position)
    assert [cache.runners[cache.guards({"x": value})] for value in distinct] == list(range(len(distinct)))


@pytest.mark.parametrize("kind", [np.int64, np.uint8, np.float32, np.float64, np.bool_, np.complex64])
def test_a_numpy_scalar_is_an_argument_and_not_a_constant(kind):
    facts = GuardedCache(("x",), {}).facts({"x": kind(1)})["x"]
    assert facts.is_scalar and facts.dtype == kind and facts.value is None


def test_an_exponent_is_compiled_in_until_it_changes():
    plans, observer = [], Observer()
    observer.planned = lambda before, rewritten, plan: plans.append(graph_text(before))
    runtime = Runtime(translate("s = sum(X ^ p) * q", inputs=["X", "p", "q"]), Settings(level=3), observer)
    calls = [(2.0, 1.0), (2.0, 2.0), (3.0, 1.0), (4.0, 1.0)]
    X = np.full((5, 2), 2.0)
    assert [runtime.run({"X": X, "p": p, "q": q}, ["s"])["s"] for p, q in calls] == [40, 80, 80, 160]
    assert plans == ["s = sum(X ^ 2) * q", "s = sum(X ^ p) * q"]


@pytest.mark.parametrize("level", [2, 3])
def test_one_block_follows_the_dtypes_and_scalars_that_it_is_given(level):
    build = Builder()
    program = Program((Block(build.finish({"R": build.add(MULTIPLY, *map(build.variable, "Xk"))})),))
    plans, observer = [], Observer()
    observer.plans_everything, observer.planned = True, lambda before, rewritten, plan: plans.append(plan)
    runtime = Runtime(program, Settings(level=level), observer)
    for kind in (np.float64, np.float32, np.int8, np.float32):
        for k in (kind(3), kind(50)):
            X = np.arange(24, dtype=kind).reshape(4, 6)
            got = runtime.run({"X": X, "k": float(k) if kind is np.float64 else k}, ["R"])["R"]
            np.testing.assert_array_equal(got, X * k, strict=True)
    assert len(plans) == 3
