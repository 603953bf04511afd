"""Writing a value, as one file or as a folder of parts."""

from __future__ import annotations

import errno
import gzip
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from matfuse.io import lists, metadata, scalar, storage
from matfuse.io.description import Description, Table
from matfuse.io.formats import format_by_extension, format_named
from matfuse.support.errors import ArgumentError, Error, FileError, LimitError
from matfuse.support.paths import require_local
from matfuse.values import Scalar, count_nonzeros
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList
from matfuse.values.memory import format_bytes

GZIP_BEST_RATIO = 1032  # two bits repeat at most 258 bytes


def write(value: Table | Scalar | DmlList, path: str, parameters: Mapping[str, Any] = {}) -> None:
    """Replace whatever is at `path`, all at once. The parameters are those of DML's `write`."""
    if isinstance(value, DmlList):
        write_list(value, path, parameters, write)
        return
    if isinstance(value, Scalar):
        given = Description(path, **metadata.fields_from(parameters))
        target = replace(given, format="text", data_type="scalar", value_type=scalar.VALUE_TYPES[type(value)])
    elif isinstance(value, Frame):
        target = plan_write(path, parameters, value.shape, schema=tuple(value.types))
    else:
        target = plan_write(path, parameters, value.shape, nonzeros=count_nonzeros(value))
    with _explained(path):
        if storage.is_stream(path):
            with open(path, "ab") as stream:
                _encode(value, stream, target, None)
            return
        with _replacing(target) as new:
            _write_file(value, new, target, None)


def write_list(
    items: DmlList,
    path: str,
    parameters: Mapping[str, Any],
    write_element: Callable[[Any, str, Mapping[str, Any]], object],
) -> None:
    """Replace whatever is at `path` by a folder, which `write_element` fills as `write` would."""
    given = Description(path, **_fields(path, parameters))
    target = replace(given, data_type="list", value_type="unknown", rows=len(items), cols=1)
    options = {**parameters, "format": target.format, "description": None}
    has_metadata = format_named(target.format).has_metadata
    if storage.is_stream(path):
        raise FileError(f"cannot write a list to {path}: a list is stored as a folder")
    with _explained(path), storage.replacing(path) as replacement:
        replacement.new.mkdir()
        for item, name in zip(items, lists.file_names(items)):
            element = str(replacement.new / name)
            try:
                write_element(item, element, options)
            except Error as fault:
                fault.message = fault.message.replace(str(replacement.new), path)
                raise
            if not (has_metadata or isinstance(item, Scalar | DmlList)):  # SystemDS counts the .mtd files
                recorded = metadata.metadata_for(plan_write(element, options, item.shape))  # type: ignore[union-attr, arg-type]
                Path(f"{element}.mtd").write_bytes(recorded)
        replacement.metadata = metadata.metadata_for(target)


def plan_write(
    path: str,
    parameters: Mapping[str, Any],
    shape: tuple[int, int],
    *,
    nonzeros: int | None = None,
    schema: tuple[str, ...] | None = None,
) -> Description:
    """Describe the file for a matrix with so many non-zeros, or for a frame with that schema."""
    fields = _fields(path, parameters)
    format = format_named(fields["format"])
    if schema is not None and not format.holds_frames:
        raise ArgumentError(f'format "{fields["format"]}" cannot hold a frame', hint='try format="csv"')
    kind = {"data_type": "matrix", "value_type": "double"} if schema is None else {"data_type": "frame"}
    fields |= kind | {"rows": shape[0], "cols": shape[1], "nnz": nonzeros, "schema": schema}
    return format.plan_write(Description(path, **fields))


def _fields(path: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": format_by_extension(path) or "text"} | metadata.fields_from(parameters)


def part_rows_multiple(target: Description) -> int | None:
    """What the first row of each part must be a multiple of, or None if the format has no parts."""
    return format_named(target.format).part_rows_multiple


@contextmanager
def writing_parts(target: Description) -> Iterator[str]:
    """An empty folder for `write_part`, which replaces the target if the body ends without an error."""
    with _explained(target.path), _replacing(target) as folder:
        os.mkdir(folder)
        yield folder
        for name in os.listdir(folder):
            if name.startswith("."):  # left by a worker that died
                os.unlink(os.path.join(folder, name))
        if format_named(target.format).joins_parts:
            _join_parts(Path(folder))


def _join_parts(folder: Path) -> None:
    """Put one file in the folder's place. Each part goes once it is copied, to spare the disk."""
    with storage.DurableFile(joined := folder.with_name("joined")) as file:
        for path in storage.files_in(folder, str(folder)):
            with open(path, "rb") as part:
                shutil.copyfileobj(part, file, 1 << 20)
            os.unlink(path)
        file.sync()
    folder.rmdir()
    joined.rename(folder)


def write_part(value: Table, folder: str, target: Description, number: int, first_row: int) -> None:
    """Write the rows from `first_row` on, counting from 0, as part `number`. A repeat does no harm."""
    name = f"part-{number:05}{'.gz' * _is_compressed(target)}"
    draft = os.path.join(folder, f".{name}.{os.urandom(6).hex()}")
    with _explained(target.path):
        _write_file(value, draft, target, first_row)
        os.replace(draft, os.path.join(folder, name))


@contextmanager
def _replacing(target: Description) -> Iterator[str]:
    with storage.replacing(target.path) as replacement:
        _require_disk(target, str(replacement.new.parent))
        yield str(replacement.new)
        if target.data_type == "scalar" or format_named(target.format).has_metadata:
            replacement.metadata = metadata.metadata_for(target)


def _require_disk(target: Description, folder: str) -> None:
    if target.data_type == "scalar":
        return
    least, free = format_named(target.format).least_bytes(target), shutil.disk_usage(folder).free
    if _is_compressed(target):
        least //= GZIP_BEST_RATIO
    if least > free > 0:  # some file systems report nothing free whatever they hold
        raise LimitError(
            f"{target.path} needs at least {format_bytes(least)} of disk, and {format_bytes(free)} is free"
        )


def _write_file(value: Table | Scalar, path: str, target: Description, first_row: int | None) -> None:
    with storage.DurableFile(path) as file:
        _encode(value, file, target, first_row)
        file.sync()


def _encode(value: Table | Scalar, file: IO[bytes], target: Description, first_row: int | None) -> None:
    output: Any = gzip.GzipFile("", "wb", 3, file, mtime=0) if _is_compressed(target) else nullcontext(file)
    with output as stream:
        if isinstance(value, Scalar):
            stream.write(scalar.encode(value))
        else:
            format_named(target.format).write(value, stream, target, first_row)


def _is_compressed(target: Description) -> bool:
    is_text = target.data_type == "scalar" or format_named(target.format).is_text
    return is_text and target.path.lower().endswith(".gz")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    require_local(path)
    try:
        yield
    except BrokenPipeError:
        raise
    except UnicodeEncodeError:
        raise FileError(f"cannot write {path}: the text is not valid Unicode") from None
    except OSError as fault:
        kind = LimitError if fault.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else FileError
        raise kind(f"cannot write {path}: {fault.strerror or fault}") from None
