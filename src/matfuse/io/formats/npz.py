"""The .npz archive: a sparse matrix as `scipy.sparse.save_npz` stores it, or one dense array."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from matfuse.io.description import Block, Damage, Description, Piece
from matfuse.io.formats import Format, with_size
from matfuse.io.formats.npy import Header, as_doubles, read_header
from matfuse.values import Matrix, Sparse, as_sparse, require_memory

ARCHIVE_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
CONTENT_FAULTS = (ValueError, TypeError, KeyError, IndexError, OverflowError, AttributeError)


class Npz(Format[Matrix]):
    extensions = (".npz",)
    signature = rb"PK\x03\x04"
    has_metadata = False
    part_rows_multiple = None

    def describe(self, given: Description) -> Description:
        with _opened(given) as archive:
            headers = {entry.filename: _header(archive, entry) for entry in archive.infolist()}
            memory = 8.0 * sum(np.prod(header.shape, dtype=float) for header in headers.values())
            if "format.npy" in headers:
                if (
                    headers["shape.npy"].shape not in ((1,), (2,))
                    or headers["data.npy"].dtype.kind not in "biuf"
                ):
                    raise Damage("a matrix holds real numbers in two dimensions, and this array does not")
                with archive.open("shape.npy") as member:
                    rows, cols, *_ = (*map(int, np.lib.format.read_array(member)), 1)
            elif len(headers) == 1:
                rows, cols = next(iter(headers.values())).matrix_shape
            else:
                names = ", ".join(name.removesuffix(".npy") for name in list(headers)[:5])
                raise Damage(f"expected a sparse matrix or one array, not {len(headers)} arrays ({names})")
        return replace(with_size(given, rows, cols), memory=memory, layout="format.npy" in headers)

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        require_memory(source.memory + 8 * source.shape[0], source.path)
        with _opened(source) as archive:
            if source.layout:
                yield Block(_sparse(piece.file, source))
            else:
                with archive.open(archive.infolist()[0]) as member:
                    yield Block(as_doubles(np.lib.format.read_array(member)).reshape(source.shape))

    def least_bytes(self, target: Description) -> int:
        return 12 * (target.nnz or 0) + 4 * target.shape[0]

    def write(self, value: Matrix, file: IO[bytes], target: Description, first_row: int | None) -> None:
        """Not through `save_npz`, which with NumPy 2.0 leaves its archive open after an error."""
        matrix = as_sparse(value)
        arrays = {"indices": matrix.indices, "indptr": matrix.indptr, "data": matrix.data}
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in {**arrays, "format": b"csr", "shape": matrix.shape, "_is_array": True}.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array))


def _header(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Header:
    if not entry.filename.endswith(".npy"):
        raise Damage(
            "this zip file is not an .npz", hint="unpack an archive first; save a spreadsheet as CSV"
        )
    with archive.open(entry) as member:
        return read_header(member, entry.file_size)


def _sparse(path: str, source: Description) -> Sparse:
    import scipy.sparse

    matrix: Any = scipy.sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # compiled code trusts the indices from here on
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("its row pointers do not ascend")
    with np.errstate(all="ignore"):
        return Sparse.from_scipy(matrix.reshape(source.shape))


@contextmanager
def _opened(source: Description) -> Iterator[zipfile.ZipFile]:
    if len(source.files) > 1:
        raise source.error("an .npz is one file, not a folder of parts")
    try:
        with zipfile.ZipFile(source.files[0]) as archive:
            yield archive
    except Damage as damage:
        raise damage.placed(source.path) from None
    except (*ARCHIVE_FAULTS, *CONTENT_FAULTS) as fault:
        raise source.error(f"the archive is damaged: {fault}") from None


FORMAT = Npz()
