"""`einsum`, whose operands and result are scalars, vectors or matrices."""

import re
from collections.abc import Sequence
from typing import Any

from matfuse.ir import Builder, Facts, Node
from matfuse.ops.composite import Interpreter, building, evaluate
from matfuse.ops.core.einsum import Factor, einsum
from matfuse.ops.core.reshape import laid_out
from matfuse.ops.definition import operator
from matfuse.ops.library.diagonals import DIAG
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Matrix, Value

EQUATION = r"([a-zA-Z]{1,2}(?:,[a-zA-Z]{1,2})*)->([a-zA-Z]{0,2})"


def _parse(equation: str, operands: int) -> tuple[list[str], str]:
    match = re.fullmatch(EQUATION, equation.replace(" ", ""))
    if not match:
        raise ArgumentError(
            f'"{equation}" is not an equation for `einsum`',
            hint='each matrix has one or two letters, and the result follows an arrow: "ij,jk->ik"',
        )
    inputs, output = match[1].split(","), match[2]
    if len(inputs) != operands:
        raise ArgumentError(f'"{equation}" describes {len(inputs)} matrices, and `einsum` has {operands}')
    if len(set(output)) < len(output) or not set(output) <= set(match[1]):
        raise ArgumentError(f'the letters of the result in "{equation}" must differ, and occur on the left')
    return inputs, output


def _sizes(inputs: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for letters, (rows, cols) in zip(inputs, shapes):
        if len(letters) == 1 and 1 not in (rows, cols):
            raise ShapeError(f"a {rows} x {cols} matrix needs two letters in `einsum`, not `{letters}` alone")
        for letter, size in zip(letters, (rows, cols) if len(letters) == 2 else [rows * cols]):
            if sizes.setdefault(letter, size) != size:
                raise ShapeError(f"`{letter}` in `einsum` stands for both {sizes[letter]} and {size}")
    return sizes


def _result_sizes(output: str, sizes: dict[str, int]) -> tuple[int, ...]:
    return (sizes[output[0]], sizes.get(output[1:], 1)) if output else ()


def _formula(apply: Interpreter, equation: str, operands: Sequence[Any]) -> Any:
    inputs, output = _parse(equation, len(operands))
    sizes = _sizes(inputs, [operand.shape for operand in operands])
    factors = [
        Factor(letters[0], apply(DIAG, value)) if letters == letters[0] * 2 else Factor(letters, value)
        for letters, value in zip(inputs, operands)
    ]
    return laid_out(apply, einsum(apply, factors, output, sizes), _result_sizes(output, sizes))


def _facts(equation: Facts, *operands: Facts) -> Facts:
    if equation.value is None:
        return Facts()
    inputs, output = _parse(equation.value, len(operands))
    if any(facts.is_opaque for facts in operands):
        return Facts.matrix(sparse=None) if output else Facts.scalar(float)
    sizes = _result_sizes(output, _sizes(inputs, [facts.shape for facts in operands]))
    return Facts.tensor(sizes, sparse=None if any(facts.sparse for facts in operands) else False)


def _expand(build: Builder, equation: Node, *operands: Node) -> Node | None:
    return None if equation.value is None else _formula(building(build), equation.value, operands)


@operator("einsum", facts=_facts, expand=_expand, is_quadratic=True)
def EINSUM(equation: str, X: Matrix, *more: Matrix) -> Value:
    """A sum of products in Einstein's notation, such as `"ij,jk->ik"`.

    An operand with one letter is a vector. A result with one is a column, and with none a scalar.
    """
    result: Value = _formula(evaluate, equation, (X, *more))
    return result
