"""Calls from machine code to NumPy and SciPy, such as solvers, FFTs, sorting and random draws.

Such a call runs none of the user's code, so the unit goes on after it. The kind of its result is guessed from
a call on samples, and is checked each time. A surprise is an exit, after which the unit is compiled again.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.context import GO_ON, STOP, current
from matfuse.compiler.python.entry import MOST_ITEMS
from matfuse.compiler.python.exits import Boxing, Why
from matfuse.compiler.python.foresight import typical
from matfuse.compiler.python.kinds import ArrayKind
from matfuse.compiler.python.passing import incoming_array, incoming_scalar, sizes_reader
from matfuse.compiler.python.samples import asked, sample
from matfuse.compiler.python.scans import store_live, stored
from matfuse.compiler.python.state import State
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Container,
    Either,
    Method,
    Object,
    Scalar,
    Unsupported,
    has_parts,
    parts_of,
    with_parts,
)
from matfuse.frontends.python.snippets import caller_code
from matfuse.loops.ir import I64

MOST_SURPRISES = 3
# All of NumPy's functions that dispatch on arrays are free of effects, but for those that write files.
WRITES_FILES = (np.save, np.savez, np.savez_compressed, np.savetxt)
NUMPY = (
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "asarray_chkfinite"),
    *(
        "ndarray",
        "empty",
        "zeros",
        "ones",
        "full",
        "eye",
        "identity",
        "tri",
        "arange",
        "indices",
        "diag_indices",
    ),
    *("tril_indices", "triu_indices", "hanning", "hamming", "blackman", "bartlett", "kaiser", "isscalar"),
)
MODULES = (
    *("math", "cmath", "numpy.fft", "scipy.linalg", "scipy.fft", "scipy.special", "scipy.sparse"),
    *("scipy.sparse.linalg", "scipy.signal", "scipy.ndimage", "scipy.spatial.distance"),
)
HAS_EFFECTS = ("save", "load", "set_", "seterr", "register", "skip_", "use_", "rand", "test")
CHANGES_ITS_OBJECT = (
    *("resize", "setflags", "setfield", "tofile", "dump", "byteswap", "set_state", "spawn", "setdiag"),
    *("eliminate_zeros", "prune", "sort_indices", "sum_duplicates", "check_format", "set_shape"),
)
BUILTINS = (abs, bool, complex, divmod, float, int, len, max, min, pow, round, sum, getattr)

Taker = Callable[[State, Any], bool]  # hands a result to the code, if it is of the expected kind


class Sequential(NamedTuple):
    type: type
    items: tuple[Any, ...]


class Sparse(NamedTuple):
    type: type
    dtype: Any
    ndim: int


def is_library_function(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if isinstance(function, Method):
        return function.name not in CHANGES_ITS_OBJECT and not function.name.startswith("_")
    if isinstance(function, np.ufunc):
        return any("O" not in types for types in function.types)
    if isinstance(function, type(np.sum)):
        return function not in WRITES_FILES
    if function in kinds.NUMBERS or function in BUILTINS or function is getattr(operator, name, None):
        return True
    if name in NUMPY and function is getattr(np, name):
        return True
    is_function = type(function) in (FunctionType, BuiltinFunctionType) or name.endswith(
        ("_array", "_matrix")
    )
    homes = [vars(sys.modules[module]) for module in MODULES if module in sys.modules]
    return (
        is_function
        and not name.startswith(("_", *HAS_EFFECTS))
        and any(home.get(name) is function for home in homes)
    )


def name_of(function: Any) -> str:
    if isinstance(function, Method):
        return f".{function.name}"
    function = function.example if isinstance(function, Object) else function
    return str(getattr(function, "__name__", type(function).__name__))


def data_in(value: Any) -> list[Any]:
    """The arrays, sparse arrays, generators and lists among some operands, which must hold nothing else."""
    cx, value = current(), current().resolved(value)
    is_short = isinstance(value, Container) and (
        not value.source or len(cx.entry.examples[value.source]) <= MOST_ITEMS
    )
    if is_short and value not in cx.appended:
        return [value, *data_in(cx.read(value))]
    if isinstance(value, Array):
        return [value]
    if isinstance(value, Object | Container):
        example = cx.entry.examples[value.source] if value.source else value.example  # type: ignore[union-attr]
        if value.source and not (kinds.is_sparse(example) or kinds.is_generator(example)):
            raise Unsupported(f"it uses a `{type(example).__name__}`{_why_not_data(example)}")
        return [value]
    is_code = callable(value) and not (
        value in kinds.NUMBERS or value is np.float16 or isinstance(value, np.ufunc)
    )
    if is_code or (
        isinstance(value, Compound) and value.build is not range and not hasattr(value.build, "_fields")
    ):
        raise Unsupported("it passes a function or an iterator")
    return [each for part in parts_of(value) for each in data_in(part)]


def _why_not_data(example: Any) -> str:
    return (
        f" of {example.dtype}" if type(example) is np.ndarray else " beyond 64 bits" * (type(example) is int)
    )


def call(
    function: Any, arguments: Sequence[Any], named: dict[str, Any], kind: Any = None, data: Any = None
) -> Any:
    """The step's own call; or, with the `kind` that it is sure to give, one that is part of a definition."""
    cx, operands = current(), (tuple(arguments), tuple(named.values()))
    data, hint = data_in(operands) if data is None else data, cx.hint
    signature = _signature(function, operands)
    surprises = hint.results.setdefault(signature, [])
    if surprises[-1:] == [None] or len(surprises) > MOST_SURPRISES:
        raise Unsupported(
            f"`{name_of(function)}` gives what machine code cannot hold, or values of many kinds"
        )
    is_part, is_used = isinstance(kind, ArrayKind), kind is not None or bool(cx.step.writes)
    if kind is None and is_used:
        kind = surprises[-1] if surprises else _guessed(function, arguments, named)
    arrays = [stored(each) for each in data if isinstance(each, Array)]
    store_live(cx.later())
    read, keywords = Boxing(cx.k, cx.env).reader(_with_snapshots(operands)), list(named)
    owners, live = sizes_reader(cx.k, [each.place.owner for each in arrays]), cx.live_owners()
    objects = [each.example for each in data if isinstance(each, Object)]
    guards, watches = cx.entry.guards, any(map(kinds.is_sparse, objects))
    holds_operands = function in (list, Method("append")) or list in map(type, objects)
    code, home = caller_code(cx.frames[-1].program.source, cx.step), cx.frames[-1].globals

    def callback(state: State) -> int:
        if state.is_crowded():
            state.collect(live(state))
        given, values = read(state)
        boxed, state.boxed = state.boxed, {}
        result = FunctionType(code, state.entry[home])(function, given, dict(zip(keywords, values)))
        if boxed:
            views = {key: each for key, each in boxed.items() if type(each) is np.ndarray}
            state.held[callback] = {
                key: each for key, each in views.items() if holds_operands or each is result
            }
        for owner in owners(state):  # that of an `Either`'s other option may be long gone
            if owner in state.objects and (holds_operands or _may_hold(result, state.objects[owner])):
                state.lend(owner)
        # SciPy may replace an operand's `data` as it sorts its indices.
        if (not is_used or take(state, result)) and not (watches and guards.have_changed(state.entry)):
            return GO_ON
        state.unexpected = result
        return STOP

    def learn(result: Any) -> bool:
        found = kind_of(result)
        if is_new := is_used and (found != kind or kind is None):
            surprises.append(_general(surprises[-1], found) if surprises else found)
        return is_new

    status, exit = cx.call_back(callback), cx.exit_number(Why.FAILED if is_part else Why.SURPRISED)
    cx.exits[exit].on_surprise = learn
    cx.leave_unless(status == GO_ON, exit)
    cx.called.setdefault(cx.step, set()).add(name_of(function))
    cx.work.calls += 1
    result, take = _incoming(kind)
    if isinstance(result, Array) and (alike := [each for each in arrays if each.ndim == result.ndim]):
        for size, likely in zip(result.shape, max(alike, key=lambda each: typical(*each.shape)).shape):
            cx.k.expected.infer(size, likely)
    cx.is_reachable = kind is not None or not is_used
    cx.fresh.append(result)
    return result


def _with_snapshots(value: Any) -> Any:
    """Python's own list misses what the code has written to it, so a call gets a copy that has it."""
    cx, value = current(), current().resolved(value)
    if isinstance(value, Container) and value not in cx.appended:
        return Compound(value.type, (_with_snapshots(cx.read(value)),))
    if isinstance(value, Either):
        return Either(value.tag, tuple(map(_with_snapshots, value.options)))
    return with_parts(value, map(_with_snapshots, parts_of(value))) if has_parts(value) else value


def may_pass_on_a_list(function: Any, arguments: Sequence[Any], data: Sequence[Any]) -> bool:
    """Whether it might change, keep or return one among its operands, as only Python's own functions do.

    A list that Python keeps may be the first operand, since it holds no list and is not a copy.
    """
    lists = [each for each in data if isinstance(each, Container) or is_kept_list(each)]
    if isinstance(function, Method):
        is_pythons = function.name == "shuffle" or not isinstance(arguments[0], Array | Scalar | Object)
        is_pythons |= is_kept_list(arguments[0])
    else:
        deciding = arguments[:1] if function is operator.getitem else arguments
        has_array = any(isinstance(each, Array | Object) and not is_kept_list(each) for each in deciding)
        is_operator = function is getattr(operator, function.__name__, None)
        is_pythons = function in BUILTINS or (is_operator and not has_array)
    is_alone = len(lists) == 1 and is_kept_list(arguments[0] if arguments else None)
    return (
        bool(lists) and is_pythons and not (is_alone and (len(arguments) == 1 or function not in (min, max)))
    )


def is_kept_list(value: Any) -> bool:
    return isinstance(value, Object) and type(value.example) is list


def new_list(items: Sequence[Any]) -> Object:
    """One that Python keeps, since its length is not fixed."""
    if any(isinstance(each, Container) for each in data_in(tuple(items))):
        raise Unsupported("it puts a list or a dict in a list that grows")
    result: Object = call(list, [tuple(items)], {}, kind=list)
    result.example += [sample(item, 2) for item in items[:1]]
    return result


def _guessed(function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    """None if the samples do not tell, and then the first real result will."""
    for length in (2, 1):
        if not isinstance(result := asked(function, arguments, named, length), Exception):
            if (kind := kind_of(result)) is None:
                raise Unsupported(
                    f"`{name_of(function)}` gives a `{type(result).__name__}`{_why_not_data(result)}"
                )
            return kind
    return None


def _signature(function: Any, value: Any) -> Any:
    value = current().resolved(value)
    if isinstance(value, Array | Scalar):
        return value.dtype, value.ndim, getattr(value, "order", None)
    if type(value) is tuple:
        return function, *[_signature(None, part) for part in value]
    return (
        type(value.example)
        if isinstance(value, Object)
        else value
        if type(value) in (bool, str)
        else type(value)
    )


def kind_of(result: Any) -> Any:
    """None if machine code cannot hold it."""
    if kinds.is_number(result) or result is None:
        return type(result)
    if kinds.is_sparse(result):
        return Sparse(type(result), result.dtype, result.ndim)
    if isinstance(result, tuple) or (
        type(result) is list and all(type(each) is np.ndarray for each in result)
    ):
        items = tuple(map(kind_of, result))
        is_plain = type(result) in (tuple, list) or hasattr(result, "_fields")
        return Sequential(type(result), items) if is_plain and None not in items else None
    return kinds.array_kind(result)


def _general(a: Any, b: Any) -> Any:
    """The second kind, without a size of 1 that was only chance."""
    if isinstance(a, Sequential) and isinstance(b, Sequential) and len(a.items) == len(b.items):
        return Sequential(b.type, tuple(map(_general, a.items, b.items)))
    if isinstance(a, ArrayKind) and isinstance(b, ArrayKind) and len(a.ones) == len(b.ones):
        return b._replace(ones=tuple(map(operator.and_, a.ones, b.ones)))
    return b


def _may_hold(result: Any, buffer: Any) -> bool:
    if type(result) is np.ndarray:
        return result is buffer or (
            result.base is not None and (not result.size or np.may_share_memory(result, buffer))
        )
    if isinstance(result, tuple | list):
        return any(_may_hold(item, buffer) for item in result)
    return not (result is None or type(result) in kinds.NUMBERS)


def _incoming(kind: Any) -> tuple[Any, Taker]:
    cx, k = current(), current().k
    if kind is None or kind is type(None):
        return None, lambda state, result: kind is not None and result is None
    if isinstance(kind, Sequential):
        parts = [*map(_incoming, kind.items)]
        values = tuple(value for value, _ in parts)

        def take_items(state: State, result: Any) -> bool:
            is_alike = isinstance(result, tuple | list) and (type(result), len(result)) == (
                kind.type,
                len(parts),
            )
            return is_alike and all(take(state, item) for (_, take), item in zip(parts, result))

        if kind.type is list:
            return cx.new_container(list, values), take_items
        return values if kind.type is tuple else Compound(kind.type, values), take_items
    value: Any
    if kind in kinds.NUMBERS:
        value, write = incoming_scalar(k, kind)
        return (
            value,
            lambda state, result: (
                type(result) is kind and kinds.is_number(result) and not write(state, result)
            ),
        )
    owner = k.incoming(word := k.new_words(1), I64)
    if isinstance(kind, ArrayKind):
        value, write = incoming_array(k, kind, owner, None)
    else:
        example = [] if kind is list else kind.type(np.ones((2,) * kind.ndim, kind.dtype))
        value, write = Object(example, None, owner), lambda state, result: None

    def take(state: State, result: Any) -> bool:
        if not (
            kinds.conforms(result, kind)
            if isinstance(kind, ArrayKind)
            else kind is list or kind_of(result) == kind
        ):
            return False
        state.ints[word] = state.adopt(result)
        write(state, result)
        return True

    return value, take
