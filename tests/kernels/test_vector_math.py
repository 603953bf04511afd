import numpy as np
import pytest

from matfuse.backends.cpu.jit import compile_kernel, target_named
from matfuse.loops.builder import Kernel
from matfuse.loops.values import element_of
from matfuse.loops.vector_math import VectorMath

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
    element = element_of(x.dtype)
    source, out = k.array(element), k.array(element)
    for [(i, lanes)] in k.vectors(k.start, k.stop):
        out[i] = getattr(VectorMath(k, element), name)(source.load(i, lanes))
    result = np.empty_like(x)
    compile_kernel(k)((x, result), 0, len(x), 0, 0)
    return result


@pytest.mark.parametrize("target", ["host", "128", "512"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_within_two_ulp_everywhere(name, target, dtype):
    rng, limits = np.random.default_rng(1), np.finfo(dtype)
    any_bits = rng.integers(-(2**63), 2**63, 100_000).view(dtype)
    exp_range = np.log(float(limits.smallest_subnormal)) - 5, np.log(float(limits.max)) + 2
    ranges = [exp_range, (-3, 3), (0.5, 2), (0.999, 1.001), (0, float(limits.smallest_normal) / 200)]
    with np.errstate(all="ignore"):
        x = np.concatenate(
            [SPECIAL, any_bits, *[rng.uniform(*ends, 100_001) for ends in ranges]], dtype=dtype
        )
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
    got = apply(name, x, target)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 2
