"""The kernels compiled so far. They are found by what they do, so a new size seldom needs a new one."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matfuse.backends.cpu.fused.emit import Emitter
from matfuse.backends.cpu.fused.phases import phases_of
from matfuse.backends.cpu.jit import Compiled, Target
from matfuse.plan.recipe import Recipe

WIDEST_CONSTANT = 128  # a narrow width is compiled in, which unrolls its loops
MOST_VARIANTS = 3  # of one recipe; after that, a general kernel serves every width
MOST_RECIPES = 2048

Widths = tuple[int | None, ...]


class Variant(NamedTuple):
    function: Compiled
    widths: Widths  # None where the width is an argument


_kernels: dict[tuple[Recipe, Target], dict[Widths, Variant]] = {}


def is_compiled(recipe: Recipe, widths: Sequence[int], target: Target) -> bool:
    variants = _kernels.get((recipe, target), {})
    return _constant_widths(widths, variants) in variants


def kernel_for(
    recipe: Recipe, widths: Sequence[int], target: Target, compiled: Callable[[float], None]
) -> Variant:
    """`compiled` is told the seconds that a new kernel took."""
    if len(_kernels) > MOST_RECIPES:
        _kernels.clear()
    variants = _kernels.setdefault((recipe, target), {})
    constants = _constant_widths(widths, variants)
    if constants not in variants:
        start = time.perf_counter()
        variants[constants] = Variant(Emitter(phases_of(recipe), constants, target).k.compile(), constants)
        compiled(time.perf_counter() - start)
    return variants[constants]


def _constant_widths(widths: Sequence[int], variants: dict[Widths, Variant]) -> Widths:
    narrow = tuple(width if width <= WIDEST_CONSTANT else None for width in widths)
    if narrow in variants or len(variants) < MOST_VARIANTS:
        return narrow
    return (1, *[None] * (len(widths) - 1))
