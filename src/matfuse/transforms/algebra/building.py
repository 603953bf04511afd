"""From a form to nodes. Each value is built once, the way round that needs the fewest transposes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from matfuse.ir import Node, Operator
from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.factored import INVERSE_DIAGONAL, INVERSE_FORM, INVERSE_OF, SOLVE_WITH
from matfuse.ops.library.linalg.grams import APPLY_GRAM, GRAM
from matfuse.ops.library.linalg.halves import SYMMETRIC_PRODUCT, TRIANGULAR_PRODUCT, WEIGHTED_GRAM
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.transforms.algebra.forms import Form, How, Key
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import Path, mirrored
from matfuse.values.structure import Structure

DEEPEST_LOOK = 8  # into cellwise work, for the operand that decides its way round

UNIT = sys.maxsize  # an axis of size 1, so that `(UNIT, axis)` asks for a row

Axes = tuple[int, ...]


class Building:
    """`factorised(A)` is the factorisation of a matrix, or None if plain solves are the better."""

    def __init__(self, rewriter: Rewriter, factorised: Callable[[Node], Node | None]) -> None:
        self._rewriter, self._make, self._factorised = rewriter, rewriter.make, factorised
        self.built: dict[Key, tuple[Node, Path]] = {}  # each with the path from its rows to its columns
        self.forms: list[Form] = []

    def whole(self, form: Form, like: Node) -> Node:
        """With the kind and the shape of `like`."""
        node = self.along(form, (0, 1))
        if node.facts.sizes == like.facts.sizes:
            return node
        return self._make(BROADCAST, node, *map(self._rewriter.literal, like.shape))

    def along(self, form: Form, axes: Axes) -> Node:
        """With its rows along `axes[0]`. Without recursion, since a sum may have thousands of terms."""
        pending = [(form, axes)]
        while pending:
            part, wanted = pending[-1]
            if part.key in self.built or part.how is How.GIVEN:
                pending.pop()
                continue
            if gram := self._gram_with_diagonal(part):
                self.built[part.key] = self._make(DIAG, gram), part.path
                continue
            wanted = self._axes_for(part, wanted)
            operands = [*self._operands(part, wanted)]
            if missing := [
                each for each in operands if not (each[0].key in self.built or each[0].how is How.GIVEN)
            ]:
                pending += missing[::-1]
                continue
            node = self._node(part, wanted, [self._turned(*each) for each in self._arguments(part, wanted)])
            self.built[part.key] = node, part.path_from(wanted[0]) if len(part.axes) == 2 else part.path
            self.forms.append(part)
        return self._turned(form, axes)

    def _gram_with_diagonal(self, form: Form) -> Node | None:
        """`colSums(X ^ 2)` is the diagonal of `t(X) %*% X`, if that has been built."""
        if not (form.how is How.SUM and form.axes and form.parts[0].detail is MULTIPLY):
            return None
        a, b = [part.path_from(form.axes[0]) if len(part.axes) == 2 else () for part in form.parts[0].parts]
        return self.built.get((2, a + mirrored(b)), (None,))[0] if a and a == b else None

    def _turned(self, form: Form, axes: Axes) -> Node:
        node, path = (form.node, form.path) if form.how is How.GIVEN else self.built[form.key]
        assert node is not None
        if not form.axes:
            return self._make(AS_SCALAR, node) if node.facts.is_tensor else node
        if len(form.axes) == 1:
            is_right = (node.shape[1] == 1) == (form.axes[0] == axes[0])
        else:
            is_right = path == form.path_from(axes[0])
        return node if is_right else self._rewriter.transposed(node)

    def _axes_for(self, form: Form, wanted: Axes) -> Axes:
        """Maps and products are built as they are wanted."""
        if len(form.axes) == 1:
            is_row = wanted[0] != form.axes[0] and form.how in (How.MAP, How.PRODUCT)
            return (UNIT, *form.axes) if is_row else form.axes
        is_flexible = form.how in (How.MAP, How.PRODUCT, How.SYMMETRIC_PRODUCT, How.TRIANGULAR_PRODUCT)
        if form.how in (How.SOLVE, How.GRAM_PRODUCT):
            (unknowns,) = set(form.axes) & set(form.parts[0].axes)
            return unknowns, form.other(unknowns)
        return wanted if is_flexible and form.axes else form.axes

    def _natural(self, form: Form) -> Axes:
        """The way round for a reader that takes either. Kernels go through rows, so a product is tall."""
        for _ in range(DEEPEST_LOOK):
            full = [part for part in form.parts if len(part.axes) == len(form.axes)]
            if form.how is not How.MAP or not full:
                break
            form = min(full, key=lambda part: (not part.facts.sparse, bool(part.parts)))
        if len(form.axes) == 1 and form.node:
            return (UNIT, *form.axes) if form.node.shape[0] == 1 else form.axes
        if len(form.axes) == 1 and form.how is How.SUM and self._natural(form.parts[0])[0] != form.axes[0]:
            return UNIT, *form.axes
        if len(form.axes) < 2 or form.how not in (How.MAP, How.PRODUCT):
            return form.axes
        rows, cols = form.facts.shape
        if rows == cols and form.how is How.PRODUCT:
            a, b = form.parts
            is_flipped = a.axes[0] != form.axes[0] and b.axes[1] != form.axes[1]
            return form.axes[::-1] if is_flipped else form.axes
        return form.axes if rows >= cols else form.axes[::-1]

    def _operands(self, form: Form, axes: Axes) -> Iterator[tuple[Form, Axes]]:
        """Each the way round that it should be built."""
        for part, wanted in self._arguments(form, axes):
            takes_either = form.how is not How.MAP and len(part.axes) == 2
            yield part, self._natural(part) if takes_either else wanted

    def _arguments(self, form: Form, axes: Axes) -> list[tuple[Form, Axes]]:
        """Each the way round that the operator takes it."""
        how, parts = form.how, form.parts
        if how in (How.PRODUCT, How.SYMMETRIC_PRODUCT, How.TRIANGULAR_PRODUCT):
            if axes[0] == UNIT:
                inner = parts[0].other(axes[1])
                return [(parts[1], (UNIT, inner)), (parts[0], (inner, axes[1]))]
            a, b = parts if axes[0] in parts[0].axes else parts[::-1]
            inner = a.other(axes[0])
            return [(a, (axes[0], inner)), (b, (inner, *axes[1:]))]
        if how is How.SOLVE:
            inner = parts[0].other(axes[0])
            return [(parts[1], (inner, *axes[1:]))]
        if how is How.GRAM_PRODUCT:
            gram, other, X, *weights = parts
            data = [(X, (0, 1)), *[(w, w.axes) for w in weights]]
            return [(gram, gram.axes), (other, (gram.other(axes[0]), *axes[1:])), *data]
        if how in (How.INVERSE_FORM, How.INVERSE_DIAGONAL):
            return [(parts[1], parts[1].axes[:: 1 if form.detail == "0" else -1])]
        if how is How.MAP:
            divisor = replace(parts[1], how=How.GIVEN) if form.detail is DIVIDE else parts[1]
            return [(parts[0], axes), (divisor, axes)]
        return [(part, self._natural(part)) for part in parts]

    def _node(self, form: Form, axes: Axes, operands: list[Node]) -> Node:
        make, literal, how = self._make, self._rewriter.literal, form.how
        if how is How.MAP:
            assert isinstance(form.detail, Operator)
            return make(form.detail, *operands)
        if how is How.SUM:
            is_by_rows = form.axes and form.axes[0] == self._natural(form.parts[0])[0]
            return make(ROW_SUMS if is_by_rows else COL_SUMS if form.axes else SUM, *operands)
        if how is How.PRODUCT:
            return make(MATMUL, *operands)
        if how is How.SYMMETRIC_PRODUCT:
            return self._by_halves(*operands)
        if how is How.TRIANGULAR_PRODUCT:
            return self._by_triangle(self._arguments(form, axes), operands)
        if how is How.GRAM_PRODUCT:
            G, P, X, w = (*operands, literal(None))[:4]
            return make(APPLY_GRAM, make(GRAM, G, X, w, literal(form.keeps_images)), P)
        if how is How.DIAGONAL:
            (cells,), size = operands, literal(form.facts.shape[0])
            return make(DIAG, cells if cells.facts.is_tensor else make(BROADCAST, cells, size, literal(1)))
        if how is How.RECIPROCAL:
            assert form.node
            return make(DIVIDE, literal(1.0), form.node)
        inverse = form.parts[0] if form.parts else form
        assert inverse.node
        with self._rewriter.in_place_of(self._rewriter.traits.solvers[inverse.node]):
            return self._inverted(form, inverse, axes, operands)

    def _by_halves(self, A: Node, B: Node) -> Node:
        transposed = self._rewriter.transposed
        for X, weighted in ((B, transposed(A)), (transposed(A), B)):
            operands = weighted.inputs
            if weighted.op is TRANSPOSE and (weighted := operands[0]).op is MULTIPLY:
                operands = tuple(map(transposed, weighted.inputs))
            for plain, w in (operands, operands[::-1]) if weighted.op is MULTIPLY else ():
                if plain is X and w.shape == (X.shape[0], 1) and X.facts.dtype.char in "fd":
                    return self._make(WEIGHTED_GRAM, X, w)
        return self._make(SYMMETRIC_PRODUCT, A, B)

    def _by_triangle(self, arguments: list[tuple[Form, Axes]], operands: list[Node]) -> Node:
        literal, structures = self._rewriter.literal, self._rewriter.traits.structure
        for side, (part, axes) in enumerate(arguments):
            structure = structures.get(part.node) if part.node and part.how is How.GIVEN else None
            if structure in (Structure.LOWER, Structure.UPPER):
                is_lower = (structure is Structure.LOWER) == (axes == part.axes)
                return self._make(TRIANGULAR_PRODUCT, *operands, literal(side), literal(is_lower))
        raise AssertionError("neither operand is triangular")

    def _inverted(self, form: Form, inverse: Form, axes: Axes, operands: list[Node]) -> Node:
        make, literal, transposed = self._make, self._rewriter.literal, self._rewriter.transposed
        A, written = inverse.node, literal(str(inverse.detail))
        assert A is not None
        factors = self._factorised(A)
        if form.how is How.INVERSE:
            return make(INVERSE_OF, factors) if factors else self._rewriter.plain(INVERSE, A)
        (B,) = operands
        if form.how is How.SOLVE:
            is_flipped = axes[0] != inverse.axes[0] and inverse.path != mirrored(inverse.path)
            if factors:
                return make(SOLVE_WITH, factors, B, literal(is_flipped), written)
            return make(SOLVE, transposed(A) if is_flipped else A, B)
        if factors:
            return make(
                INVERSE_FORM if form.how is How.INVERSE_FORM else INVERSE_DIAGONAL, factors, B, written
            )
        if form.how is How.INVERSE_FORM:
            return make(MATMUL, transposed(B), make(SOLVE, A, B))
        return transposed(make(COL_SUMS, make(MULTIPLY, B, make(SOLVE, A, B))))
