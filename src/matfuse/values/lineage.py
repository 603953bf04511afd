"""Naming values by where they came from, so that work on the same values can be recognised.

A *digest* is a hash of the steps that led to a value. It is attached by a weak reference, and so keeps
nothing alive. Whatever overwrites an array calls `forget` first: that is why no reused result is stale.
"""

from __future__ import annotations

import weakref
from typing import Any


class Mark(weakref.ref[Any]):
    """A value's digest. It lasts while `marks` holds it."""

    __slots__ = ("digest", "marks")
    digest: bytes
    marks: dict[int, Mark]

    def remove(self) -> None:
        self.marks.pop(id(self), None)


def mark(value: object, digest: bytes, marks: dict[int, Mark]) -> None:
    new = Mark(value, Mark.remove)
    new.digest, new.marks = digest, marks
    marks[id(new)] = new


def marked(value: object, marks: dict[int, Mark]) -> bytes | None:
    for each in weakref.getweakrefs(value):
        if type(each) is Mark and marks.get(id(each)) is each:
            return each.digest
    return None


def inherit(heir: object, equal: object) -> None:
    for each in weakref.getweakrefs(equal):
        if type(each) is Mark and id(each) in each.marks:
            mark(heir, each.digest, each.marks)


def forget(value: object) -> None:
    for each in weakref.getweakrefs(value):
        if type(each) is Mark:
            each.remove()
