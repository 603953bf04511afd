"""Mistakes in NumPy code. Each is also caught as NumPy's own exception would be."""

import numpy as np

from matfuse.support.errors import ArgumentError, BoundsError, Error, KindError


class UnsupportedError(Error, TypeError):
    """A NumPy function, option or type that matfuse does not have."""


class AxisError(BoundsError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class IndexKindError(KindError, IndexError):
    """An index that is neither whole numbers nor a mask."""


class IntOverflowError(ArgumentError, OverflowError):
    """An int that its type cannot hold."""


def unsupported(name: str, hint: str | None = None) -> UnsupportedError:
    hint = hint or "call it outside `jit`, or on what `compute()` returns"
    return UnsupportedError(f"`{name}` is not supported on matfuse arrays", hint=hint)
