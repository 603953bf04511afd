"""The signature of a call: all that its trace may assume of the arguments."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from matfuse.api.array import Array
from matfuse.api.errors import UnsupportedError
from matfuse.api.exchange import Intake, borrow, own_dtype, wide_dtype
from matfuse.api.lazy import data_of
from matfuse.api.lookalikes import origin_of
from matfuse.api.trees import Same, WeaklySame, has_weak_references, is_dict
from matfuse.frontends.numpy.dtypes import INT64_RANGE, UINT64
from matfuse.frontends.numpy.layout import Form, Shape, held_sizes
from matfuse.ir import Facts
from matfuse.ir.facts import FLOAT64, INT64, Dtype
from matfuse.values import Sparse


class Input(NamedTuple):
    """All that a trace may assume of an array or a number among the arguments."""

    intake: Intake
    origin: int = 0
    is_weak: bool = False

    @staticmethod
    def plain(shape: Shape, dtype: Dtype = FLOAT64, is_weak: bool = False) -> Input:
        return Input(Intake(Form(shape, dtype), Facts.tensor(held_sizes(shape), dtype)), 0, is_weak)


# The usual ones are written briefly, for a signature that is quick to hash: a float64 array in C order by its
# shape, and a Python number by its type.
Brief = Input | Shape | type
NUMBERS: dict[Any, Input] = {float: Input.plain((), FLOAT64, True), int: Input.plain((), INT64, True)}


def is_data(value: object) -> bool:
    """Whether an argument is traced. The others are options, and each value of one has its own trace."""
    if isinstance(value, bool | np.bool_ | str | bytes | type):
        return False
    if isinstance(value, int):
        return int(value) in INT64_RANGE  # Python's own arithmetic serves for a larger one
    return isinstance(value, float | complex) or hasattr(value, "__array__") or Sparse.is_scipy(value)


def outline(value: Any, data: list[Any], briefs: list[Brief], widens: bool) -> Any:
    """An argument with None for each array and number. Those are added to `data` and `briefs`."""
    kind = type(value)
    brief: Brief
    if kind is np.ndarray and value.dtype is FLOAT64 and value.ndim and value.flags.c_contiguous:
        brief = value.shape
    elif kind is float:
        brief = float
    elif kind is int and value in INT64_RANGE:
        value, brief = np.int64(value), int
    elif is_dict(value):
        return dict, *[(key, outline(item, data, briefs, widens)) for key, item in value.items()]
    elif isinstance(value, tuple | list):
        return kind, *[outline(item, data, briefs, widens) for item in value]
    elif is_data(value):
        origin, is_long_int = origin_of(value), getattr(value, "dtype", FLOAT64) in (INT64, UINT64)
        intake, value = (
            data_of(value) if isinstance(value, Array) else borrow(value, wide_dtype if widens else own_dtype)
        )
        # A scalar that is widened anyway shares a trace with Python's. An int64 may mean to wrap around.
        is_widened = widens and not intake.form.shape and not is_long_int
        brief = _briefly(Input(intake, origin, kind is complex or is_widened))
    else:
        return fixed(value)
    data.append(value)
    briefs.append(brief)
    return None


def _briefly(full: Input) -> Brief:
    shape = full.intake.form.shape
    if shape:
        return shape if full == Input.plain(shape) else full
    return next((kind for kind, number in NUMBERS.items() if number == full), full)


def in_full(brief: Brief) -> Input:
    if isinstance(brief, Input):
        return brief
    return NUMBERS[brief] if isinstance(brief, type) else Input.plain(brief)


def is_known_by_identity(value: object) -> bool:
    is_plain_object = type(value).__hash__ in (object.__hash__, None) and has_weak_references(value)
    return is_plain_object and not isinstance(value, dict | list | set) and not is_data(value)


def fixed(value: Any) -> Any:
    if is_known_by_identity(value):
        return WeaklySame(value)
    try:
        hash(value)
    except TypeError:
        if is_dict(value):
            return dict, *[(key, fixed(item)) for key, item in value.items()]
        if isinstance(value, tuple | list | set):
            return type(value), *map(fixed, value)
        if isinstance(value, slice):
            return slice, *map(fixed, (value.start, value.stop, value.step))
        if is_data(value):
            raise UnsupportedError("an array cannot be a `static` argument") from None
        return Same(value)
    return type(value), value
