"""Attributes, globals and closures. They are read when a unit starts, and written back when it exits."""

from __future__ import annotations

import collections
import operator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import calls, kinds, library
from matfuse.compiler.python.context import current
from matfuse.compiler.python.entry import ATTRIBUTE, CELL, CELLS, ENTRY_OF_DICT, class_attribute
from matfuse.compiler.python.exits import Outer, Variable
from matfuse.compiler.python.operands import is_scalar, type_of
from matfuse.compiler.python.samples import sample
from matfuse.compiler.python.values import (
    UNBOUND,
    Array,
    Compound,
    Container,
    Either,
    Fails,
    Lifted,
    Object,
    Symbol,
    Unsupported,
    integer,
)
from matfuse.frontends.python.helpers import Transparent, is_helper
from matfuse.frontends.python.lowering import is_variable
from matfuse.frontends.python.snippets import BUILTINS

FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
# Descriptors that run none of the user's code.
HARMLESS = (FunctionType, MemberDescriptorType, FIELD, staticmethod)
PLAIN_LOOKUPS = (object.__getattribute__, SimpleNamespace.__getattribute__, tuple.__getattribute__)
PLAIN_STORES = (object.__setattr__, SimpleNamespace.__setattr__)
OF_ARRAYS = {"T": np.transpose, "real": np.real, "imag": np.imag, "mT": np.matrix_transpose}
OF_SPARSE = ("data", "indices", "indptr", "row", "col", "shape", "nnz", "size", "format")


class Inlined(NamedTuple):
    """What a step gives whose work is a call of a helper."""

    function: Object
    arguments: list[Any]
    named: dict[str, Any]


def place_of(name: str, is_read: bool) -> Variable | Outer:
    cx = current()
    depth, frame, entry = len(cx.frames) - 1, cx.frames[-1], cx.entry
    source = frame.program.source
    if is_variable(source, name) or (depth and name in source.cells and name not in source.code.co_freevars):
        return Variable(depth, name)
    if name not in source.cells:
        place = Outer(frame.globals, ENTRY_OF_DICT, name)
        if is_read and cx.read(place) is UNBOUND:
            return Outer(
                entry.identified(entry.source(frame.globals, _builtins, "__builtins__")), ENTRY_OF_DICT, name
            )
        return place
    if not depth:
        return Outer(entry.identified(entry.source(CELLS, operator.getitem, name)), CELL, None)
    at = entry.examples[frame.function].__code__.co_freevars.index(name)
    closure = entry.source(frame.function, getattr, "__closure__")
    return Outer(entry.identified(entry.source(closure, operator.getitem, at)), CELL, None)


def _builtins(namespace: dict[str, Any], name: str) -> dict[str, Any]:
    found = namespace.get(name, __builtins__)
    return found if isinstance(found, dict) else vars(found)


def load(name: str) -> Any:
    return BUILTINS[name] if name in BUILTINS else current().read(place_of(name, is_read=True))


def store(name: str, value: Any) -> None:
    cx, place = current(), place_of(name, is_read=False)
    if isinstance(place, Variable) and not place.depth:
        cx.assigned.add(name)
    if cx.worker:
        cx.worker.assigned.append((place, value))
    cx.env[place] = value


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Lifted):
        return current().lifter.attribute(owner, name)
    if isinstance(owner, Array) or is_scalar(owner):
        return _of_numeric(owner, name)
    if isinstance(owner, Object):
        return _of_object(owner, name)
    if isinstance(owner, Container) and callable(getattr(owner.type, name, None)):
        return Compound(getattr, (owner, name))
    if isinstance(owner, Compound) and name in getattr(owner.build, "_fields", ()):
        return owner.parts[owner.build._fields.index(name)]
    if isinstance(owner, ModuleType):
        return _of_module(owner, name)
    if isinstance(owner, np.ufunc) and callable(getattr(owner, name, None)):
        return Compound(getattr, (owner, name))
    if isinstance(owner, np.dtype | np.finfo | np.iinfo) and hasattr(owner, name):
        if type(found := getattr(owner, name)) in (*kinds.NUMBERS, str, type):
            return found
    elif isinstance(owner, type) and type(owner) is type:
        entry = current().entry
        found = entry.source(entry.constant(owner), class_attribute, name)
        if entry.examples[found] is not UNBOUND and not hasattr(type, name):
            if type(entry.examples[found]) is staticmethod:
                entry.exactly(found)
                return entry.unread(found, getattr, "__func__")
            if type(entry.examples[found]) is FunctionType or not hasattr(
                type(entry.examples[found]), "__get__"
            ):
                return entry.value(found)
    kind = "value" if isinstance(owner, Symbol) else f"`{type(owner).__name__}`"
    raise Unsupported(f"it reads `.{name}` of a {kind}")


def _of_module(module: ModuleType, name: str) -> Any:
    cx = current()
    if module.__name__.partition(".")[0] in ("numpy", "scipy", "matfuse") and name in getattr(
        module, "__all__", ()
    ):
        getattr(module, name)  # which loads a submodule on its first use
    found = cx.read(Outer(cx.entry.namespace(cx.entry.constant(module), "__dict__"), ENTRY_OF_DICT, name))
    if found is UNBOUND:
        raise Unsupported(f"`{module.__name__}` computes its attribute `{name}`")
    return found


def _of_numeric(owner: Any, name: str) -> Any:
    if not hasattr(type_of(owner), name):
        raise Unsupported(f"it reads `.{name}` of a number or an array")
    if name in ("dtype", "ndim", "itemsize"):
        return getattr(sample(owner, 1), name)
    if name in ("shape", "size"):
        shape = owner.shape if isinstance(owner, Array) else ()
        return tuple(map(integer, shape)) if name == "shape" else integer(owner.size) if shape else 1
    if name in OF_ARRAYS and type_of(owner) is not bool:
        return calls.call(OF_ARRAYS[name], [owner], {})
    if isinstance(class_attribute(type_of(owner), name), GetSetDescriptorType | MemberDescriptorType):
        raise Unsupported(f"it reads an array's `.{name}`")
    return Compound(getattr, (owner, name))


def _of_object(owner: Object, name: str) -> Any:
    cx, example = current(), owner.example
    entry, kind = cx.entry, type(example)
    if owner.source is None or kinds.is_sparse(example) or kinds.is_generator(example):
        if callable(getattr(kind, name, None)):
            return Compound(getattr, (owner, name))
        if kinds.is_sparse(example) and name in ("dtype", "ndim"):
            return getattr(example, name)
        if kinds.is_sparse(example) and name in (*OF_SPARSE, "T") and hasattr(example, name):
            if owner.source is None or name in ("T", "nnz", "size"):
                return library.call(getattr, [owner, name], {})
            return entry.unread(owner.source, ATTRIBUTE.get, name)
        raise Unsupported(f"it reads `.{name}` of a `{kind.__name__}`")
    declared = _declared(owner, name)
    if _declared(owner, "__getattribute__") not in PLAIN_LOOKUPS or name == "__dict__":
        raise Unsupported(f"it reads `.{name}` of a `{kind.__name__}`")
    if type(declared) is property and is_helper(declared.fget) and _declared(owner, "__getattr__") is UNBOUND:
        getter = entry.value(entry.source(entry.constant(declared), getattr, "fget"))
        return Inlined(getter, [owner], {})
    if hasattr(type(declared), "__get__") and not isinstance(declared, (*HARMLESS, Transparent)):
        raise Unsupported(f"`{kind.__name__}.{name}` is computed by code that is not compiled")
    found = cx.read(_place_of_attribute(owner, declared, name))
    if found is UNBOUND:  # it is the class's, if anybody's
        found = cx.read(Outer(owner.source, ATTRIBUTE, name))
    if found is UNBOUND:
        raise Unsupported(f"`{kind.__name__}` computes its attribute `{name}`")
    if isinstance(found, Either) and any(option is UNBOUND for option in found.options):
        raise Fails  # only some paths have assigned it, so Python looks it up
    return found


def _place_of_attribute(owner: Object, declared: Any, name: str) -> Outer:
    """An entry of the object's `__dict__`, which others may share; or else a slot."""
    assert owner.source is not None
    if hasattr(type(declared), "__set__") or not type(owner.example).__dictoffset__:
        return Outer(owner.source, ATTRIBUTE, name)
    return Outer(current().entry.namespace(owner.source, "__dict__"), ENTRY_OF_DICT, name)


def _declared(owner: Object, name: str) -> Any:
    """What the object's class has under that name."""
    entry = current().entry
    found = entry.source(entry.constant(type(owner.example)), class_attribute, name)
    if hasattr(kind := type(entry.examples[found]), "__get__"):
        return entry.exactly(found)
    entry.assume(found, lambda value: type(value) is kind)
    return entry.examples[found]


def set_attribute(owner: Any, name: str, value: Any) -> None:
    cx = current()
    is_given_sparse = isinstance(owner, Object) and owner.source and kinds.is_sparse(owner.example)
    if is_given_sparse and name == "data" and cx.resolved(attribute(owner, name)) is cx.resolved(value):
        return  # as after `A.data *= 2`
    if isinstance(owner, Object) and owner.source and not kinds.is_sparse(owner.example):
        declared = _declared(owner, name)
        is_slot = type(declared) is MemberDescriptorType and "__slots__" in vars(declared.__objclass__)
        is_plain = is_slot or (not hasattr(type(declared), "__set__") and type(owner.example).__dictoffset__)
        if (
            is_plain
            and _declared(owner, "__setattr__") in PLAIN_STORES
            and type(owner.example) is not FunctionType
        ):
            place = _place_of_attribute(owner, declared, name)
            if cx.open_loops and cx.read(place) is UNBOUND:
                raise Fails  # Python adds it, so that attributes stay in their order
            cx.env[place] = value
            return
    raise Unsupported(f"assigning `.{name}` runs code that is not compiled")
