"""The stages that turn one block into a Python function. Each maps one printable form to the next."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

from matfuse import transforms
from matfuse.backends.reference import codegen
from matfuse.backends.reference.codegen import Generated
from matfuse.backends.reference.variables import Runner
from matfuse.compiler.binding import Binder, BoundPlan, bound_text
from matfuse.compiler.context import Context
from matfuse.compiler.remote import PlacedPlan, place_steps, placed_text
from matfuse.compiler.specialise import is_cheaper_to_recompute
from matfuse.compiler.specialise import specialise as specialise_to
from matfuse.compiler.structures import Structures
from matfuse.ir import Facts, Graph
from matfuse.ir.text import graph_text
from matfuse.ops.library.guards import Daring
from matfuse.plan import Plan, make_plan
from matfuse.plan.text import plan_text
from matfuse.transforms import Firing, Loop, Optimised

Form = TypeVar("Form")
Next = TypeVar("Next")


class Job(NamedTuple):
    """What the stages are told about a block."""

    context: Context
    facts: Mapping[str, Facts]  # of the variables that it reads
    last_uses: Collection[str] = ()  # the variables that are dead after it
    loop: Loop | None = None  # the innermost loop around it
    optimises: bool = True  # if not, nothing is rewritten, hoisted or fused
    hoists: bool = True
    structures: Structures = MappingProxyType({})  # that its variables have now
    daring: Daring = Daring.BOLD


class Parts(Generic[Form]):
    """A block's own work, and the work hoisted out of it."""

    def __init__(self, body: Form, preheaders: Mapping[int, Form] | None = None) -> None:
        self.body = body
        self.preheaders = preheaders or {}  # by how many loops each has left, the outermost first

    def map(self, change: Callable[[Form], Next]) -> Parts[Next]:
        return Parts(change(self.body), {depth: change(each) for depth, each in self.preheaders.items()})


def specialise(graph: Graph, job: Job) -> Graph:
    """Infer and check every size, fold constants, and expand builtins into primitives."""
    return specialise_to(graph, job.facts)


def rewrite(graph: Graph, job: Job) -> Optimised:
    """Apply the algebraic rules, and choose the loop-invariant values that are worth keeping."""
    if not job.optimises:
        return Optimised(graph, [])
    encoded = {name: facts for name, facts in job.facts.items() if facts.encoding}
    return transforms.optimise_block(
        graph, job.loop if job.hoists else None, job.structures, job.daring, encoded
    )


def hoist(rewritten: Optimised, job: Job) -> Parts[Graph]:
    """Move the chosen values to preheaders, which assign them to temporaries."""
    if not (job.loop and rewritten.hoisted):
        return Parts(rewritten.graph)
    from matfuse.transforms.hoisting import separate

    return Parts(*separate(rewritten.graph, rewritten.hoisted, job.loop, is_cheaper_to_recompute))


def plan(graphs: Parts[Graph], job: Job) -> Parts[Plan]:
    """Group the nodes into steps, each one operator or a fusion group."""
    return graphs.map(lambda graph: make_plan(graph, job.optimises))


def place(plans: Parts[Plan], job: Job) -> Parts[PlacedPlan]:
    """Find the steps that may have to run on workers."""
    preheaders, remote = {}, set[str]()
    for depth, preheader in plans.preheaders.items():
        preheaders[depth] = placed = place_steps(preheader, remote)
        remote |= placed.remote_outputs
    return Parts(place_steps(plans.body, remote), preheaders)


def bind(placed: Parts[PlacedPlan], job: Job) -> Parts[BoundPlan]:
    """Lower each fusion group to a tile program, and choose each step's function and reused buffer."""
    long_way = partial(_long_way, job.context)
    body = Binder(job.context, job.loop, long_way).bind(placed.body, job.last_uses)
    around = [loop.outer for loop, _ in job.loop.nest()] if job.loop else []
    read = read_by_steps(placed)
    preheaders = {
        depth: Binder(job.context, around[depth - 1], long_way).bind(preheader, (), read)
        for depth, preheader in placed.preheaders.items()
    }
    return Parts(body, preheaders)


def read_by_steps(placed: Parts[PlacedPlan]) -> set[str]:
    """The variables that are not just handed on."""
    plans = [each.plan for each in (placed.body, *placed.preheaders.values())]
    handed_on = [node for each in plans[1:] for node in each.graph.outputs.values()]  # under another name
    return {
        node.name
        for node in (*handed_on, *[x for each in plans for x in each.last_reader])
        if node.is_variable
    }


def generate(bound: Parts[BoundPlan], job: Job) -> Parts[Generated]:
    """Write and compile a Python function that calls the steps in turn."""
    return bound.map(lambda part: codegen.generate(*part))


def _rewritten_text(rewritten: Optimised) -> str:
    rules = dict.fromkeys(f"# by {firing.rule}" for firing in rewritten.fired)
    return "\n".join([*rules, graph_text(rewritten.graph)])


def _each_part(text: Callable[[Form], str]) -> Callable[[Parts[Form]], str]:
    def parts_text(parts: Parts[Form]) -> str:
        lines = []
        for depth, preheader in parts.preheaders.items():
            lines += [
                f"# once for the whole {'loop' if depth == 1 else f'nest of {depth} loops'}",
                text(preheader),
            ]
        return "\n".join([*lines, *["# each time"] * bool(lines), text(parts.body)])

    return parts_text


Stage = Callable[[Any, Job], Form]

# In order, each with the printer of its result.
STAGES: dict[Stage[Any], Callable[[Any], str]] = {
    specialise: graph_text,
    rewrite: _rewritten_text,
    hoist: _each_part(graph_text),
    plan: _each_part(plan_text),
    place: _each_part(placed_text),
    bind: _each_part(bound_text),
    generate: _each_part(Generated.text),
}
_ORDER = list(STAGES)


class Planned(NamedTuple):
    """A plan and where it came from, as `-explain` shows it."""

    written: Graph
    rewritten: Optimised
    plan: Plan


class Compilation:
    """One block on its way through the stages. A stage runs when its result is first asked for.

    `form` is the block as translated or, with `after`, the result of that stage. Every size must be known
    once the block is specialised; `blocks.py` first cuts a block in which some depend on data.
    """

    def __init__(self, form: object, job: Job, after: Stage[Any] | None = None) -> None:
        self.job = job
        self._first = _ORDER.index(after) if after else -1
        self._forms: list[Any] = [form]

    def after(self, stage: Stage[Form]) -> Form:
        forms, wanted = self._forms, _ORDER.index(stage)
        assert wanted >= self._first, "the compilation began after that stage"
        for pending in _ORDER[self._first + len(forms) : wanted + 1]:
            forms.append(pending(forms[-1], self.job))
        form: Form = forms[wanted - self._first]
        return form

    def printed(self) -> dict[str, str]:
        """The form after each stage, by the stage's name."""
        return {stage.__name__: STAGES[stage](self.after(stage)) for stage in _ORDER[max(self._first, 0) :]}

    def plans(self) -> Iterator[Planned]:
        """Those of the hoisted work, if there is any, and then the block's own."""
        plans = self.after(plan)
        for depth, hoisted in self.after(hoist).preheaders.items():
            yield Planned(hoisted, Optimised(hoisted, []), plans.preheaders[depth])
        yield Planned(self.after(specialise), self.after(rewrite), plans.body)


def _long_way(context: Context, graph: Graph, facts: Mapping[str, Facts], daring: Daring) -> Runner:
    compilation = Compilation(graph, Job(context, facts, daring=daring))
    for planned in compilation.plans():
        said = [
            Firing("go the long way, since a check of accuracy has failed", None),
            *planned.rewritten.fired,
        ]
        context.observer.planned(*planned._replace(rewritten=planned.rewritten._replace(fired=said)))
    return compilation.after(generate).body.function
