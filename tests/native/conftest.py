"""Routines run for each vector width, in small pieces, and between pages that fault when touched."""

import importlib
import pkgutil

import numpy as np
import pytest
from guarded import between_fences
from support import dml_values

from matfuse.backends.cpu import routines
from matfuse.backends.cpu.routines import compiling
from matfuse.compiler import routines as chooser
from matfuse.ops.core import concat
from matfuse.values import Sparse, as_dense

MODULES = [
    importlib.import_module(f"{routines.__name__}.{module.name}")
    for module in pkgutil.iter_modules(routines.__path__)
]


@pytest.fixture(params=["host", "128", "512"])
def check(request, monkeypatch):
    """`check(expression, **inputs)`: a routine computes it as the reference does, on one thread and three."""
    for module in MODULES:
        for name, size in (("CELLS_IN_A_PIECE", 1 << 12), ("PIECE", 1 << 9)):
            if hasattr(module, name):
                monkeypatch.setattr(module, name, size)
    monkeypatch.setattr(concat, "FEWEST_CELLS_FOR_THREADS", 1)
    computed = []
    run = chooser._run
    monkeypatch.setattr(chooser, "_run", lambda *given: computed.append(run(*given)) or computed[-1])

    def compare(expression, tolerance=0.0, declines=False, fences=True, **inputs):
        def value(**options):
            computed.clear()
            return dml_values(f"result = {expression}", inputs, ["result"], **options)["result"]

        expected = value(level=0)
        threaded = value(level=3, target=request.param, threads=3)
        assert declines or any(result is not None for result in computed)
        with monkeypatch.context() as patch:
            compile_once = compiling._compile
            if fences:
                patch.setattr(compiling, "_compile", lambda *given: between_fences(compile_once(*given)))
            alone = value(level=3, target=request.param, threads=1)
        assert type(threaded) is type(expected)
        if isinstance(expected, Sparse):
            for result in (threaded, alone):
                np.testing.assert_array_equal(result.indptr, expected.indptr)
                np.testing.assert_array_equal(result.indices, expected.indices)
            expected, threaded, alone = expected.data, threaded.data, alone.data
        np.testing.assert_array_equal(as_dense(threaded), as_dense(alone), strict=True)
        np.testing.assert_allclose(threaded, expected, rtol=tolerance, atol=tolerance, strict=True)
        return threaded

    return compare
