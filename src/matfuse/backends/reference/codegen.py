"""A plan as one Python function: a line for each step, and a local variable for each value."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from matfuse.backends.reference.variables import Runner, is_unshared, unset_variable
from matfuse.ir import Node
from matfuse.ops.core.basics import IS_SET
from matfuse.plan import Fused, Plan, Step
from matfuse.support.errors import Error
from matfuse.support.function_text import FunctionText
from matfuse.values.memory import refused_allocation

Redirect = Callable[[Callable[..., Any]], None]  # makes generated code call another function for a step


class Bound(NamedTuple):
    """How to run a step."""

    function: Callable[..., Any]
    # A version that may overwrite the input at position `reuses`, where nothing else holds it.
    in_place: Callable[..., Any] | None = None
    reuses: int = 0
    kind: str = "reference"  # for people to read
    callers: list[Redirect] | None = None  # where they sign up, if a quicker `function` may come

    def wrapped(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Bound:
        return Bound(wrap(self.function), self.in_place and wrap(self.in_place), self.reuses, self.kind)


class Generated(NamedTuple):
    function: Runner
    lines: list[str]

    def text(self) -> str:
        """The function's body, with its constants written out."""
        constants = self.function.__globals__
        return re.sub(r"\bk[0-9]+\b", lambda name: repr(constants[name[0]]), "\n".join(self.lines))


def generate(plan: Plan, last_uses: Collection[str], functions: Mapping[Step, Bound]) -> Generated:
    """The function drops the variables in `last_uses`, and each value after its last reader."""
    return _Writer(plan, last_uses).write(functions)


class _Writer(FunctionText):
    def __init__(self, plan: Plan, last_uses: Collection[str]) -> None:
        super().__init__("block", "variables", is_unshared=is_unshared)
        self.plan, self.graph, self.last_uses = plan, plan.graph, last_uses
        self.origins: list[Node | None] = []  # for each line, the node to blame
        self.locals: dict[Node, str] = {}

    def write(self, functions: Mapping[Step, Bound]) -> Generated:
        for name in self.last_uses:
            if name not in self.graph.variables:
                self.emit(f"variables.pop({self.constant(name)}, None)")
        outputs = set(self.graph.outputs.values())
        for number, step in enumerate(self.plan.steps):
            self.call(f"step{number}", step, functions[step])
            touched = dict.fromkeys([*step.inputs, *step.outputs])
            dead = [n for n in touched if self.plan.last_reader.get(n, step) is step and n not in outputs]
            if names := [self.locals[n] for n in dead if n in self.locals and not n.facts.is_scalar]:
                self.emit(f"del {', '.join(names)}")
        values = [self.read(node, None) for node in self.graph.outputs.values()]
        for name, node in self.graph.variables.items():
            if name in self.last_uses and node not in self.locals:
                self.emit(f"variables.pop({self.constant(name)}, None)")
        for name, value in zip(self.graph.outputs, values):
            self.emit(f"variables[{self.constant(name)}] = {value}")
        return Generated(self.compile(), self.lines)

    def call(self, function: str, step: Step, bound: Bound) -> None:
        arguments = [self.read(node, step) for node in step.inputs]
        self.globals[function] = bound.function
        if bound.callers is not None:
            bound.callers.append(partial(self.globals.__setitem__, function))
        if bound.in_place is not None:
            self.globals[f"{function}_in_place"] = bound.in_place
            function = f"({function}_in_place if is_unshared({arguments[bound.reuses]}) else {function})"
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

    def emit(self, line: str, origin: Node | None = None) -> None:
        self.lines.append(line)
        self.origins.append(origin)

    def compile(self) -> Runner:
        origins, spans = self.origins, self.graph.spans

        def located(problem: Exception) -> Exception:
            assert problem.__traceback__ is not None
            node = origins[problem.__traceback__.tb_lineno - 3]  # the lines start after `def` and `try`
            span = spans.get(node) if node else None
            if node is not None and node.is_variable:
                return unset_variable(node.name, span)
            problem = refused_allocation(problem) or problem
            return problem.at(span) if isinstance(problem, Error) else problem

        self.globals["located"] = located
        closing = ["except Exception as problem:", " raise located(problem) from problem.__cause__"]
        runner: Runner = self.function(["try:", *[f" {line}" for line in self.lines or ["pass"]], *closing])
        return runner
