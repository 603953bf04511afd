"""How much memory a step needs, and how the budget is divided between this process and its workers."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.ir import Builder, Facts, Kind, Node, Operator
from matfuse.ops.core.contract import Contract
from matfuse.ops.definition import Builtin
from matfuse.plan.steps import Fused, Step
from matfuse.support.settings import Settings

DRIVER_SHARE = 1 / 3  # of the budget, once workers run on this machine
LEAST_FOR_A_WORKER = 512 << 20  # its interpreter takes a third of that
BLOCKS_IN_A_WORKER = 16  # a task holds a few, and the rest are cached
LARGEST_BLOCK = 128 << 20
SMALLEST_BLOCK = 64 << 10
LARGEST_SMALL = 1 << 20
BYTES_IN_A_FRAME_CELL = 12


def is_forced(settings: Settings) -> bool:
    """Whether every matrix operator that can goes to the engine, however small."""
    return settings.mode not in ("hybrid", "singlenode")


def uses_encodings(settings: Settings) -> bool:
    """Whether matrices may be compressed or left in parts, and results reused."""
    return settings.level > 0 and not is_forced(settings)


def engine_name(settings: Settings) -> str:
    return "spark" if settings.mode == "spark" or (settings.mode != "dask" and settings.master) else "dask"


def local_workers(settings: Settings) -> int:
    """A worker for each thread, as far as the budget goes."""
    affordable = int(settings.memory * (1 - DRIVER_SHARE) // LEAST_FOR_A_WORKER)
    return min(settings.threads, max(2, affordable))


def worker_memory(settings: Settings) -> int:
    return int(settings.memory * (1 - DRIVER_SHARE) / local_workers(settings))


def block_size(settings: Settings) -> int:
    """The bytes in a partition."""
    affordable = worker_memory(settings) // BLOCKS_IN_A_WORKER
    return settings.block_size or max(SMALLEST_BLOCK, min(LARGEST_BLOCK, affordable))


def small_size(settings: Settings) -> float:
    """The bytes up to which a result is better off in the driver."""
    return min(LARGEST_SMALL, block_size(settings) / 16)


def parts_for(size: float, workers: int, settings: Settings) -> int:
    """How many blocks to cut so many bytes into: the same number for each worker, and never just one."""
    workers = max(2, workers if size > small_size(settings) else min(workers, 4))
    return workers * max(1, -(-int(size) // (block_size(settings) * workers)))


def bytes_of(facts: Facts) -> float:
    """Dense, where the storage is not known."""
    if facts.kind in (Kind.TENSOR, Kind.FACTORS):
        return facts.bytes
    if facts.kind is Kind.FRAME:
        return BYTES_IN_A_FRAME_CELL * facts.cells
    return sum(map(bytes_of, facts.parts))


def is_streaming(op: Operator) -> bool:
    """Whether it needs no room beside its dense operands and its result."""
    return op.is_cellwise or isinstance(op, Contract) or op.cannot_grow


def operation_memory(
    op: Operator, result: Facts, inputs: Sequence[Facts], held: float | None = None
) -> float:
    """Operands, result and working memory. `held` is what the operands take, if some are the same value."""
    sizes = [bytes_of(facts) for facts in inputs]
    largest = max(sizes, default=0.0)
    made = largest if result.is_tensor and not result.is_sized else bytes_of(result)
    if is_streaming(op):
        # Sparse references work on arrays of positions.
        working = sum([facts.bytes for facts in inputs if facts.sparse and op.working_copies])
    else:
        parameters = op.each_parameter() if isinstance(op, Builtin) else ()
        densified = [
            f.dtype.itemsize * f.cells for p, f in zip(parameters, inputs) if f.sparse and p.densifies
        ]
        working = sum(densified) + op.working_copies * max([largest, *densified])
    return (sum(sizes) if held is None else held) + made + working


def fits_nowhere(node: Node, settings: Settings) -> bool:
    """Whether it would break the budget here, and has no way to run on partitions."""
    op = node.op
    if settings.mode == "singlenode" or op.distributed or op.is_cellwise or not op.reads_cells:
        return False
    if node.facts.is_opaque or node.index_maps:
        return False
    held = sum([bytes_of(source.facts) for source in set(node.inputs)])
    needs = operation_memory(op, node.facts, [source.facts for source in node.inputs], held)
    return needs > settings.memory and op.expand(Builder(), *node.inputs) is None


def step_memory(step: Step) -> float:
    """What a step needs by the facts that it was planned with. A kernel's tiles are too small to count."""
    if isinstance(step, Fused):
        return step.memory
    held = sum([bytes_of(node.facts) for node in set(step.inputs)])
    return operation_memory(step.op, step.outputs[0].facts, [node.facts for node in step.inputs], held)
