"""Examples in NumPy, for the rules that DML has no words for."""

from unittest import mock

import numpy as np
import scipy.sparse
import scipy.special
from optimising import Recorder

import matfuse as mf
from matfuse import transforms
from matfuse.ir.verify import verify_rewrite
from matfuse.values import Sparse


def is_in_numpy(example):
    return "np." in example or "scipy." in example


def function_of(text, names):
    """`text` assigns `R`."""
    scope = {"np": np, "scipy": scipy}
    exec(f"def example({', '.join(names)}):\n    {text}\n    return R", scope)
    return scope["example"]


def dense(value):
    return value.toarray() if scipy.sparse.issparse(value) else value


def under_jit(text, inputs, **settings):
    """The result at -O3, and what the optimiser did for it."""
    recorder, optimise_block = Recorder(), transforms.optimise_block

    def recorded(graph, *options):
        optimised = optimise_block(graph, *options)
        verify_rewrite(graph, optimised.graph)
        recorder.planned(graph, optimised, None)
        recorder.nodes += optimised.graph.nodes
        return optimised

    recorder.nodes = []
    with mock.patch.object(transforms, "optimise_block", recorded), mf.configure(level=3, **settings):
        return mf.jit(function_of(text, inputs), dtypes="numpy")(**inputs), recorder


def same_as_numpy(text, inputs, tolerance=1e-10, **settings):
    """Assert that `jit` computes what NumPy does on dense arrays, and return what the optimiser did."""
    used = function_of(text, ()).__code__.co_names
    inputs = {name: value for name, value in inputs.items() if name in used}
    inputs = {name: value.scipy() if isinstance(value, Sparse) else value for name, value in inputs.items()}
    with np.errstate(all="ignore"):
        want = np.asarray(function_of(text, inputs)(*map(dense, inputs.values())))
    got, recorder = under_jit(text, inputs, **settings)
    got = np.asarray(dense(got))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
    return recorder


def largest_dense(recorder):
    """The most cells in a dense tensor that the rewritten program computes."""
    made = [node.facts for node in recorder.nodes if node.inputs and node.facts.is_tensor]
    return max([facts.cells for facts in made if not facts.sparse], default=0)
