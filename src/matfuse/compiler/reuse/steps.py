"""A step that looks for its result among those of the same work on the same values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

from matfuse.backends.reference.codegen import Bound
from matfuse.compiler.observer import Observer
from matfuse.compiler.reuse.history import CURRENT, History
from matfuse.ir import Node
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import BROADCAST
from matfuse.plan import Fused, Step, cost
from matfuse.values import lineage

SECONDS_TO_LOOK = 5e-6  # a step stops looking once its looks in a row, all in vain, have cost it one more run


class Output(NamedTuple):
    """What one result of a step depends on."""

    work: Hashable
    inputs: tuple[int, ...]  # positions among the step's
    seconds: float


class ReusingStep:
    """`bind` gives the function of a fused step that computes only some of the outputs."""

    def __init__(self, step: Step, bind: Callable[[Fused], Callable[..., Any]], observer: Observer) -> None:
        self.step, self.bind, self.observer = step, bind, observer
        self.patience = step.seconds / SECONDS_TO_LOOK
        self.looks_in_vain = 0
        # What is about to be written to, or costs less to make again than to copy, is only named.
        self.is_kept = isinstance(step, Fused) or not (isinstance(step.op, Update) or step.op is BROADCAST)
        self._parts: dict[tuple[int, ...], Callable[..., Any]] = {}

    def wrap(self, bound: Bound) -> Bound:
        in_place = bound.in_place and partial(self._run, bound.in_place, bound.reuses)
        return Bound(partial(self._run, bound.function, None), in_place, bound.reuses, bound.kind)

    def _run(self, function: Callable[..., Any], overwritten: int | None, *values: Any) -> Any:
        history = CURRENT.get()
        if history is None:
            return function(*values)
        if self.looks_in_vain > self.patience:
            history.results.make_room(self._output_bytes)
            return function(*values)
        digests = [history.digest(value, self.step.seconds) for value in values]
        if overwritten is not None:
            lineage.forget(values[overwritten])
        keys = [history.key(each.work, *[digests[at] for at in each.inputs]) for each in self._outputs]
        found = [history.results.find(key) for key in keys]
        missing = tuple([at for at, result in enumerate(found) if result is None])
        if missing:
            history.results.make_room(self._output_bytes)
            for at, result in zip(missing, self._computed(function, missing, values)):
                found[at] = result
                self._note(history, keys[at], result, at)
        if len(missing) < len(keys):
            self.looks_in_vain = 0
            saved = sum([each.seconds for at, each in enumerate(self._outputs) if at not in missing])
            self.observer.reused(self.step.title, min(saved, self.step.seconds))
        return tuple(found) if isinstance(self.step, Fused) else found[0]

    def _note(self, history: History, key: bytes, result: Any, at: int) -> None:
        seconds = self._outputs[at].seconds
        history.name(result, key)
        is_repeated = not self.is_kept or history.results.offer(key, result, seconds, (self, at))
        self.looks_in_vain = 0 if is_repeated else self.looks_in_vain + 1

    def _computed(
        self, function: Callable[..., Any], wanted: tuple[int, ...], values: tuple[Any, ...]
    ) -> Any:
        step = self.step
        if not isinstance(step, Fused):
            return (function(*values),)
        if sum([self._outputs[at].seconds for at in wanted]) > 0.8 * step.seconds:
            results = function(*values)
            return [results[at] for at in wanted]
        if wanted not in self._parts:
            part = _part(step, [step.outputs[at] for at in wanted])
            run, inputs = self.bind(part), [step.reads.index(each) for each in part.reads]
            self._parts[wanted] = lambda *values: run(*[values[at] for at in inputs])
        return self._parts[wanted](*values)

    @cached_property
    def _output_bytes(self) -> float:
        return cost.bytes_of(self.step.outputs)

    @cached_property
    def _outputs(self) -> list[Output]:
        step = self.step
        if not isinstance(step, Fused):
            work = step.op, step.is_strided, step.outputs[0].facts.sparse
            return [Output(work, tuple(range(len(step.inputs))), step.seconds)]
        parts = [_part(step, [node]) for node in step.outputs]
        return [Output(_work(part), tuple(map(step.reads.index, part.reads)), part.seconds) for part in parts]


def _part(step: Fused, outputs: list[Node]) -> Fused:
    """The nodes of the step that these outputs need."""
    needed = set(outputs)
    for node in reversed(step.nodes):
        if node in needed:
            needed.update([operand.node for operand in step.forms[node].operands])
    nodes = tuple([node for node in step.nodes if node in needed])
    return Fused(nodes, tuple(outputs), step.forms, step.share, step.strided)


def _work(step: Fused) -> Hashable:
    """What it computes from its inputs, in whichever block it stands."""
    names: dict[Node, object] = {node: ("input", at) for at, (node, _) in enumerate(step.reads)}
    names |= {node: at for at, node in enumerate(step.nodes)}
    return tuple(
        [
            (node.op, node.facts.sparse, *[(names.get(x, repr(x.value)), flips) for x, _, flips in operands])
            for node in step.nodes
            for operands in [step.forms[node].operands]
        ]
    )
