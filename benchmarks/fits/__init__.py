"""The races of `scikit_learn.py`. Each module here has a list `RACES`."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Race(NamedTuple):
    name: str  # the library's function, or an estimator
    about: str  # the data and the settings
    rows: int  # at which the peer takes seconds
    data: Callable[[int], tuple[Any, ...]]  # for so many rows
    ours: Callable[..., Any]  # both take the data, and give a result
    theirs: Callable[..., Any]
    # Of a result, followed by the data. Lower is better. Where there is one right answer, it is the error.
    loss: Callable[..., float]
    their_loss: Callable[..., float] | None = None  # if their result has another form
    allowance: float = 1e-6  # by which our loss may exceed theirs, as a share of the greater of it and `unit`
    unit: float = 0.0
