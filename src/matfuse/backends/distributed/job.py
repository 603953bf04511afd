"""What the distributed form of an operator is given, and how one is found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.distributed import choice
from matfuse.backends.distributed.blocks import Block, Piece, Sink
from matfuse.backends.distributed.cluster import Cluster, as_blocks
from matfuse.backends.distributed.formula import Compiler, Formula
from matfuse.backends.distributed.grid import Grid
from matfuse.backends.distributed.partitioned import AnyFrame, AnyMatrix, Partitioned, grid_for, partitioned
from matfuse.ir import Facts, Operator
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.values import Value


class Form(NamedTuple):
    """How an operator runs on partitions: `run(job, *arguments)`, with checked and converted arguments.

    Matrices may be local or partitioned. It returns NotImplemented to have its operands collected.
    """

    run: Callable[..., Any]
    takes_empty: bool = False  # matrices without cells, which other forms never see
    shuffles: bool = False  # it may move every cell to another worker
    previews: bool = False  # it only fetches a corner of its operand


def form(**traits: bool) -> Callable[[Callable[..., Any]], Form]:
    """Give a form traits. One that has none is a plain function."""
    return lambda run: Form(run, **traits)


def form_for(op: Operator, result: Facts, inputs: Sequence[Facts]) -> Form | None:
    """The form that the operator names as `distributed`, if it takes such operands."""
    if op.distributed is None or choice.has_higher_rank([result, *inputs]):
        return None
    module, name = op.distributed.split(".")
    found = getattr(import_module(f"matfuse.backends.distributed.forms.{module}"), name)
    named = found if isinstance(found, Form) else Form(found)
    return named if named.takes_empty or choice.has_cells_to_share([result, *inputs]) else None


@dataclass
class Job:
    """One run of one operator."""

    connect: Callable[[], Cluster]
    title: str
    op: Operator
    result: Facts
    apply: Callable[..., Any]  # apply(op, *values) runs another operator, wherever that belongs
    compiler: Compiler

    @cached_property
    def cluster(self) -> Cluster:
        return self.connect()

    @property
    def size(self) -> float:
        """The result's expected bytes."""
        return placement.bytes_of(self.result)

    def partitioned(self, value: AnyMatrix | AnyFrame) -> Partitioned:
        return partitioned(self.cluster, value)

    def local(self, value: Value) -> Any:
        """An operand that is small by its nature, here."""
        return value.collect() if isinstance(value, Partitioned) else value

    def grid(self, shape: Sequence[int] | None = None, size: float | None = None) -> Grid:
        """The usual grid for such a matrix; by default, for the result."""
        return grid_for(self.cluster, shape or self.result.shape, self.size if size is None else size)

    def panels(self, *values: AnyMatrix | AnyFrame) -> tuple[Grid, list[list[Any]]]:
        """Runs of whole rows of the first value, and for each run a window on each value's same rows."""
        first, *others = map(self.partitioned, values)
        grid = first.panels()
        windows = [each.windows(Grid(grid.rows, (0, each.shape[1]))) for each in (first, *others)]
        return grid, [list(row) for row in zip(*windows)]

    def whole(self, value: AnyMatrix | AnyFrame, readers: int) -> Any:
        """A window on all of a value, for so many tasks to read: a broadcast."""
        return self.partitioned(value).whole(readers)

    def routine(self, op: Operator, *examples: Value) -> Callable[..., Any]:
        """`op` for a task to call, by the fastest means that its worker has. Options are as in `examples`."""
        return partial(_only_output, self.compiler(Formula.applying(op, [*map(facts_of, examples)])))

    def gather(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        return self.cluster.gather(self.title, function, calls)

    def blocks(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], size: float
    ) -> list[Block]:
        """The result of each call, left where about `size` bytes in all belong."""
        return self.cluster.make(self.title, function, calls, self.cluster.sink(size))

    def build(
        self,
        grid: Grid,
        function: Callable[..., Any],
        calls: Sequence[Sequence[Any]],
        size: float | None = None,
    ) -> Partitioned:
        """The matrix whose blocks are the results of these calls."""
        return Partitioned(
            self.cluster, grid, self.blocks(function, calls, self.size if size is None else size)
        )

    def blocks_and_notes(
        self, function: Callable[..., tuple[Any, Any]], calls: Sequence[Sequence[Any]], size: float
    ) -> tuple[list[Block], list[Any]]:
        """`blocks`, from a function that also makes a note for the driver."""
        sink = self.cluster.sink(size)
        results, notes = self.cluster.run(self.title, function, calls, [sink, Sink.DRIVER])
        return as_blocks(results, sink), notes

    def shuffle(
        self, bucket: Callable[..., tuple[dict[int, Any], Any]], calls: Sequence[Sequence[Any]], size: float
    ) -> tuple[dict[int, list[Piece]], list[Any]]:
        """Each call splits its block into buckets for numbered destinations, and makes a note.

        Returns each destination's parts, in the order of the calls, and the notes.
        """
        map_outputs, notes = self.blocks_and_notes(partial(_bucketed, bucket), calls, size)
        arrivals = defaultdict(list)
        for buckets, (destinations, _) in zip(map_outputs, notes):
            for destination in destinations:
                arrivals[destination].append(Piece(buckets, itemgetter(destination), 1 / len(destinations)))
        return arrivals, [note for _, note in notes]


def grouped(destinations: Any) -> list[tuple[int, Any]]:
    """For a shuffle: each destination that occurs, with its places in their order."""
    is_short = destinations.max(initial=0) < 1 << 16  # NumPy sorts such numbers by radix
    places = np.argsort(destinations.astype(np.uint16) if is_short else destinations, kind="stable")
    counts = np.bincount(destinations)
    present = np.flatnonzero(counts)
    return list(zip(present.tolist(), np.split(places, np.cumsum(counts[present])[:-1])))


def _only_output(routine: Callable[..., Sequence[Value]], *values: Value) -> Value:
    return routine(*values)[0]


def _bucketed(bucket: Callable[..., tuple[dict[int, Any], Any]], *arguments: Any) -> tuple[Any, Any]:
    buckets, note = bucket(*arguments)
    return buckets, (list(buckets), note)
