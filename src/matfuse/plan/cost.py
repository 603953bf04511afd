"""The one cost model: of rewrites, of fusion, and of whether compiling pays. Only its ratios matter.

An operator gives its work, whose rate depends on how it indexes. Its traffic is its operands and its result.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping

from matfuse.ir import Facts, Node, Operator, Routine
from matfuse.ops.core.contract import Contract
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import View

BYTES_PER_SECOND = 20e9
PRODUCT_OPERATIONS_PER_SECOND = 70e9  # register-blocked, as in BLAS
VECTOR_OPERATIONS_PER_SECOND = 25e9
SCATTERED_OPERATIONS_PER_SECOND = 10e9  # on operands found through an index
SECONDS_PER_NONZERO = 0.5e-9
SECONDS_PER_MERGED_ENTRY = 2.5e-9
SECONDS_PER_STEP = 3e-6
SECONDS_TO_IMPORT_SCIPY = 0.12
CELLS_IN_CACHE = 1 << 15  # the most that a product's small side may have to be met afresh by every tile

# How many times longer than a kernel NumPy and SciPy take: one thread, temporaries, and index arithmetic.
REFERENCE_SLOWDOWN = 3
THIN_BLAS_SLOWDOWN = 1.5  # it copies operands into a layout that only large, square products repay
# A large intermediate gets fresh pages, which the system must first map and clear.
SMALLEST_FRESH_BYTES, FRESH_PER_SECOND = 32 << 20, 3e9


def seconds(bytes_moved: float, operations: float, rate: float = PRODUCT_OPERATIONS_PER_SECOND) -> float:
    return bytes_moved / BYTES_PER_SECOND + operations / rate


def bytes_of(nodes: Iterable[Node]) -> float:
    return sum([node.facts.bytes for node in nodes])


def reading_seconds(facts: Facts) -> float:
    """One pass over a stored value. A loop over non-zeros is slower than their bytes alone would be."""
    return facts.bytes / BYTES_PER_SECOND + (facts.stored * SECONDS_PER_NONZERO if facts.sparse else 0)


def moves_only_work(op: Operator, result: Facts, *inputs: Facts) -> bool:
    """Whether its traffic is just the cells that its `work` counts, as for a window or a view in order."""
    if isinstance(op, View) and not op.reads_part:
        return op.work(result, *inputs) == 0
    return op.reads_part and (isinstance(op, Primitive) or not op.reads_cells)


def arithmetic_seconds(op: Operator, result: Facts, *inputs: Facts) -> float:
    """The time that an operator takes once its operands are in cache."""
    work = op.work(result, *inputs)
    if op.is_cellwise or isinstance(op, Reduce):
        return work / VECTOR_OPERATIONS_PER_SECOND
    if op.is_dense_algebra:
        return work / PRODUCT_OPERATIONS_PER_SECOND
    if not isinstance(op, Contract):
        dense_algebra = work > 16 * max([facts.stored for facts in (result, *inputs)])
        return work / (
            PRODUCT_OPERATIONS_PER_SECOND / 2 if dense_algebra else SCATTERED_OPERATIONS_PER_SECOND / 4
        )
    nonzeros = sum([facts.stored for facts in inputs if facts.sparse])
    if all(facts.sparse for facts in inputs):
        return (work + nonzeros) * 5 * SECONDS_PER_NONZERO
    return work / (SCATTERED_OPERATIONS_PER_SECOND if nonzeros else PRODUCT_OPERATIONS_PER_SECOND)


def computing_seconds(node: Node, cells: float | None = None) -> float:
    """The arithmetic of a node, or of only so many scattered cells of a dense one."""
    whole = arithmetic_seconds(node.op, node.facts, *[source.facts for source in node.inputs])
    if cells is None or cells >= node.facts.cells or node.facts.sparse:
        return whole
    if isinstance(node.op, Contract):  # a dot product for each, unless forming tiles of it is cheaper
        return min(whole, dot_product_seconds(node, cells))
    return whole * cells / node.facts.cells


def dot_product_seconds(product: Node, cells: float) -> float:
    return seconds(0, cells * (2 * product.inputs[0].shape[-1] + 4), SCATTERED_OPERATIONS_PER_SECOND)


def fused_seconds(nodes: Iterable[Node], share: Mapping[Node, float]) -> float:
    """The arithmetic of nodes in one kernel, which computes only the share of a dense node that is read."""
    return sum([computing_seconds(node, share[node] * node.facts.cells) for node in nodes])


def merging_seconds(matrices: Iterable[Node]) -> float:
    """The time to walk through the patterns of sparse matrices side by side."""
    return SECONDS_PER_MERGED_ENTRY * sum([matrix.facts.stored for matrix in matrices])


def operation_seconds(op: Operator, result: Facts, *inputs: Facts) -> float:
    """One operator by itself: read the operands, compute, write the result."""
    if not (result.is_tensor or any(facts.is_tensor for facts in inputs)):
        return SECONDS_PER_STEP / 4
    if moves_only_work(op, result, *inputs):
        return SECONDS_PER_STEP + seconds(2 * result.dtype.itemsize * op.work(result, *inputs), 0)
    moving = result.bytes / BYTES_PER_SECOND + sum(map(reading_seconds, inputs))
    return SECONDS_PER_STEP + moving + arithmetic_seconds(op, result, *inputs)


def node_seconds(node: Node) -> float:
    return 0 if node.is_leaf else operation_seconds(node.op, node.facts, *[n.facts for n in node.inputs])


def reference_seconds(op: Operator, result: Facts, *inputs: Facts) -> float:
    """`operation_seconds` assumes a kernel; this is the time that NumPy and SciPy take."""
    slowdown = 1.0
    if any(facts.sparse for facts in inputs):
        slowdown = REFERENCE_SLOWDOWN if isinstance(op, Contract) else 2 * REFERENCE_SLOWDOWN
    elif op.is_cellwise or isinstance(op, Reduce):
        slowdown = REFERENCE_SLOWDOWN * (4 if isinstance(op, Reduce) else 1)  # compensation takes passes
    elif isinstance(op, Contract) and min(facts.cells for facts in (result, *inputs)) <= CELLS_IN_CACHE:
        is_wide_by_vector = 1 in result.shape and max(inputs, key=lambda facts: facts.cells).shape[1] >= 32
        slowdown = 1 if is_wide_by_vector else THIN_BLAS_SLOWDOWN
    seconds = operation_seconds(op, result, *inputs)
    return (
        seconds
        if seconds < SECONDS_PER_STEP
        else 2 * SECONDS_PER_STEP + (seconds - SECONDS_PER_STEP) * slowdown
    )


def replaced_seconds(routine: Routine, op: Operator, result: Facts, *inputs: Facts) -> float:
    """The time of the reference that a routine would replace."""
    each = routine.nanoseconds(result, *inputs) if callable(routine.nanoseconds) else routine.nanoseconds
    work = max(op.work(result, *inputs), *[facts.stored for facts in inputs])
    imports = routine.spares_scipy and "scipy.sparse" not in sys.modules and any(f.sparse for f in inputs)
    return 1e-9 * each * work + SECONDS_TO_IMPORT_SCIPY * imports


def reference_node_seconds(node: Node) -> float:
    return reference_seconds(node.op, node.facts, *[source.facts for source in node.inputs])


def unfused_seconds(nodes: Collection[Node], outputs: Collection[Node]) -> float:
    """The time that a kernel's nodes take one by one, in NumPy and SciPy."""
    large = [node for node in nodes if node not in outputs and node.facts.bytes > SMALLEST_FRESH_BYTES]
    return sum(map(reference_node_seconds, nodes)) + bytes_of(large) / FRESH_PER_SECOND
