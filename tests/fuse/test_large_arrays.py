"""The passes over large arrays: that they agree with NumPy, and are the passes that we mean them to be."""

import multiprocessing
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuse.agreement import difference, module_of
from scipy import special

import matfuse as mf
from matfuse.backends.cpu import jit
from matfuse.backends.cpu.vector_library import vector_function
from matfuse.compiler.python import spares, state
from matfuse.loops import ir

ARGUMENTS = "x, y, A, B, T, P, W, z, pixels, picks"
MODULE = f"""\
import numpy as np
def make():
    rng = np.random.default_rng(0)
    x, y, A, B = *rng.random((2, 300_001)), *rng.random((2, 517, 517))
    T, P, W, z = rng.random((60, 70, 80)), rng.random((100_003, 3)), rng.random((80, 12)), x + 1j * y
    pixels, picks = rng.integers(0, 256, (3, 200, 202, 3), np.uint8), rng.integers(0, 80, len(x))
    return {ARGUMENTS}
def run({ARGUMENTS}):
"""


def program(body):
    return MODULE + textwrap.indent(textwrap.dedent(body), "    ")


def operations(run):
    return [each for each in ir.walk(run.unit.k.function.body) if isinstance(each, ir.Operation)]


@pytest.fixture
def large_buffers(monkeypatch):
    """The shapes of those of 100 kB or more that the code asks for."""
    shapes, allocate = [], state.State.allocate

    def note(self, slot, layout, *rest):
        shapes.extend([layout[0]] * bool(np.prod(layout[0]) * layout[1].itemsize >= 100_000))
        allocate(self, slot, layout, *rest)

    monkeypatch.setattr(state.State, "allocate", note)
    return shapes


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ("d = A[1:] - A[:-1]; B[1:-1] = d[1:] - d[:-1]", 0),
        ("B += np.roll(A, 1, 0) + np.roll(A, (-2, 3), (0, 1))", 0),
        ("A += np.roll(A, 1, 1)", 1),
        ("A[:250] = 2 * A[250:500]; A[:, 0] = A[:, 1]", 0),
        ("np.minimum(A, A[:, 5, None] + A[5], out=A)", 0),
        ("m = y > 0.5; x[m] = np.sqrt(y[m]) - x[m]", 1),
        ("x[y > 0.5] = x[y > 0.5] ** 2; return y[x < 0.1].mean()", 0),
        ("return (W[picks, 0] * x).sum()", 0),
        ("np.add.at(W[:, 0], picks, x * y); return np.bincount(picks, x)", 0),
        ("wide = pixels.astype(np.int32); return ((77 * wide[..., 0] + wide[..., 2]) >> 4).max()", 0),
        ("return pixels[..., 1].copy().reshape(3, 100, 2, 101, 2).max(axis=(2, 4)).sum()", 1),
        ("P /= np.sqrt((P**2).sum(1))[:, None]", 1),
        ("return (z.conj() * np.exp(2j * x)).sum(), abs(z).argmax()", 1),
        ("t = x * y; t += 1; t *= x; return t", 1),
        ("return (T + 1j).astype(np.complex64).sum(0)", 0),
        ("return (2 * A @ B[0]) @ B", 0),
        ("return np.triu(A).sum(0), (np.eye(517) + B).sum(1)", 1),
    ],
)
def test_formulas_fuse_and_run_on_threads(body, stored, compiled, large_buffers):
    assert difference(program(body), strict=True, calls=1) is None
    assert compiled[-1].unit.work.uses_threads and not compiled[-1].unit.work.calls
    assert len(large_buffers) <= stored


@pytest.mark.parametrize(
    ("expression", "uses_blas"),
    [
        ("A @ B", True),
        ("(A[:300, None, :] * B[None, :200]).sum(-1)", True),
        ("np.einsum('ij,kj->ki', A, B)", True),
        ("np.tensordot(T, T, (0, 0))[::50]", True),
        ("T @ W", False),
        ("np.einsum('ijk,jr,kr->ri', T, W[:70], W)", False),
        ("P[:, :, None] @ P[:, None, :]", False),
        ("picks[:6400].reshape(80, 80) @ picks[:800].reshape(80, 10)", False),
        ("np.linalg.solve(P[:, :, None] * P[:, None] + np.eye(3), P[..., None])", False),
        ("np.linalg.inv(P[:, :2, None] * P[:, None, 1:] + 2 * np.eye(2))", False),
    ],
)
def test_a_product_goes_to_blas_or_to_our_loop_by_its_cost(expression, uses_blas, compiled, without_regions):
    assert difference(program(f"return {expression}"), strict=True, calls=1) is None
    assert set().union(*compiled[-1].unit.called.values()) == ({"blas"} if uses_blas else set())


@pytest.mark.parametrize(
    "body",
    [
        "A[3, 4], B[4] = np.inf, B[4] - 0.5\nreturn np.einsum('ij,jk,k->i', A[:99], B, B[0])",
        "M = P[:, :, None] * P[:, None] + np.eye(3)\nM[777, 1] = M[777, 0]\nreturn np.linalg.inv(M)",
        "picks[-1] = 80\nnp.add.at(W[:, 0], picks, x)",
        "picks[-1] = -80\nreturn W[picks, 1]",
        "picks[-1] = -1\nreturn np.bincount(picks)",
        "x[[5, 200_000]] = np.nan\nreturn x.argmax(), x.argmin(), np.histogram(x, 7, (0, 1), weights=y)",
        "t = A * 2\nrow = t[3]\nt += 1\nrow[0] = -1\nreturn t, row",
        "m = x > 0.5\nkept = y[m]\nm[:] = True\ny[:] = 0\nreturn kept",
        "i = picks + 0\nseen = W[i, 0]\ni += 10**12\nreturn seen",
        "seen = W[picks, 0]\npicks[:] = 0\nW[:] = 0\nreturn seen",
    ],
)
def test_what_a_shortcut_assumes_is_checked(body, compiled):
    assert difference(program(body)) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_within_four_ulp_in_vectors(dtype, compiled):
    @mf.fuse(strict=True)
    def several(a, b):
        return (
            np.sin(a),
            np.cos(a),
            np.arctan2(a, b),
            b**a,
            special.erf(a),
            np.log10(b),
            np.hypot(a, b),
            a % b,
        )

    rng = np.random.default_rng(0)
    a = np.r_[rng.normal(size=5000) * 9, 0, -0.0, np.inf, -np.inf, np.nan, 1e30].astype(dtype)
    b = rng.uniform(0.1, 9, len(a)).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = [each.astype(dtype) for each in several.__wrapped__(a.astype(float), b.astype(float))]
        for got, want in zip(several(a, b), wanted):
            np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    calls = [each for each in operations(compiled[-1]) if each.opcode == "call" and each.result is not None]
    has_library = vector_function("erf", 1, ir.F64, compiled[-1].unit.k.target) is not None
    assert any(each.result.lanes > 1 for each in calls) == has_library


def test_exact_cases_stay_exact_in_vectors(compiled):
    @mf.fuse(strict=True)
    def exact(n, near_zero, wide, divisor):
        powers = 10.0**n
        singles = np.log10(powers.astype(np.float32))
        return (
            powers,
            singles,
            np.hypot(3 * n, 4 * n),
            np.cos(near_zero).max(),
            wide // divisor,
            wide % divisor,
        )

    wide = np.array([7, -7, 2**53 + 1, -(2**63), 2**63 - 1, 0] * 6)
    given = np.arange(10.0), np.arange(-9999, 9999) * 1e-11, wide, np.repeat([3, -3, 0, -1, 2**60, 1], 6)
    with np.errstate(all="ignore"):
        powers, logarithms, lengths, cosine, *divided = exact(*given)
        np.testing.assert_array_equal(divided, np.divmod(*given[2:]))
    assert powers.tolist() == [10**each for each in range(10)] and cosine == 1
    assert logarithms.tolist() == [*range(10)] and lengths.tolist() == [*range(0, 50, 5)]


@pytest.mark.parametrize(
    "body", ["pixels[..., 0] + pixels[..., 2]", "(P * P).sum(1)", "z * z", "x[::-1] + y"]
)
def test_short_strides_are_loaded_as_vectors(body, compiled):
    assert difference(program(f"return {body}"), strict=True, calls=1) is None
    opcodes = {
        each.opcode for each in operations(compiled[-1]) if each.result is not None and each.result.lanes > 1
    }
    assert "load" in opcodes and "gather" not in opcodes


def total_of_sines(x):
    return np.sin(x).sum(), x.reshape(-1, 100).sum(0)


def test_a_sum_does_not_depend_on_the_number_of_threads(compiled):
    x, results = np.random.default_rng(0).normal(size=2_000_000), []
    for threads in (1, 2, 5):
        with mf.configure(threads=threads):
            results.append(np.hstack(mf.fuse(total_of_sines)(x)).tolist())
    assert results[0] == results[1] == results[2]


def test_a_long_sum_of_singles_is_as_accurate_as_numpys(compiled):
    total = mf.fuse(lambda x: (x * 1).sum())(np.full(20_000_000, 0.1, np.float32))
    assert total == pytest.approx(2e6, rel=2e-6)


def test_code_for_a_small_array_is_replaced_once_it_meets_a_large_one(compiled):
    double = mf.fuse(lambda x: x * 2)
    for size in (10, 2_000_000, 2_000_000, 10):
        assert double(np.ones(size)).sum() == 2 * size
    assert [run.unit.work.uses_threads for run in compiled] == [False, False, True, True]


def test_code_that_assumed_a_slice_to_be_inside_is_replaced_once_it_is_not(compiled):
    part = mf.fuse(lambda x, first: x[first : first + 5] * 2)
    x = np.arange(20.0)
    for first in (3, 18, -7, 18):
        assert part(x, first).tolist() == (x[first : first + 5] * 2).tolist()
    assert compiled[0] is compiled[1] and compiled[-1] is compiled[-2] is not compiled[0]


def test_sizes_that_were_equal_need_not_stay_so(compiled):
    outer = mf.fuse(lambda a, b: a[:, None] * b)
    assert outer(np.ones(6), np.ones(6)).shape == (6, 6) and outer(np.ones(6), np.ones(9)).shape == (6, 9)


def test_several_threads_call_it_at_once(compiled):
    fused, arrays = mf.fuse(strict=True)(total_of_sines), [np.full(1_000_000, each / 7) for each in range(24)]
    with ThreadPoolExecutor(4) as pool:
        totals = [total for total, _ in pool.map(fused, arrays)]
    assert totals == pytest.approx([1e6 * np.sin(each / 7) for each in range(24)])


def sum_in_this_process():
    return mf.fuse(strict=True)(total_of_sines)(np.ones(1_000_000))[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own(compiled):
    wanted = sum_in_this_process()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(sum_in_this_process).get(60) == wanted


def test_a_later_call_reuses_temporaries_but_never_a_result(compiled, without_regions):
    run = mf.fuse(module_of(program("e = np.exp(A)\nreturn (e @ e)[:, :300].copy()")).run)
    arguments = module_of(program("pass")).make()
    first = run(*arguments)
    kept = first.copy()
    arguments[2][:] = 0
    tracemalloc.start()
    second = run(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * second.nbytes and (second == 517).all() and (first == kept).all()


def test_no_two_statements_keep_one_buffer(compiled, monkeypatch):
    def history(x, n):
        out, (a, b, c, d, f) = [], (x + 0, x + 1, x + 2, x + 3, x + 5)
        for _ in range(n):
            a = np.cumsum(a * 0.03 + c * 0.02)
            e = np.cumsum(c * 0.03 + c * 0.02 + 1)
            out.append(c)
            out.append(b)
            b = np.cumsum(d * 0.03 + e * 0.02 + 5)
        return [*out, d, f]

    x = np.linspace(0, 1, state.LARGEST_KEPT // 8 - 1000)
    for _ in range(2):
        np.testing.assert_allclose(mf.fuse(history)(x, 6), history(x, 6), rtol=1e-9)


def test_rows_of_singles_that_turn_out_long_are_added_up_accurately(compiled):
    @mf.fuse
    def mean(A):
        return A.mean(1)

    for shape in ((100_000, 5), (5, 4_000_000), (5, 4_000_000)):
        A = np.full(shape, 0.1, np.float32)
        # NumPy takes the step at which the code finds that out, and its older versions are less accurate.
        assert abs(mean(A) - 0.1).max() <= max(2e-7, abs(A.mean(1) - 0.1).max())


@pytest.mark.parametrize(
    "body",
    [
        "return np.bincount(picks[:100_000] * 50_000)",
        "x = np.concatenate([x] * 5)\na = x * 2\n" + "a += np.cumsum(x)\n" * 9 + "return a",
    ],
)
def test_memory_stays_near_numpys(body, compiled):
    module, peaks = module_of(program(body)), []
    arguments = module.make()
    for run in (module.run, mf.fuse(module.run)):
        tracemalloc.start()
        run(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 30e6


def test_spare_buffers_are_bounded():
    kept = spares.Spares()
    for number in range(20):
        kept.give(number, np.empty(spares.MOST_BYTES // 4, np.uint8))
    assert [number for number in range(20) if kept.take(number) is not None] == [16, 17, 18, 19]


def test_code_is_written_for_the_host_before_llvm_is_asked():
    guess, host = jit.likely_host(), jit.target_named("host")
    assert (guess.lanes, guess.has_masks) == (host.lanes, host.has_masks)
