"""Sends a step to workers when it does not belong here. Nothing of `distributed` loads until one may not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from matfuse.ir import Facts, For, Kind, Node
from matfuse.plan import Fused, Step, placement
from matfuse.support import settings
from matfuse.support.errors import Span

if TYPE_CHECKING:
    from matfuse.backends.reference.variables import Variables
    from matfuse.runtime.runtime import Runtime

MOST_REMEMBERED = 1 << 17

# The serials of recently planned nodes whose values may turn out partitioned.
_suspects: dict[int, None] = {}
_has_planned_for_workers = False


def placed(step: Step, local: Callable[..., Any], span: Span | None) -> Callable[..., Any]:
    """What runs `step`: `local` itself if it surely runs here, else a function that decides at each run.

    A plan's steps must come in order, since a step is suspect if it reads the result of one that is.
    """
    global _has_planned_for_workers
    chosen = settings.current()
    tables = [node for node in (*step.inputs, *step.outputs) if _may_hold_cells(node.facts)]
    if chosen.mode == "singlenode" or not tables:
        return local
    if (
        placement.is_forced(chosen)
        or any(node.facts.remote for node in tables)
        or placement.step_memory(step) > placement.DRIVER_SHARE * chosen.memory
    ):
        _has_planned_for_workers = True
    elif not any(map(_is_suspect, _deciding(step, tables))):
        return local

    if len(_suspects) > MOST_REMEMBERED:
        for serial in list(_suspects)[: MOST_REMEMBERED // 2]:
            _suspects.pop(serial, None)
    _suspects.update(dict.fromkeys([node.serial for node in step.outputs]))
    from matfuse.compiler import remote_steps

    if isinstance(step, Fused):
        return remote_steps.fused(step, local, span)
    return remote_steps.operation(step, local, span)


def parfor_on_workers(runtime: Runtime, statement: For, variables: Variables, indices: range) -> bool:
    """Run the loop if it has to do with workers, and say whether that was done."""
    chosen = settings.current()
    assert statement.parallel
    has_cluster = (
        chosen.scheduler or chosen.master or "matfuse.backends.distributed.connection" in sys.modules
    )
    if chosen.mode == "singlenode" or not (
        has_cluster or placement.is_forced(chosen) or "mode" in statement.parallel.options
    ):
        return False
    from matfuse.runtime.parfor import remote as remote_parfor

    return remote_parfor.run(runtime, statement, variables, indices)


def finished() -> None:
    """A run has ended, so its caller may now change the arrays of which workers have copies."""
    connection = sys.modules.get("matfuse.backends.distributed.connection")
    if connection and settings.current().mode != "singlenode":
        for cluster in list(connection.clusters.values()):
            cluster.sent.clear()


def shut_down() -> None:
    """Stop the engines that this process started, and remove their files."""
    if connection := sys.modules.get("matfuse.backends.distributed.connection"):
        connection.disconnect_all()


def _may_hold_cells(facts: Facts) -> bool:
    return facts.kind is not Kind.SCALAR and facts.kind is not Kind.NOTHING


def _deciding(step: Step, tables: list[Node]) -> list[Node]:
    """A slice is no larger than its matrix, so its size need not be known."""
    is_bounded = not isinstance(step, Fused) and placement.cannot_grow(step.op)
    return [node for node in tables if not (is_bounded and node in step.outputs)]


def _is_suspect(node: Node) -> bool:
    facts = node.facts
    if facts.is_opaque or not facts.is_matrix or node.serial in _suspects:
        return True
    # A hoisted value has the facts that it was planned with, not those that it has.
    return _has_planned_for_workers and node.name.startswith("%")
