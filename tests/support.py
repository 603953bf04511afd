"""Running DML inside the test process."""

import contextlib
import io

from matfuse.frontends.dml import translate
from matfuse.runtime import Runtime
from matfuse.support.settings import Settings

LEVELS = (0, 2, 3)


def dml_values(text, inputs=None, outputs=(), level=2, observer=None, **settings):
    inputs = inputs or {}
    runtime = Runtime(translate(text, inputs=inputs), Settings(level=level, **settings), observer)
    return runtime.run(inputs, outputs)


def run_dml(text, level=2, **settings):
    """What the script prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        dml_values(text, level=level, **settings)
    return printed.getvalue()
