"""Operators on frames. Most are further definitions of names that matrices have too."""

from matfuse.ops.library.frames import (
    binding,
    casts,
    cells,
    cleaning,
    indexing,
    ordering,
    printing,
    schema,
    tokens,
    transforms,
)

__all__ = [
    "binding",
    "casts",
    "cells",
    "cleaning",
    "indexing",
    "ordering",
    "printing",
    "schema",
    "tokens",
    "transforms",
]
