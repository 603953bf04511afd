"""Walking a nest's steps once for a chunk of its outermost loop's turns."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from matfuse.compiler.python import containers, cursors, objects, statements
from matfuse.compiler.python.context import Abandoned, current
from matfuse.compiler.python.exits import Environment, Variable
from matfuse.compiler.python.foresight import cost_of_step, typical
from matfuse.compiler.python.kinds import FLOAT64
from matfuse.compiler.python.lifting.calls import MOST_BYTES_STORED, MOST_CELLS, TOTALS, Lifter, both
from matfuse.compiler.python.lifting.numbers import (
    TESTED_BITS,
    Affine,
    Batch,
    Chain,
    Level,
    batch_of,
    chosen_by,
    computed,
    folded,
    result_type,
)
from matfuse.compiler.python.merging import chosen, for_each_option
from matfuse.compiler.python.operands import expect, is_scalar, size, smaller, type_of
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import copy_together
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Either,
    Fails,
    Scalar,
    Unsupported,
    apply,
    integer,
    same,
)
from matfuse.frontends.python import trees
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.steps import Branch, Do, End, Jump, Loop, Next, Step
from matfuse.loops.values import Size

LEAST_TURNS, LEAST_STEPS = 4, 32  # of the outermost loop, and of the innermost in all
# A chunk is cut so that what it stores stays in cache, and so that Ctrl-C need not wait for long.
BYTES_STORED, SECONDS, MOST_TURNS = 1 << 21, 0.05, 1 << 22


@lru_cache(maxsize=4096)
def depth_of(program: Program, loop: Loop) -> int:
    """How deep its `for` loops nest, or 0 if it has any step that rules lifting out."""
    ends, depth = list[Step](), 0
    for step in program.steps[loop.number : loop.end.number]:
        ends = [end for end in ends if end is not step]
        if isinstance(step, Loop):
            if not step.iterator or step.completed or trees.may_end_early(step.node):
                return 0
            depth = max(depth, len(ends := [*ends, step.end]))
        elif not isinstance(step, Do | Branch | Jump | End):
            return 0
    return depth


def lifted_turns(loop: Loop, cursor: Compound, prune: Callable[[Step], None]) -> Size | None:
    """Writes code for a chunk of one turn or more, and gives how many. None if it cannot."""
    cx, remaining = current(), containers.remaining_of(cursor)
    depth = depth_of(cx.frames[-1].program, loop)
    longest = max(each or 0 for each in cx.k.expected.of(remaining))
    if not depth or longest < LEAST_TURNS:
        return None
    take_back, env, fresh = cx.k.checkpoint(), dict(cx.env), list(cx.fresh)
    cx.lifter = lifter = Lifter(depth)
    try:
        return _Walker(lifter, prune).chunk(loop, cursor, remaining, longest)
    except (Unsupported, Fails, Abandoned):
        take_back()
        cx.env, cx.fresh = env, fresh
        cx.hint.abandoned |= set() if cx.worker else {lifted_turns}
        cost_of_step().plain = cost_of_step().native = 0
        return None
    finally:
        cx.lifter = None


class _Walker:
    def __init__(self, lifter: Lifter, prune: Callable[[Step], None]) -> None:
        self.cx, self.lifter, self.prune = current(), lifter, prune
        self.most_steps = 0

    def chunk(self, loop: Loop, cursor: Compound, remaining: Size, longest: int) -> Size:
        cx, k, lifter = self.cx, self.cx.k, self.lifter
        limit = k.variable(
            most := k.constant(MOST_TURNS)
        ).value  # which is set once the cost of a turn is known
        k.expected.set(limit, MOST_TURNS)
        count, before = smaller(remaining, limit), dict(cx.env)
        totals = self._turns(loop, cursor, count)
        turns = max(typical(count), 1)
        expect(self.most_steps * longest // turns >= LEAST_STEPS)
        lifter.check_totals()
        cx.env = before
        results = {
            key: self._final(cx.resolved(cx.read(key)), level, chain)
            for key, (level, chain) in totals.items()
        }
        passes = lifter.memory.prepare_writes()
        per_turn = 1
        for shape, itemsize in lifter.allocations:
            per_turn = max(
                per_turn, typical(*shape) * itemsize // turns * any(same(each, count) for each in shape)
            )
        expect(per_turn <= MOST_BYTES_STORED // 4)
        for targets, sources in passes:
            copy_together(targets, sources)
        cost = cost_of_step()
        cost.plain, cost.native, cost.is_operation = (
            (cost.plain + lifter.seconds) / turns,
            cost.native / turns,
            True,
        )
        limits = [
            MOST_TURNS,
            SECONDS / (cost.native + 1e-12),
            MOST_CELLS / 4 * turns / max(lifter.most_cells, 1),
        ]
        most.number = max(int(min(*limits, BYTES_STORED / per_turn if per_turn > 1 else MOST_TURNS)), 1)
        cx.env = before | results
        objects.store(loop.iterator or "", _advanced(cursor, count))
        return count

    def _turns(self, loop: Loop, cursor: Compound, count: Size) -> dict[Variable, tuple[Level, Chain]]:
        """Gives what the turns fold into each variable that one hands to the next."""
        cx, lifter, advance = self.cx, self.lifter, loop.body
        assert isinstance(advance, Next)
        cx.require_all([count > 0, count < 1 << TESTED_BITS])
        lifter.levels.append(level := Level(len(lifter.levels), lifter.depth, count))
        self.most_steps = max(self.most_steps, typical(*[each.count for each in lifter.levels]))
        carried = [Variable(len(cx.frames) - 1, name) for name in sorted(loop.assigned & loop.live)]
        before = {key: cx.resolved(cx.read(key)) for key in carried}
        for key, value in before.items():
            if not isinstance(value, Array):
                cx.env[key] = Batch(0, float, is_running=True, chain=Chain([key, level]))
        objects.store(advance.item, self._item(cursor, level))
        self._walk(advance.then, None)
        lifter.levels.pop()
        totals = {}
        for key, value in before.items():
            after = cx.resolved(cx.read(key))
            if after is not value:
                expect(isinstance(after, Batch) and after.chain and after.chain.place == [key, level])
                totals[key] = level, after.chain
            cx.env[key] = value
        return totals

    def _item(self, cursor: Compound, level: Level) -> Any:
        parts = [*map(self.cx.resolved, cursor.parts)]
        if cursor.build is zip:
            return tuple(self._item(each, level) for each in parts)
        if cursor.build is cursors.counting:
            return Affine(size(parts[0]), {level: size(parts[2])}).tested()
        position = Affine(size(parts[1]), {level: -1 if cursor.build is cursors.backward else 1}).tested()
        if cursor.build is enumerate:
            return position, self._item(parts[0], level)
        expect(isinstance(parts[0], Array))
        return self.lifter.call(operator.getitem, [parts[0], position], {})

    def _walk(self, step: Step, until: Step | None) -> None:
        """To the end of a turn, or of a branch's arm."""
        cx = self.cx
        while step is not until:
            self.prune(step)
            if isinstance(step, Jump):
                expect(until is None and not step.leaves)
                return
            if isinstance(step, Loop):
                self._inner(step)
                step = step.end
            elif isinstance(step, Branch):
                self._branch(step)
            elif isinstance(step, Do):
                outer = {key: value for key, value in cx.env.items() if type(key) is not Variable}
                expect(statements.execute(step.node) is None)
                expect(all(type(key) is Variable or outer.get(key) is value for key, value in cx.env.items()))
            step = step.next

    def _inner(self, loop: Loop) -> None:
        cx, lifter = self.cx, self.lifter
        expect(not lifter.mask and containers.is_cursor(cursor := objects.load(loop.iterator or "")))
        for key, (level, chain) in self._turns(loop, cursor, containers.remaining_of(cursor)).items():
            start = total = lifter.value(cx.env[key], is_seen=False)
            # The first turn gives the total its type, in which all terms are then added.
            kinds = {
                term.type if function in (min, max) else result_type(function, [start, term])[0]
                for function, term in chain.terms
            }
            expect(start.is_running or len(kinds) < 2)
            for function, term in chain.terms:
                expect(not term.rank and not start.rank)
                if start.is_running:  # whose type is known only outside the loop that it runs through
                    total = lifter.combined(function, [total, replace(term, within=(level, *term.within))])
                    continue
                total = lifter.combined(function, [total, folded(function, term, [level], total)])
                if term.mask and total.type is not start.type:  # it changes only if some turn takes the term
                    expect(start.type is float and total.dtype == FLOAT64)
                    total = replace(lifter.value(total), type=float, is_either=True)
            cx.env[key] = total

    def _final(self, start: Any, level: Level, chain: Chain) -> Any:
        """A variable's value after the chunk."""
        options = start.options if isinstance(start, Either) else (start,)
        expect(all(map(is_scalar, options)))
        parts = []
        for function, term in chain.terms:
            expect(not term.rank)
            found = {
                result_type(function, [Batch(0, type_of(each)), term])[0]
                for each in options
                if function not in (min, max)
            }
            expect(len(found) < 2 and not term.is_either)
            parts.append((function, folded(function, term, [level], Batch(0, type_of(options[0])))))
        expect(len({part.type for _, part in parts}) < 2)
        numbers = [
            (function, Scalar(part.type, read(part.cells, (0,) * level.depth))) for function, part in parts
        ]

        def folded_in(total: Any) -> Any:
            for function, number in numbers:
                total = for_each_option(total, partial(_applied, function, number))
            return total

        masks = [term.mask for _, term in chain.terms]
        if not parts or not all(masks) or {*map(type_of, options)} == {parts[0][1].type}:
            return folded_in(start)
        # If no turn took a term, the variable keeps its type.
        tests = [
            read(apply(np.any, mask.cells) if isinstance(mask.cells, Array) else mask.cells)
            for mask in masks
            if mask
        ]
        return chosen([(reduce(operator.or_, tests), partial(folded_in, start)), (None, lambda: start)])

    def _branch(self, step: Branch) -> None:
        cx, lifter = self.cx, self.lifter
        test = cx.resolved(objects.load(step.test))
        if isinstance(test, bool):
            self._walk(step.then if test else step.otherwise, step.next)
            return
        outer, before, taken = lifter.mask, cx.env, lifter.value(test)
        masks, envs = [taken, computed(operator.xor, [taken, batch_of(True)])], list[Environment]()
        for mask, arm in zip(masks, (step.then, step.otherwise)):
            lifter.mask, cx.env = both(outer, mask), dict(before)
            self._walk(arm, step.next)
            self.prune(step.next)
            envs.append(cx.env)
        lifter.mask, merged = outer, {}
        for key in {**envs[0], **envs[1]}:
            values = []
            for cx.env in envs:
                values.append(cx.read(key))
            merged[key] = (
                values[0] if values[0] is values[1] else self._merged(masks, [*map(cx.resolved, values)])
            )
        cx.env = merged

    def _merged(self, masks: list[Batch], values: list[Any]) -> Any:
        lifter = self.lifter
        expect(all(isinstance(each, Batch | Affine) or is_scalar(each) for each in values))
        yes, no = [lifter.value(each, is_seen=False) for each in values]
        if not (
            yes.is_running and no.is_running and yes.chain and no.chain and yes.chain.place is no.chain.place
        ):
            return chosen_by(masks[0], lifter.value(yes), lifter.value(no))
        common = [term for term in yes.chain.terms if any(term is each for each in no.chain.terms)]
        own = [
            (term[0], lifter.masked(term[1], mask))
            for mask, chain in zip(masks, (yes.chain, no.chain))
            for term in chain.terms
            if not any(term is each for each in common)
        ]
        expect(len({TOTALS[function] for function, _ in (*common, *own)}) < 2)
        return replace(yes, chain=Chain(yes.chain.place, (*common, *own)))


def _applied(function: Any, term: Any, total: Any) -> Any:
    return apply(function, total, term)


def _advanced(cursor: Compound, count: Size) -> Compound:
    parts = [*map(current().resolved, cursor.parts)]
    if cursor.build is zip:
        return Compound(zip, tuple(_advanced(each, count) for each in parts))
    if cursor.build is cursors.counting:
        now, remaining, step = map(size, parts)
        return Compound(cursor.build, (integer(now + step * count), integer(remaining - count), parts[2]))
    position = integer(size(parts[1]) - count if cursor.build is cursors.backward else size(parts[1]) + count)
    return Compound(
        cursor.build, (_advanced(parts[0], count) if cursor.build is enumerate else parts[0], position)
    )
