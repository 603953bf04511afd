"""A plan as `-explain` prints it."""

from __future__ import annotations

from matfuse.ir import Facts, Node
from matfuse.ir.text import node_text, shown_name
from matfuse.plan.steps import Fused, Plan, Step
from matfuse.values.memory import format_bytes


def value_names(plan: Plan) -> dict[Node, str]:
    """A name for each step's results. A prime tells an output from the variable's old value."""
    graph = plan.graph
    names = {
        node: shown_name(name) + "'" * (name in graph.variables)
        for name, node in graph.outputs.items()
        if not node.is_leaf
    }
    unnamed = [node for step in plan.steps for node in step.outputs if node not in names]
    return names | {node: f"_{number}" for number, node in enumerate(unnamed, 1)}


def value_text(facts: Facts) -> str:
    """Its type or shape, and a matrix's own size."""
    return f"{facts}, {format_bytes(facts.bytes)}" if facts.is_tensor and not facts.is_opaque else str(facts)


def memory_text(step: Step) -> str:
    return f"{format_bytes(step.memory)} with operands"


def step_lines(step: Step, names: dict[Node, str]) -> list[str]:
    """What the step assigns, with shapes and storage."""
    return [
        node_text(node, names)
        if node.facts.kind == "nothing"
        else f"{names[node]} = {node_text(node, names)}    # {value_text(node.facts)}"
        for node in step.outputs
    ]


def plan_text(plan: Plan) -> str:
    names = value_names(plan)
    lines = []
    for step in plan.steps:
        assignments = step_lines(step, names)
        if isinstance(step, Fused):
            lines.append(f"{step.title} over {step.rows} rows, {memory_text(step)}:")
            lines += [f"    {line}" for line in assignments]
        elif step.is_strided:
            lines.append(f"{assignments[0]}, a view with no copy")
        elif step.outputs[0].facts.is_tensor and not step.outputs[0].facts.is_opaque:
            symmetric = ", symmetric" * step.is_symmetric_product
            lines.append(f"{assignments[0]}{symmetric}; {memory_text(step)}")
        else:
            lines += assignments
    lines.append(f"estimate: {plan.seconds * 1e3:.3g} ms, {format_bytes(plan.memory)} at the peak")
    return "\n".join(lines)
