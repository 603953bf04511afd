"""`-explain`: each block as written and as rewritten, the rules that fired, and its plan."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, TextIO

from matfuse.compiler import stages
from matfuse.compiler.context import Context
from matfuse.compiler.guards import guarded_facts
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.remote import place_steps
from matfuse.compiler.specialise import AlwaysFails, cut_at_unknowns
from matfuse.compiler.stages import Compilation, Job, Planned
from matfuse.compiler.structures import structures_of, worth_testing
from matfuse.ir import Block, Graph, Node, Program, Statement
from matfuse.ir.text import graph_text, node_text, shown_name
from matfuse.plan import Fused, Plan, make_plan
from matfuse.plan.text import memory_text, plan_text, step_lines, value_names
from matfuse.runtime import Runtime
from matfuse.support import settings
from matfuse.support.errors import Span
from matfuse.transforms import Optimised
from matfuse.values import Value
from matfuse.values.memory import format_bytes

if TYPE_CHECKING:
    from matfuse.loops.nest.control import LoweredNest

LONGEST_QUOTED = 80
PLANS_SHOWN_PER_BLOCK = 4  # a matrix that grows in a loop has a new plan at every step


class Explainer(Observer):
    """Prints each plan as it is made. With `dot`, as a Graphviz graph."""

    plans_everything = True

    def __init__(self, stream: TextIO, dot: bool = False) -> None:
        self.stream, self.dot = stream, dot
        self._lock = threading.Lock()
        self._plans_made: Counter[frozenset[Span | None]] = Counter()

    def planned(self, before: Graph, optimised: Optimised, plan: Plan) -> None:
        if not (optimised.fired or any(node.facts.is_tensor and node.inputs for node in before.nodes)):
            return
        block = frozenset(before.spans.get(node) for node in before.nodes if node.inputs)
        with self._lock:
            self._plans_made[block] += 1
            if self._plans_made[block] <= PLANS_SHOWN_PER_BLOCK:
                text = plan_dot(plan) if self.dot else explanation(before, optimised, plan)
                print(text, file=self.stream, flush=True)
            elif self._plans_made[block] == PLANS_SHOWN_PER_BLOCK + 1 and not self.dot:
                notice = "its sizes keep changing, and its further plans are not shown"
                print(f"== {_place(before)}: {notice} ==\n", file=self.stream, flush=True)

    def nested(self, nest: LoweredNest) -> None:
        if not self.dot:
            with self._lock:
                print(nest_explanation(nest), file=self.stream, flush=True)


def plans_for(graph: Graph, values: Mapping[str, Value]) -> list[Planned]:
    """The plans that would run a block, which has no effects, on these values under the current settings.

    Work is run only where its result's size or storage decides the plan for the rest.
    """
    context = Context(settings.current(), Observer(), Ledger())
    known, plans = dict(values), list[Planned]()
    while True:
        facts = {name: guarded_facts(known[name]) for name in graph.variables}
        job = Job(context, facts, optimises=context.settings.level > 0)
        try:
            graph = stages.specialise(graph, job)
        except AlwaysFails as failure:
            raise failure.error from None
        cut = cut_at_unknowns(graph)
        head = Graph(cut.head.outputs, (), (), cut.head.spans) if cut else graph
        job = job._replace(structures=structures_of(worth_testing(head), known))
        plans += Compilation(head, job, after=stages.specialise).plans()
        if cut is None:
            return plans
        known |= Runtime(Program((Block(head),))).run(known, list(head.outputs))
        graph = cut.tail


def explanation(before: Graph, optimised: Optimised, plan: Plan) -> str:
    sections = {
        "reads": "\n".join(f"{shown_name(name)}: {node.facts}" for name, node in before.variables.items()),
        "before": graph_text(before),
        "rules": "\n".join(f"{rule}{_quoted(span)}" for rule, span in dict.fromkeys(optimised.fired)),
        "after": graph_text(optimised.graph) if optimised.fired else "",
        "once for the whole loop": "\n".join(
            f"{node_text(node)}    # {node.facts}" for node in optimised.hoisted
        ),
        "plan": plan_text(plan),
        "places": _places(plan),
        "saved": _savings(make_plan(before, fuse=False), plan),
    }
    lines = [f"== {_place(before)} =="]
    for title, text in sections.items():
        if text:
            lines += [f"{title}:", *[f"    {line}" for line in text.split("\n")]]
    return "\n".join([*lines, ""])


def nest_explanation(lowered: LoweredNest) -> str:
    """Which sizes a native loop has compiled in, and what it does not run itself."""
    nest, span = lowered.nest, lowered.nest.loop.span
    matrices = [
        f"{shown_name(name)}: {_sizes_text(sizes)} {tag.name.lower()}"
        for name, expected in sorted(nest.top.items())
        for tag, sizes in sorted(expected.items())
        if len(sizes) == 2
    ]
    left = [exit.statement for exit in lowered.layout.exits.values() if exit.is_planned and not exit.hoisted]
    hoisted = [node for each in lowered.hoisted for node in each.code.graph.outputs.values()]
    sections = {
        "matrices": matrices,
        "hoisted": [f"{node_text(node)}    # {node.facts}" for node in hoisted],
        "left to the interpreter": [_place(x.graph) if isinstance(x, Block) else _line(x) for x in left],
    }
    lines = [f"== {span.source.name}, line {span.line}: the loop is one native function =="]
    for title, items in sections.items():
        lines += [f"{title}:"] * bool(items) + [f"    {item}" for item in items]
    return "\n".join([*lines, ""])


def _sizes_text(sizes: tuple[int | None, ...]) -> str:
    return " x ".join(["any" if size is None else str(size) for size in sizes])


def _line(statement: Statement) -> str:
    span: Span = statement.span  # type: ignore[union-attr]
    return f"{span.source.name}, line {span.line}"


def plan_dot(plan: Plan) -> str:
    """The plan in Graphviz's language: a box for each step, and an arrow for each value that it reads."""
    names = value_names(plan)
    lines = ["digraph plan {", '  node [shape=box, fontname="monospace"];', '  edge [fontname="monospace"];']
    makers: dict[Node, str] = {}
    for number, (name, node) in enumerate(plan.graph.variables.items()):
        makers[node] = f"input{number}"
        label = _label([shown_name(name), str(node.facts)], centred=True)
        lines.append(f"  input{number} [shape=ellipse, label={label}];")
    for number, step in enumerate(plan.steps):
        is_fused = isinstance(step, Fused)
        heading = [f"{step.title}, {memory_text(step)}"] if is_fused else []
        style = ', style=filled, fillcolor="#dbeafe"' if is_fused else ""
        lines.append(f"  step{number} [label={_label(heading + step_lines(step, names))}{style}];")
        lines += [
            f"  {makers[node]} -> step{number};" for node in dict.fromkeys(step.inputs) if node in makers
        ]
        makers.update(dict.fromkeys(step.outputs, f"step{number}"))
    return "\n".join([*lines, "}"])


def _label(lines: list[str], centred: bool = False) -> str:
    """A quoted string in which nothing is markup: not a quote, an escape such as `\\N`, or an HTML entity."""
    plain = ["".join(c if c.isprintable() else " " for c in line) for line in lines]
    escaped = [line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in plain]
    return '"' + "".join(line + ("\\n" if centred else "\\l") for line in escaped) + '"'


def _places(plan: Plan) -> str:
    if not place_steps(plan).undecided:
        return ""  # with no need to load the distributed back end
    from matfuse.backends.distributed.forecast import placement_text

    text = placement_text(plan)
    return "" if all(line.endswith(": here") for line in text.splitlines()) else text


def _savings(written: Plan, planned: Plan) -> str:
    if planned.seconds > 0.99 * written.seconds and planned.memory > 0.99 * written.memory:
        return ""
    work = f"work {_duration(written.seconds)} -> {_duration(planned.seconds)}"
    memory = f"memory {format_bytes(written.memory)} -> {format_bytes(planned.memory)}"
    return f"{work}, {memory} (estimated, against one operator at a time)"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def _place(graph: Graph) -> str:
    spans = [span for node in graph.nodes if node.inputs and (span := graph.spans.get(node))]
    outermost = [span.inlined[-1].span if span.inlined else span for span in spans]
    if not outermost:
        return "block"
    source = outermost[0].source
    numbers = [span.line for span in outermost if span.source.name == source.name]
    first, last = min(numbers), max(numbers)
    return f"{source.name}, line {first}" if first == last else f"{source.name}, lines {first} to {last}"


def _quoted(span: Span | None) -> str:
    if span is None:
        return ""
    text = span.source_line.strip()
    shown = text if len(text) <= LONGEST_QUOTED else text[: LONGEST_QUOTED - 3] + "..."
    return f" at {span.source.name}:{span.line}: {shown}"
