"""Python's subscripts, which count from 0 and leave out their end, as DML's."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.systemds.script_building import DAGNode

Code = tuple[str, list[Any]]  # DML with `{}` for each operand, and the operands

EVERYTHING = slice(None)


def subscripted(target: DAGNode, key: Any) -> Code:
    keys = key if isinstance(key, tuple) else (key,)
    if not 1 <= len(keys) <= 2:
        raise ValueError(f"a subscript has one or two parts, not {len(keys)}")
    rows, cols = (*keys, EVERYTHING)[:2]
    if _is_list(rows) and _is_list(cols):
        raise NotImplementedError("only one part of a subscript can be a list; write X[rows][:, cols]")
    (row_code, row_operands), (col_code, col_operands) = _range(rows), _range(cols)
    code, operands = f"{{}}[{row_code}, {col_code}]", [target, *row_operands, *col_operands]
    for margin, positions in ("rows", rows), ("cols", cols):
        if _is_list(positions):
            code = f'removeEmpty(target={code}, margin="{margin}", select={{}}, empty.return=FALSE)'
            operands.append(_mask(positions))
    return code, operands


def _is_list(key: Any) -> bool:
    return isinstance(key, list) or (isinstance(key, np.ndarray) and key.ndim == 1)


def _range(key: Any) -> Code:
    """For a list, the range up to its largest position. So one beyond the end is an error."""
    if _is_list(key):
        return "1:{}", [int(max(map(_position, key), default=0)) + 1]
    if not isinstance(key, slice):
        return "{}", [_position(key) + 1]
    if key.step is not None:
        raise ValueError("a slice cannot have a step")
    if key.start is None and key.stop is None:
        return "", []
    if key.start is None or key.stop is None:
        raise NotImplementedError("a slice needs both ends or neither; write X[0:3] or X[3:X.nRow()]")
    return "{}:{}", [_position(key.start) + 1, _position(key.stop)]


def _position(key: Any) -> Any:
    if isinstance(key, DAGNode):
        return key
    if isinstance(key, bool) or not isinstance(key, int | np.integer):
        raise TypeError(f"a position is an int or a Scalar, not a {type(key).__name__}")
    if key < 0:
        raise ValueError(f"a position cannot be negative, as {key} is")
    return int(key)


def _mask(positions: Any) -> Any:
    """As in SystemDS, a list says which rows or columns stay. Its order and repeats do not matter."""
    return np.bincount(np.asarray(positions, np.intp), minlength=1).astype(np.float64)
