"""Where the steps of a plan are expected to run, and what will travel: `-explain`'s part in placement."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from matfuse.backends.distributed import choice
from matfuse.backends.distributed.axes import IterationSpace
from matfuse.backends.distributed.blockwise import is_folded_here
from matfuse.backends.distributed.formula import Formula
from matfuse.backends.distributed.job import Form, form_for
from matfuse.backends.distributed.tiling import Tiling
from matfuse.ir import Graph, Kind, Node
from matfuse.plan import Fused, Operation, Plan, Step, placement
from matfuse.plan.text import value_names
from matfuse.support import settings
from matfuse.values.memory import format_bytes


class Forecast(NamedTuple):
    tasks: int = 0  # none, if it runs here
    sent: float = 0  # bytes from the driver
    exchanged: float = 0  # between workers
    returned: float = 0  # to the driver
    stays: tuple[Node, ...] = ()  # the results that are left partitioned


def placement_text(plan: Plan) -> str:
    """A line for each step that handles a tensor. Placement is decided again when the step runs."""
    chosen, names = settings.current(), value_names(plan)
    remote = {node for node in plan.graph.variables.values() if node.facts.remote}
    lines = []
    for step in plan.steps:
        expected = forecast(step, remote)
        remote.update(expected.stays)
        title = ", ".join([names[node] for node in step.outputs if node.facts.kind is not Kind.NOTHING])
        title = title or step.title
        if step.outputs[0].op.measure and chosen.mode == "hybrid":
            lines.append(
                f"{title}: here if the file fits in {format_bytes(choice.room_here())}, else on workers"
            )
        elif any(node.facts.is_tensor for node in (*step.inputs, *step.outputs)) or expected.tasks:
            lines.append(f"{title}: {_described(expected, placement.engine_name(chosen))}")
    return "\n".join(lines)


def forecast(step: Step, remote: Collection[Node]) -> Forecast:
    """For a step that reads the partitioned values `remote`. It tries the ways that `Dispatcher` does."""
    chosen, inputs = settings.current(), [node.facts for node in step.inputs]
    far = [node for node in step.inputs if node in remote]
    here = Forecast(returned=_bytes(far))
    if not isinstance(step, Fused) and not step.op.reads_cells:
        return Forecast(stays=tuple(node for node in step.outputs if far and not node.facts.is_scalar))
    is_wanted = far or placement.is_forced(chosen) or placement.step_memory(step) > choice.room_here()
    if chosen.mode == "singlenode" or not is_wanted:
        return here
    if not isinstance(step, Fused) and (form := form_for(step.op, step.outputs[0].facts, inputs)):
        return _of_form(step, form, remote)
    if not choice.has_cells_to_share([node.facts for node in (*step.inputs, *step.outputs)]):
        return here
    formula = Formula.of(step.as_graph()) if isinstance(step, Fused) else Formula.applying(step.op, inputs)
    graph = formula.graph(inputs)
    if tiled := _of_tiling(step, graph, remote):
        return tiled
    if not isinstance(step, Fused) or choice.has_higher_rank([node.facts for node in graph.nodes]):
        return here
    return _node_by_node(step, graph, remote)


def _of_tiling(step: Step, graph: Graph, remote: Collection[Node]) -> Forecast | None:
    if (space := IterationSpace.of_graph(graph)) is None:
        return None
    chosen, workers = settings.current(), choice.expected_workers()
    tiling = Tiling(graph, space, {}, workers, chosen)
    if not tiling.is_feasible:
        return None
    sent = exchanged = returned = 0.0
    for node in tiling.inputs:
        readers = min(tiling.readers(node), workers)
        if step.inputs[int(node.name)] in remote:
            exchanged += node.facts.bytes * (readers if readers > 1 else 0)
        else:
            sent += node.facts.bytes * readers
    stays, block_size = [], placement.block_size(chosen)
    for at, output in enumerate(step.outputs):
        node = graph.outputs[str(at)]
        size, copies = node.facts.bytes, tiling.copies(node)
        is_split = len(tiling.grid(node).boxes()) > 1
        if _stays(size) if copies == 1 and is_split else not is_folded_here(size, 1, block_size):
            stays.append(output)
            exchanged += size * copies * (copies > 1)
        elif is_folded_here(size, copies, block_size):
            returned += size * copies
        else:
            exchanged, returned = exchanged + size * copies, returned + size
    return Forecast(tiling.tasks, sent, exchanged, returned, tuple(stays))


def _of_form(step: Operation, form: Form, remote: Collection[Node]) -> Forecast:
    far = _bytes(node for node in step.inputs if node in remote)
    near = _bytes(node for node in step.inputs if node not in remote)
    if form.previews:
        return Forecast(returned=min(far, placement.small_size(settings.current())))
    results = [node for node in step.outputs if node.facts.kind not in (Kind.SCALAR, Kind.NOTHING)]
    stays = tuple(node for node in results if node.facts.is_opaque or _stays(_bytes([node])))
    size = _bytes(results) if step.op.reads_part else max(_bytes(results), far + near)
    tasks = placement.parts_for(size, choice.expected_workers(), settings.current())
    return Forecast(tasks, near, (far + near) * form.shuffles, _bytes(results) - _bytes(stays), stays)


def _node_by_node(step: Fused, graph: Graph, remote: Collection[Node]) -> Forecast:
    far = {node for name, node in graph.variables.items() if step.inputs[int(name)] in remote}
    parts = [Forecast()]
    for node in graph.nodes:
        if not node.is_leaf:
            parts.append(forecast(Operation(node), far))
            far.update(parts[-1].stays)
    tasks, sent, exchanged, returned = map(sum, zip(*[part[:-1] for part in parts]))
    stays = tuple(node for at, node in enumerate(step.outputs) if graph.outputs[str(at)] in far)
    return Forecast(tasks, sent, exchanged, returned, stays)


def _bytes(nodes: Iterable[Node]) -> float:
    return sum([placement.bytes_of(node.facts) for node in set(nodes)])


def _stays(size: float) -> bool:
    return placement.is_forced(settings.current()) or size > placement.small_size(settings.current())


def _described(expected: Forecast, engine: str) -> str:
    if not expected.tasks:
        return f"here, {format_bytes(expected.returned)} collected" if expected.returned else "here"
    moves = {"sent": expected.sent, "between workers": expected.exchanged, "returned": expected.returned}
    moved = (
        ", ".join([f"{format_bytes(size)} {how}" for how, size in moves.items() if size]) or "nothing moved"
    )
    return f"on {engine}, {expected.tasks} tasks, {moved}"
