"""Running a script with its loops compiled whole, and comparing all that it does with level 0."""

import contextlib
import io
import re
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
from guarded import fenced
from support import dml_values

from matfuse.backends.cpu import nest_state
from matfuse.runtime import Observer, native_loops
from matfuse.support.errors import Error
from matfuse.values import Sparse, as_dense

NUMBER = re.compile(r"-?\d+\.?\d*(?:E-?\d+)?")


class Seen(Observer):
    """How many nests were compiled, and how many statements they handed back."""

    def __init__(self):
        self.loops, self.nests, self.exits = 0, [], Counter()

    def nested(self, nest):
        self.loops += 1
        self.nests.append(nest)

    @property
    def failures(self):
        """Of blocks that were meant to be native."""
        return self.exits[False]


class Outcome(NamedTuple):
    printed: str
    values: dict
    error: tuple = ()


def outcome(text, inputs, outputs, **options):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            values = dml_values(text, inputs, outputs, **options)
        except Error as error:
            return Outcome(
                printed.getvalue(), {}, (type(error), str(error), error.span.line, error.span.column)
            )
    return Outcome(printed.getvalue(), values)


def natively(text, inputs=None, outputs=("s",), level=3, **options):
    """Every buffer starts as NaN, and ends at a page that faults when touched."""
    seen, interpret = Seen(), native_loops._Run._interpret

    def counted(run, exit):
        seen.exits[exit.is_planned] += 1
        interpret(run, exit)

    inputs = {
        name: fenced(x) if isinstance(x, np.ndarray) and x.size else x for name, x in (inputs or {}).items()
    }
    with (
        mock.patch.object(native_loops._Run, "_interpret", counted),
        mock.patch.object(nest_state, "new_buffer", lambda cells: fenced(np.full(cells, np.nan))),
    ):
        return outcome(text, inputs, outputs, level=level, observer=seen, **options), seen


def assert_agree(found, expected, tolerance):
    assert found.error == expected.error
    assert found.values.keys() == expected.values.keys()
    if tolerance:
        assert NUMBER.sub("#", found.printed) == NUMBER.sub("#", expected.printed)
        numbers = [[*map(float, NUMBER.findall(each.printed))] for each in (found, expected)]
        np.testing.assert_allclose(*numbers, rtol=tolerance, atol=tolerance)
    else:
        assert found.printed == expected.printed
    for name, value in expected.values.items():
        mine = found.values[name]
        if isinstance(value, np.ndarray | Sparse) or (tolerance and type(value) is float):
            assert isinstance(mine, float) == isinstance(value, float), name
            given, wanted = np.asarray(as_dense(mine)), np.asarray(as_dense(value))
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(given, wanted, tolerance, tolerance * scale, err_msg=name, strict=True)
        else:
            assert repr(mine) == repr(value), name


def compare(text, inputs=None, outputs=("s",), tolerance=0.0, **options):
    """The outcome, which must be the reference's, and what was seen of the native code."""
    found, seen = natively(text, inputs, outputs, **options)
    assert_agree(found, outcome(text, inputs, outputs, level=0), tolerance)
    return found, seen
