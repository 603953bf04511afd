"""Running a fused step: prepare its inputs, share the chunks among threads, and collect the outputs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu import pool
from matfuse.backends.cpu.fused import memory
from matfuse.backends.cpu.fused.compiled import kernel_for
from matfuse.backends.cpu.fused.results import result_for
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.loops.fused.emit import SLOTS
from matfuse.loops.fused.lowering import Lowered
from matfuse.loops.fused.phases import phases_of
from matfuse.loops.fused.scratch import scratch_cells
from matfuse.loops.fused.tile_program import READS_INPUT, Instruction, Opcode
from matfuse.loops.fused.tiling import Tiling, choose_tiling
from matfuse.loops.ir import Target
from matfuse.ops.core.array_math import typed
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import Fused, cost
from matfuse.support import settings
from matfuse.support.function_text import FunctionText, tuple_text
from matfuse.values import Sparse, as_dense, as_sparse
from matfuse.values.padded import Padded

PREPARATION_SHARE_OF_TIME = 0.02  # what aligning an operand, or keeping more partial products, may cost
SHORTEST_ALIGNED_SCAN = 1e-3  # seconds
LARGEST_UNROLLED = 4 << 20  # bytes of operands and results; beside more, the general launch costs little

ZERO = ctypes.c_int64.from_param(0)


class Layout(NamedTuple):
    tiling: Tiling
    scratch: int  # cells for each worker
    sizes: tuple[float, ...]  # the kernel's arguments between its scratch memory and its inputs


class Launcher:
    """It settles all that it can once, since a hot loop calls it every few microseconds."""

    def __init__(
        self, step: Fused, lowered: Lowered, target: Target, compiled: Callable[[float], None]
    ) -> None:
        self.step, self.lowered, program = step, lowered, lowered.program
        self.phases = phases_of(program)
        self.function, constant_widths = kernel_for(program, lowered.widths, target, compiled)
        self.readings = [self._reading(each) for each in program if each.opcode in READS_INPUT]
        self.sparse_positions = [each.place for each in program if each.opcode is Opcode.PATTERN]
        outputs = list(zip(self.phases.outputs, step.outputs))
        self.results = [result_for(self.phases, at, node.shape, constant_widths) for at, node in outputs]
        products = cost.bytes_of(node for at, node in outputs if program[at].opcode is Opcode.ACCUMULATE)
        self.affordable_products = self._affordable(products + 1)
        self.key = object()  # under which a sparse input keeps its layout
        self.dense_layout = None if self.sparse_positions else self._layout([])
        # Converting ints would be half of ctypes' time, so a call over all rows takes them ready-made.
        self._bare: Any = ctypes.CFUNCTYPE(None, ctypes.py_object)(_address_of(self.function))
        self._all_rows = ctypes.c_int64.from_param(step.rows)

    def __call__(self, values: Sequence[Any], reuse: tuple[int, int] | None = None) -> list[Any] | None:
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
        for position, shape, dtype, read in self.readings:
            value = values[position]
            assert not shape or (value.shape == shape and value.dtype == dtype), (
                "an operator's facts were wrong"
            )
            arguments += read(value)
        outputs: list[tuple[Any, ...]] = []
        for position, result in enumerate(self.results):
            if reuse and reuse[1] == position:
                outputs.append((values[reuse[0]],))
            else:
                outputs.append(result.allocate(values, tiling, tasks))
            arguments += outputs[-1]
        self._run(tuple(arguments), None if _is_one_call(tiling) else tiling, tasks, threads)
        return [result.finish(values, tiling, arrays) for result, arrays in zip(self.results, outputs)]

    def unrolled(self) -> Callable[..., tuple[Any, ...]] | None:
        """For one small chunk of dense inputs: the launch with no loops, which would outlast the kernel."""
        layout, step = self.dense_layout, self.step
        if layout is None or not _is_one_call(layout.tiling) or step.memory > LARGEST_UNROLLED:
            return None
        values = [f"x{at}" for at in range(len(step.inputs))]
        text = FunctionText("launch", ", ".join(values), launcher=self, memory=memory, ndarray=np.ndarray)
        k, add = text.constant, text.lines.append
        scratch = f"memory.scratch({k(layout.scratch)})" if layout.scratch else k(np.empty(0))
        arguments, outputs = [scratch, *map(k, layout.sizes)], []
        for at, shape, dtype, read in self.readings:
            x = values[at]
            if shape:
                add(f"if type({x}) is not ndarray or {x}.shape != {k(shape)} or {x}.dtype is not {k(dtype)}:")
                add(f" return tuple(launcher({tuple_text(values)}))")
            if read is (_cells if shape else _number):  # the usual cases need no call of Python code
                arguments.append(f"{k(np.ascontiguousarray if shape else float)}({x})")
            else:
                arguments.append(f"*{k(read)}({x})")
        for at, result in enumerate(self.results):
            add(f"y{at} = {k(result.allocator(layout.tiling))}()")
            arguments.append(f"y{at}")
            finished = f"{k(result.finish)}((), {k(layout.tiling)}, (y{at},))"
            outputs.append(f"y{at}" if result.is_ready else finished)
        add(f"launcher._run({tuple_text(arguments)}, None, 1, 1)")
        add(f"return {tuple_text(outputs)}")
        return text.function()  # type: ignore[no-any-return]

    def _run(self, arguments: tuple[Any, ...], tiling: Tiling | None, tasks: int, threads: int) -> None:
        """With no `tiling`, one call takes all the rows."""
        if tiling is None:
            self._bare(arguments, ZERO, self._all_rows, ZERO, ZERO)
        else:
            self._share(arguments, tiling, tasks, threads)

    def _share(self, arguments: tuple[Any, ...], tiling: Tiling, tasks: int, threads: int) -> None:
        def task(index: int, worker: int) -> Iterator[None]:
            bounds, chunks = tiling.bounds, len(tiling.bounds) - 1
            for chunk in range(chunks * index // tasks, chunks * (index + 1) // tasks):
                for start in range(bounds[chunk], bounds[chunk + 1], tiling.rows_per_call):
                    stop = min(start + tiling.rows_per_call, bounds[chunk + 1])
                    self.function(arguments, start, stop, index * SLOTS + chunk, worker)
                    yield

        pool.run_tasks(task, tasks, threads)

    def _layout(self, sparse: list[Sparse]) -> Layout:
        lowered = self.lowered
        tiling = choose_tiling(self.phases, lowered.widths, self.step.rows, self.step.seconds, sparse)
        scratch = sum(scratch_cells(self.phases, lowered.widths, tiling.tile_rows, tiling.capacity).values())
        sizes = (scratch, tiling.tile_rows, tiling.capacity, *lowered.widths, *lowered.view_strides)
        return Layout(tiling, scratch, tuple(map(float, sizes)))

    def _reading(self, instruction: Instruction) -> tuple[int, tuple[int, ...], Dtype, Reader]:
        """Which input an instruction reads, the type that it must have, and what makes it into arguments."""
        facts, read = self.step.inputs[instruction.place].facts, READERS[instruction.opcode]
        if instruction.opcode is Opcode.SCALAR and instruction.dtype != FLOAT64:
            read = partial(_typed_number, instruction.dtype)
        elif instruction.opcode is Opcode.WHOLE:
            is_long = self.step.seconds > SHORTEST_ALIGNED_SCAN and self._affordable(facts.bytes) > 0
            if is_long and min(facts.shape) > 1:
                read = _aligned_transpose if instruction.flipped else _aligned
            elif instruction.flipped:
                read = _transpose
        return instruction.place, facts.shape if facts.is_tensor else (), facts.dtype, read

    def _affordable(self, size: float) -> int:
        """How many copies of this many bytes are cheap beside the scan."""
        return int(PREPARATION_SHARE_OF_TIME * self.step.seconds / cost.seconds(2 * size, 0))


def _is_one_call(tiling: Tiling) -> bool:
    return len(tiling.bounds) == 2 and tiling.bounds[1] <= tiling.rows_per_call


def _address_of(function: Any) -> Any:
    return ctypes.cast(function, ctypes.c_void_p).value


Reader = Callable[[Any], tuple[Any, ...]]


def _number(value: Any) -> tuple[float]:
    return (float(value if isinstance(value, (int, float)) else as_dense(value).item()),)


def _typed_number(dtype: Dtype, value: Any) -> tuple[Any]:
    return (np.array([typed(value, dtype)]),) if isinstance(value, (int, float)) else _cells(value)


def _cells(value: Any) -> tuple[Any]:
    return (np.ascontiguousarray(value if type(value) is np.ndarray else as_dense(value)),)


def _strided(value: Any) -> tuple[Any, ...]:
    view = value if type(value) is np.ndarray else as_dense(value)
    view = view if view.flags.aligned else view.copy()  # as a field of a record may not be
    return view, *[stride / view.itemsize for stride in view.strides]


def _padded(value: Any) -> tuple[Any, ...]:
    """Workers may have formed it already."""
    cells, starts = (value.cells, value.starts) if type(value) is Padded else (value, (0,) * len(value.shape))
    bounds = [float(bound) for start, count in zip(starts, cells.shape) for bound in (start, start + count)]
    return *_strided(cells), *bounds


def _transpose(value: Any) -> tuple[Any]:
    return _cells(TRANSPOSE(value))


def _aligned(value: Any) -> tuple[Any]:
    return (memory.aligned_copy(as_dense(value)),)


def _aligned_transpose(value: Any) -> tuple[Any]:
    return _aligned(TRANSPOSE(value))


READERS: dict[Opcode, Reader] = {
    Opcode.SCALAR: _number,
    Opcode.TILE: _cells,
    Opcode.PACK: _strided,
    Opcode.PAD: _padded,
    Opcode.DECODE: lambda matrix: (matrix.column_table,),
    Opcode.ROW: _cells,
    Opcode.WHOLE: _cells,
    Opcode.PATTERN: lambda matrix: (matrix.indptr, matrix.indices, matrix.data),
}
