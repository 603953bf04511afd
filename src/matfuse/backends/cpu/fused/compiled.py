"""The kernels compiled so far. They are found by what they do, so a new size seldom needs a new one."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.jit import Compiled
from matfuse.loops.fused.phases import phases_of
from matfuse.loops.fused.tile_program import TileProgram
from matfuse.loops.ir import Target

WIDEST_CONSTANT = 128  # a narrow width is compiled in, which unrolls its loops
MOST_VARIANTS = 3  # of one program; after that, a general kernel serves every width
MOST_PROGRAMS = 2048

Widths = tuple[int | None, ...]


class Variant(NamedTuple):
    function: Compiled
    widths: Widths  # None where the width is an argument


_kernels: dict[tuple[TileProgram, Target], dict[Widths, Variant]] = {}


def is_compiled(program: TileProgram, widths: Sequence[int], target: Target) -> bool:
    variants = _kernels.get((program, target), {})
    return _constant_widths(widths, variants) in variants


def kernel_for(
    program: TileProgram, widths: Sequence[int], target: Target, compiled: Callable[[float], None]
) -> Variant:
    """`compiled` is told the seconds that a new kernel took."""
    if len(_kernels) > MOST_PROGRAMS:
        _kernels.clear()
    variants = _kernels.setdefault((program, target), {})
    constants = _constant_widths(widths, variants)
    if constants not in variants:
        from matfuse.loops.fused.emit import Emitter  # 5 ms, which `is_compiled` need not wait for

        start = time.perf_counter()
        variants[constants] = Variant(
            jit.compile_kernel(Emitter(phases_of(program), constants, target).k), constants
        )
        compiled(time.perf_counter() - start)
    return variants[constants]


def _constant_widths(widths: Sequence[int], variants: dict[Widths, Variant]) -> Widths:
    narrow = tuple(width if width <= WIDEST_CONSTANT else None for width in widths)
    if narrow in variants or len(variants) < MOST_VARIANTS:
        return narrow
    return (1, *[None] * (len(widths) - 1))
