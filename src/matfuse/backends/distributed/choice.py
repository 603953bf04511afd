"""Whether an operator runs here, decided from the values that it is given. Importing this starts nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from matfuse.ir import Facts, Graph, Kind, Operator
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import facts_of
from matfuse.plan import cost, placement
from matfuse.support import settings
from matfuse.support.errors import LimitError
from matfuse.values import Structured, Value
from matfuse.values.lists import DmlList
from matfuse.values.memory import format_bytes


def is_remote(value: Value) -> bool:
    """Whether it is partitioned, or is a list of something that is."""
    if isinstance(value, DmlList):
        return _connection() is not None and any(map(is_remote, _contents(value)))
    return isinstance(value, Structured) and value.is_remote


def room_here() -> float:
    """The bytes that one operator may use in this process."""
    connection = _connection()
    shares = connection is not None and connection.has_local_workers()
    return settings.current().memory * (placement.DRIVER_SHARE if shares else 1)


def expected_workers() -> int:
    """Those of the cluster in force, or of the one that would be started."""
    chosen, connection = settings.current(), _connection()
    cluster = connection and connection.clusters.get(connection.key_of(chosen))
    return int(cluster.engine.workers) if cluster else placement.local_workers(chosen)


def has_cells_to_share(everything: Sequence[Facts]) -> bool:
    """Whether some table among these has several cells, or may have, and none is empty."""
    tables = [facts for facts in everything if facts.kind in (Kind.TENSOR, Kind.FRAME)]
    several = any(facts.cells > 1 or not facts.is_sized for facts in tables)
    return several and all(facts.cells for facts in tables)


def has_higher_rank(everything: Sequence[Facts]) -> bool:
    """Whether one of these is a tensor that cannot be partitioned."""
    return any(facts.rank > 2 for facts in everything)


def operation_needs(op: Operator, values: Sequence[Value]) -> float:
    """The memory that it would take here."""
    result = op.facts(*map(facts_of, values))
    if op.measure:
        return op.measure(room_here(), *converted(op, values))
    inputs = [facts for value in values for facts in all_facts(value)]
    distinct = {id(value): sum(map(placement.bytes_of, all_facts(value))) for value in values}
    return placement.operation_memory(op, result, inputs, sum(distinct.values()))


def runs_here(op: Operator, values: Sequence[Value]) -> bool:
    """False if workers are to be tried first."""
    if not op.reads_cells:
        return True
    if any(map(is_remote, values)):
        return False
    return not placement.is_forced(settings.current()) and operation_needs(op, values) <= room_here()


def require_room(op: Operator, values: Sequence[Value]) -> None:
    """Stop an operator that can only run here, if it would break the budget."""
    inputs = [facts_of(value) for value in values]
    _require_budget(f"`{op.name}`", operation_needs(op, values), [op.facts(*inputs), *inputs])


def require_room_for_fused(graph: Graph) -> None:
    """Likewise a fused step, which stores only its inputs and outputs."""
    needs = cost.bytes_of({*graph.variables.values(), *graph.outputs.values()})
    _require_budget("this expression", needs, [node.facts for node in graph.nodes])


def _require_budget(what: str, needs: float, everything: Sequence[Facts]) -> None:
    if needs > (budget := settings.current().memory):
        raise LimitError(
            f"{what} needs about {format_bytes(needs)} of memory, and the budget is {format_bytes(budget)}",
            label="an array of more than two dimensions cannot be partitioned"
            if has_higher_rank(everything)
            else "it cannot run on partitions",
            hint="raise --memory, or give it a smaller operand",
        )


def require_space(result: Facts) -> None:
    """Stop, before any worker starts, a result that this machine could not hold even on disk."""
    chosen = settings.current()
    if chosen.scheduler or chosen.master or (size := placement.bytes_of(result)) <= chosen.memory:
        return
    import shutil
    import tempfile

    folder = chosen.scratch or tempfile.gettempdir()
    if os.path.isdir(folder) and size > (free := shutil.disk_usage(folder).free):
        storage = "sparse" if result.sparse else "dense"
        raise LimitError(
            f"a {storage} {result.size_text} {result.kind} needs {format_bytes(size)} of memory, and this "
            f"machine has {format_bytes(chosen.memory)} in its budget and {format_bytes(free)} free on disk",
            hint="--scratch names a folder on another disk, and --scheduler a cluster",
        )


def converted(op: Operator, values: Sequence[Value]) -> list[Value]:
    """Scalars as the operator's annotations have them. Tensors are left as they are."""
    if not isinstance(op, Builtin):
        return list(values)
    return [
        value if parameter.densifies and facts_of(value).is_tensor else parameter.convert(value)
        for parameter, value in zip(op.each_parameter(), values)
    ]


def all_facts(value: Value) -> list[Facts]:
    if isinstance(value, DmlList):
        return [*map(facts_of, _contents(value))] or [Facts(Kind.LIST)]
    return [facts_of(value)]


def _contents(outermost: DmlList) -> Iterator[Value]:
    """The items that are not lists, at any depth. A list that is held twice is looked into once."""
    waiting, seen = [outermost], set()
    while waiting:
        for item in waiting.pop().stored:
            if not isinstance(item, DmlList):
                yield item
            elif id(item) not in seen:
                seen.add(id(item))
                waiting.append(item)


def _connection() -> ModuleType | None:
    """The module of running clusters, if anything has needed one."""
    return sys.modules.get("matfuse.backends.distributed.connection")
