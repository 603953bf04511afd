"""Several observers of one run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from matfuse.compiler.observer import Observer


class SeveralObservers(Observer):
    """It asks for whatever any of them asks for, and tells each of them everything."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        for name, default in vars(Observer).items():
            if not name.startswith("_"):
                theirs = [getattr(observer, name) for observer in observers]
                setattr(self, name, _calling_each(theirs) if callable(default) else any(theirs))


def _calling_each(methods: Sequence[Callable[..., None]]) -> Callable[..., None]:
    def call(*arguments: object) -> None:
        for method in methods:
            method(*arguments)

    return call
