"""Where a matrix's cells lie in an HDF5 file: in an array, in records, or as pandas lays a table out."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from matfuse.io.description import Damage
from matfuse.io.formats.npy import as_doubles
from matfuse.values import Dense

NUMBER_KINDS = "biuf"
ONLY_NUMBERS = "Parquet holds tables with text, dates and categories"


class Stored(NamedTuple):
    """Datasets that lie side by side. A row of each is all its cells with one first index."""

    shape: tuple[int, int]
    parts: Sequence[tuple[Any, Sequence[str | None]]]  # each dataset, and its fields if it holds records
    order: Sequence[int] | None = None  # of the columns, if they are not wanted as they come

    def in_whole_chunks(self, rows: int) -> int:
        """About so many rows, but such that no chunk is unpacked twice."""
        chunk: int = max([(dataset.chunks or [1])[0] for dataset, _ in self.parts], default=1)
        return max(rows // chunk, 1) * chunk

    def rows(self, start: int, stop: int) -> Dense:
        if start == stop or not self.shape[1]:
            return np.empty((stop - start, self.shape[1]))
        columns = []
        for dataset, fields in self.parts:
            run = _run(dataset, start, stop)
            columns += [as_doubles(run[name] if name else run).reshape(stop - start, -1) for name in fields]
        matrix = columns[0] if len(columns) == 1 else np.hstack(columns)
        return matrix if self.order is None else matrix.take(self.order, axis=1)


def is_from_pandas(item: Any) -> bool:
    return "pandas_type" in item.attrs


def stored_as(item: Any) -> Stored:
    """From a dataset, or from the group that `to_hdf` made. A table's index is left out."""
    if not is_from_pandas(item):
        return _side_by_side([(item, item.dtype.names or [None])])
    if "table" in item:
        return _pandas_records(item)
    if "values" in item:
        return _pandas_blocks([item["values"]])
    blocks = range(item.attrs["nblocks"])
    stored = _pandas_blocks([item[f"block{at}_values"] for at in blocks])
    if "axis0" not in item:
        if len(blocks) == 1:
            return stored
        raise Damage(f"the columns of {item.name} have several types and several levels of names")
    labels = [label for at in blocks for label in item[f"block{at}_items"][()].tolist()]
    if labels == item["axis0"][()].tolist():
        return stored
    return _in_order(stored, labels, item["axis0"][()].tolist())


def _pandas_blocks(blocks: list[Any]) -> Stored:
    """The "fixed" format has an array for the columns of each type."""
    for block in blocks:
        if "shape" in block.attrs:  # one meaningless cell stands for none
            raise Damage(f"the table {block.parent.name} is empty")
        if "value_type" in block.attrs or block.dtype.kind not in NUMBER_KINDS:
            raise Damage(f"the table {block.parent.name} holds more than numbers", hint=ONLY_NUMBERS)
    return _side_by_side([(block, [None]) for block in blocks])


def _pandas_records(group: Any) -> Stored:
    """The "table" format has a record for each row, with a field for the columns of each type."""
    records, levels = group["table"], group.attrs["levels"]
    index = _unpickled(levels) if isinstance(levels, bytes) else []
    names = {field: _unpickled(records.attrs[f"{field}_kind"]) for field in records.dtype.names[1:]}
    fields = [field for field, labels in names.items() if labels[0] not in index]
    for field in fields:
        type, meta = (records.attrs[f"{field}_{note}"].lower() for note in ("dtype", "meta"))
        if not type.startswith((b"bool", b"int", b"uint", b"float")) or meta == b"category":
            raise Damage(f"column `{names[field][0]}` of {group.name} is not of numbers", hint=ONLY_NUMBERS)
    ((_, wanted),) = _unpickled(group.attrs["non_index_axes"])
    labels = [label for field in fields for label in names[field]]
    return _in_order(_side_by_side([(records, fields)]), labels, [it for it in wanted if it not in index])


def _in_order(stored: Stored, labels: list[Any], wanted: list[Any]) -> Stored:
    places = {label: at for at, label in enumerate(labels)}
    if not len(places) == len(wanted) == stored.shape[1] or places.keys() != set(wanted):
        raise Damage("the names of the table's columns are repeated, or do not fit its cells")
    return stored._replace(order=[places[label] for label in wanted])


def _side_by_side(parts: list[tuple[Any, Sequence[str | None]]]) -> Stored:
    cols = 0
    for dataset, fields in parts:
        if dataset.shape is None or dataset.is_virtual or dataset.external:
            raise Damage(f"the dataset {dataset.name} has no cells in this file")
        _require_filters(dataset)
        for type in (dataset.dtype[name] if name else dataset.dtype for name in fields):
            if type.base.kind not in NUMBER_KINDS:
                found = "text or objects" if type.base.kind in "OSU" else type.base
                raise Damage(f"the dataset {dataset.name} holds {found}, not real numbers")
            cols += math.prod(dataset.shape[1:] + type.shape)
    heights = {dataset.shape[0] if dataset.shape else 1 for dataset, _ in parts}
    if len(heights) != 1:
        raise Damage("the table has no columns, or columns of different lengths")
    return Stored((heights.pop(), cols), parts)


def _require_filters(dataset: Any) -> None:
    import h5py

    plan = dataset.id.get_create_plist()
    for code, _, _, name in map(plan.get_filter, range(plan.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            hint = "store it with gzip, or name a folder that has the filter in HDF5_PLUGIN_PATH"
            filter = name.decode(errors="replace") or code
            raise Damage(f"the dataset {dataset.name} is packed with {filter}, which h5py lacks", hint=hint)


def _run(dataset: Any, start: int, stop: int) -> Any:
    import h5py

    if not dataset.shape:
        return np.asarray(dataset[()])
    stored, plain = dataset.id.get_type(), h5py.h5t.py_create(dataset.dtype)
    if not stored.detect_class(h5py.h5t.BITFIELD) or stored.get_size() != plain.get_size():
        return dataset[start:stop]
    # PyTables stores booleans as bit fields, which HDF5 does not convert. So the bytes are taken as they are.
    shape, selected = (stop - start, *dataset.shape[1:]), dataset.id.get_space()
    selected.select_hyperslab((start, *[0] * len(shape[1:])), shape)
    dataset.id.read(h5py.h5s.create_simple(shape), selected, run := np.empty(shape, dataset.dtype), stored)
    return run


class _OnlyLiterals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def _unpickled(content: bytes) -> Any:
    """Lists of names, which pandas pickles. Nothing that the pickle names is imported or called."""
    try:
        return _OnlyLiterals(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, AttributeError, MemoryError):
        raise Damage("the table's columns are named by Python objects, which are never loaded") from None
