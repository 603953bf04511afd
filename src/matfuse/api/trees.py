"""Python's own values: nested tuples, lists and dicts, and objects as keys."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeGuard

from matfuse.values import Sparse


class Same:
    """A key that is equal only for the very same object, which need not be hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


class WeaklySame:
    """The same, without keeping the object alive."""

    def __init__(self, value: Any) -> None:
        self._reference, self._hash = weakref.ref(value), id(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WeaklySame) and other._reference() is self._reference() is not None


def has_weak_references(value: object) -> bool:
    return type(value).__weakrefoffset__ != 0


def is_dict(value: object) -> TypeGuard[dict[Any, Any]]:
    return isinstance(value, dict) and not Sparse.is_scipy(value)  # SciPy's DOK arrays are dicts


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_tree(leaves.append, tree)
    return leaves


def map_tree(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around changed leaves."""
    if is_dict(tree):
        return {key: map_tree(change, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_tree(change, item) for item in tree]
        return (
            tree._make(items) if hasattr(tree, "_make") else items if isinstance(tree, list) else tuple(items)
        )
    return change(tree)
