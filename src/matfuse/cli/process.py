"""Settings of the whole process, which a command may choose and a library may not."""

from __future__ import annotations

import gc
import io
import os
import sys

from matfuse.support.settings import machine_cores

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_RECYCLED = (192 << 20, 32 << 20)  # older versions of glibc refuse the first
MOST_KEPT_FREE = 256 << 20


def take_over_process(threads: int | None = None) -> None:
    """Call it before NumPy is imported."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, as by `>&-`; a data file must not get its descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # or its idle threads spin on the kernels' cores
    if threads:
        os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    elif "OMP_NUM_THREADS" not in os.environ:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(machine_cores()))  # it knows nothing of quotas
    gc.set_threshold(20_000)  # translation and planning make many objects, and next to no garbage
    gc.enable()
    if sys.platform == "linux":
        _keep_freed_memory()


def import_the_compiler() -> None:
    """Modules are never garbage, so the collector need not walk them, now or later."""
    gc.disable()
    try:
        import matfuse.cli.running  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()


def _keep_freed_memory() -> None:
    """Otherwise a loop's temporaries go back to the system in each iteration, and return as page faults."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for size in LARGEST_RECYCLED:
            if mallopt(M_MMAP_THRESHOLD, size):
                break
        mallopt(M_TRIM_THRESHOLD, MOST_KEPT_FREE)
