"""Running a fused step: prepare its inputs, share the chunks among threads, and collect the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu import pool
from matfuse.backends.cpu.fused import memory
from matfuse.backends.cpu.fused.compiled import kernel_for
from matfuse.backends.cpu.fused.emit import SLOTS
from matfuse.backends.cpu.fused.phases import phases_of
from matfuse.backends.cpu.fused.results import result_for
from matfuse.backends.cpu.fused.scratch import scratch_cells
from matfuse.backends.cpu.fused.tiling import Tiling, choose_tiling
from matfuse.backends.cpu.jit import Target
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import Fused, cost
from matfuse.plan.recipe import Do, Instruction
from matfuse.support import settings
from matfuse.values import Dense, Sparse, Value, as_dense, as_sparse

PREPARATION_SHARE_OF_TIME = 0.02  # what aligning an operand, or keeping more partial products, may cost
SHORTEST_ALIGNED_SCAN = 1e-3  # seconds


class Layout(NamedTuple):
    tiling: Tiling
    scratch: int  # cells for each worker
    sizes: tuple[float, ...]  # the kernel's arguments between its scratch memory and its inputs


class Launcher:
    """It settles all that it can once, since a hot loop calls it every few microseconds."""

    def __init__(self, step: Fused, target: Target, compiled: Callable[[float], None]) -> None:
        self.step, recipe = step, step.lowered.recipe
        self.phases = phases_of(recipe)
        self.function, constant_widths = kernel_for(recipe, step.lowered.widths, target, compiled)
        self.readings = [self._reading(each) for each in recipe if each.do in READINGS]
        self.sparse_positions = [each.detail for each in recipe if each.do is Do.PATTERN]
        outputs = list(zip(self.phases.outputs, step.outputs))
        self.results = [result_for(self.phases, at, node.shape, constant_widths) for at, node in outputs]
        products = cost.bytes_of(node for at, node in outputs if recipe[at].do is Do.ACCUMULATE)
        self.affordable_products = self._affordable(products + 1)
        self.key = object()  # under which a sparse input keeps its layout
        self.dense_layout = None if self.sparse_positions else self._layout([])

    def __call__(self, values: Sequence[Value], reuse: tuple[int, int] | None = None) -> list[Value] | None:
        """The outputs, or None for inputs that no kernel takes. `reuse` pairs an input with an output."""
        layout = self.dense_layout
        if layout is None:
            values = [as_sparse(v) if at in self.sparse_positions else v for at, v in enumerate(values)]
            sparse = [values[position] for position in self.sparse_positions]
            if max(sum(matrix.nnz for matrix in sparse), *sparse[0].shape) >= 2**31:
                return None  # kernels index with 32 bits
            kept = sparse[0].derived if len(sparse) == 1 else {}
            layout = kept.get(self.key) or kept.setdefault(self.key, self._layout(sparse))
        tiling = layout.tiling
        tasks = threads = len(tiling.bounds) - 1
        if tasks > 1:
            threads = min(settings.current().threads, tasks)
            if self.affordable_products < tasks:
                tasks = max(self.affordable_products // threads, 1) * threads

        arguments = [memory.scratch(layout.scratch * threads), *layout.sizes]
        for position, shape, read in self.readings:
            value = values[position]
            assert shape is None or value.shape == shape, "an operator's facts disagree with its result"
            arguments += read(value)
        outputs: list[tuple[Any, ...]] = []
        for position, result in enumerate(self.results):
            if reuse and reuse[1] == position:
                outputs.append((values[reuse[0]],))
            else:
                outputs.append(result.allocate(values, tiling, tasks))
            arguments += outputs[-1]
        self._run(tuple(arguments), tiling, tasks, threads)
        return [result.finish(values, tiling, arrays) for result, arrays in zip(self.results, outputs)]

    def _run(self, arguments: tuple[Any, ...], tiling: Tiling, tasks: int, threads: int) -> None:
        if len(tiling.bounds) == 2 and tiling.bounds[1] <= tiling.rows_per_call:
            self.function(arguments, 0, tiling.bounds[1], 0, 0)
            return

        def task(index: int, worker: int) -> Iterator[None]:
            bounds, chunks = tiling.bounds, len(tiling.bounds) - 1
            for chunk in range(chunks * index // tasks, chunks * (index + 1) // tasks):
                for start in range(bounds[chunk], bounds[chunk + 1], tiling.rows_per_call):
                    stop = min(start + tiling.rows_per_call, bounds[chunk + 1])
                    self.function(arguments, start, stop, index * SLOTS + chunk, worker)
                    yield

        pool.run_tasks(task, tasks, threads)

    def _layout(self, sparse: list[Sparse]) -> Layout:
        lowered = self.step.lowered
        tiling = choose_tiling(self.phases, lowered.widths, self.step.rows, self.step.seconds, sparse)
        scratch = sum(scratch_cells(self.phases, lowered.widths, tiling.tile_rows, tiling.capacity).values())
        sizes = (scratch, tiling.tile_rows, tiling.capacity, *lowered.widths, *lowered.column_offsets)
        return Layout(tiling, scratch, tuple(map(float, sizes)))

    def _reading(self, instruction: Instruction) -> tuple[int, tuple[int, int] | None, Reader]:
        """Which input an instruction reads, the shape that it must have, and what makes it into arguments."""
        do, _, _, detail = instruction
        position, flipped = detail if do is Do.WHOLE else (detail, False)
        facts = self.step.inputs[position].facts
        read = READINGS[do]
        if do is Do.WHOLE:
            is_long = self.step.seconds > SHORTEST_ALIGNED_SCAN and self._affordable(facts.bytes) > 0
            if is_long and min(facts.shape) > 1:
                read = _aligned_transpose if flipped else _aligned
            elif flipped:
                read = _transpose
        return position, facts.shape if facts.is_matrix else None, read

    def _affordable(self, size: float) -> int:
        """How many copies of this many bytes are cheap beside the scan."""
        return int(PREPARATION_SHARE_OF_TIME * self.step.seconds / cost.seconds(2 * size, 0))


Reader = Callable[[Value], tuple[Any, ...]]


def _number(value: Value) -> tuple[float]:
    return (float(value if isinstance(value, (int, float)) else as_dense(value)[0, 0]),)


def _cells(value: Value) -> tuple[Dense]:
    return (np.ascontiguousarray(value if type(value) is np.ndarray else as_dense(value), np.float64),)


def _transpose(value: Value) -> tuple[Dense]:
    return _cells(TRANSPOSE(value))


def _aligned(value: Value) -> tuple[Dense]:
    return (memory.aligned_copy(as_dense(value)),)


def _aligned_transpose(value: Value) -> tuple[Dense]:
    return _aligned(TRANSPOSE(value))


READINGS: dict[Do, Reader] = {
    Do.SCALAR: _number,
    Do.TILE: _cells,
    Do.ROW: _cells,
    Do.WHOLE: _cells,
    Do.PATTERN: lambda matrix: (matrix.indptr, matrix.indices, matrix.data),
}
