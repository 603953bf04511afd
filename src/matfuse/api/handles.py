"""What the rest of this package needs of an `Array`."""

from __future__ import annotations

from typing import Literal

from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.methods import ArrayLike
from matfuse.frontends.numpy.tensor import Tensor


class Handle(ArrayLike):
    """A tensor in the user's hands."""

    __slots__ = ("__weakref__", "_lies", "_origins", "_tensor")

    def __init__(self, tensor: Tensor, origins: int = 0) -> None:
        self._tensor = tensor
        self._origins = origins  # the `Origin` of each array that it comes from
        self._lies: Literal["down", "across"] | None = None  # a vector that a matrix type would keep 2-D

    @property
    def _form(self) -> Form:  # type: ignore[override]
        return self._tensor.form
