"""A trace as a block of the tensor IR: whether that pays, and running it."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from matfuse.backends.cpu.blas import blas_budget
from matfuse.compiler import stages
from matfuse.compiler.blocks import BlockRunner, LoopScope
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.structures import structures_of, worth_testing
from matfuse.frontends.numpy.nodes import Recorded, flatten, in_order, scalar_of, unordered
from matfuse.fusing.algebra.arrays import Input
from matfuse.fusing.algebra.checks import only_solved
from matfuse.fusing.algebra.results import Output
from matfuse.fusing.algebra.tracing import Trace
from matfuse.fusing.mode import Mode
from matfuse.fusing.report import Report
from matfuse.ir import Builder, Facts, Graph
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.contract import Contract
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import SUM
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import Fused, Plan, cost, make_plan, placement
from matfuse.support import settings
from matfuse.support.errors import Error, Span
from matfuse.support.warning_filters import loud_action
from matfuse.transforms import Optimised
from matfuse.values import Sparse, as_dense, as_sparse

LEAST_SAVED, MOST_LEFT = 2e-4, 0.7  # seconds a run; and the share of the time as written
LARGE = 1 << 17  # cells, from which one more pass over a result is worth avoiding
NAME = attrgetter("name")


class Spoilt(Exception):
    """A run whose answer may not be NumPy's."""


class Rewrites(Observer):
    """What `explain` tells of a region."""

    plans_everything = True

    def __init__(self) -> None:
        self.rules: set[tuple[str, Span | None]] = set()
        self.seconds: defaultdict[Span | None, float] = defaultdict(float)

    def planned(self, before: Graph, optimised: Optimised, plan: Plan) -> None:
        self.rules.update([(firing.rule, firing.span) for firing in optimised.fired])
        for step in plan.steps:
            self.seconds[plan.graph.spans.get(step.outputs[0])] += step.seconds


class Region:
    """It refers to none of the values that it was traced with."""

    def __init__(self, trace: Trace, mode: Mode) -> None:
        self.end, self.reads, self.assigned, self.lines = trace.end, trace.reads, trace.assigned, trace.lines
        self.mode, self.settings = mode, replace(mode.settings(), mode="singlenode")
        arrays, results = trace.arrays, [node for node, _ in trace.outputs]
        self.has_large_system, self.uses_scipy = arrays.has_large_system, arrays.uses_scipy
        self.awaits_gradient = arrays.awaits_gradient  # it ends at one that has not been traced yet
        self.outputs = {f"result {at}": output for at, (_, output) in enumerate(trace.outputs)}
        nodes = in_order(arrays.results)
        self.working = {node.span for node in nodes if node.inputs}  # the lines that work on arrays
        foreign = arrays.doubts.foreign
        self.as_written = _algebra_seconds([node for node in nodes if node not in foreign], arrays.sparse)
        self.is_wanted = self.has_large_system or (bool(foreign) and mode.level() >= 3)
        self.is_promising = (
            self.is_wanted or self.as_written + sum(map(cost.node_seconds, foreign)) > LEAST_SAVED
        )
        self.plan: RegionPlan | None = None
        self.inputs: dict[str, Input] = {}
        if not self.is_promising:
            return
        roots, checks = dict(zip(self.outputs, results)), arrays.doubts.checks(results, arrays.results)
        # SciPy refuses an infinite matrix, even where NumPy finds a finite solution.
        solved = {} if self.uses_scipy else only_solved(in_order([*results, *checks]))
        checks += [node for solutions in solved.values() for node in solutions]
        everything = roots | {f"check {at}": node for at, node in enumerate(checks)}
        self.graph = Graph.of(flatten(everything, NAME))
        leaves = [leaf for leaf in arrays.inputs if leaf.name in self.graph.variables]
        self.inputs = {leaf.name: arrays.inputs[leaf] for leaf in leaves}
        self.facts = {leaf.name: leaf.facts for leaf in leaves}
        # What must be finite. A large result of doubles that is not in doubt can only have overflowed.
        self.tested_inputs = {leaf.name: leaf.facts for leaf in leaves if leaf not in solved}
        self.tested_results = {
            name: node.facts
            for name, node in everything.items()
            if name not in roots or node in arrays.doubts.doubtful or not _is_large(node.facts)
        }
        with settings.use(self.settings):
            job = stages.Job(self.context(Observer()), self.facts)
            written = make_plan(stages.specialise(Graph.of(flatten(roots, NAME)), job))
        self.as_written = max(self.as_written, written.seconds)
        if foreign and (chosen := mode.settings()).mode != "singlenode":  # by itself, it may go to workers
            is_large = written.memory > placement.DRIVER_SHARE * chosen.memory
            self.is_promising = not (is_large or placement.is_forced(chosen))

    def context(self, observer: Observer) -> Context:
        return Context(self.settings, observer, self.mode.ledger)

    def is_repaid_by(self, saving: float) -> bool:
        """A large system may have a structure that only a run finds."""
        return self.is_wanted or saving > max(LEAST_SAVED, (1 - MOST_LEFT) * self.as_written)

    def is_hindered(self) -> bool:
        """SciPy warns of an ill-conditioned system, and the IR does not."""
        is_heeded = self.uses_scipy and loud_action(sys.modules["scipy.linalg"].LinAlgWarning)
        return bool(self.mode.obstacle() or (is_heeded and not (self.mode.is_strict or self.mode.report)))


class RegionPlan:
    """For `runs` runs, in which the inputs named `invariant` stay the same. None stands for no loop."""

    def __init__(
        self, region: Region, invariant: frozenset[str] | None, runs: float, values: list[Any]
    ) -> None:
        self.region, self.invariant, self.rewrites = region, invariant, Rewrites()
        self.loop = LoopScope(set(region.inputs) - (invariant or set()))
        self.loop.trips, self.loop.is_timed = runs, invariant is None
        job = stages.Job(
            region.context(Observer()),
            region.facts,
            loop=self.loop.known_to(region.graph),
            hoists=invariant is not None,
        )
        with settings.use(region.settings):
            graph = stages.specialise(region.graph, job)
            squares = {name: _cells(values, region.inputs[name]) for name in worth_testing(graph)}
            job = job._replace(structures=structures_of(squares, squares))
            plans = stages.Compilation(graph, job, after=stages.specialise).after(stages.plan)
        # An input that a kernel reads in any case is added up there, which saves a pass over it.
        kernels = [step for step in plans.body.steps if isinstance(step, Fused)]
        scanned = {
            node.name for step in kernels for node, tiled in step.reads if tiled and _is_large(node.facts)
        }
        scanned &= region.tested_inputs.keys() & self.loop.assigned
        self._tested_inputs = region.tested_inputs.keys() - scanned
        self._tested_results = [*region.tested_results, *[f"sum of {name}" for name in scanned]]
        tested = [region.tested_inputs[name] for name in self._tested_inputs & self.loop.assigned]
        tested += region.tested_results.values()
        seconds = plans.body.seconds + sum(plan.seconds for plan in plans.preheaders.values()) / runs
        self.saving = region.as_written - seconds - sum(map(cost.reading_seconds, tested))
        self.pays = region.is_repaid_by(self.saving)
        graph = _with_sums(region.graph, sorted(scanned))
        self._block = BlockRunner(region.context(self.rewrites), graph, frozenset(), self.loop)

    def run(self, values: list[Any], variables: dict[str, Any]) -> bool:
        """Fills the slots of the results. `variables` keeps what is invariant. False if Python must do it."""
        region = self.region
        try:
            with (
                settings.use(region.settings),
                blas_budget(region.settings.threads),
                np.errstate(all="ignore"),
            ):
                for name, given in region.inputs.items():
                    if name not in variables:
                        held = _held(values, given)
                        variables[name] = _finite(held) if name in self._tested_inputs else held
                taken = [variables[name] for name in region.inputs]
                self._block.run(variables)
                taken += [variables[name] for name in self.loop.hoisted if name in variables]
                for name in self._tested_results:
                    _finite(variables[name])
                for name, output in region.outputs.items():
                    values[output.slot] = _given_back(variables[name], output, values, taken)
        except (Spoilt, Error, ArithmeticError, ValueError, MemoryError):
            variables.clear()
            return False
        for name in variables.keys() - self.loop.hoisted - (self.invariant or set()):
            del variables[name]
        return True

    def tell(self, report: Report, seconds: float) -> None:
        """A run's time is shared among its lines as the plan's is."""
        lines, weights = self.region.lines, self.rewrites.seconds
        total, dearest = sum(weights[span] for span in lines), max(lines, key=weights.__getitem__)
        for span, source in lines.items():
            rules = {rule for rule, at in self.rewrites.rules if span == (at if at in lines else dearest)}
            share = weights[span] / total if total else 0
            report.add_algebra(
                source, span.line, rules if span in self.region.working else None, share * seconds
            )


def _with_sums(graph: Graph, names: list[str]) -> Graph:
    build = Builder()
    new = build.copy(graph, lambda *_: None)
    sums = {f"sum of {name}": build.add(SUM, new[graph.variables[name]]) for name in names}
    return build.finish({name: new[node] for name, node in graph.outputs.items()} | sums)


def _algebra_seconds(nodes: list[Recorded], sparse: set[Recorded]) -> float:
    """Of the products and solvers as NumPy does them: in full, and dense unless SciPy holds them sparse."""

    def facts(node: Recorded) -> Facts:
        is_dense = node.facts.is_tensor and unordered(node) not in sparse
        return Facts.tensor(node.facts.sizes, node.facts.dtype) if is_dense else node.facts

    total = 0.0
    for node in nodes:
        is_primitive = node.is_leaf or node.op.is_cellwise or isinstance(node.op, Primitive)
        if isinstance(node.op, Contract) or not is_primitive:
            a, b = node.inputs[0], node.inputs[-1]
            is_gram = any(x.op is TRANSPOSE and x.inputs[0] is y for x, y in ((a, b), (b, a)))
            total += cost.operation_seconds(node.op, facts(node), *map(facts, node.inputs)) / (1 + is_gram)
    return total


def _is_large(facts: Facts) -> bool:
    return facts.dtype == FLOAT64 and facts.cells >= LARGE


def _finite(value: Any) -> Any:
    """`einsum` adds twice as fast as `sum`. A product in BLAS would leave threads spinning on our cores."""
    total = value.data if isinstance(value, Sparse) else value
    if type(total) is np.ndarray:
        total = np.einsum(total, [*range(total.ndim)], []) if total.dtype.kind == "f" else 0
    if not math.isfinite(total):
        raise Spoilt
    return value


def _cells(values: list[Any], given: Input) -> Any:
    return values[given.slot].transpose(given.order).reshape(given.facts.sizes)


def _held(values: list[Any], given: Input) -> Any:
    """As the runtime holds it. It is a new object each time, since that remembers matrices by identity."""
    value, facts = values[given.slot], given.facts
    if facts.sparse:
        matrix = Sparse.from_scipy(value.T if given.order[0] else value, facts.dtype)
        if matrix.nnz != value.nnz:  # SciPy computes with a stored zero, and the IR would not
            raise Spoilt
        return matrix
    if facts.is_scalar:
        return scalar_of(value, facts.dtype)
    cells = _cells(values, given)
    # Kernels take True to be the byte 1, and Pillow's is 255.
    return cells.view(np.uint8) != 0 if facts.dtype == bool else cells


def _given_back(value: Any, output: Output, values: list[Any], taken: list[Any]) -> Any:
    """On memory that is none of those `taken`, which it then joins."""
    if not output.shape:
        return output.kind(value)
    if output.pattern is not None:
        matrix, source = as_sparse(value), values[output.pattern]
        if not (
            np.array_equal(matrix.indptr, source.indptr) and np.array_equal(matrix.indices, source.indices)
        ):
            raise Spoilt
        return output.kind(
            type(source)((matrix.data, source.indices, source.indptr), source.shape, copy=True)
        )
    array = as_dense(value)
    others = [each.data if isinstance(each, Sparse) else each for each in taken]
    is_shared = any(type(each) is np.ndarray and np.may_share_memory(array, each) for each in others)
    if is_shared or not (array.flags.c_contiguous and array.flags.writeable):
        array = array.copy()
    taken.append(array)
    if array.shape != output.shape:  # NumPy's vector owns its memory, as `resize` demands
        array = array.reshape(output.shape)
        array = array.copy() if array.size < LARGE else array
    if output.gaps:
        room, cells = np.empty(output.gaps[0] * len(array), array.dtype), array
        array = np.ndarray(cells.shape, cells.dtype, room, 0, [gap * cells.itemsize for gap in output.gaps])
        array[...] = cells
    if sorted(output.order) != [*output.order]:
        array = array.transpose(np.argsort(output.order))
    array.flags.writeable = output.is_writeable
    return array
