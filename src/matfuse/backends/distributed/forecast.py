"""Where the steps of a plan are expected to run, and what will travel: `-explain`'s part in placement."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.backends.distributed import choice
from matfuse.backends.distributed.formula import Formula
from matfuse.ir import Node
from matfuse.ops.library.files import READ
from matfuse.plan import Fused, Plan, Step, placement
from matfuse.plan.text import value_names
from matfuse.support import settings
from matfuse.values.memory import format_bytes

SHUFFLES = ("order", "rev", "roll", "matrix", "cbind", "table", "unique")  # may move every cell


class Forecast(NamedTuple):
    tasks: int = 0  # none, if it runs here
    sent: float = 0  # bytes from the driver
    exchanged: float = 0  # between workers
    returned: float = 0  # to the driver
    stays: tuple[Node, ...] = ()  # the results that are left partitioned


def placement_text(plan: Plan) -> str:
    """A line for each step that handles a matrix. Placement is decided again when the step runs."""
    chosen, names = settings.current(), value_names(plan)
    remote = {node for node in plan.graph.variables.values() if node.facts.remote}
    lines = []
    for step in plan.steps:
        expected = forecast(step, remote)
        remote.update(expected.stays)
        title = (
            ", ".join([names[node] for node in step.outputs if node.facts.kind != "nothing"]) or step.title
        )
        if step.outputs[0].op is READ and chosen.mode == "hybrid":
            lines.append(
                f"{title}: here if the file fits in {format_bytes(choice.room_here())}, else on workers"
            )
        elif any(node.facts.is_matrix for node in (*step.inputs, *step.outputs)) or expected.tasks:
            lines.append(f"{title}: {_described(expected, placement.engine_name(chosen))}")
    return "\n".join(lines)


def forecast(step: Step, remote: set[Node]) -> Forecast:
    """For a step that reads the partitioned values `remote`."""
    chosen = settings.current()
    far = [node for node in dict.fromkeys(step.inputs) if node in remote]
    if not isinstance(step, Fused) and not step.op.reads_cells:
        return Forecast(stays=tuple(node for node in step.outputs if far and not node.facts.is_scalar))
    is_wanted = far or placement.is_forced(chosen) or placement.step_memory(step) > choice.room_here()
    everything = [node.facts for node in (*step.inputs, *step.outputs)]
    is_read = step.outputs[0].op is READ
    if chosen.mode == "singlenode" or not is_wanted or not (is_read or choice.has_cells_to_share(everything)):
        return Forecast(returned=sum([placement.bytes_of(node.facts) for node in far]))
    return _of_tiling(step, remote) or _of_form(step, remote)


def _of_tiling(step: Step, remote: set[Node]) -> Forecast | None:
    from matfuse.backends.distributed.axes import Layout
    from matfuse.backends.distributed.blockwise import is_folded_here
    from matfuse.backends.distributed.tiling import Tiling

    chosen, values = settings.current(), [node.value if node.is_literal else node for node in step.inputs]
    formula = Formula.of(step.as_graph()) if isinstance(step, Fused) else Formula.applying(step.op, values)
    graph = formula.graph([node.facts for node in step.inputs])
    layout = Layout.of_graph(graph)
    if layout is None or (not isinstance(step, Fused) and step.op.distributed):
        return None
    workers, block_size = choice.expected_workers(), placement.block_size(chosen)
    largest = max([node.facts.bytes for node in (*step.inputs, *step.outputs)])
    tiling = Tiling(graph, layout, {}, placement.parts_for(largest, workers, chosen), block_size)
    sent = exchanged = returned = 0.0
    for node in tiling.inputs:
        readers = min(tiling.readers(node), workers)
        if step.inputs[int(node.name)] in remote:
            exchanged += node.facts.bytes * (readers if readers > 1 else 0)
        else:
            sent += node.facts.bytes * readers
    stays = []
    for at, output in enumerate(step.outputs):
        node = graph.outputs[str(at)]
        size, copies = node.facts.bytes, tiling.copies(node)
        is_split = len(tiling.grid(node).boxes()) > 1
        if _stays(size) if copies == 1 and is_split else size > 2 * block_size:
            stays.append(output)
            exchanged += size * copies * (copies > 1)
        elif is_folded_here(size, copies, block_size):
            returned += size * copies
        else:
            exchanged, returned = exchanged + size * copies, returned + size
    return Forecast(tiling.tasks, sent, exchanged, returned, tuple(stays))


def _of_form(step: Step, remote: set[Node]) -> Forecast:
    tables = [node for node in dict.fromkeys(step.inputs) if not node.facts.is_scalar]
    far = sum([placement.bytes_of(node.facts) for node in tables if node in remote])
    near = sum([placement.bytes_of(node.facts) for node in tables if node not in remote])
    if not isinstance(step, Fused) and (not step.op.distributed or step.title == "toString"):
        return Forecast(returned=min(far, 8e4) if step.title == "toString" else far)
    results = [node for node in step.outputs if node.facts.kind not in ("scalar", "nothing")]
    stays = tuple(node for node in results if node.facts.is_opaque or _stays(placement.bytes_of(node.facts)))
    made = sum([placement.bytes_of(node.facts) for node in results])
    returned = sum([placement.bytes_of(node.facts) for node in results if node not in stays])
    size = made if step.title == "[]" else max(made, far + near)
    tasks = placement.parts_for(size, choice.expected_workers(), settings.current())
    return Forecast(tasks, near, (far + near) * (step.title in SHUFFLES), returned, stays)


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
