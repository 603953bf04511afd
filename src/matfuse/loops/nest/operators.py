"""The operators that a nest can hold, each with the checks on sizes that its facts had to leave open."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce

from matfuse.ir import Builder, Facts, Kind, Node, Operator
from matfuse.ir.facts import FLOAT64
from matfuse.ir.graph import reachable
from matfuse.loops.extremes import last_extreme
from matfuse.loops.fused.tiles import is_one
from matfuse.loops.ir import F64
from matfuse.loops.nest import linalg, scalars, scans, sparse, tables
from matfuse.loops.nest.block import Values, schedule
from matfuse.loops.nest.builders import BlockBuilder
from matfuse.loops.nest.checks import Number, Tagged, Typed, Unsupported, is_same, known
from matfuse.loops.nest.program import TAG_OF_TYPE, TYPE_OF_TAG, Code, Tag, Types
from matfuse.loops.nest.tensors import Affine, Formula, Pair, Reader, Tensor
from matfuse.loops.values import Size, Value
from matfuse.ops.calls import Choice
from matfuse.ops.core import basics
from matfuse.ops.core.arithmetic import ADD, EQUAL, MULTIPLY, SUBTRACT
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import UFUNCS, Reduce
from matfuse.ops.core.reshape import Reshape
from matfuse.ops.core.scan import Scan
from matfuse.ops.core.update import UPDATE
from matfuse.ops.core.view import COMPACT, TRANSPOSE, Broadcast, Slice
from matfuse.ops.library.bounds import Range
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.library.extremes import ROW_INDEX_MAX, ROW_INDEX_MIN
from matfuse.ops.library.grouping import TABLE
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.ops.library.sequences import SEQ
from matfuse.ops.signature import is_double_matrix

LONGEST_SIDE = 2**31
NANOSECONDS_PER_COMPARISON = 0.25

Lowering = Callable[[Values, Node], Number | Tensor]


def lower_block(
    b: BlockBuilder, code: Code, inputs: Types, last_uses: Collection[str], then: Callable[[], None]
) -> None:
    """`then` writes what follows a success, which must leave the code that this writes."""
    v = Values(b, code, inputs, last_uses)
    with v.undoing:
        for node in schedule(code.graph):
            if node.is_variable:
                v.end(node, v.read(node))
            elif not node.is_literal:
                if not (lowering := lowering_of(node)):
                    raise Unsupported
                b.step = f"{node.op.name}, in a native loop", code.graph.spans.get(node)
                v.begin(node)
                v.end(node, lowering(v, node))
        v.commit()
        then()


def is_native(facts: Facts) -> bool:
    """Whether native code can hold such a value."""
    is_number = facts.is_scalar and facts.dtype == FLOAT64 and facts.scalar_type in (*TAG_OF_TYPE, None)
    return is_number or is_double_matrix(facts)


def is_foreign(node: Node) -> bool:
    return not (node.is_leaf or lowering_of(node))


def lowering_of(node: Node) -> Lowering | None:
    op, given = node.op, [source.facts for source in node.inputs if source.facts.kind is not Kind.NOTHING]
    if isinstance(op, Choice) or op in scalars.CONVERSIONS or isinstance(op, Cellwise):
        if not all(map(is_native, given)):
            return None
        if node.facts.is_tensor:
            return _map if isinstance(op, Cellwise) and scalars.takes(op) and is_native(node.facts) else None
        are_numbers = not any(facts.is_tensor for facts in given)
        is_pure_choice = isinstance(op, Choice) and are_numbers and not op.has_effect(*given)
        return _on_numbers if is_pure_choice or (scalars.takes(op) and node.facts.dtype == FLOAT64) else None
    if not all(map(is_native, (node.facts, *given))) or (isinstance(op, Scan) and op.fold not in UFUNCS):
        return None
    if (op is TABLE and len(given) < 5) or (
        op is SEQ and [facts.scalar_type for facts in given] != [int, int]
    ):
        return None
    return LOWERINGS.get(op) or LOWERINGS.get(type(op))


# Numbers


def _on_numbers(v: Values, node: Node) -> Number:
    return _apply(v, node.op, node.inputs)


def _apply(v: Values, op: Operator, inputs: Sequence[Node]) -> Number:
    varying = [node for node in inputs if not node.is_literal]

    def on_types(*typed: Typed) -> Number:
        """The operator says what it becomes for these types, as when a block is specialised."""
        build = Builder()
        operands = {
            node: build.variable(str(at), Facts.scalar(TYPE_OF_TAG[each.tag]))
            for at, (node, each) in enumerate(zip(varying, typed))
        }
        v.numbers.update({operands[node]: each for node, each in zip(varying, typed)})
        sources = [operands.get(node) or build.literal(node.value) for node in inputs]
        build.add(op, *sources)
        if build.failures:
            raise Unsupported
        if expanded := op.expand(build, *sources):
            for node in reachable([expanded]):
                if not node.is_leaf:
                    v.numbers[node] = _apply(v, node.op, node.inputs)
            return v.number(expanded)
        return scalars.apply(v.b, op, *map(v.number, sources))  # type: ignore[arg-type]

    return v.b.by_type([v.number(node) for node in varying], on_types)


def _int(v: Values, size: Size) -> Number:
    return Typed(Tag.INT, v.k.constant(size))


def _range(v: Values, node: Node) -> Number:
    """The start checks the bounds, and a block never drops it."""
    assert isinstance(node.op, Range)
    low, high, size = map(v.index, node.inputs)
    if not node.op.checks_bounds:
        return _int(v, high - low + 1)
    start = low - 1
    if node.inputs[0] is node.inputs[1] and start.number is None:
        v.b.require(start.to("u64") < size.to("u64"))
    else:
        for holds in (low >= 1, low <= high, high <= size):
            v.b.require(holds)
    return _int(v, start)


# Maps


def _map(v: Values, node: Node) -> Tensor:
    op, b = node.op, v.b
    assert isinstance(op, Cellwise)
    for number in [v.numbers.get(source) for source in node.inputs]:
        if isinstance(number, Tagged) and Tag.BOOL in number.tags:
            b.require(number.tag != Tag.BOOL)  # which some operators refuse beside a matrix
    operands = [v.tensor(source) for source in node.inputs]
    rows, cols = [
        reduce(b.equal, [X.sizes[axis] for X in operands if not is_one(X.sizes[axis])] or [1])
        for axis in (0, 1)
    ]
    sizes = rows, cols
    is_full = [all(is_one(a) == is_one(size) for a, size in zip(X.sizes, sizes)) for X in operands]
    absorbing = tuple([at for at in op.absorbs if node.inputs[at].facts.sparse])
    patterned = [at for at, X in enumerate(operands) if X.pattern and is_full[at]]
    carrier = next((operands[at] for at in patterned if at in op.absorbs), None)
    if patterned and not carrier:
        first = operands[patterned[0]]
        if node.facts.sparse and all(X.is_single or _share_pattern(X, first) for X in operands):
            zero = v.k.constant(0.0, F64)
            elsewhere = Formula(op, tuple([zero if X.pattern else X.cells for X in operands]))
            b.require(Reader(v.k, 0, 0)[elsewhere] == 0)
            carrier = first
        elif all(is_full) and (op, patterned) in ((ADD, [0]), (ADD, [1]), (SUBTRACT, [1])):
            return _add_entries(v, node, patterned[0])
    cells = {
        source: X.cells if carrier and _share_pattern(X, carrier) else v.repeated(v.dense(source), sizes)
        for source, X in dict(zip(node.inputs, operands)).items()
    }
    formula = Formula(op, tuple([cells[source] for source in node.inputs]), absorbing)
    return Tensor(sizes, formula, carrier.pattern, carrier.is_flipped) if carrier else Tensor(sizes, formula)


def _share_pattern(X: Tensor, Y: Tensor) -> bool:
    return X.pattern is Y.pattern and X.is_flipped == Y.is_flipped


def _add_entries(v: Values, node: Node, position: int) -> Tensor:
    """A dense matrix plus or minus a sparse one."""
    assert isinstance(node.op, Cellwise)
    terms = v.tensor(node.inputs[position])
    result = v.overwritable(node, node.inputs[1 - position])
    terms = v.apart_from(result, terms)
    with v.writing(result), sparse.each_entry(v.b, terms) as cell:
        cell[result.place] = cell[Formula(node.op, (result.cells, terms.cells))]
    return result


# Views


def _window(v: Values, X: Tensor, window: Sequence[Node]) -> tuple[Pair, Pair]:
    """Its starts and its sizes."""
    (top, rows), (left, cols) = [
        (0, size) if count.facts.kind is Kind.NOTHING else (v.size(start), v.size(count))
        for size, start, count in zip(X.sizes, window[::2], window[1::2])
    ]
    return (top, left), (rows, cols)


def _slice(v: Values, node: Node) -> Tensor:
    assert isinstance(node.op, Slice)
    source, *window = node.inputs
    X, steps = v.tensor(source), node.op.steps
    starts, sizes = _window(v, X, window)
    if steps != (1, 1):  # other steps would be strides that BLAS does not take
        return v.copy(v.dense(source).window(starts, sizes, steps), v.key(node))
    if not X.pattern or X.cells is not X.pattern or X.is_flipped:
        return v.dense(source).window(starts, sizes)
    rows = sparse.some_rows(v.b, X.pattern, starts[0], sizes[0])
    if window[3].facts.kind is Kind.NOTHING:
        return sparse.as_tensor(rows)
    return sparse.window(v.b, rows, starts[1], sizes[1], v.key(node))


def _new_sizes(v: Values, rows: Size, cols: Size) -> Pair:
    for size in (rows, cols):
        v.b.require(size >= 0)
        v.b.require(size < LONGEST_SIDE)
    return rows, cols


def _broadcast(v: Values, node: Node) -> Tensor:
    source, rows, cols = node.inputs
    X, sizes = v.dense(source), _new_sizes(v, v.size(rows), v.size(cols))
    for mine, size in zip(X.sizes, sizes):
        if not is_one(mine):
            v.b.equal(mine, size)
    return Tensor(X.sizes, v.repeated(X, sizes)).resized(sizes)


def _reshape(v: Values, node: Node) -> Tensor:
    source, rows, cols = node.inputs
    X = v.dense(source)
    sizes = _new_sizes(v, X.sizes[0] if rows.facts.kind is Kind.NOTHING else v.size(rows), v.size(cols))
    v.b.equal(known(X.sizes[0] * X.sizes[1]), known(sizes[0] * sizes[1]))
    return (X if X.is_flat else v.copy(X)).reshaped(sizes)


def _iota(v: Values, node: Node) -> Tensor:
    first, step, count = map(v.size, node.inputs)
    return Tensor(_new_sizes(v, count, 1), Affine(None, first, (0 if is_one(count) else step, 0)))


def _sequence(v: Values, node: Node) -> Tensor:
    """Between two ints that are not constants."""
    first, last, _ = node.inputs
    start, k = v.size(first), v.k
    span = k.constant(v.size(last) - start)
    v.b.require(k.larger(start, -k.constant(start)) < LONGEST_SIDE)
    if is_same(start, 1):  # as for the rows of a `table`, which can then see that it counts them
        v.b.require(span >= 0)
        return Tensor(_new_sizes(v, v.size(last), 1), Affine(None, 1, (1, 0)))
    count = k.larger(span, -span) + 1
    return Tensor(_new_sizes(v, count, 1), Affine(None, start, (k.where(span < 0, -1, 1), 0)))


def _table(v: Values, node: Node) -> Tensor:
    down, across, weights = map(v.dense, node.inputs[:3])
    for source, X in zip(node.inputs, (down, across, weights)):
        if source.facts.is_tensor:
            v.b.equal(X.sizes[0], down.sizes[0])
            v.b.equal(X.sizes[1], 1)
    return tables.table(v.b, down, across, weights, _new_sizes(v, *map(v.size, node.inputs[3:])), v.key(node))


def _square(v: Values, source: Node) -> Tensor:
    X = v.dense(source)
    side = v.b.equal(*X.sizes)
    return X.resized((side, side))


def _diag(v: Values, node: Node) -> Tensor:
    if not is_one(v.tensor(node.inputs[0]).sizes[1]):
        return _square(v, node.inputs[0]).diagonal
    X = v.dense(node.inputs[0])
    result = sparse.zeros(v.b, (X.sizes[0], X.sizes[0]), v.key(node))
    scans.fill(v.b, result.diagonal, X)
    return result


# Writes


def _update(v: Values, node: Node) -> Tensor:
    old, source, *window = node.inputs
    starts, sizes = _window(v, v.tensor(old), window)
    value = v.dense(source)
    rows, cols = map(v.b.equal, sizes, value.sizes)
    result = v.overwritable(node, old)
    v.overwrite(result.window(starts, (rows, cols)), value)
    return result


def _concat(v: Values, node: Node) -> Tensor:
    assert isinstance(node.op, Concat)
    axis, parts = node.op.axis, [v.dense(source) for source in node.inputs]
    along = known(sum([X.sizes[axis] for X in parts]))
    across = reduce(v.b.equal, [X.sizes[1 - axis] for X in parts])
    sizes = _new_sizes(v, *((across, along) if axis else (along, across)))
    grows = isinstance(parts[0].sizes[axis], Value)
    extended = v.extendable(node.inputs[0], sizes) if grows else None
    result, start = extended or v.b.new(sizes, v.key(node)), known(0)
    for position, X in enumerate(parts):
        if position or not extended:
            scans.fill(v.b, result.window((0, start) if axis else (start, 0), X.sizes), X)
        start = known(start + X.sizes[axis])
    return result


# Folds and products


def _reduce(v: Values, node: Node) -> Number | Tensor:
    op, (source,) = node.op, node.inputs
    assert isinstance(op, Reduce)
    X = v.tensor(source)
    if X.pattern and op.fold is ADD and (op.axes is None or is_one(X.sizes[1 - op.axes[0]])):
        total = sparse.total(v.b, X)
    elif X.pattern and op.fold is ADD and op.axes:
        return sparse.totals(v.b, X, op.axes[0], v.key(node))
    elif op.axes is None:
        total = scans.fold_all(v.b, op.fold, v.dense(source))
    else:
        return scans.fold_axis(v.b, op.fold, v.dense(source), op.axes[0], v.key(node))
    return Tensor((1, 1), total) if op.axes else Typed(Tag.DOUBLE, total)


def _scan(v: Values, node: Node) -> Tensor:
    assert isinstance(node.op, Scan)
    return scans.running(v.b, node.op.fold, v.dense(node.inputs[0]), node.op.axis, v.key(node))


def _place_of_extreme(v: Values, node: Node) -> Tensor:
    X, k = v.dense(node.inputs[0]), v.k
    v.b.require(X.sizes[1] > 0)
    X = X if X.is_in_memory and is_one(X.place.strides[1]) else v.copy(X)
    result = v.b.new((X.sizes[0], 1), v.key(node))
    time = v.b.charge(NANOSECONDS_PER_COMPARISON, X.sizes[0], X.sizes[1] + 4 * k.lanes)
    with v.b.shared(X.sizes[0], time) as run, k.range(*run) as i:
        row = X.place.cells + i * X.place.strides[0]
        result.place.cells[i] = last_extreme(k, row, X.sizes[1], node.op is ROW_INDEX_MAX) + 1
    return result


def _product(v: Values, node: Node) -> Tensor:
    b, key, (A, B) = v.b, v.key(node), map(v.tensor, node.inputs)
    rows, depth, cols = A.sizes[0], b.equal(A.sizes[1], B.sizes[0]), B.sizes[1]
    if any(isinstance(size, int) and not size for size in (rows, depth, cols)):
        raise Unsupported
    A, B = A.resized((rows, depth)), B.resized((depth, cols))
    if A.pattern or B.pattern:
        other = v.dense(node.inputs[1 if A.pattern else 0])
        other = other if other.is_in_memory else v.copy(other)
        other = other.resized((depth, cols) if A.pattern else (rows, depth))
        return sparse.product(b, *((A, other) if A.pattern else (other, B)), key)

    def times(left: Tensor, right: Tensor, sizes: Pair) -> Tensor:
        absorbing = tuple([at for at, source in enumerate(node.inputs) if source.facts.sparse])
        return Tensor(
            sizes, Formula(MULTIPLY, (v.repeated(left, sizes), v.repeated(right, sizes)), absorbing)
        )

    if is_one(depth):
        if not all(reader.op.is_cellwise or reader.op is UPDATE for reader in v.graph.readers[node]):
            b.charge(4 * scans.NANOSECONDS_PER_ADDITION, rows, cols, could_be_avoided=True)
        return times(A, B, (rows, cols))
    if is_one(cols):
        return scans.fold_axis(b, ADD, times(A, B.transposed, (rows, depth)), 1, key, compensates=False)
    if is_one(rows):
        return scans.fold_axis(b, ADD, times(A.transposed, B, (depth, cols)), 0, key, compensates=False)
    return linalg.product(b, A, B, key)


def _solve(v: Values, node: Node) -> Tensor:
    A, B = _square(v, node.inputs[0]), v.dense(node.inputs[1])
    return linalg.solve(v.b, A, B.resized((v.b.equal(A.sizes[0], B.sizes[0]), B.sizes[1])))


def _inverse(v: Values, node: Node) -> Tensor:
    A = _square(v, node.inputs[0])
    identity = Formula(EQUAL, (Affine(None, 0, (1, 0)), Affine(None, 0, (0, 1))))
    return linalg.solve(v.b, A, replace(A, cells=identity))


def _extent(v: Values, node: Node) -> Number:
    rows, cols = v.tensor(node.inputs[0]).sizes
    return _int(v, rows if node.op is basics.NROW else cols if node.op is basics.NCOL else rows * cols)


LOWERINGS: dict[object, Lowering] = {
    **dict.fromkeys((basics.NROW, basics.NCOL, basics.LENGTH), _extent),
    basics.AS_SCALAR: lambda v, node: v.number(node.inputs[0]),
    basics.AS_MATRIX: lambda v, node: Tensor((1, 1), v.b.double(v.number(node.inputs[0]))),
    Range: _range,
    TRANSPOSE: lambda v, node: v.tensor(node.inputs[0]).transposed,
    COMPACT: lambda v, node: v.copy(v.tensor(node.inputs[0]), v.key(node)),
    Slice: _slice,
    Broadcast: _broadcast,
    Reshape: _reshape,
    Iota: _iota,
    SEQ: _sequence,
    TABLE: _table,
    DIAG: _diag,
    UPDATE: _update,
    Concat: _concat,
    Reduce: _reduce,
    TRACE: lambda v, node: Typed(Tag.DOUBLE, scans.fold_all(v.b, ADD, _square(v, node.inputs[0]).diagonal)),
    Scan: _scan,
    **dict.fromkeys((ROW_INDEX_MAX, ROW_INDEX_MIN), _place_of_extreme),
    MATMUL: _product,
    SOLVE: _solve,
    INVERSE: _inverse,
}
