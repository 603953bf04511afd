"""The settings that calls from Python run under."""

from __future__ import annotations

import math
import os
import weakref
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock, get_ident
from typing import Any, Literal

from matfuse.api.places import blaming_the_user, here
from matfuse.compiler.payback import Ledger
from matfuse.support.byte_sizes import parse_bytes
from matfuse.support.errors import ArgumentError
from matfuse.support.paths import require_local
from matfuse.support.settings import Settings

# One for all calls from Python, so that many small programs together can repay the import of LLVM.
LEDGER = Ledger()
MODES = ("hybrid", "singlenode", "dask", "spark")


class Configuration:
    """The settings that `configure` chose. As a context manager, it takes them back on exit."""

    def __init__(self, changes: dict[str, Any]) -> None:
        self._layer = Layer(changes, get_ident(), weakref.ref(self))
        self._settings = _layers.add(self._layer)

    def __enter__(self) -> None:
        _layers.enter(self._layer)

    def __exit__(self, *_: object) -> None:
        _layers.remove(self._layer)

    def __repr__(self) -> str:
        return repr(self._settings)


@dataclass(eq=False)
class Layer:
    """One call of `configure`."""

    changes: dict[str, Any]
    thread: int
    handle: weakref.ref[Configuration]  # once that is gone, nobody can take the changes back
    is_entered: bool = False


class Layers:
    """The calls of `configure` that are in force. Their `with` blocks may end in any order."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._base = self.for_all = _interned(Settings())
        self._layers: list[Layer] = []
        self.by_thread: dict[int, Settings] = {}  # a thread's own open block outranks another's

    def add(self, layer: Layer) -> Settings:
        with self._lock:
            # Plain calls are merged, or they would pile up behind a block that is still open.
            plain = [each for each in self._layers[-2:] if each.handle() is None]
            if len(plain) == 2 and plain[0].thread == plain[1].thread:
                plain[0].changes |= self._layers.pop().changes
            self._layers.append(layer)
            self._resolve()
            return self.for_all

    def enter(self, layer: Layer) -> None:
        with self._lock:
            layer.is_entered = True
            self._resolve()

    def remove(self, ended: Layer) -> None:
        """With it go the plain calls that its thread made inside the block."""
        with self._lock:
            if ended in self._layers:
                at = self._layers.index(ended)
                later = self._layers[at + 1 :]
                self._layers[at:] = [each for each in later if each.is_entered or each.thread != ended.thread]
                self._resolve()

    def _resolve(self) -> None:
        while self._layers and self._layers[0].handle() is None:
            self._base = _changed(self._base, [self._layers.pop(0)])
        self.for_all = _changed(self._base, self._layers)
        self.by_thread = {
            thread: _changed(self.for_all, [layer for layer in self._layers if layer.thread == thread])
            for thread in {layer.thread for layer in self._layers if layer.is_entered}
        }


def _changed(settings: Settings, layers: list[Layer]) -> Settings:
    changes = {name: value for layer in layers for name, value in layer.changes.items()}
    return _interned(replace(settings, **changes))


@cache
def _interned(settings: Settings) -> Settings:
    """One object for equal settings, so that a call can tell by `is` whether its code still applies."""
    return settings


_layers = Layers()


def chosen() -> Settings:
    return _layers.by_thread.get(get_ident(), _layers.for_all)


def configure(
    *,
    level: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    mode: Literal["hybrid", "singlenode", "dask", "spark"] | None = None,
    scheduler: str | None = None,
    master: str | None = None,
    block_size: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Configuration:
    """Choose how all later calls in this process run; in a `with` statement, until its end.

    level       0 runs every operator by itself through NumPy and SciPy, 2 compiles what pays, 3 everything
    threads     the cores that kernels and BLAS share
    memory      the budget, in bytes or like "3GB"; what exceeds it runs on partitions
    mode        "hybrid" distributes what does not fit, "singlenode" nothing, "dask" and "spark" all they can
    scheduler   the address of a Dask scheduler to join
    master      the URL of a Spark master
    block_size  the size of a partition
    scratch     a folder that all workers see, for checkpoints

    What is left out stays as it is.
    """
    budget, block = (parse_bytes(size) if isinstance(size, str) else size for size in (memory, block_size))
    for name, value, valid, wanted in (
        ("level", level, level in (0, 2, 3), "0, 2 or 3"),
        ("threads", threads, isinstance(threads, int) and threads > 0, "a positive int"),
        ("memory", memory, _is_size(budget), 'a size such as "3GB"'),
        ("block_size", block_size, _is_size(block), 'a size such as "64MB"'),
        ("mode", mode, mode in MODES, f"one of {', '.join(MODES)}"),
    ):
        if value is not None and not valid:
            raise ArgumentError(f"`{name}` must be {wanted}, not {value!r}", span=here())
    with blaming_the_user():
        require_local(os.fspath(scratch or ""))
    changes: dict[str, Any] = {
        "level": level, "threads": threads, "memory": budget and int(budget), "mode": mode,
        "scheduler": scheduler, "master": master, "block_size": block and int(block),
        "scratch": scratch and os.fspath(scratch),
    }  # fmt: skip
    return Configuration({name: value for name, value in changes.items() if value is not None})


def _is_size(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
