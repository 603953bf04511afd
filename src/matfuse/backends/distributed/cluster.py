"""Running a function on blocks: an engine, the files beside it, and the accounts of both."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from matfuse.backends.distributed import storage
from matfuse.backends.distributed.blocks import (
    Block,
    FromFile,
    FromSource,
    Lineage,
    Piece,
    Sink,
    Summary,
    Window,
    Work,
)
from matfuse.backends.distributed.engine import Engine, Outcome, Source, Task
from matfuse.backends.distributed.grid import size_of
from matfuse.backends.distributed.progress import Progress
from matfuse.plan import placement
from matfuse.support import settings

INLINE_BYTES = 32 << 10  # so little travels inside each task that reads it
CACHED_SHARE = 0.4  # of a local worker's memory; what would not fit goes to files, and is written once


@dataclass
class Metrics:
    """What has been done on a cluster."""

    stages: int = 0
    tasks: int = 0
    sent: int = 0  # bytes from the driver
    returned: int = 0  # bytes to it
    checkpoints: int = 0


class _Held:
    """Stands for a stage in the accounts of memory."""

    def __init__(self, stage: Any, size: int) -> None:
        self.stage, self.size = stage, size


class Cluster:
    def __init__(self, engine: Engine, folder: str | None, memory: float) -> None:
        """`folder` is one that all workers see, if there is one; `memory` is what they have between them."""
        self.engine, self.folder, self.memory = engine, folder, memory
        self.metrics = Metrics()
        self.has_warned = False
        self.sent: dict[int, tuple[Any, Any]] = {}  # by id, each local value that workers have a copy of
        self._held: weakref.WeakSet[_Held] = weakref.WeakSet()
        self._stage_numbers = itertools.count()

    @property
    def block_size(self) -> int:
        return placement.block_size(settings.current())

    @property
    def small(self) -> float:
        return placement.small_size(settings.current())

    def parts_for(self, size: float) -> int:
        return placement.parts_for(size, self.engine.workers, settings.current())

    def sink(self, size: float) -> Sink:
        """Where a result of about this many bytes belongs."""
        is_forced = placement.is_forced(settings.current())
        return (
            Sink.DRIVER
            if size <= min(self.small, INLINE_BYTES if is_forced else size)
            else self.worker_sink(size)
        )

    def worker_sink(self, size: float) -> Sink:
        """Where so many bytes that are not for the driver belong."""
        crowded = size + sum([held.size for held in list(self._held)]) > CACHED_SHARE * self.memory
        return Sink.FILE if crowded and self.folder else Sink.CACHE

    def put(self, value: Any) -> Block:
        """A local value as a block."""
        size = size_of(value)
        if size <= INLINE_BYTES:
            return Block(Summary.of(value, copied=True))
        self.metrics.sent += size
        if self.folder is None:
            held = _Held(self.engine.share(Outcome([value], None, size)), size)
            return Block(Summary.of(value), lineage=Lineage(roots=frozenset([held])), stage=held)
        files = storage.Folder(self.folder)
        storage.save(value, files.file(0))
        return Block(Summary.of(value), lineage=Lineage(roots=frozenset([files])), path=files.file(0))

    def adopted(self, stage: Any, count: int) -> list[Block]:
        """The blocks of a stage that was made on the engine directly."""
        held = _Held(stage, 0)
        return [Block(Summary.of(None), task, stage=held, task=task) for task in range(count)]

    def gather(
        self,
        title: str,
        function: Callable[..., Any],
        calls: Sequence[Sequence[Any]],
        affinities: Sequence[int] = (),
    ) -> list[Any]:
        """The result of each call, here."""
        return self.run(title, partial(_one_result, function), calls, [Sink.DRIVER], affinities)[0]

    def make(
        self, title: str, function: Callable[..., Any], calls: Sequence[Sequence[Any]], sink: Sink
    ) -> list[Block]:
        """The result of each call, as a block."""
        return as_blocks(self.run(title, partial(_one_result, function), calls, [sink])[0], sink)

    def run(
        self,
        title: str,
        function: Callable[..., Sequence[Any]],
        calls: Sequence[Sequence[Any]],
        sinks: Sequence[Sink],
        affinities: Sequence[int] = (),
    ) -> list[list[Any]]:
        """A task for each call, whose arguments may be, or be lists of, pieces and windows.

        For each sink, every task's result: itself if it was returned or is None, and otherwise its block.
        Tasks run near their inputs, unless they are given `affinities`.
        """
        files = storage.Folder(self.folder) if self.folder and Sink.FILE in sinks else None
        options = replace(settings.current(), threads=1, mode="singlenode")
        reads: list[list[Piece]] = [[] for _ in calls]
        arguments = [self._packed(list(call), read) for call, read in zip(calls, reads)]
        affinities = affinities or _affinities(reads)
        tasks = []
        for index, read in enumerate(reads):
            ends: list[Sink | str] = [
                files.file(f"{index}-{slot}") if files and sink is Sink.FILE else sink
                for slot, sink in enumerate(sinks)
            ]
            sources = [Source(b.stage.stage, b.task, b.slot, select) for b, select, _ in read if b.stage]
            tasks.append(
                Task(Work(function, arguments[index], ends, options), tuple(sources), affinities[index])
            )

        keep = Sink.CACHE in sinks
        with Progress(title, len(tasks)) as progress:
            stage, reports = self.engine.run(tasks, keep, progress.watch) if tasks else (None, [])
        self.metrics.stages += 1
        self.metrics.tasks += len(tasks)
        for report in reports:
            if isinstance(report, BaseException):
                raise report

        held, in_files = _Held(stage, 0), Lineage(roots=frozenset([files] if files else []))
        self._held.add(held)
        parents = {piece.block.lineage for read in reads for piece in read}
        lineage = Lineage(
            frozenset([next(self._stage_numbers)]).union(*[parent.stages for parent in parents]),
            in_files.roots.union(*[parent.roots for parent in parents]),
        )
        results: list[list[Any]] = [[] for _ in sinks]
        for index, report in enumerate(reports):
            for slot, (result, sink) in enumerate(zip(report, sinks)):
                if sink is Sink.DRIVER:
                    self.metrics.returned += size_of(result)
                elif result is not None and files and sink is Sink.FILE:
                    result = Block(result, affinities[index], in_files, path=files.file(f"{index}-{slot}"))
                elif result is not None:
                    held.size += result.size
                    result = Block(result, affinities[index], lineage, held, index, slot)
                results[slot].append(result)
        return results

    def checkpointed(self, blocks: Sequence[Block]) -> list[Block]:
        """The same blocks, which the engine can now make again by reading one file each."""
        self.metrics.checkpoints += 1
        kept = [block for block in blocks if block.lineage.is_derived]
        stored = self.make("checkpoint", itself, [[Piece(block)] for block in kept], Sink.FILE)
        loaded = self.make("checkpoint", itself, [[Piece(block)] for block in stored], Sink.CACHE)
        new = {old: replace(block, summary=old.summary) for old, block in zip(kept, loaded)}
        return [new.get(block, block) for block in blocks]

    def _packed(self, argument: Any, read: list[Piece]) -> Any:
        """The argument as it travels. The pieces that do not travel inside it are added to `read`."""
        if type(argument) is list:
            return [self._packed(each, read) for each in argument]
        if type(argument) is Window:
            return argument._replace(pieces=self._packed(argument.pieces, read))
        if type(argument) is not Piece:
            return argument
        block, select, _ = argument
        if block.path:
            read.append(argument)
            return FromFile(block.path, select)
        if block.stage is None:
            value = select(block.summary.copy) if select else block.summary.copy
            self.metrics.sent += size_of(value)
            return value
        from_engine = [piece for piece in read if piece.block.stage]
        if argument not in from_engine:
            read.append(argument)
            return FromSource(len(from_engine))
        return FromSource(from_engine.index(argument))


def as_blocks(results: Sequence[Any], sink: Sink) -> list[Block]:
    return [
        Block(Summary.of(each, copied=True)) if sink is Sink.DRIVER and each is not None else each
        for each in results
    ]


def itself(value: Any) -> Any:
    return value


def _one_result(function: Callable[..., Any], *arguments: Any) -> tuple[Any]:
    return (function(*arguments),)


def _affinities(reads: Sequence[Sequence[Piece]]) -> list[int]:
    """Each task goes where most of its input is, not counting what many read; or else they take turns."""
    readers = Counter(block for read in reads for block in {piece.block for piece in read})
    most = max(1, len(reads) // 2)
    affinities = []
    for index, read in enumerate(reads):
        own = [p for p in read if readers[p.block] <= min(2, most) and p.block.stage]
        affinities.append(
            max(own, key=lambda p: p.share * p.block.summary.size).block.affinity if own else index
        )
    return affinities
