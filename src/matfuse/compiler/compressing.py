"""Compressing a matrix on all threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import IO

from matfuse.io.threads import in_parallel
from matfuse.ops.library.compression import encoding
from matfuse.support import settings
from matfuse.values import Dense
from matfuse.values.compressed import Compressed

FEWEST_CELLS_FOR_A_KERNEL = 1 << 20  # sorting them would take as long as compiling one
LARGEST_SHARE = 0.5  # of the dense bytes, beyond which compressing is not worth it


def compressed(X: Dense) -> Compressed:
    return from_runs([X], X.shape[1], X.size)


def compressed_if_it_pays(X: Dense) -> Compressed | Dense:
    if not X.size or not looks_compressible(X):
        return X
    packed = compressed(X)
    return packed if packed.density <= LARGEST_SHARE else X


def looks_compressible(X: Dense, rows: float = 0) -> bool:
    return encoding.expected_bytes_per_row(X, rows) <= LARGEST_SHARE * 8 * int(X.shape[1])


def from_runs(blocks: Iterable[Dense], cols: int, cells: float, spill: IO[bytes] | None = None) -> Compressed:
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
