"""Which steps of a plan may have to run on workers. The others run here, with no check at run time."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from matfuse.ir import Kind, Node
from matfuse.plan import Fused, Plan, Step, placement
from matfuse.support import settings


class PlacedPlan(NamedTuple):
    plan: Plan
    undecided: Collection[Step]  # each is placed when it runs, by the values that it is given

    @property
    def remote_outputs(self) -> set[str]:
        """The variables that it may leave partitioned."""
        results = {node for step in self.undecided for node in step.outputs}
        return {name for name, node in self.plan.graph.outputs.items() if node in results}


def place_steps(plan: Plan, remote_variables: Collection[str] = ()) -> PlacedPlan:
    """`remote_variables` may be partitioned although their facts, which were only inferred, do not say so."""
    chosen, undecided = settings.current(), set[Step]()
    if chosen.mode == "singlenode":
        return PlacedPlan(plan, undecided)
    maybe_remote = {node for name, node in plan.graph.variables.items() if name in remote_variables}
    is_forced, room = placement.is_forced(chosen), placement.DRIVER_SHARE * chosen.memory
    for step in plan.steps:
        tables = [node for node in (*step.inputs, *step.outputs) if node.facts.kind not in _WITHOUT_CELLS]
        if tables and (
            is_forced
            or any(node in maybe_remote or node.facts.remote or _is_unsized(node, step) for node in tables)
            or placement.step_memory(step) > room
        ):
            undecided.add(step)
            maybe_remote.update(step.outputs)
    return PlacedPlan(plan, undecided)


def placed_text(placed: PlacedPlan) -> str:
    return "\n".join(
        f"{step.title}: {'here or on workers, by its operands' if step in placed.undecided else 'here'}"
        for step in placed.plan.steps
    )


_WITHOUT_CELLS = (Kind.SCALAR, Kind.NOTHING)


def _is_unsized(node: Node, step: Step) -> bool:
    if node.facts.is_tensor and not node.facts.is_opaque:
        return False
    # A slice is no larger than its operand, so its own size need not be known.
    return isinstance(step, Fused) or node not in step.outputs or not step.op.cannot_grow
