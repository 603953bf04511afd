"""Passes over whole bodies. They run before any size is known, and keep every variable's final value."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from matfuse.ir import Body, Function
from matfuse.transforms.passes.block_merging import inline_and_merge
from matfuse.transforms.passes.sinking import sink_values
from matfuse.transforms.passes.vectorising import vectorise_loops

Pass = Callable[[Body, Mapping[str, Function]], Body]

PASSES: list[Pass] = [inline_and_merge, sink_values, vectorise_loops]
