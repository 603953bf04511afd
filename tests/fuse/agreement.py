"""Running a module's `run` plain and fused, and comparing all that a caller could observe."""

import contextlib
import io
import itertools
import linecache
import math
import re
import traceback
import types
import warnings
from unittest import mock

import numpy as np
import scipy.sparse as sp

import matfuse as mf
from matfuse.compiler.python import contractions, folds, nests, scans, scatters, state
from matfuse.compiler.python.lifting import sweeps, turns, workers
from matfuse.fusing import activation, payback, watches
from matfuse.fusing.algebra import regions, survey
from matfuse.fusing.mode import CompilerFault

# Where NumPy itself promises nothing, and where the contract lets overflow happen elsewhere.
UNDEFINED = ("invalid value encountered in cast", "overflow encountered in")
_names = itertools.count()


def module_of(text):
    """With its source where a notebook would keep it."""
    module = types.ModuleType(name := f"<program {next(_names)}>")
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    with warnings.catch_warnings(action="ignore"):
        exec(compile(text, name, "exec"), vars(module))
    return module


def observed(module, function):
    module.RATE, result, error = 2, None, None
    with (
        warnings.catch_warnings(record=True, action="default") as heard,
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        arguments = module.make()
        given = [*leaves(arguments)]
        warnings.simplefilter("error", CompilerFault)
        try:
            result = function(*arguments)
        except CompilerFault:
            raise
        except Exception as raised:
            lines = [
                each.lineno
                for each in traceback.extract_tb(raised.__traceback__)
                if each.filename == module.__name__
            ]
            # Python 3.11 itself may blame the line before for an unbound variable.
            error = f"{raised!r} at line {None if isinstance(raised, NameError) else lines[-1:]}"
    messages = [str(each.message) for each in heard if "scalar" not in str(each.message)]
    seen = [*leaves((error, as_printed(printed.getvalue()), result, arguments, module.RATE)), *given]
    return seen, "MemoryError" in str(error) or any(message.startswith(UNDEFINED) for message in messages)


def as_printed(text):
    """The words, the signs, and the decimals to a float32's rounding. NumPy pads those to the longest."""
    parts = re.split(r" *(-?)(\d+\.\d*(?:e[-+]\d+)?) *", text)
    with np.errstate(over="ignore"):
        return parts[::3], parts[1::3], [*np.array(parts[2::3], float).astype(np.float32)]


def leaves(value):
    if sp.issparse(value):
        value = type(value), value.toarray()
    elif hasattr(value, "__dict__") and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, tuple | list | dict):
        yield f"{type(value).__name__} of {len(value)}"
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value.bit_generator.state["state"] if isinstance(value, np.random.Generator) else value


def outline(value):
    if not isinstance(value, np.ndarray):
        return type(value)
    strides = [stride for size, stride in zip(value.shape, value.strides) if size > 1 and value.size]
    return type(value), value.dtype, value.shape, strides, value.flags.writeable


def are_close(got, want):
    if (
        not isinstance(want, np.ndarray | np.generic | float | complex)
        or np.asarray(want).dtype.kind not in "fc"
    ):
        return np.array_equal(got, want)
    got, want = np.asarray(got), np.asarray(want)
    tolerance = 200 * np.finfo(want.dtype).eps
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True)


def sharing(values):
    """A loop may append thousands of arrays, so each is compared with the first 100 and with the next."""
    arrays = [each for each in values if isinstance(each, np.ndarray)]
    pairs = itertools.chain(itertools.product(arrays[:100], arrays), itertools.pairwise(arrays))
    return [(a is b, np.shares_memory(a, b)) for a, b in pairs]


@contextlib.contextmanager
def hurried():
    """Level 2, where compiling seems free: a loop starts in Python and moves over after two turns."""
    with (
        mf.configure(level=2),
        mock.patch.multiple(payback, FIRST_LOOK=1e-12),
        mock.patch.multiple(
            payback.Account,
            affords=lambda *_: True,
            time_to_look=lambda *_: math.inf,
            allowance=lambda *_: math.inf,
        ),
        mock.patch.multiple("matfuse.fusing.calls", LEAST_LOOKED_AT=math.inf, SLOW_START=1e-4),
        mock.patch.multiple(activation, LEAST_STEPPED=0),
        mock.patch.multiple(watches, SAMPLE=0, LEAST_HANDED=0, SLOW_TURN=0, TIGHT_TURN=0),
    ):
        yield


@contextlib.contextmanager
def magnified():
    """Small arrays get the code of large ones: threads, tiles, BLAS, lifted loops and spare buffers."""
    with (
        mf.configure(threads=3),
        mock.patch.multiple(nests, PICOSECONDS=10**9, LEAST_SPLIT=3, SPLIT_CELLS=2),
        mock.patch.multiple(folds, CACHED=0, ROWS_AT_ONCE=2, LEAST_JAMMED=0, LEAST_IN_A_PIECE=1),
        mock.patch.multiple(contractions, PRICE_OF_A_CALL=0, PRICE_OF_A_CELL=0, LEAST_FOR_BLAS=1),
        mock.patch.multiple(turns, LEAST_TURNS=1, LEAST_STEPS=0, MOST_TURNS=4),
        mock.patch.multiple(workers, LEAST_TURNS=1, FIRST_CHUNK=1, LEAST_FOR_A_PART=1),
        mock.patch.multiple(
            sweeps, LEAST_TILED=0, BLOCK=300, MOST_TURNS=2, machine_cores=lambda: 1, BAND_OVER_WEDGE=1
        ),
        mock.patch.multiple(scans, MOST_RECOMPUTED={0: 48}),
        mock.patch.multiple(scatters, UPDATES_PER_CELL=1),
        mock.patch.multiple(state, LARGEST_SMALL=16, MOST_KEPT=600),
    ):
        yield


@contextlib.contextmanager
def every_region_paying():
    """Whatever can be a region is one, however small, and whether or not it has a product."""
    with (
        mock.patch.multiple(regions, LEAST_SAVED=-1),
        mock.patch.multiple(regions.Region, is_repaid_by=lambda *_: True),
        mock.patch.multiple(survey.Survey, is_due=lambda *_: True, is_answered_by=lambda *_: False),
        mock.patch("matfuse.fusing.engine.algebra_steps", lambda program, _: frozenset(program.steps)),
    ):
        yield


def difference(text, is_hurried=False, strict=False, calls=2):
    """None if they agree. A second call runs what the first has learnt to compile."""
    module = module_of(text)
    wanted, is_undefined = observed(module, module.run)
    fused = mf.fuse(module.run, strict=strict)
    for _ in range(calls):
        with hurried() if is_hurried else mf.configure(level=3):
            found, _ = observed(module, fused)
        if is_undefined:
            continue
        with np.errstate(all="ignore"):
            for got, want in itertools.zip_longest(found, wanted):
                if outline(got) != outline(want) or not are_close(got, want):
                    return f"{got!r}, {outline(got)}, in place of\n{want!r}, {outline(want)}"
        if sharing(found) != sharing(wanted):
            return "other arrays share memory"
    return None
