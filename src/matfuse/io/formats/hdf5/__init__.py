"""HDF5, through h5py. A matrix is one dataset of a file, or a table of numbers that pandas stored."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

from matfuse.io import progress
from matfuse.io.description import Block, Damage, Description, Piece
from matfuse.io.formats import Format, npy, with_size
from matfuse.io.formats.hdf5.tables import Stored, is_from_pandas, stored_as
from matfuse.support.errors import Error, FileError, did_you_mean
from matfuse.values import Matrix
from matfuse.values.memory import require_dense

DEFAULT_DATASET = "*"  # what SystemDS reads when it is given no name
MOST_NAMES_SHOWN = 8
LIBRARY_FAULTS = (OSError, RuntimeError, KeyError, ValueError, TypeError, IndexError, OverflowError)


class Hdf5(Format[Matrix]):
    extensions = (".h5", ".hdf5", ".hdf")
    signature = rb"\x89HDF\r\n\x1a\n"
    joins_parts = True
    most_growth = float("inf")  # a chunk that was never written takes no room

    def describe(self, given: Description) -> Description:
        shapes = []
        for file in given.files:
            with _opened(given, file) as stored:
                shapes.append(stored.shape)
        if len({cols for _, cols in shapes}) > 1:
            raise given.error("its parts have different numbers of columns")
        rows, cols = sum(rows for rows, _ in shapes), shapes[0][1]
        return replace(with_size(given, rows, cols), memory=8.0 * rows * cols)

    def pieces(self, source: Description, size: int) -> list[Piece]:
        """Runs of rows."""
        pieces = []
        for file in source.files:
            with _opened(source, file) as stored:
                rows = stored.shape[0]
                step = stored.in_whole_chunks(rows * size // os.path.getsize(file))
            pieces += [Piece(file, at, at + step) for at in range(0, max(rows, 1), step)]
        return pieces

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        """In runs of rows, between which Ctrl-C is heard."""
        name, size = source.name_of(piece.file), os.path.getsize(piece.file)
        with _opened(source, piece.file) as stored:
            rows, cols = stored.shape
            wanted = range(rows)[piece.start : piece.stop]
            step = stored.in_whole_chunks(npy.CELLS_AT_A_TIME // cols) if cols else rows + 1
            require_dense(min(step, len(wanted)), cols)
            try:
                for start in wanted[::step] or [wanted.start]:
                    yield Block(stored.rows(start, min(start + step, wanted.stop)))
                    progress.report(name, size * start // max(rows, 1), size)
            finally:
                progress.report(name, size, size)

    def plan_write(self, target: Description) -> Description:
        _h5py(target)
        return target

    def least_bytes(self, target: Description) -> int:
        return 8 * target.shape[0] * target.shape[1]

    def write(self, value: Matrix, file: IO[bytes], target: Description, first_row: int | None) -> None:
        """Contiguous doubles, since SystemDS reads no chunks. They end the file, so they can be streamed."""
        if not first_row:
            file.write(_before_the_cells(target))
        npy.write_doubles(value, file)


def _before_the_cells(target: Description) -> bytes:
    """The start of the file, which h5py makes in memory. A write of one cell places them all, last."""
    h5py, start = _h5py(target), io.BytesIO()
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plan.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File(start, "w", libver=("earliest", "v108")) as file:
        dataset = file.create_dataset(target.dataset or DEFAULT_DATASET, target.shape, "=f8", dcpl=plan)
        if dataset.size:
            dataset[0, 0] = 0
        offset = dataset.id.get_offset()
    assert offset is None or len(start.getvalue()) == offset + 8, "something follows the cells"
    return start.getvalue()[:offset]


def _chosen(file: Any, name: str | None) -> Any:
    """The dataset of that name, or else the only one. What pandas stored counts as one."""
    if name is not None and name in file and _is_table(file[name]):
        return file[name]
    found: list[str] = []

    def note(path: str | bytes, item: Any) -> None:
        if isinstance(path, str) and _is_table(item) and not (found and path.startswith(f"{found[-1]}/")):
            found.append(path)

    file.visititems(note)
    if name is None and (len(found) == 1 or DEFAULT_DATASET in found):
        return file[found[0] if len(found) == 1 else DEFAULT_DATASET]
    if not found:
        raise Damage("the file holds no dataset")
    listed = ", ".join(found[:MOST_NAMES_SHOWN]) + ", ..." * (len(found) > MOST_NAMES_SHOWN)
    if name is None:
        raise Damage(f"the file holds {len(found)} datasets: {listed}", hint=f'say dataset="{found[0]}"')
    raise Damage(
        f'there is no dataset "{name}"', hint=did_you_mean(name, found) or f"the file holds {listed}"
    )


def _is_table(item: Any) -> bool:
    return hasattr(item, "shape") or is_from_pandas(item)


@contextmanager
def _opened(source: Description, path: str) -> Iterator[Stored]:
    h5py, name = _h5py(source), source.name_of(path)
    try:
        with h5py.File(path, "r", locking="best-effort") as file:
            yield stored_as(_chosen(file, source.dataset))
    except Damage as damage:
        raise damage.placed(name) from None
    except Error:
        raise
    except LIBRARY_FAULTS as fault:
        raise FileError(f"{name}: cannot read it as HDF5: {fault}") from None


def _h5py(file: Description) -> Any:
    try:
        import h5py
    except ImportError:
        hint = f"run `{sys.executable} -m pip install 'matfuse[hdf5]'`"
        raise file.error("HDF5 needs h5py, which is not installed", hint) from None
    return h5py


FORMAT = Hdf5()
