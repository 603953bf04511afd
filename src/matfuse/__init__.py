"""An optimising compiler and runtime for matrix programs, written in NumPy or DML.

fuse        speed up any NumPy function, with the same meaning
jit         compile a function of whole arrays, rewriting its algebra
grad        the gradient of a function; also `value_and_grad` and `hvp`
matrix      a lazy array, which `compute` evaluates
run, load   run a DML script, or call its functions
lib         the machine-learning library
configure   choose threads, memory and where the work runs
"""

from matfuse.support import version as _version

TYPE_CHECKING = False  # the command line imports this module, and should not wait for `typing`

if TYPE_CHECKING:
    from matfuse import lib
    from matfuse.api.array import Array
    from matfuse.api.errors import TraceError, UnsupportedError
    from matfuse.api.fusing import fuse
    from matfuse.api.gradients import grad, hvp, value_and_grad
    from matfuse.api.lazy import compute, matrix
    from matfuse.api.options import configure
    from matfuse.api.scripts import load, run
    from matfuse.api.tracing import jit
    from matfuse.support.errors import (
        ArgumentError,
        Error,
        FileError,
        LimitError,
        ParseError,
        ShapeError,
        Stopped,
    )

__version__ = _version.VERSION

__all__ = [
    "ArgumentError", "Array", "Error", "FileError", "LimitError", "ParseError", "ShapeError", "Stopped",
    "TraceError", "UnsupportedError", "compute", "configure", "fuse", "grad", "hvp", "jit", "lib", "load",
    "matrix", "run", "value_and_grad",
]  # fmt: skip

_HOMES = {
    "api.array": ("Array",),
    "api.errors": ("TraceError", "UnsupportedError"),
    "api.fusing": ("fuse",),
    "api.gradients": ("grad", "hvp", "value_and_grad"),
    "api.lazy": ("compute", "matrix"),
    "api.notebook": ("load_ipython_extension",),
    "api.options": ("configure",),
    "api.scripts": ("load", "run"),
    "api.tracing": ("jit",),
    "support.errors": (
        "ArgumentError",
        "Error",
        "FileError",
        "LimitError",
        "ParseError",
        "ShapeError",
        "Stopped",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import each public name when it is first used."""
        from importlib import import_module

        if name == "lib":
            return import_module("matfuse.lib")
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"matfuse.{home}"), name))
        raise AttributeError(f"module 'matfuse' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
