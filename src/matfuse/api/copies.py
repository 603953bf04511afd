"""Copies of a call's arguments, on which `explain` runs a function. Views that overlapped still overlap."""

from __future__ import annotations

import io
import pickle
import threading
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from matfuse.compiler.python.state import address_of

# These hold no data, and pickle would refuse them or look for them by name.
SHARED = type, FunctionType, ModuleType, type(threading.Lock()), type(threading.RLock())


class _Writer(pickle.Pickler):
    """`copy.deepcopy` would give each view cells of its own, and has no hook for a type."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.kept: dict[int, tuple[Any, Any]] = {}  # each original is held, so that its id is not reused

    def persistent_id(self, value: Any) -> int | None:
        is_array = type(value) is np.ndarray and not value.dtype.hasobject
        if not (is_array or isinstance(value, SHARED)):
            return None
        if id(value) not in self.kept:
            self.kept[id(value)] = value, self._copy(value) if is_array else value
        return id(value)

    def _copy(self, array: Any) -> Any:
        base = array.base
        if type(base) is np.ndarray and base.flags.forc and array.size and (key := self.persistent_id(base)):
            offset = address_of(array) - address_of(base)
            copy = np.ndarray(array.shape, array.dtype, self.kept[key][1], offset, array.strides)
        else:
            copy = array.copy("K")
        copy.flags.writeable &= array.flags.writeable
        return copy


class _Reader(pickle.Unpickler):
    kept: dict[int, tuple[Any, Any]]

    def persistent_load(self, key: int) -> Any:
        return self.kept[key][1]


def copied(value: Any) -> Any:
    """Raises what pickle raises, for an open file or a generator."""
    (writer := _Writer(stream := io.BytesIO())).dump(value)
    reader = _Reader(io.BytesIO(stream.getvalue()))
    reader.kept = writer.kept
    return reader.load()
