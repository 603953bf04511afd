"""Running programs: control flow, calls and `parfor` are interpreted, and each block goes to `compiler`."""

from matfuse.backends.reference.variables import Variables
from matfuse.compiler.observer import Observer
from matfuse.runtime.runtime import Runtime

__all__ = ["Observer", "Runtime", "Variables"]
