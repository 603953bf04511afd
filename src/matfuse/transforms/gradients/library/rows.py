"""DML's builtins that pick, move or group rows and cells."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from matfuse.frontends.dml.builtins.outer import OPERATORS, OUTER
from matfuse.frontends.numpy.definitions.shapes import arange
from matfuse.frontends.numpy.nodes import Recorded, apply, cast
from matfuse.ir.facts import INT64
from matfuse.ops.core.arithmetic import SUBTRACT
from matfuse.ops.core.gather import Gather
from matfuse.ops.library import cleaning, distinct, extremes, grouping
from matfuse.ops.library.group_summaries import AGGREGATE
from matfuse.ops.library.rearranging import ORDER, ROLL
from matfuse.transforms.gradients import rules
from matfuse.transforms.gradients.library.notation import equivalent, pullback
from matfuse.transforms.gradients.rules import REFUSED, Gain, no_rule
from matfuse.transforms.gradients.terms import Term

# Their results are places and counts, though held as doubles.
STEP_FUNCTIONS = (
    extremes.ROW_INDEX_MAX,
    extremes.ROW_INDEX_MIN,
    grouping.REXPAND,
    distinct.ROW_COUNT_DISTINCT,
    distinct.COL_COUNT_DISTINCT,
    ORDER,  # where it gives the positions
)


@rules.pullback(*STEP_FUNCTIONS)
def step_function(node: Recorded, g: Term) -> list[Gain]:
    return []


@rules.equivalent(ORDER)
def order(node: Recorded) -> list[Recorded] | None:
    X, by, decreasing, gives_positions = node.inputs
    if gives_positions.value:
        return None
    positions = apply(SUBTRACT, apply(ORDER, X, by, decreasing, True), 1.0)
    return [apply(Gather((0,)), X, cast(positions, INT64))]


@rules.equivalent(OUTER)
def outer(node: Recorded) -> list[Recorded]:
    column, row, name = node.inputs
    return [apply(OPERATORS[name.value], column, row)]


@equivalent(ROLL)
def roll(X: Any, shift: Any) -> Any:
    return X[(arange(0, 1, len(X)) - np.trunc(shift).astype(int)) % len(X)]


def _triangle(keep: Any, side: int, g: Any, _: Any, X: Any, diag: bool, values: bool) -> Any:
    return keep(g, 0 if diag else side) if values else None


pullback(cleaning.LOWER_TRIANGLE)(partial(_triangle, np.tril, -1))
pullback(cleaning.UPPER_TRIANGLE)(partial(_triangle, np.triu, 1))


def _picked(g: Any, is_there: Any, *places: Any) -> Any:
    """`g` at places that count from 1, and zero where there is none."""
    cells = g[tuple([np.where(is_there, place - 1, 0).astype(int) for place in places])]
    return np.where(is_there.reshape(-1, *[1] * (cells.ndim - 1)), cells, 0)


@pullback(cleaning.REMOVE_EMPTY)
def remove_empty(g: Any, _: Any, X: Any, margin: str, select: Any, *__: Any) -> Any:
    if not g.size:
        return None
    g, X = (g, X) if margin == "rows" else (g.T, X.T)
    is_kept = (X != 0).any(1) if select is None else select.ravel()[: len(X)] != 0
    spread = _picked(g, is_kept, np.cumsum(is_kept))
    return spread if margin == "rows" else spread.T


@pullback(grouping.TABLE)
def table(g: Any, _: Any, A: Any, B: Any, weights: Any, *__: Any) -> Any:
    """Only the weights have a slope."""
    if not hasattr(weights, "shape") or not g.size:
        return None
    rows = A.ravel()
    cols = np.ravel(B) + np.zeros_like(rows) if hasattr(B, "shape") else np.full_like(rows, B)
    cells = _picked(g, (rows < g.shape[0] + 1) & (cols < g.shape[1] + 1), np.floor(rows), np.floor(cols))
    return None, None, cells if weights.size == A.size else cells.sum()


@pullback(AGGREGATE)
def aggregate(g: Any, _: Any, X: Any, groups: Any, fn: str, weights: Any, *__: Any) -> Any:
    if fn not in ("sum", "mean", "count"):
        raise no_rule(f'`aggregate` with `fn="{fn}"`')
    places = np.floor(groups.ravel())
    is_there, shares = places <= len(g), np.ones_like(groups) if weights is None else weights
    if fn == "mean":
        sizes = np.zeros_like(g, shape=(len(g) + 1, 1))
        np.add.at(sizes, np.where(is_there, places - 1, len(g)).astype(int), shares)
        g = g / sizes[:-1]
    return None if fn == "count" else _picked(g, is_there, places) * shares, None, None, REFUSED
