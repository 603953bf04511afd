"""Watching the optimiser from tests: the verifier after every pass, and comparisons with -O0."""

import contextlib
from unittest import mock

import numpy as np
from support import dml_values

import matfuse as mf
from matfuse import transforms
from matfuse.api import computation
from matfuse.compiler.fused import FusedStep
from matfuse.compiler.observer import Observer
from matfuse.compiler.specialise import specialise
from matfuse.frontends.dml import translate
from matfuse.ir import Facts
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.program import all_reads, all_writes
from matfuse.ir.text import graph_text
from matfuse.ir.verify import verify_body, verify_rewrite
from matfuse.transforms import passes
from matfuse.values import Sparse, as_dense

LONG_WAY = "go the long way, since a check of accuracy has failed"


class Recorder(Observer):
    def __init__(self):
        self.rules, self.operators, self.hoisted = set(), set(), []

    def planned(self, before, optimised, plan):
        self.rules.update(firing.rule for firing in optimised.fired)
        self.operators.update(node.op.name for node in optimised.graph.nodes)
        self.hoisted += optimised.hoisted


@contextlib.contextmanager
def verifying():
    """Check what each whole-program pass, and the rewriting of each block, returns."""
    optimise_block = transforms.optimise_block

    def checked_block(graph, *options):
        optimised = optimise_block(graph, *options)
        verify_rewrite(graph, optimised.graph)
        assert set(optimised.hoisted) <= set(optimised.graph.nodes)
        return optimised

    def checked(run_pass):
        def run(body, functions):
            result = run_pass(body, functions)
            verify_body(result, functions, given=all_reads(body) | all_writes(body))
            return result

        return run

    with (
        mock.patch.object(transforms, "optimise_block", checked_block),
        mock.patch.object(passes, "PASSES", [checked(run_pass) for run_pass in passes.PASSES]),
    ):
        yield


def assert_same_value(got, want, tolerance=1e-9):
    if isinstance(want, np.ndarray | Sparse | float):
        assert isinstance(got, float) == isinstance(want, float)
        got, want = np.asarray(as_dense(got)), np.asarray(as_dense(want))
        assert got.shape == want.shape
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
    elif isinstance(want, tuple):
        for mine, theirs in zip(got, want, strict=True):
            assert_same_value(mine, theirs, tolerance)
    else:
        assert (type(got), got) == (type(want), want)


def same_at_both_levels(text, inputs=None, outputs=("R",), tolerance=1e-9, **settings):
    """Assert that -O3 computes what -O0 does, and return what the optimiser did."""
    want, recorder = dml_values(text, inputs, outputs, level=0), Recorder()
    with verifying():
        got = dml_values(text, inputs, outputs, level=3, observer=recorder, **settings)
    assert got.keys() == want.keys()
    for name in want:
        assert_same_value(got[name], want[name], tolerance)
    return recorder


LARGE = {
    **dict.fromkeys("ABC", Facts.matrix(3000, 3000)),
    **dict.fromkeys("xy", Facts.matrix(3000, 1)),
    **dict.fromkeys(["S", "S2"], Facts.matrix(3000, 3000, True, 0.002)),
    "X": Facts.matrix(30000, 10000, True, 0.002),
    "U": Facts.matrix(30000, 10),
    "V": Facts.matrix(10000, 10),
    "T": Facts.matrix(1_000_000, 100),
    **dict.fromkeys("wz", Facts.matrix(1_000_000, 1)),
    "p": Facts.matrix(100, 1),
    "s": Facts.scalar(float),
    "i": Facts.scalar(int),
}


def large_block(text):
    """The one block of a script that assigns `R`, and perhaps `Q`, from `LARGE`. Nothing is computed."""
    (block,) = mark_last_uses(translate(text, inputs=LARGE).body, ["R", "Q"])
    return specialise(block.graph, LARGE)


def rewritten(text, loop=None):
    graph = large_block(text)
    optimised = transforms.optimise_block(graph, loop)
    verify_rewrite(graph, optimised.graph)
    return graph_text(optimised.graph), optimised


def through_jit(function, operands, level=3):
    """Its result, dense, and all that the optimiser said. No kernel is compiled, to save time."""
    recorder = Recorder()
    with (
        mf.configure(level=level),
        mock.patch.object(Observer, "planned", lambda _, *planned: recorder.planned(*planned)),
        mock.patch.object(FusedStep, "_compile_if_it_pays", lambda step: None),
    ):
        computation.shared_executable.cache_clear()
        result = mf.jit(function)(**operands)
        computation.shared_executable.cache_clear()
    return result.toarray() if Sparse.is_scipy(result) else result, recorder.rules


def gram(product, data):
    """What a loop keeps of a Gram matrix."""
    return [f"GRAM({product}, {data}, TRUE)"]
