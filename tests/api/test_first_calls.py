"""What a small function loads before it has repaid a kernel."""

import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
import matfuse as mf

function, X = mf.jit(lambda X: np.tanh(X * 2).sum()), np.ones((8, 4))
for _ in range(1000):
    total = function(X)
assert np.isclose(total, np.tanh(X * 2).sum())
print(*sys.modules)
assert "fused rows" in function.explain(X)
print(*sys.modules)
"""


def test_a_plan_loads_nothing_that_only_kernels_or_workers_need():
    called, explained = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines()
    assert "matfuse.compiler.fused" in called.split()
    assert {"matfuse.loops", "matfuse.backends.cpu.jit", "matfuse.diagnostics"}.isdisjoint(called.split())
    assert "matfuse.backends.distributed" not in explained.split()
