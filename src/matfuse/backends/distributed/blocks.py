"""The driver's handles on blocks, and what becomes of them in a task."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.distributed import storage
from matfuse.backends.distributed.engine import Outcome, Selector, portable
from matfuse.backends.distributed.grid import Box, assemble, size_of
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.support import settings
from matfuse.support.errors import Error, FileError, LimitError
from matfuse.values import Sparse


class Sink(Enum):
    """Where a task puts a result."""

    DRIVER = auto()  # sends it to the driver
    CACHE = auto()  # leaves it with the engine, on its worker
    FILE = auto()  # writes it to a file


class Summary(NamedTuple):
    """What the driver knows of a block."""

    shape: tuple[int, ...]
    dtype: Dtype
    size: int  # bytes
    cells: int  # those that are stored
    is_sparse: bool
    copy: Any = None

    @staticmethod
    def of(value: Any, copied: bool = False) -> Summary:
        shape, dtype = getattr(value, "shape", (0, 0)), getattr(value, "dtype", FLOAT64)
        sparse = isinstance(value, Sparse)
        cells = value.nnz if sparse else int(np.prod(shape))
        return Summary(shape, dtype, size_of(value), cells, sparse, value if copied else None)


@dataclass(frozen=True, eq=False)
class Lineage:
    """What the engine would need to make a stage again."""

    stages: frozenset[int] = frozenset()  # those that it would run
    roots: frozenset[object] = frozenset()  # files and broadcasts, which last as long as they are held

    @property
    def is_derived(self) -> bool:
        return len(self.stages) > 1


@dataclass(frozen=True, eq=False)
class Block:
    """A value that tasks can read: from the engine's `stage`, from `path`, or from its summary's copy."""

    summary: Summary
    affinity: int = 0
    lineage: Lineage = Lineage()
    stage: Any = None
    task: int = 0
    slot: int = 0
    path: str | None = None


class Piece(NamedTuple):
    """An argument that reaches its task as `select(block)`, or as the block itself."""

    block: Block
    select: Selector | None = None
    share: float = 1.0  # of the block's bytes


class Window(NamedTuple):
    """An argument that reaches its task as one matrix or frame, put together from pieces."""

    shape: tuple[int, int]
    boxes: list[Box]
    pieces: list[Any]


class FromSource(NamedTuple):
    """A piece on its way: the engine will supply it."""

    position: int


class FromFile(NamedTuple):
    path: str
    select: Selector | None


class Work:
    """One task's call: `function(*arguments)` gives one result for each sink, which is a path for FILE."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        arguments: list[Any],
        sinks: Sequence[Sink | str],
        options: settings.Settings,
    ) -> None:
        self.function, self.arguments, self.sinks, self.options = function, arguments, sinks, options

    def __call__(self, *sources: Any) -> Outcome:
        """A failure is an outcome too, so that it reaches the driver as it is and no engine retries it."""
        try:
            with settings.use(self.options), np.errstate(all="ignore"):
                return self._dispose(self.function(*_resolve(self.arguments, sources, {})))
        except Error as error:
            return Outcome((), portable(error))
        except MemoryError:
            hint = "lower --block-size, or raise --memory"
            return Outcome((), LimitError("a worker ran out of memory", hint=hint))
        except OSError as refusal:
            return Outcome((), FileError(f"a worker cannot use a file: {refusal}"))
        except Exception:
            return Outcome((), RuntimeError(f"a task failed on its worker:\n{traceback.format_exc()}"))

    def _dispose(self, results: Sequence[Any]) -> Outcome:
        kept: list[Any] = []
        report: list[Any] = []
        for result, sink in zip(results, self.sinks, strict=True):
            if result is not None and isinstance(sink, str):
                storage.save(result, sink)
            kept.append(result if sink is Sink.CACHE else None)
            returned = result is None or sink is Sink.DRIVER
            report.append(result if returned else Summary.of(result))
        return Outcome(kept, report, size_of(kept))


def _resolve(argument: Any, sources: Sequence[Any], files: dict[str, Any]) -> Any:
    if type(argument) is list:
        return [_resolve(each, sources, files) for each in argument]
    if type(argument) is Window:
        return assemble(argument.shape, argument.boxes, _resolve(argument.pieces, sources, files))
    if type(argument) is FromFile:
        if argument.path not in files:
            files[argument.path] = storage.load(argument.path, whole=argument.select is None)
        return argument.select(files[argument.path]) if argument.select else files[argument.path]
    if type(argument) is FromSource:
        argument = sources[argument.position]
    # Arrays that came over the wire may start at any byte.
    return argument.copy() if type(argument) is np.ndarray and not argument.flags.aligned else argument
