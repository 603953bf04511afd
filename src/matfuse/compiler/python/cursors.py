"""Python's iterators as data, so that a loop can move to machine code and back between two items.

A cursor is a tuple: one of the functions here, which builds the iterator, and then its arguments.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

SEQUENCES = (np.ndarray, list, tuple)
FORWARD: tuple[type, ...] = type(iter(np.empty(1))), type(iter([])), type(iter(()))
BACKWARD: tuple[type, ...] = reversed, type(reversed([]))
_OTHERS: tuple[Iterable[Any], ...] = range(0), {}, {}.values(), {}.items()
COUNTED = (*FORWARD, *BACKWARD, *[type(iter(each)) for each in _OTHERS])


def counting(current: int, remaining: int, step: int) -> Iterator[int]:
    return iter(range(current, current + remaining * step, step))


def forward(items: Any, position: int) -> Any:
    (iterator := iter(items)).__setstate__(position)
    return iterator


def backward(items: Any, position: int) -> Any:
    iterator: Any = reversed(items)
    iterator.__setstate__(position)
    return iterator


def skipping(items: Iterable[Any], position: int) -> Iterator[Any]:
    """Over a dict, or a view of one."""
    iterator = iter(items)
    next(itertools.islice(iterator, position, position), None)
    return iterator


def _holders(iterator: Any, position: int) -> int:
    return sys.getrefcount(iterator.__reduce__()[1][position])


def _holders_of_variable(variables: dict[str, Any], name: str) -> int:
    return sys.getrefcount(variables[name])


# How many references there are to an iterator that only its loop, or the iterator around it, can advance.
ALONE: dict[type, int] = {zip: _holders(zip([0]), 0), enumerate: _holders(enumerate([0]), 0)}
ALONE[dict] = _holders_of_variable({"": iter([0])}, "")


def cursor_in(variables: dict[str, Any], name: str) -> Any:
    """The cursor of a loop's iterator, or None if it cannot be rebuilt or others can advance it."""
    is_private = name in variables and _holders_of_variable(variables, name) == ALONE[dict]
    return _cursor(variables[name]) if is_private else None


def remaining_in(iterator: Any) -> int | None:
    """How many items one of Python's own iterators has left. It runs none of the user's code."""
    if type(iterator) in (zip, enumerate):
        inner = iterator.__reduce__()[1]
        counts = [*map(remaining_in, inner if type(iterator) is zip else inner[:1])]
        return None if None in counts else min(counts, default=0)  # type: ignore[type-var]
    takes_any_sequence = type(iterator) in (FORWARD[0], reversed)  # and would call its `__len__`
    if takes_any_sequence and type(iterator.__reduce__()[1][0]) not in SEQUENCES:
        return None
    return operator.length_hint(iterator) if type(iterator) in COUNTED else None


def _cursor(iterator: Any) -> Any:
    kind = type(iterator)
    if kind is type(iter(range(0))):
        _, (numbers,), position = iterator.__reduce__()
        numbers = numbers[position:]
        return counting, numbers.start, len(numbers), numbers.step
    if kind in FORWARD or kind in BACKWARD:
        _, (items,), *position = iterator.__reduce__()
        build = forward if kind in FORWARD or not position else backward
        # Python would move a position that lies beyond a list that has shrunk.
        is_inside = type(items) in SEQUENCES and sum(position) < len(items) + (build is forward)
        return (build, items, *(position or [0])) if is_inside else None
    if kind not in (zip, enumerate) or len(iterator.__reduce__()) > 2:  # `strict` is not kept
        return None
    count = len(iterator.__reduce__()[1]) if kind is zip else 1
    if any(_holders(iterator, position) != ALONE[kind] for position in range(count)):
        return None
    arguments = iterator.__reduce__()[1]
    inner = [*map(_cursor, arguments[:count])]
    return None if None in inner else (kind, *inner, *arguments[count:])
