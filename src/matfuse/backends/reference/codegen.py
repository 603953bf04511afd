"""A plan as one Python function: a line for each step, and a local variable for each value.

The source holds only names made here. Operators, constants and the program's own names reach it through
its globals, so no text of the user's is ever compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from matfuse.backends.reference.variables import Runner, is_unshared, unset_variable
from matfuse.ir import Node
from matfuse.ops.core.basics import IS_SET
from matfuse.plan import Fused, Plan, Step
from matfuse.support.errors import Error, Span
from matfuse.values.memory import refused_allocation


class Bound(NamedTuple):
    """How to run a step."""

    function: Callable[..., Any]
    # A version that may overwrite the input at position `reuses`, where nothing else holds it.
    in_place: Callable[..., Any] | None = None
    reuses: int = 0


def generate(
    plan: Plan, last_uses: Collection[str], bind: Callable[[Step, Span | None, list[bool]], Bound]
) -> Runner:
    """`bind(step, span, dying)` says how to run a step, given which inputs nothing reads afterwards."""
    return _Writer(plan, last_uses).write(bind)


class _Writer:
    def __init__(self, plan: Plan, last_uses: Collection[str]) -> None:
        self.plan, self.graph, self.last_uses = plan, plan.graph, last_uses
        self.globals: dict[str, Any] = {"is_unshared": is_unshared}
        self.lines: list[str] = []
        self.origins: list[Node | None] = []  # for each line, the node to blame
        self.locals: dict[Node, str] = {}

    def write(self, bind: Callable[[Step, Span | None, list[bool]], Bound]) -> Runner:
        for name in self.last_uses:
            if name not in self.graph.variables:
                self.emit(f"variables.pop({self.constant(name)}, None)")
        outputs = set(self.graph.outputs.values())
        for step in self.plan.steps:
            arguments = [self.read(node, step) for node in step.inputs]
            dead = {node for node in step.inputs if self.plan.last_reader[node] is step} - outputs
            dying = [
                node in dead
                and step.inputs.count(node) == 1
                and (node.name in self.last_uses if node.is_variable else not node.is_literal)
                for node in step.inputs
            ]
            self.call(step, bind(step, self.graph.spans.get(step.outputs[0]), dying), arguments)
            dead |= {node for node in step.outputs if node not in self.plan.last_reader} - outputs
            if names := [
                self.locals[node] for node in dead if node in self.locals and not node.facts.is_scalar
            ]:
                self.emit(f"del {', '.join(names)}")
        values = [self.read(node, None) for node in self.graph.outputs.values()]
        for name, node in self.graph.variables.items():
            if name in self.last_uses and node not in self.locals:
                self.emit(f"variables.pop({self.constant(name)}, None)")
        for name, value in zip(self.graph.outputs, values):
            self.emit(f"variables[{self.constant(name)}] = {value}")
        return self.compile()

    def call(self, step: Step, bound: Bound, arguments: list[str]) -> None:
        function = self.constant(bound.function)
        if bound.in_place is not None:
            choice = (
                f"{self.constant(bound.in_place)} if is_unshared({arguments[bound.reuses]}) else {function}"
            )
            function = f"({choice})"
        targets = ", ".join([self.local(node) for node in step.outputs]) + "," * isinstance(step, Fused)
        self.emit(f"{targets} = {function}({', '.join(arguments)})", step.outputs[0])

    def read(self, node: Node, reader: Step | None) -> str:
        if node in self.locals:
            return self.locals[node]
        if node.is_literal:
            return self.constant(node.value)
        name = self.constant(node.name)
        if reader is not None and reader.outputs[0].op is IS_SET:
            return f"variables.get({name})"
        fetch = f"variables.pop({name})" if node.name in self.last_uses else f"variables[{name}]"
        self.emit(f"{self.local(node)} = {fetch}", node)
        return self.locals[node]

    def local(self, node: Node) -> str:
        return self.locals.setdefault(node, f"v{len(self.locals)}")

    def constant(self, value: Any) -> str:
        self.globals[name := f"k{len(self.globals)}"] = value
        return name

    def emit(self, line: str, origin: Node | None = None) -> None:
        self.lines.append(line)
        self.origins.append(origin)

    def compile(self) -> Runner:
        origins, spans = self.origins, self.graph.spans
        opening = ["def block(variables):", " try:"]

        def located(problem: Exception) -> Exception:
            assert problem.__traceback__ is not None
            node = origins[problem.__traceback__.tb_lineno - len(opening) - 1]
            span = spans.get(node) if node else None
            if node is not None and node.is_variable:
                return unset_variable(node.name, span)
            problem = refused_allocation(problem) or problem
            return problem.at(span) if isinstance(problem, Error) else problem

        self.globals["located"] = located
        closing = [" except Exception as problem:", "  raise located(problem) from problem.__cause__"]
        source = "\n".join([*opening, *[f"  {line}" for line in self.lines or ["pass"]], *closing])
        exec(compile(source, "<matfuse block>", "exec"), self.globals)
        runner: Runner = self.globals["block"]
        return runner
