"""Turning a kernel into a function that Python can call. The only file that knows llvmlite."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from matfuse.backends.cpu import object_cache
from matfuse.loops.ir import I64, POINTER, Function, Target
from matfuse.support.errors import ArgumentError

if TYPE_CHECKING:
    from matfuse.loops.builder import Kernel

CACHE_VERSION = 1  # to be raised whenever the same text is compiled in another way
TARGETS = ("host", "avx2", "128", "512")

# Elsewhere, a kernel that calls C's library is linked first, to see that it can be.
TESTED_SYSTEMS = ("x86_64-unknown-linux", "x86_64-conda-linux", "x86_64-pc-linux")
PROBE = "tan"

# Python calls a kernel through a wrapper, which takes addresses and numbers straight from Python's objects.
# That saves about a microsecond for each. The first field after the header is an array's data pointer, or a
# float's value: NumPy's and Python's own C macros compile these offsets into every extension.
PAYLOAD_OFFSET = object.__basicsize__
TUPLE_ITEMS_OFFSET = tuple.__basicsize__

# `f(arguments, start, stop, slot, worker)`. The arguments are arrays, and floats for numbers and sizes alike.
Compiled: TypeAlias = Callable[[tuple[Any, ...], int, int, int, int], int]
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, *[ctypes.c_int64] * 4)

_lock = threading.Lock()
_libraries = itertools.count()


@cache
def is_available() -> bool:
    """Whether this process can run code that it made. If not, says why, once."""
    if obstacle := _obstacle():
        print(f"matfuse: {obstacle}, so nothing is compiled", file=sys.stderr)
    return not obstacle


def _obstacle() -> str | None:
    if not _objects_are_laid_out_as_expected():
        return "this Python lays out its objects in an unknown way"
    try:
        llvm = _llvm()
    except (ImportError, OSError):
        return "`import llvmlite.binding` fails here"
    try:
        llvm.check_jit_execution()
        if not llvm.get_process_triple().startswith(TESTED_SYSTEMS):
            from matfuse.loops.builder import Kernel

            k = Kernel(target_named("host"))
            k.finish(k.call(PROBE, k.number()).to(I64))
            compile_kernel(k)
    except OSError:
        return "executable memory is forbidden here"
    except RuntimeError as problem:
        return f"LLVM cannot link code on this system ({problem})"
    return None


def _objects_are_laid_out_as_expected() -> bool:
    array, number = pair = np.zeros(1), 1.5
    return (
        ctypes.c_void_p.from_address(id(array) + PAYLOAD_OFFSET).value == array.ctypes.data
        and ctypes.c_double.from_address(id(number) + PAYLOAD_OFFSET).value == number
        and ctypes.c_int64.from_address(id(pair) + TUPLE_ITEMS_OFFSET).value == id(array)
    )


@cache
def target_named(name: str) -> Target:
    """`host`; `avx2` or `128` for less than the host has; `512` for wide vectors, split if need be."""
    if name not in TARGETS:
        raise ArgumentError(f"there is no target `{name}`", hint=f"the targets are {', '.join(TARGETS)}")
    llvm = _llvm()
    features = llvm.get_host_cpu_features()
    lanes = 8 if features.get("avx512f") else 4 if features.get("avx2") else 2
    host = Target(
        llvm.get_host_cpu_name(),
        features.flatten(),
        lanes,
        32 if lanes == 8 or "sse2" not in features else 16,
        bool(features.get("avx512bw") and features.get("avx512vl")),
    )
    if name == "avx2":
        if not (features.get("avx2") and features.get("fma")):
            raise ArgumentError("this processor has no AVX2")
        return Target("haswell", "", 4, 16)
    if name == "128":
        return Target("x86-64", "", 2, 16) if "sse2" in features else host._replace(lanes=2)
    return host._replace(lanes=8) if name == "512" else host


@cache
def likely_host() -> Target:
    """Its vectors as NumPy knows them, so that code can be written before LLVM is imported."""
    features = getattr(sys.modules.get("numpy._core._multiarray_umath"), "__cpu_features__", {})
    lanes = 8 if features.get("AVX512F") else 4 if features.get("AVX2") else 2
    return Target(
        "", "", lanes, 32 if lanes == 8 else 16, bool(features.get("AVX512BW") and features.get("AVX512VL"))
    )


def compile_kernel(k: Kernel, is_hot: bool = True) -> Compiled:
    """The result's `address` is that of the kernel itself, for other machine code to call.

    One that is not hot compiles six times as fast, to code that is several times slower.
    """
    from matfuse.backends.cpu.llvm_text import module_text

    llvm, target = _llvm(), k.target
    text = module_text({"kernel": k.function, "wrapper": _wrapper(k)})
    with _lock:
        key = repr((CACHE_VERSION, llvm.llvm_version_info, llvm.get_process_triple(), target, is_hot, text))
        code = object_cache.cached(key, lambda: _machine_code(text, target, is_hot))
        linker = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        linker = linker.export_symbol("kernel").export_symbol("wrapper")
        library = linker.link(_engine(), f"kernel{next(_libraries)}")
    function: Any = _SIGNATURE(library["wrapper"])
    function.library, function.address = library, library["kernel"]  # the code lives as long as the function
    return function  # type: ignore[no-any-return]


def _wrapper(kernel: Kernel) -> Function:
    from matfuse.loops.builder import Kernel

    k = Kernel(kernel.target)
    items, arguments = k.array(I64) + TUPLE_ITEMS_OFFSET // 8, [k.start, k.stop, k.slot, k.worker]
    for position, parameter in enumerate(kernel.function.parameters[len(arguments) :]):
        payload = items.pointer(position) + PAYLOAD_OFFSET // 8
        is_array = parameter.element == POINTER
        arguments.append(payload.pointer(0).address if is_array else payload[0].to(parameter.element))
    k.finish(k.call("kernel", *arguments))
    return k.function._replace(parameters=[k.function.parameters[-1], *k.function.parameters[:-1]])


def _machine_code(text: str, target: Target, is_hot: bool) -> bytes:
    llvm, machine = _llvm(), _machine(target, is_hot)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The builder has already laid out loops and vectors, so of the optimiser we need only the basics.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _machine(target: Target, is_hot: bool = True) -> Any:
    native = _llvm().Target.from_triple(_llvm().get_process_triple())
    return native.create_target_machine(
        target.cpu, target.features, opt=2 * is_hot, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
