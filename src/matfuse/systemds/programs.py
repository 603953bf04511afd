"""Scripts that were translated before, and so keep their plans and kernels."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache

from matfuse.api.scripts import Runtimes
from matfuse.frontends.dml.modules import Module
from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.frontends.dml.search_path import Jar, read_script
from matfuse.support.errors import FileError, Source
from matfuse.systemds.search import SCRIPT_NAME, library_path

MOST_KEPT = 64


class Translated:
    def __init__(self, text: str, inputs: tuple[str, ...], path: tuple[str, ...], folder: str) -> None:
        """`folder` is the working directory, from which the script's imports start."""
        self._translation = Translation(parse(Source(SCRIPT_NAME, text)), {}, path)
        self.runtimes = Runtimes(self._translation.program(inputs))

    def is_stale(self) -> bool:
        return any(map(_has_changed, list(self._translation.modules.by_key.values())))


class Programs:
    def __init__(self) -> None:
        self._translated = lru_cache(MOST_KEPT)(Translated)

    def get(self, text: str, inputs: Iterable[str]) -> Runtimes:
        key = text, tuple(inputs), library_path(), os.getcwd()
        if self._translated(*key).is_stale():
            self.clear()  # other scripts may import the same file
        return self._translated(*key).runtimes

    def clear(self) -> None:
        self._translated.cache_clear()


def _has_changed(module: Module) -> bool:
    """The text is compared, since a time stamp can miss an edit that follows quickly."""
    function = next(iter(module.script.functions.values()), None)
    if not module.key or isinstance(module.home, Jar) or function is None:
        return False
    try:
        return read_script(module.key) != function.span.source
    except FileError:
        return True
