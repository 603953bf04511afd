"""`parfor` on a cluster: iterations as tasks if a worker can hold what they read, and otherwise in turn."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matfuse.backends.distributed import choice
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.blocks import LoopScope
from matfuse.compiler.tasks import WORKER_LEDGER
from matfuse.ir import For
from matfuse.ir.program import all_reads, all_writes
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.runtime.functions import DEPTH
from matfuse.runtime.interpreter import Interpreter
from matfuse.runtime.parfor.merge import bits, merged
from matfuse.runtime.parfor.tasks import is_scalar
from matfuse.runtime.remote import recorded, wants_tasks
from matfuse.support import settings
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense
from matfuse.values.encoded import decoded

TASKS_FOR_A_WORKER = 4
SHARE_FOR_INPUTS = 1 / 3  # of a worker's memory


class Changes(NamedTuple):
    """The cells of a dense result that a task wrote."""

    positions: NDArray[np.intp]
    cells: Dense


class Written(NamedTuple):
    results: dict[str, Value]
    changes: dict[str, Changes]


def run(runtime: Interpreter, loop: For, variables: Variables, indices: range) -> bool:
    assert loop.parallel
    chosen = settings.current()
    shared = [*loop.parallel.results, *loop.parallel.accumulators]
    kept = [name for name in shared if not is_scalar(variables.get(name, 0))]
    read = {name: variables[name] for name in (*all_reads(loop.body), *kept, DEPTH) if name in variables}
    mode = str(variables.get(loop.parallel.options.get("mode", ""), "")).upper()
    size = sum([placement.bytes_of(facts) for value in read.values() for facts in choice.all_facts(value)])
    if (
        wants_tasks(mode)
        and size <= SHARE_FOR_INPUTS * placement.worker_memory(chosen)
        and all(facts_of(read[name]).is_matrix for name in kept)
    ):
        variables.update(_as_tasks(runtime, loop, read, kept, indices))
    elif placement.is_forced(chosen) or any(map(choice.is_remote, read.values())):
        variables.update(_in_turn(runtime, loop, read, kept, indices))
    else:
        return False
    return True


def _in_turn(
    runtime: Interpreter, loop: For, own: Variables, kept: Sequence[str], indices: range
) -> Variables:
    """Run the iterations one after another in this process, so that each operator has the whole cluster."""
    body = runtime.compile_body(loop.body, LoopScope(all_writes((loop,))))
    for done, index in enumerate(indices, 1):
        own[loop.variable] = index
        body(own)
        if runtime.observer.watches_loops:
            runtime.observer.iterated(loop.span, done, len(indices))
    return {name: own[name] for name in kept if name in own}


def _as_tasks(
    runtime: Interpreter, loop: For, read: Variables, kept: Sequence[str], indices: range
) -> Variables:
    from matfuse.backends.distributed.connection import connect
    from matfuse.backends.distributed.dispatch import collected
    from matfuse.backends.distributed.grid import even_cuts, runs
    from matfuse.backends.distributed.partitioned import Partitioned, partitioned

    assert loop.parallel
    runtime.workers.are_used = True
    cluster = connect(settings.current())
    parts = [
        indices[low:high]
        for low, high in runs(even_cuts(len(indices), TASKS_FOR_A_WORKER * cluster.engine.workers))
    ]
    before = {name: collected(read[name]) for name in kept}
    sums = [name for name in kept if name in loop.parallel.accumulators]
    given = read | before | {name: Sparse.zeros(*_local_matrix(before[name]).shape) for name in sums}

    def argument(value: Value) -> Any:
        if (
            isinstance(value, np.ndarray | Sparse | Partitioned)
            and facts_of(value).is_matrix
            and 0 not in value.shape
        ):
            return partitioned(cluster, value).whole(len(parts))
        return collected(value)

    code, arguments = pickle.dumps((runtime.for_workers(), loop)), [*map(argument, given.values())]
    calls = [(_iterate, os.getcwd(), code, part, tuple(kept), tuple(given), arguments) for part in parts]
    ends: list[Written] = [end.replay() for end in cluster.gather(f"parfor at {loop.span}", recorded, calls)]
    results = {}
    for name in kept:
        found = [end.results[name] for end in ends if name in end.results]
        whole = _added(before[name], found) if name in sums else merged(name, before[name], found)
        results[name] = _patched(whole, [end.changes[name] for end in ends if name in end.changes])
    return results


def _added(total: Value, parts: Sequence[Value]) -> Value:
    for part in parts:
        total = ADD.reference(total, part)
    return total


def _patched(matrix: Value, changes: Sequence[Changes]) -> Value:
    if not changes:
        return matrix
    result = np.array(as_dense(_local_matrix(matrix)))
    for positions, cells in changes:
        result.put(positions, cells)
    return result


def _local_matrix(value: Value) -> Matrix:
    assert isinstance(value, np.ndarray | Sparse), "tasks run only if all that they share is a matrix"
    return value


def _iterate(
    code: bytes, indices: range, kept: Sequence[str], names: Sequence[str], values: list[Value]
) -> Written:
    """The body of a task."""
    loop, body = _compiled(code, settings.current())
    assert loop.parallel
    before = dict(zip(names, values))
    own = dict(before)
    for own[loop.variable] in indices:
        body(own)
    ended = Written({}, {})
    for name in kept:
        old, new = _local_matrix(before[name]), decoded(own.get(name, before[name]))
        if new is old:
            continue
        if name in loop.parallel.accumulators or not isinstance(new, np.ndarray) or new.shape != old.shape:
            ended.results[name] = new
        else:
            positions = np.flatnonzero(bits(new) != bits(as_dense(old)))
            ended.changes[name] = Changes(positions, new.take(positions))
    return ended


@lru_cache(maxsize=16)
def _compiled(code: bytes, chosen: settings.Settings) -> tuple[For, Runner]:
    make_runtime, loop = pickle.loads(code)
    runtime = make_runtime(settings=chosen, ledger=WORKER_LEDGER)
    return loop, runtime.compile_body(loop.body, LoopScope(all_writes((loop,))))
