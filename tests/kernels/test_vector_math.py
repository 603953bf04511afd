import numpy as np
import pytest

from matfuse.backends.cpu.builder import Kernel
from matfuse.backends.cpu.jit import target_named
from matfuse.backends.cpu.vector_math import VectorMath

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wider float as the truth")

SPECIAL = [
    0.0,
    -0.0,
    np.nan,
    np.inf,
    -np.inf,
    5e-324,
    -5e-324,
    2e-308,
    1e308,
    -1e308,
    1.0,
    -1.0,
    709.78,
    709.79,
]


def apply(name, x, target):
    k = Kernel(target_named(target))
    source, out = k.array(), k.array()
    for [(i, lanes)] in k.vectors(k.start, k.stop):
        out[i] = getattr(VectorMath(k), name)(source.load(i, lanes))
    result = np.empty_like(x)
    k.compile()((x, result), 0, len(x), 0, 0)
    return result


@pytest.mark.parametrize("target", ["host", "128", "512"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_within_two_ulp_everywhere(name, target):
    rng = np.random.default_rng(1)
    any_bits = rng.integers(-(2**63), 2**63, 100_000).view(np.float64)
    ranges = [(-750, 712), (-3, 3), (0.5, 2), (0.999, 1.001), (0, 1e-310)]
    x = np.concatenate([SPECIAL, any_bits, *[rng.uniform(low, high, 100_001) for low, high in ranges]])
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    got = apply(name, x, target)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 2
