"""Turns that are independent but not alike, such as those with a `while` or a ragged slice, on threads.

Each thread runs the loop's ordinary code. The turns are independent if each uses only its own slab of every
array that is written. A thread cannot exit to Python. Where it would, the slabs are restored, and the loop is
compiled again for one thread.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import combinations
from typing import Any

import numpy as np

from matfuse.compiler.python import code, cursors, objects
from matfuse.compiler.python.cells import converted
from matfuse.compiler.python.context import Worker, abandon_unless, current
from matfuse.compiler.python.exits import Variable
from matfuse.compiler.python.folds import total_of
from matfuse.compiler.python.foresight import typical
from matfuse.compiler.python.kinds import FLOAT64, NUMBERS
from matfuse.compiler.python.memory import allocate, placed_view
from matfuse.compiler.python.merging import for_each_option
from matfuse.compiler.python.nests import PARTS_PER_THREAD
from matfuse.compiler.python.operands import larger, size, smaller, type_of
from matfuse.compiler.python.overlaps import is_marked, may_overlap, meet, negated
from matfuse.compiler.python.runs import read, write
from matfuse.compiler.python.scans import copy_cells
from matfuse.compiler.python.values import Along, Array, Compound, Either, Scalar, Term, apply, integer, same
from matfuse.frontends.python import trees
from matfuse.frontends.python.steps import Loop
from matfuse.loops import ir
from matfuse.loops.ir import I64
from matfuse.loops.values import Size, Value

LEAST_TURNS, FIRST_CHUNK, LONGEST_CHUNK = 32, 4, 1 << 16
# In the fuel that a turn of a loop or a cell of an array uses up, in about a nanosecond.
FUEL_OF_A_CHUNK, FUEL_OF_A_THREAD, LEAST_FOR_A_PART = 1 << 24, 1 << 28, 1 << 13
MOST_BYTES_SAVED, FREELY_SAVED, BYTES_PER_FUEL = 1 << 22, 1 << 12, 16
LARGEST_WHOLE_TERM = 2.0**36  # so that a chunk's sum of ints is exact as a double
# The type of a sum is that whose number has the bits of all its terms' numbers.
TYPES: tuple[type, ...] = (int, np.int64, float, np.float64)
FAILED, SPENT, FIRST_SEEN = range(3)  # the words that the threads share


@lru_cache(maxsize=4096)
def _totals_if_likely(loop: Loop) -> frozenset[str] | None:
    """The variables that it only adds to. None unless its text suggests long, independent turns."""
    if not (
        isinstance(node := loop.node, ast.For) and isinstance(node.target, ast.Name)
    ) or trees.may_end_early(node):
        return None
    nodes, counter = [*trees.own_nodes(node.body)], node.target.id
    uses = defaultdict[str, list[ast.Subscript]](list)
    for each in nodes:
        if isinstance(each, ast.Subscript):
            uses[ast.dump(each.value)].append(each)
    for found in uses.values():
        is_written = any(isinstance(each.ctx, ast.Store) for each in found)
        keys = [getattr(each.slice, "elts", [each.slice]) for each in found]
        by_axis = [{*map(ast.dump, items)} for items in zip(*keys)]
        if is_written and not any(len(texts) == 1 and repr(counter) in min(texts) for texts in by_axis):
            return None
    if not any(isinstance(each, ast.For | ast.While | ast.Slice | ast.Call) for each in nodes):
        return None
    sums = [
        each for each in nodes if isinstance(each, ast.AugAssign) and isinstance(each.op, ast.Add | ast.Sub)
    ]
    added = Counter(each.target.id for each in sums if isinstance(each.target, ast.Name))
    named = Counter(each.id for each in nodes if isinstance(each, ast.Name))
    return frozenset(name for name, count in added.items() if count == named[name])


def shared_turns(loop: Loop, cursor: Compound, walk: Callable[[Any], None]) -> Size | None:
    """As `lifted_turns`. `walk` writes the code of a turn for an item. It may raise `Abandoned`."""
    cx, names = current(), _totals_if_likely(loop)
    if names is None or cursor.build is not cursors.counting:
        return None
    first, remaining, step = [size(cx.resolved(part)) for part in cursor.parts]
    longest, carried = max(each or 0 for each in cx.k.expected.of(remaining)), loop.assigned & loop.live
    if not same(step, 1) or longest < LEAST_TURNS or not carried <= names:
        return None
    starts = {
        (key := Variable(len(cx.frames) - 1, name)): cx.resolved(cx.read(key)) for name in sorted(carried)
    }
    if not all(type_of(option) in TYPES for start in starts.values() for option in _options(start)):
        return None
    count = _Chunk(first, remaining, starts, walk).write()
    objects.store(
        loop.iterator or "",
        Compound(cursors.counting, (integer(first + count), integer(remaining - count), 1)),
    )
    return count


def _options(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Either) else (value,)


class _Chunk:
    def __init__(
        self, first: Size, remaining: Size, starts: dict[Variable, Any], walk: Callable[[Any], None]
    ) -> None:
        self.cx, self.k, self.first, self.starts, self.walk = current(), current().k, first, starts, walk
        k = self.k
        # A word keeps the fuel that a turn took in the last chunk, also from one call to the next.
        self.rate, self.threads = k.words + k.new_words(1), k.words[code.THREADS]
        self.is_wasteful = k.words + k.new_words(
            1
        )  # saving the slabs took longer than the last chunk's turns
        self.most = k.constant(LONGEST_CHUNK)  # which is lowered once the slabs are known
        by_fuel = k.where(
            self.rate[0] > 0, FUEL_OF_A_CHUNK // larger(self.rate[0], 1) + self.threads, FIRST_CHUNK
        )
        self.count = k.constant(smaller(remaining, smaller(k.variable(self.most).value, by_fuel)))
        k.expected.set(self.count, 1)
        self.terms = {key: allocate([self.count], FLOAT64) for key in starts}  # what each turn adds
        self.types: dict[Variable, set[int]] = {}
        self.words = k.local_array(count := FIRST_SEEN + 2 * len(starts), I64)
        for word in range(count):
            self.words[word] = 0

    def write(self) -> Size:
        cx, k, count, step, before = self.cx, self.k, self.count, self.cx.step, dict(self.cx.env)
        for option in [
            each for start in self.starts.values() for each in _options(start) if type_of(each) is int
        ]:
            is_small = (read(option) < 1 << 62) & (
                read(option) > -(1 << 62)
            )  # nothing may fail after the turns
            abandon_unless(cx.assumes(is_small | self._is_not(option)))
        parts = smaller(
            smaller(self.threads * PARTS_PER_THREAD, count), count * self.rate[0] // LEAST_FOR_A_PART
        )
        team, turns, scans = k.words.pointer(code.TEAM, I64), list[ir.Statement](), cx.work.scans
        with k.writing(turns), cx.in_parallel(count, parts, team) as (start, stop):
            worker, counter = self._thread(start, stop)
        abandon_unless(cx.is_reachable and (cx.work.scans > scans or worker.has_loops))
        abandon_unless(
            all(type(key) is Variable or before.get(key) is value for key, value in cx.env.items())
        )
        cx.env = dict(before)
        cx.begin(step)
        cx.fresh += self.terms.values()
        slabs = self._slabs(worker, counter)
        self.most.number = min(
            LONGEST_CHUNK,
            MOST_BYTES_SAVED // (1 + sum(typical(*each.shape) * each.dtype.itemsize for each in slabs)),
        )
        abandon_unless(self.most.number >= FIRST_CHUNK and (slabs or self.terms))
        size_saved = k.constant(sum(slab.size * slab.dtype.itemsize for slab in slabs))
        abandon_unless(cx.assumes(size_saved <= 2 * MOST_BYTES_SAVED, self.is_wasteful[0] == 0))
        saved = [allocate(slab.shape, slab.dtype, slab.order) for slab in slabs]
        for copy, slab in zip(saved, slabs):
            copy_cells(copy, slab, later={})
        k.body += turns
        with k.when(has_failed := self.words[FAILED] != 0):
            for copy, slab in zip(saved, slabs):
                copy_cells(slab, copy, later={})
        abandon_unless(cx.assumes(~has_failed))
        self.rate[0] = (spent := self.words[SPENT]) // count + 1
        self.is_wasteful[0] = k.where(size_saved > BYTES_PER_FUEL * spent + FREELY_SAVED, 1, 0)
        cx.spend(spent)
        for number, key in enumerate(self.starts):
            total = self._total(key, number)
            cx.env[key] = total
        return count

    def _is_not(self, option: Any) -> Value:
        """Whether a total is now of another of its types."""
        for start in self.starts.values():
            if isinstance(start, Either) and any(option is each for each in start.options):
                return start.tag != [option is each for each in start.options].index(True)
        return self.k.constant(0, ir.MASK)

    def _thread(self, start: Size, stop: Size) -> tuple[Worker, Value]:
        cx, k = self.cx, self.k
        with cx.as_worker(self.words + FAILED, FUEL_OF_A_THREAD) as worker:
            seen = {key: k.variable(0) for key in self.starts}
            with k.range(self.first + start, self.first + stop) as counter:
                k.expected.infer(counter, self.first)
                cx.env |= dict.fromkeys(self.starts, 0)
                cx.spend(1)
                self.walk(Scalar(int, counter))
                for key, terms in self.terms.items() if cx.is_reachable else ():
                    seen[key].value |= self._keep(key, terms, counter - self.first)
            k.atomic("add", self.words + SPENT, FUEL_OF_A_THREAD - cx.fuel.value)
            for number, bits in enumerate(seen.values()):
                for bit in (0, 1):
                    k.atomic("add", self.words + (FIRST_SEEN + 2 * number + bit), bits.value >> bit & 1)
        return worker, counter

    def _keep(self, key: Variable, terms: Array, position: Size) -> Size:
        """Stores what a turn has added, and gives the number of its type."""
        k, value = self.k, self.cx.read(key)
        assert self.cx.worker
        # A turn's terms are added up by themselves, which must not be in a narrower type than the total's.
        partial = {
            type_of(option)
            for place, each in self.cx.worker.assigned
            if place == key
            for option in _options(each)
        }
        every = partial | {*map(type_of, _options(self.starts[key]))}
        abandon_unless(partial <= {*TYPES} and (np.int64 not in partial or every <= {int, np.int64}))
        found: list[tuple[Any, Any]] = [
            (converted(k, read(each), FLOAT64), TYPES.index(type_of(each))) for each in _options(value)
        ]
        self.types[key], (cell, number) = {each for _, each in found}, found[0]
        for tag, (other, its_number) in enumerate(found[1:], 1):
            cell, number = (
                k.where(value.tag == tag, other, cell),
                k.where(value.tag == tag, its_number, number),
            )
        self.cx.require((k.constant(number) > 1) | (k.intrinsic("fabs", cell) < LARGEST_WHOLE_TERM))
        write(terms, (position,), cell)
        return number  # type: ignore[no-any-return]

    def _total(self, key: Variable, place: int) -> Any:
        k, found = self.k, self.types[key]
        total = total_of(np.add, self.terms[key], FLOAT64)
        numbers = sorted(found | {a | b for a, b in combinations(found, 2)})
        seen = reduce(
            operator.or_,
            [k.where(self.words[FIRST_SEEN + 2 * place + bit] > 0, 1 << bit, 0) for bit in (0, 1)],
        )
        options = tuple(Scalar(TYPES[each], converted(k, total, NUMBERS[TYPES[each]])) for each in numbers)
        tag = sum([k.where(seen == each, at, 0) for at, each in enumerate(numbers)], k.constant(0))
        term = Either(tag, options) if len(options) > 1 else options[0]
        return for_each_option(
            self.starts[key], lambda a: for_each_option(term, lambda b: apply(operator.add, a, b))
        )

    def _slabs(self, worker: Worker, counter: Value) -> list[Array]:
        """The parts of arrays that the chunk may write, once it is sure that no two turns share a cell."""
        cx, slabs = self.cx, []
        own = {id(each) for each in self.terms.values()}
        written = {id(each): each for each in worker.written if id(each) not in own}
        used = {id(array): array for array, _ in worker.accesses if id(array) not in own}
        for array in written.values():
            others = [
                each
                for each in used.values()
                if each is not array and (may_overlap(each, array) or is_marked(each))
            ]
            abandon_unless(all(worker.knows(each) for each in (array, *others)))
            for other in others:
                abandon_unless(cx.assumes(negated(meet(array, other))))
            indices = [index for each, index in worker.accesses if each is array]
            found: list[Any] = [{_shift(position, counter) for position in along} for along in zip(*indices)]
            axis: Any = next(
                (axis for axis, shifts in enumerate(found) if len(shifts) == 1 and None not in shifts), None
            )
            abandon_unless(axis is not None)
            first = self.first + min(found[axis])
            abandon_unless(cx.assumes(first >= 0, first + self.count <= array.shape[axis]))
            term = Term(array, tuple(Along(each, first if each == axis else 0) for each in range(array.ndim)))
            shape = [self.count if each == axis else length for each, length in enumerate(array.shape)]
            slabs.append(placed_view(term, shape, array.order, array.is_dense and array.ranked[0] == axis))
        return slabs


def _shift(position: Any, counter: Value) -> int | None:
    """By how much it is more than the counter, if that is a constant."""
    rest, shift = current().k.split(position) if isinstance(position, Value) else (None, 0)
    return shift if rest is counter else None
