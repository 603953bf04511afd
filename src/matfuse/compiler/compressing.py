"""Compressing a matrix on all threads, from memory or straight from its file."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from matfuse.io.threads import in_parallel
from matfuse.ir import Builder, Graph, Node
from matfuse.ops.library.compression import encoding
from matfuse.ops.library.compression.compress import COMPRESS
from matfuse.ops.library.files import READ, file_parameters
from matfuse.support import settings
from matfuse.values import Dense, Value
from matfuse.values.compressed import Compressed

if TYPE_CHECKING:
    from matfuse.io import Description

FEWEST_CELLS_FOR_A_KERNEL = 1 << 20  # sorting them would take as long as compiling one
LARGEST_SHARE = 0.5  # of the dense bytes, beyond which compressing is not worth it
SHARE_BEFORE_SPILLING = 1 / 4  # of the budget, for the codes of single columns
FEWEST_CELLS_IN_A_RUN = 1 << 18
BYTES_PER_NONZERO = 12

READ_COMPRESSED = copy.copy(READ)
READ_COMPRESSED.encoder = "read"


def compressed(X: Dense) -> Compressed:
    return _from_runs([X], X.shape[1], X.size)


def compressed_if_it_pays(X: Dense) -> Compressed | Dense:
    if not X.size or not _looks_compressible(X):
        return X
    packed = compressed(X)
    return packed if packed.density <= LARGEST_SHARE else X


def with_reads_compressed(graph: Graph) -> Graph:
    """In `compress(read(...))`, the dense matrix need never exist."""
    outputs = set(graph.outputs.values())

    def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        is_only_compressed = [reader.op for reader in graph.readers[node]] == [
            COMPRESS
        ] and node not in outputs
        return build.add(READ_COMPRESSED, *inputs) if node.op is READ and is_only_compressed else None

    return graph.rebuild(visit)


def read_compressed(values: Sequence[Any]) -> Value:
    """Of the arguments of `read`. None where the file is better read as usual."""
    from matfuse.io.runs import read_in_runs

    def consume(source: Description, blocks: Iterator[Dense]) -> Value:
        assert source.cols
        runs, chosen, cells = _long_enough(blocks), settings.current(), source.memory / 8
        if (first := next(runs, None)) is None or not _looks_compressible(first, cells / source.cols):
            return None
        if BYTES_PER_NONZERO * np.count_nonzero(first) < len(first) * encoding.expected_bytes_per_row(first):
            return None  # sparse storage is smaller still
        spills = cells > SHARE_BEFORE_SPILLING * chosen.memory
        with tempfile.TemporaryFile(dir=chosen.scratch) if spills else nullcontext() as spill:
            return _from_runs(chain([first], runs), source.cols, cells, spill)

    return read_in_runs(values[0], file_parameters(READ, values), consume)


def _looks_compressible(X: Dense, rows: float = 0) -> bool:
    return encoding.expected_bytes_per_row(X, rows) <= LARGEST_SHARE * 8 * int(X.shape[1])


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


def _from_runs(
    blocks: Iterable[Dense], cols: int, cells: float, spill: IO[bytes] | None = None
) -> Compressed:
    encoder = encoding.Encoder(cols, spill)
    for columns in in_parallel(_factoriser(cells), chain.from_iterable(map(encoding.runs_of, blocks))):
        encoder.add(columns)
    return encoder.finish()


def _factoriser(cells: float) -> Callable[[Dense], list[encoding.Column]]:
    if cells >= FEWEST_CELLS_FOR_A_KERNEL or settings.current().level >= 3:
        from matfuse.backends.cpu import jit
        from matfuse.backends.cpu.routines import factorising

        if jit.is_available():
            return factorising.factoriser()
    return encoding.factorise_by_sorting
