"""The rules of operators that stay a call. Most are written in NumPy, on the front end's tensors."""

from __future__ import annotations

import sys


def load() -> None:
    """Importing a module registers its rules. Those for SciPy wait until a program has called it."""
    from matfuse.transforms.gradients.library import (  # noqa: F401
        linear_algebra,
        networks,
        rows,
        scans,
        statistics,
    )

    if "matfuse.frontends.numpy.definitions.solvers" in sys.modules:
        from matfuse.transforms.gradients.library import scipy_solvers  # noqa: F401
