"""Cache tiles across the sweeps of a time loop, where its arrays are too large for the caches.

A turn that only assigns stencils is recorded as a list of *sweeps*. Several turns then go through the arrays
together, as a wavefront along the outermost axis: each sweep keeps behind the one before by its *halo*, the
farthest row that either reads. Each thread takes a band of rows, of which later sweeps leave more at both
ends. The wedges that this leaves between the bands are done afterwards.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import code, cursors, objects
from matfuse.compiler.python.context import abandon_unless, current
from matfuse.compiler.python.exits import Variable
from matfuse.compiler.python.foresight import typical
from matfuse.compiler.python.memory import whole_of
from matfuse.compiler.python.operands import larger, size, smaller
from matfuse.compiler.python.overlaps import may_overlap, meet
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import copy_together
from matfuse.compiler.python.values import Along, Array, Compound, Place, Unread, integer, known, same
from matfuse.frontends.python import trees
from matfuse.frontends.python.steps import Loop
from matfuse.loops.ir import I64
from matfuse.loops.values import Size
from matfuse.loops.values import Variable as Register
from matfuse.support.settings import machine_cores

# In bytes: the arrays that are worth tiling, the rows under the wavefront, and the rows of one step of it.
LEAST_TILED, LARGEST_WINDOW, BLOCK = 1 << 24, 1 << 23, 1 << 15
MOST_TURNS = 16  # that go together
BAND_OVER_WEDGE = 6  # at the least, in rows


class Sweep(NamedTuple):
    target: Array
    source: Any
    only: Array | None

    @property
    def whole(self) -> Array:
        abandon_unless((found := whole_of(self.target)) and found.value.ranked)
        return found.value  # type: ignore[union-attr, no-any-return]

    @property
    def rows(self) -> Along:
        """Those of the whole array that it writes."""
        return whole_of(self.target).axes[self.whole.ranked[0]]  # type: ignore[union-attr, index, return-value]


@lru_cache(maxsize=4096)
def _is_likely(loop: Loop) -> bool:
    """Whether it only assigns, some of it to slices, and all its turns do the same."""
    if not (isinstance(node := loop.node, ast.For) and isinstance(node.target, ast.Name)):
        return False
    nodes = [*trees.own_nodes(node.body)]
    return (
        all(isinstance(each, ast.Assign | ast.AugAssign | ast.Expr) for each in node.body)
        and node.target.id not in trees.mentioned_names(node.body)
        and any(isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store) for each in nodes)
    )


def tiled_turns(loop: Loop, cursor: Compound, walk: Callable[[Any], None]) -> Size | None:
    """As `shared_turns`."""
    cx, step = current(), current().step
    if not _is_likely(loop) or cursor.build is not cursors.counting:
        return None
    first, remaining, stride = [size(cx.resolved(part)) for part in cursor.parts]
    values = {(key := Variable(len(cx.frames) - 1, name)): cx.read(key) for name in sorted(loop.live)}
    carried = {key: cx.resolved(value) for key, value in values.items() if key.name in loop.assigned}
    if sum(map(_likely_bytes, values.values())) < LEAST_TILED or typical(remaining) < 1:
        return None
    if not all(isinstance(each, Array) and each.is_dense for each in carried.values()):
        return None
    before = dict(cx.env)
    with cx.recording() as recorded:
        walk(0)
    abandon_unless(all(type(key) is Variable or before.get(key) is value for key, value in cx.env.items()))
    places = {id(array): place for place, array in enumerate(carried.values())}
    following = [places.get(id(cx.resolved(cx.read(key))), -1) for key in carried]
    abandon_unless(recorded and sorted(following) == [*range(len(carried))])
    cx.env = before
    cx.begin(step)
    wavefront = _Wavefront([Sweep(*each) for each in recorded], [*carried.values()], following)
    count = smaller(remaining, wavefront.turns)
    wavefront.write(count)
    cx.env |= dict(zip(carried, wavefront.swapped(count)))
    moved = first + count * stride, remaining - count, stride
    objects.store(loop.iterator or "", Compound(cursors.counting, tuple(map(integer, moved))))
    return count


def _likely_bytes(value: Any) -> int:
    """It adds no guard for a value that the code has yet to look at."""
    if isinstance(value, Array):
        return typical(*value.shape) * value.dtype.itemsize
    example = current().entry.examples[value.source] if isinstance(value, Unread) else None
    return example.nbytes if type(example) is np.ndarray else 0


class _Wavefront:
    """The `carried` arrays may trade names. After a turn, each name has the one that `following` gives."""

    def __init__(self, sweeps: Sequence[Sweep], carried: Sequence[Array], following: Sequence[int]) -> None:
        self.cx, self.k, self.sweeps, self.carried, self.following = (
            current(),
            current().k,
            sweeps,
            carried,
            following,
        )
        for array, other in zip(carried, [carried[place] for place in following]):
            abandon_unless(
                (array.dtype, array.order, array.is_writeable)
                == (other.dtype, other.order, other.is_writeable)
            )
            abandon_unless(all(map(same, array.shape, other.shape)))
        abandon_unless(all(each.place.whole is None for each in carried))
        self.changing = {id(each): each for each in (*[sweep.whole for sweep in sweeps], *carried)}
        self.used = dict(self.changing)
        halos = [*map(self._halo, sweeps)]
        for a, b in combinations(self.used.values(), 2):
            if id(a) in self.changing and (meets := meet(a, b)) is not False:
                abandon_unless(meets is not True and self.cx.assumes(~meets))
        # How far each sweep keeps behind a turn's first, and that behind the first of the turn before.
        *self.lags, self.lag = accumulate(map(max, halos, [*halos[1:], halos[0]]), initial=0)
        sizes = [typical(*each.shape) * each.dtype.itemsize for each in self.used.values()]
        self.rows = reduce(larger, [sweep.whole.shape[sweep.whole.ranked[0]] for sweep in sweeps])
        row = max(sum(sizes) // max(typical(self.rows), 1), 1)
        self.block = max(BLOCK // row, 1)
        reach = min(LARGEST_WINDOW // row - 1, typical(self.rows) // (BAND_OVER_WEDGE * machine_cores()))
        self.turns = min(reach // max(self.lag, 1), MOST_TURNS)
        abandon_unless(sum(sizes) >= LEAST_TILED and self.turns > 1)

    def _halo(self, sweep: Sweep) -> int:
        """Code for one cell, which is thrown away, tells where it reads the arrays that change."""
        k, rows = self.k, sweep.rows
        abandon_unless(same(rows.step, 1) or rows.axis is None)
        index = tuple(k.name(I64) for _ in sweep.target.shape)
        with k.writing([]), self.cx.as_worker(k.words, 0) as worker:
            for operand in (sweep.source, *[sweep.only] * (sweep.only is not None)):
                read(operand, index)
            row, halo = rows.first + (0 if rows.axis is None else index[rows.axis]), 0
            for array, positions in worker.accesses:
                abandon_unless(
                    array.is_dense or not any(may_overlap(array, each) for each in self.changing.values())
                )
                self.used[id(array)] = array
                if id(array) in self.changing:
                    distance: Any = known(positions[array.ranked[0]] - row) if array.ranked else None
                    abandon_unless(isinstance(distance, int))
                    halo = max(halo, abs(distance))
        return halo

    def write(self, turns: Size) -> None:
        cx, k = self.cx, self.k
        reach = self.lag * self.turns + 1  # no sweep is further behind
        bands = larger(smaller(k.words[code.THREADS], k.constant(self.rows) // (4 * reach)), 1)
        cx.spend(self.sweeps[0].whole.size * turns)
        with k.range(0, 2) as phase:
            count = bands - phase
            with (
                cx.in_parallel(count, count, k.words.pointer(code.TEAM, I64)) as run,
                cx.as_worker(k.words, 0),
                k.range(*run) as band,
            ):
                is_wedge, edge = phase > 0, self.rows * (band + 1) // bands
                low = k.where(is_wedge, edge, k.where(band > 0, self.rows * band // bands, -reach))
                high = k.where(band + 1 < bands, edge, edge + reach)
                with k.range(low, high + phase * (2 * reach), self.block) as front:
                    self._advance(front, turns, low, high, 1 - 2 * phase)

    def _advance(self, front: Size, turns: Size, low: Size, high: Size, slope: Size) -> None:
        """Each sweep of each turn takes its next block of rows."""
        k, places = self.k, [array.place for array in self.carried]
        addresses = [Register(k, place.data) for place in places]
        with k.range(0, turns) as turn:
            for array, place, address in zip(self.carried, places, addresses):
                array.cells = place._replace(data=address.value)
            for sweep, behind in zip(self.sweeps, self.lags):
                lag, (axis, first, *_) = turn * self.lag + behind, sweep.rows
                start = larger(larger(front - lag, low + slope * lag) - first, 0)
                stop = smaller(
                    smaller(front + self.block - lag, high - slope * lag) - first,
                    1 if axis is None else sweep.target.shape[axis],
                )
                with k.when(k.constant(start) < stop):
                    copy_together(
                        [sweep.target],
                        [sweep.source],
                        sweep.only,
                        None if axis is None else (axis, start, stop),
                    )
            for address, other in zip(addresses, self.following):
                address.value = self.carried[other].place.data
        for array, place in zip(self.carried, places):
            array.cells = place

    def swapped(self, turns: Size) -> list[Array]:
        """What the carried names have after that many turns."""
        k = self.k
        if [*self.following] == sorted(self.following):
            return [*self.carried]
        fields = [
            [
                Register(k, k.constant(each))
                for each in (array.place.data, array.place.owner, array.place.token)
            ]
            for array in self.carried
        ]
        with k.range(0, turns):
            values = [[register.value for register in each] for each in fields]
            for registers, place in zip(fields, self.following):
                for register, value in zip(registers, values[place]):
                    register.value = value
        return [
            Array(
                array.dtype,
                array.shape,
                array.order,
                Place(data.value, array.place.strides, owner.value, token.value, True, None),
                array.is_writeable,
            )
            for array, (data, owner, token) in zip(self.carried, fields)
        ]
