"""What the front end asks of whoever runs NumPy code on tensors."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Protocol

from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded


class Recorder(Protocol):
    widens: bool  # every dtype stands for bool, int64, float64 or complex128
    copies_indices: bool  # an ndarray that is an index is taken as it is now, not read at each run

    def number(self, value: Any) -> Recorded:
        """The leaf for a number in the user's code: a literal, or a variable, whose plan others reuse."""

    def capture(self, array: Any) -> tuple[Recorded, Form]:
        """An array that is not a tensor."""

    def value_of(self, node: Recorded, form: Form, need: str, hint: str) -> Any:
        """What `need` cannot do without, as NumPy would hold it. Where there is none yet, it raises."""


recorder: ContextVar[Recorder] = ContextVar("recorder")
