"""Compressing, unasked, a matrix that thin products keep reading. The compressed copy is kept beside it."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler import encoders, stages
from matfuse.compiler.reuse.history import CURRENT, History
from matfuse.compiler.stages import Compilation, Parts
from matfuse.ir import Builder, Node
from matfuse.ir.facts import FLOAT64
from matfuse.ir.text import shown_name
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.compression.encoding import expected_bytes_per_row
from matfuse.ops.signature import facts_of
from matfuse.plan import Plan, cost
from matfuse.transforms import Firing, Loop, Optimised
from matfuse.transforms.encodings import on_encodings
from matfuse.values import Dense
from matfuse.values.compressed import Compressed

WIDEST_PRODUCT = 8
SECONDS_TO_COMPRESS_A_CELL = 7e-9
SECONDS_FOR_ITS_KERNELS = 0.1
SECONDS_PER_CODE = 0.35e-9  # in a product with one column
CODES_FOR_A_ROW = 4  # what it costs that the product's other side leaves the kernel
LEAST_SAVING = 0.25  # of the dense time


class Reading:
    """How one block reads a matrix."""

    def __init__(self, X: Node, widths: list[float], passes: int, runs_ahead: float) -> None:
        self.X, self.widths, self.runs_ahead = X, widths, runs_ahead
        self.dense_seconds = passes * cost.reading_seconds(X.facts)
        self.price = SECONDS_FOR_ITS_KERNELS + SECONDS_TO_COMPRESS_A_CELL * X.facts.cells

    def saving(self, bytes_per_row: float) -> float:
        codes = self.X.shape[0] * (bytes_per_row + CODES_FOR_A_ROW)
        saved = self.dense_seconds - SECONDS_PER_CODE * codes * sum(map(math.sqrt, self.widths))
        return saved if saved > LEAST_SAVING * self.dense_seconds else 0.0


def _readings(plan: Plan, loop: Loop | None, names: Collection[str]) -> list[Reading]:
    """Of those of the variables that only thin products read."""
    found, readers = [], plan.graph.readers
    for X in map(plan.graph.variables.__getitem__, names):
        flipped = [node for node in readers[X] if node.op is TRANSPOSE]
        products = {*readers[X], *[node for each in flipped for node in readers[each]]}.difference(flipped)
        widths = [_width(node, [X, *flipped]) for node in products]
        if (
            widths
            and max(widths) <= min(WIDEST_PRODUCT, X.shape[1] / 2)
            and {X, *flipped}.isdisjoint(plan.graph.roots)
        ):
            nest = loop.nest() if loop else ()
            runs = max([runs for each, runs in nest if X.name in each.invariant], default=1.0)
            found.append(Reading(X, widths, sum([X in step.inputs for step in plan.steps]), runs))
    return found


def _width(node: Node, sides: list[Node]) -> float:
    """Of the other side of a product."""
    others = [at for at, source in enumerate(node.inputs) if source not in sides]
    if node.op is not MATMUL or len(others) != 1 or node.inputs[others[0]].facts.sparse:
        return math.inf
    is_on_codes = others == [1] or node.inputs[1] is sides[0]
    return node.shape[others[0]] if is_on_codes and node.facts.dtype == FLOAT64 else math.inf


def compressing(compilation: Compilation, plain: Runner, names: Collection[str]) -> Runner:
    """The block's `plain` code, made to turn to copies of those variables if it could gain by any."""
    job = compilation.job
    found = _readings(compilation.after(stages.plan).body, job.loop if job.hoists else None, names)
    return CompressingBlock(compilation, found, plain).run if found else plain


class CompressingBlock:
    def __init__(self, compilation: Compilation, readings: list[Reading], plain: Runner) -> None:
        self.graph, self.job, self.readings = (
            compilation.after(stages.plan).body.graph,
            compilation.job,
            readings,
        )
        self.runners: dict[tuple[Node, ...], Runner] = {(): plain}

    def run(self, variables: Variables) -> None:
        history, copies = CURRENT.get(), {}
        for reading in self.readings:
            if history and (copy := self._copy(history, reading, variables.get(reading.X.name))):
                copies[reading.X] = variables[_name_of_copy(reading.X)] = copy
        if (runner := self.runners.get(tuple(copies))) is None:
            runner = self.runners[tuple(copies)] = self._compile(copies)
        runner(variables)

    def _copy(self, history: History, reading: Reading, X: Any) -> Compressed | None:
        if not encoders.is_local_dense(X):
            return None
        results, key = history.results, history.key(Compressed, history.digest(X))
        copy: Any = results.find(key)
        if copy is None and _repays(history, key, reading, X):
            from matfuse.compiler.compressing import compressed

            history.losses.clear(key)
            history.once_compressed.add(key)
            results.keep(key, copy := compressed(X), reading.price)
        return copy if copy and reading.saving(copy.nbytes / len(X)) else None

    def _compile(self, copies: dict[Node, Compressed]) -> Runner:
        def visit(build: Builder, node: Node, _: tuple[Node, ...]) -> Node | None:
            return build.variable(_name_of_copy(node), node.facts) if node in copies else None

        encoded = {_name_of_copy(X): facts_of(copy) for X, copy in copies.items()}
        graph = on_encodings(self.graph.rebuild(visit), encoded)
        job = self.job._replace(last_uses={*self.job.last_uses, *map(_name_of_copy, copies)})
        compilation = Compilation(Parts(graph), job, after=stages.hoist)
        said = [Firing(f"compress {shown_name(X.name)}, since the loop repays it", None) for X in copies]
        job.context.observer.planned(self.graph, Optimised(graph, said), compilation.after(stages.plan).body)
        return compilation.after(stages.generate).body.function


def _repays(history: History, key: bytes, reading: Reading, X: Dense) -> bool:
    """Whether the time that a copy would have saved, so far and in the runs ahead, exceeds its price.

    If a copy has been dropped before, the next may be too, so the runs ahead no longer count.
    """
    results, each = history.results, reading.dense_seconds
    ahead = 0 if key in history.once_compressed else reading.runs_ahead * each
    if (at_stake := max(history.losses.add(key, each), ahead)) < reading.price:
        return False
    sample_key = history.key(expected_bytes_per_row, key)
    expected: Any = results.find(sample_key)
    if expected is None:
        results.keep(sample_key, expected := expected_bytes_per_row(X), reading.price)
    return at_stake * reading.saving(expected) / each >= reading.price and results.has_room(expected * len(X))


def _name_of_copy(X: Node) -> str:
    return f"%copy:{X.name}"
