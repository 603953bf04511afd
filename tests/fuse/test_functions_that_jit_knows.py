"""Each line of `jit`'s table of NumPy's meaning compiles whole under `fuse` too."""

import pytest
from api.test_numpy_meaning import LINES, operands
from fuse.agreement import difference

NAMES = ", ".join(operands())
MODULE = f"""\
import numpy as np
from scipy import special
from api.test_numpy_meaning import operands
def make():
    return tuple(operands().values())
def run({NAMES}):
"""


@pytest.mark.parametrize("line", LINES)
def test_it_compiles_whole_and_agrees_with_numpy(line, compiled):
    *statements, result = line.split("; ")
    assert difference(MODULE + "    " + "; ".join([*statements, f"return {result}"]), strict=True) is None
