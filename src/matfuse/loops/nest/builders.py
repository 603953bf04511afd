"""What the steps of one block share: memory, a budget of time, and the threads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I64
from matfuse.loops.nest import words as w
from matfuse.loops.nest.checks import Checked, known
from matfuse.loops.nest.tensors import Buffer, Pair, Tensor
from matfuse.loops.values import LINE, Pointer, Size, Value
from matfuse.support.errors import Span

LARGEST_ON_STACK = 128  # cells
STACK_CELLS = 1 << 13  # for a whole nest
# Handing a step to another thread and waiting for it takes about 300 nanoseconds. A short step is worth
# sharing mostly because its rows then stay in the cache of the thread that takes them in the next step.
LEAST_SHARED = 600
NANOSECONDS_PER_THREAD = 2500  # beyond the second
LONGEST_AVOIDABLE = 2e6  # nanoseconds: beside this, even planning afresh costs the interpreter little

Nanoseconds = float | Value


class NestBuilder:
    """What all the blocks of a nest share."""

    def __init__(self, k: Kernel, layout: w.Layout, counts_steps: bool) -> None:
        self.k, self.layout, self.counts_steps = k, layout, counts_steps
        self.words, self.stack_cells = k.array(I64), 0

    def begin_step(self, title: str, span: Span | None) -> None:
        if self.counts_steps:
            self.words[w.CURRENT] = len(self.layout.steps)
            self.layout.steps.append(step := w.Step(title, span, self.layout.take(1)))
            self.words[step.runs] += 1


class BlockBuilder(Checked):
    """No run of the block takes more than `longest` nanoseconds over one step."""

    def __init__(self, builder: NestBuilder, failed: int, longest: float, allowance: int = 0) -> None:
        super().__init__(builder.k, failed)
        self.allowance = allowance  # the offset of its word
        self.builder, self.words, self.longest = builder, builder.words, longest
        self.nanoseconds = 0.0  # of the steps whose sizes are constants
        self.step: tuple[str, Span | None] | None = None  # the one about to begin
        self._temporaries = 0

    def new(self, sizes: Pair, key: Hashable = None) -> Tensor:
        """A matrix that is yet to be written. One that outlives the block needs a `key` for its slot.

        It has room for a whole vector to be stored at its last cell.
        """
        cells, builder = known(sizes[0] * sizes[1] + LINE), self.builder
        if key is None:
            if isinstance(cells, int) and cells <= min(LARGEST_ON_STACK, STACK_CELLS - builder.stack_cells):
                builder.stack_cells += cells
                return Tensor.stored(Buffer(self.k.local_array(cells), sizes[1]), sizes)
            key, self._temporaries = ("temporary", self._temporaries), self._temporaries + 1
        slot = builder.layout.slot(key)
        if isinstance(cells, int):
            builder.layout.reserve(slot, cells)
        self.require_room(slot, (1, cells), self.words[slot + w.CAPACITY] >= cells)
        return Tensor.stored(Buffer(self.words.pointer(slot + w.ADDRESS), sizes[1], slot), sizes)

    def require_room(self, slot: int, sizes: Pair, has_room: Value) -> None:
        """Python owns all memory. It gives the slot more, and the block is tried again."""
        with self.k.when(~has_room):
            self.words[w.SHORT_SLOT] = slot
            self.words[w.WANTED_ROWS], self.words[w.WANTED_COLS] = sizes
            self.fail()

    def charge(self, each: float, *sizes: Size, could_be_avoided: bool = False) -> Nanoseconds:
        """Count a step of `each` nanoseconds for every combination of the sizes, unless it is too long.

        The interpreter rewrites algebra and knows more about sparsity. A step that it might so avoid runs
        only within the block's allowance.
        """
        if self.step:
            self.builder.begin_step(*self.step)
            self.step = None
        time: Nanoseconds = each
        for size in map(known, sizes):  # an empty axis does not make the loops around it free
            time = time * (max(size, 1) if isinstance(size, int) else self.k.larger(size, 1).to(F64))
        if isinstance(time, Value):
            self.require(time <= self.longest)
            if could_be_avoided:
                with self.k.when(time > self.words[self.allowance].to(F64)):
                    self.words[w.OVERRUN] = time.to(I64)
                    self.fail()
            self.words[w.FUEL] -= time.to(I64)
        else:
            self.nanoseconds += time
            self.require(self.nanoseconds <= self.longest)
            self.require(time <= LONGEST_AVOIDABLE or not could_be_avoided)
        return time

    def is_long(self, time: Nanoseconds, least: float) -> Value | None:
        """None if it surely is not."""
        if isinstance(time, Value):
            return time >= least
        return self.k.constant(1) == 1 if time >= least else None

    def count_time(self, word: int, time: Nanoseconds) -> None:
        self.words[word] += time.to(I64) if isinstance(time, Value) else int(time)

    @contextmanager
    def shared(self, count: Size, time: Nanoseconds, unit: int = 1) -> Iterator[Pair]:
        """Gives one thread's run of `range(count)`, which starts at a multiple of `unit`."""
        k, is_long = self.k, self.is_long(time, LEAST_SHARED)
        if is_long is None:
            yield 0, count
            return
        parts, length = k.variable(1), (count + (unit - 1)) // unit
        with k.when(is_long):
            self.count_time(w.SHAREABLE, time)
            more = k.constant(time * (1 / NANOSECONDS_PER_THREAD), F64).to(I64)
            parts.value = k.smaller(k.smaller(self.words[w.THREADS], more + 2), length)
        team: Pointer = self.words.pointer(w.TEAM, I64)
        with k.parallel(length, parts.value, team) as (first, stop):
            yield first * unit, k.smaller(stop * unit, count) if unit > 1 else stop
