"""Einstein summation, as products, cellwise products and sums, so that it is rewritten and stays sparse."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from matfuse.ir import Builder, Facts, Node
from matfuse.ops.composite import Interpreter, building, evaluate
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import ROW_SUMS, SUM
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.library.diagonals import DIAG
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Matrix, Value, as_dense
from matfuse.values.memory import require_dense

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


def _sizes(inputs: Sequence[str], shapes: Sequence[tuple[int, int]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for letters, (rows, cols) in zip(inputs, shapes):
        if len(letters) == 1 and 1 not in (rows, cols):
            raise ShapeError(f"a {rows} x {cols} matrix needs two letters in `einsum`, not `{letters}` alone")
        for letter, size in zip(letters, (rows, cols) if len(letters) == 2 else [rows * cols]):
            if sizes.setdefault(letter, size) != size:
                raise ShapeError(f"`{letter}` in `einsum` stands for both {sizes[letter]} and {size}")
    return sizes


class Factor(NamedTuple):
    """A scalar, a column or a matrix, with a letter for each of its indices."""

    letters: str
    value: Any

    def starting_with(self, apply: Interpreter, letter: str) -> Any:
        return self.value if self.letters[0] == letter else apply(TRANSPOSE, self.value)


def _merge_alike(apply: Interpreter, factors: Sequence[Factor]) -> list[Factor]:
    merged: dict[frozenset[str], Factor] = {}
    for factor in factors:
        if earlier := merged.get(key := frozenset(factor.letters)):
            value = factor.starting_with(apply, earlier.letters[0]) if factor.letters else factor.value
            factor = Factor(earlier.letters, apply(MULTIPLY, earlier.value, value))
        merged[key] = factor
    return list(merged.values())


def _sum_over(apply: Interpreter, letter: str, factors: Sequence[Factor]) -> Factor:
    """For at most one column and two matrices, which all have the letter."""
    column = next((factor.value for factor in factors if factor.letters == letter), None)
    matrices = [factor for factor in factors if len(factor.letters) == 2]
    if not matrices:
        return Factor("", apply(SUM, column))
    left = "".join(factor.letters.replace(letter, "") for factor in matrices)
    first = matrices[0].starting_with(apply, left[0])
    if len(matrices) == 1:
        return Factor(left, apply(ROW_SUMS, first) if column is None else apply(MATMUL, first, column))
    second = matrices[1].starting_with(apply, letter)
    return Factor(left, apply(MATMUL, first, second if column is None else apply(MULTIPLY, second, column)))


def _contract(apply: Interpreter, equation: str, operands: Sequence[Any]) -> Any:
    """Sums over one letter at a time, the cheapest first. None if a step would need three indices."""
    inputs, output = _parse(equation, len(operands))
    sizes = _sizes(inputs, [operand.shape for operand in operands])
    factors = []
    for letters, value in zip(inputs, operands):
        if len(letters) == 1 and value.shape[1] != 1:
            value = apply(TRANSPOSE, value)
        factors.append(
            Factor(letters[0], apply(DIAG, value)) if letters == letters[0] * 2 else Factor(letters, value)
        )
    while True:
        factors = _merge_alike(apply, factors)
        touching = {
            letter: {other for factor in factors if letter in factor.letters for other in factor.letters}
            for letter in sorted({letter for factor in factors for letter in factor.letters} - set(output))
        }
        if not touching:
            break
        costs = {
            one: math.prod(sizes[each] for each in near) for one, near in touching.items() if len(near) <= 3
        }
        if not costs:
            return None
        letter = min(costs, key=costs.__getitem__)
        summed = _sum_over(apply, letter, [factor for factor in factors if letter in factor.letters])
        factors = [summed, *[factor for factor in factors if letter not in factor.letters]]
    factors.sort(key=lambda factor: -len(factor.letters))
    oriented = [
        factor.starting_with(apply, output[0]) if factor.letters else factor.value for factor in factors
    ]
    return reduce(partial(apply, MULTIPLY), oriented)


def _facts(equation: Facts, *operands: Facts) -> Facts:
    if equation.value is None:
        return Facts()
    inputs, output = _parse(equation.value, len(operands))
    if any(facts.is_opaque for facts in operands):
        return Facts.matrix(sparse=None) if output else Facts.scalar(float)
    sizes = _sizes(inputs, [facts.shape for facts in operands])
    if not output:
        return Facts.scalar(float)
    storage = None if any(facts.sparse for facts in operands) else False
    return Facts.matrix(sizes[output[0]], sizes.get(output[1:], 1), storage)


def _expand(build: Builder, equation: Node, *operands: Node) -> Node | None:
    return None if equation.value is None else _contract(building(build), equation.value, operands)


@operator("einsum", facts=_facts, expand=_expand, is_quadratic=True)
def EINSUM(equation: str, X: Matrix, *more: Matrix) -> Value:
    """A sum of products in Einstein's notation, such as `"ij,jk->ik"`.

    An operand with one letter is a vector. A result with one is a column, and with none a scalar.
    """
    operands = (X, *more)
    if (result := _contract(evaluate, equation, operands)) is not None:
        return result
    inputs, output = _parse(equation, len(operands))
    sizes = _sizes(inputs, [operand.shape for operand in operands])
    shape = (sizes.get(output[:1], 1), sizes.get(output[1:], 1))
    require_dense(*shape)
    arrays = [as_dense(M).reshape([sizes[each] for each in letters]) for letters, M in zip(inputs, operands)]
    result = np.einsum(equation, *arrays, optimize=True)
    return np.ascontiguousarray(result).reshape(shape) if output else float(result)
