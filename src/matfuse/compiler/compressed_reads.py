"""Reading a file straight into a compressed matrix."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np

from matfuse.compiler.compressing import from_runs, looks_compressible
from matfuse.io import Description
from matfuse.io.runs import read_in_runs
from matfuse.ir import Builder, Graph, Node
from matfuse.ops.library.compression import encoding
from matfuse.ops.library.compression.compress import COMPRESS
from matfuse.ops.library.files import READ, READ_COMPRESSED, file_parameters
from matfuse.support import settings
from matfuse.values import Dense, Value

SHARE_BEFORE_SPILLING = 1 / 4  # of the budget, for the codes of single columns
FEWEST_CELLS_IN_A_RUN = 1 << 18
BYTES_PER_NONZERO = 12


def with_reads_compressed(graph: Graph) -> Graph:
    """In `compress(read(...))`, the dense matrix need never exist."""
    outputs = set(graph.outputs.values())

    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if node.op is not READ or node in outputs:
            return None
        is_only_compressed = [reader.op for reader in graph.readers[node]] == [COMPRESS]
        return build.add(READ_COMPRESSED, *inputs) if is_only_compressed else None

    return graph.rebuild(visit)


def read_compressed(values: Sequence[Any]) -> Value:
    """Of the arguments of `read`. None where the file is better read as usual."""

    def consume(source: Description, blocks: Iterator[Dense]) -> Value:
        assert source.cols
        runs, chosen, cells = _long_enough(blocks), settings.current(), source.memory / 8
        if (first := next(runs, None)) is None or not looks_compressible(first, cells / source.cols):
            return None
        if BYTES_PER_NONZERO * np.count_nonzero(first) < len(first) * encoding.expected_bytes_per_row(first):
            return None  # sparse storage is smaller still
        spills = cells > SHARE_BEFORE_SPILLING * chosen.memory
        with tempfile.TemporaryFile(dir=chosen.scratch) if spills else nullcontext() as spill:
            return from_runs(chain([first], runs), source.cols, cells, spill)

    return read_in_runs(values[0], file_parameters(READ, values), consume)


def _long_enough(blocks: Iterable[Dense]) -> Iterator[Dense]:
    """Each run has its own dictionaries for a while, so short blocks are joined."""
    waiting, rows = list[Dense](), 0
    for block in blocks:
        waiting.append(block)
        rows += len(block)
        if rows >= encoding.FEWEST_ROWS_IN_A_RUN and rows * block.shape[1] >= FEWEST_CELLS_IN_A_RUN:
            yield np.concatenate(waiting) if len(waiting) > 1 else block
            waiting, rows = [], 0
    if rows:
        yield np.concatenate(waiting)
