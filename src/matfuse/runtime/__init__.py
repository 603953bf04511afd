"""Running programs: specialise each block, plan it, keep the plan, and drive the control flow."""

from matfuse.backends.reference.variables import Variables
from matfuse.compiler.observer import Observer
from matfuse.runtime.runtime import Runtime

__all__ = ["Observer", "Runtime", "Variables"]
