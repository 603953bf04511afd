"""What a call or an operator becomes: a constant, a definition's code, or a call of the library."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from abc import ABCMeta
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from matfuse.compiler.python import containers, definitions, kinds, library, numbers  # noqa: F401
from matfuse.compiler.python.context import current
from matfuse.compiler.python.exits import Environment
from matfuse.compiler.python.foresight import cost_of_step
from matfuse.compiler.python.indexing import get_item, set_item
from matfuse.compiler.python.maps import by_ufunc, store_result, updated
from matfuse.compiler.python.merging import RESULT
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    as_one_size,
    constant,
    expect,
    is_integer,
    is_python_number,
    is_scalar,
    type_of,
)
from matfuse.compiler.python.samples import asked, sample
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Container,
    Either,
    Fails,
    Method,
    Object,
    Scalar,
    Symbol,
    Unsupported,
    apply,
    has_parts,
    integer,
    is_constant,
    parts_of,
    with_parts,
)
from matfuse.loops.values import Value

UFUNCS: dict[Any, np.ufunc] = {
    getattr(operator, name): ufunc
    for name, ufunc in {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "mod": np.remainder,
        "floordiv": np.floor_divide, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift,
        "and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative,
        "pos": np.positive, "invert": np.invert, "lt": np.less, "le": np.less_equal, "gt": np.greater,
        "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    }.items()
} | {abs: np.absolute, pow: np.power}  # fmt: skip
# On Python's ints their time has no bound, and the program may never reach the step.
GROWING = (operator.pow, pow, operator.lshift, round, math.factorial, math.comb, math.perm)
LARGEST_FOLDED_COUNT = 4096
IN_PLACE = {
    getattr(operator, name): function
    for function in (*UFUNCS, operator.matmul)
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}") and function is not pow
}
# These look only at the types of their operands, so samples give the answer.
ON_TYPES = (
    *(isinstance, type, callable, np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types),
)

# These are defined by maps and folds alone, which need not gather the cells of `x[mask]`.
FOLDS = ("sum", "prod", "max", "min", "any", "all", "mean", "clip", "astype")
TAKE_SELECTIONS = (*map(Method, FOLDS), *[getattr(np, name) for name in FOLDS])


def call(
    function: Any, arguments: Sequence[Any], named: dict[str, Any], may_call_library: bool = True
) -> Any:
    """The one that a step makes. A library's result must be the step's own, since it may be a surprise."""
    cx = current()
    if isinstance(function, Compound) and function.build is getattr:
        function, arguments = Method(function.parts[1]), [function.parts[0], *arguments]
    if (
        cx.lifter
        and not isinstance(function, Symbol)
        and (result := cx.lifter.call(function, arguments, named)) is not NotImplemented
    ):
        return result
    is_known = not isinstance(function, Symbol | tuple) or isinstance(function, Method)
    if not (
        is_known
        and (function in containers.HANDLERS or function in ON_TYPES or library.is_library_function(function))
    ):
        raise Unsupported(f"it calls `{library.name_of(function)}`")
    arguments = [*map(cx.resolved, arguments)]
    named = {name: cx.resolved(each) for name, each in named.items()}
    if function in ON_TYPES:
        return _on_types(function, arguments, named)
    written = function
    if function in IN_PLACE and (is_scalar(arguments[0]) or type(arguments[0]) is tuple):
        function = IN_PLACE[function]
    if (result := _without_arrays(function, arguments, named)) is not NotImplemented:
        return result
    cost_of_step().is_operation = True
    expect(may_call_library)
    data = library.data_in((tuple(arguments), tuple(named.values())))
    changes_first = function in IN_PLACE or function in (operator.setitem, operator.delitem, operator.iconcat)
    elsewhere = f"it calls `{library.name_of(function)}` on something other than an array"
    expect(library.is_library_function(function), elsewhere)
    expect(isinstance(arguments[0], Array) if changes_first else True, elsewhere)
    expect(not (isinstance(function, Method) and isinstance(arguments[0], Container)), elsewhere)
    if not cx.hint.is_demoted:
        # For an operator on arrays, the ufunc tells the type. `**` has shortcuts of its own.
        is_plain = UFUNCS.get(function, np.power) is not np.power and any(
            getattr(each, "ndim", 0) for each in data
        )
        is_told = (
            function is operator.getitem
            or changes_first
            or (is_plain and all(isinstance(each, Array) or is_scalar(each) for each in arguments))
        )
        expected = None if is_told else asked(function, arguments, named, 1)
        try:
            expect(not isinstance(expected, TypeError))
            return _defined(function, arguments, named, expected)
        except Unsupported:
            pass
    expect(not (cx.lifter or library.may_pass_on_a_list(function, arguments, data)), elsewhere)
    return library.call(written, arguments, named)


def nested(function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    """One that a definition makes."""
    arguments = [_with_ints(each) for each in arguments]
    may_fold = function in UFUNCS or function is bool
    if may_fold and (result := _folded(function, arguments, named)) is not NotImplemented:
        return result
    return _defined(function, arguments, {name: _with_ints(each) for name, each in named.items()}, None)


def _with_ints(value: Any) -> Any:
    value = current().resolved(tuple(value) if type(value) is list else value)
    return (
        with_parts(value, map(_with_ints, parts_of(value)))
        if has_parts(value)
        else integer(value)
        if isinstance(value, Value)
        else value
    )


def _without_arrays(function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    handler = containers.HANDLERS.get(function)
    if (
        handler
        and _accepts(handler, arguments, named)
        and (result := handler(*arguments, **named)) is not NotImplemented
    ):
        return result
    return _folded(function, arguments, named)


def _folded(function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    is_pure = (
        function in UFUNCS
        or function in kinds.NUMBERS
        or function in (min, max, round)
        or (isinstance(function, np.ufunc) or getattr(function, "__module__", None) == math.__name__)
    )
    if not (is_pure and all(map(is_constant, (*arguments, *named.values())))):
        return NotImplemented
    if any(type(each) is str for each in arguments) and function not in (operator.eq, operator.ne, float):
        raise Unsupported("it works on text")
    is_growing = function in GROWING and all(isinstance(each, int) for each in arguments)
    if is_growing and 0 < len(arguments) < 3 and abs(arguments[-1]) > LARGEST_FOLDED_COUNT:
        raise Fails
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **named)
    except Exception:
        raise Fails from None
    return result if type(result) in kinds.NUMBERS else NotImplemented


def _on_types(function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    cx = current()

    def example(value: Any) -> Any:
        if isinstance(value, Object) and value.source and function in (isinstance, type, callable):
            return value.example
        if function is np.dtype:  # whose ints are sizes
            return constant(value)
        data = library.data_in(value) if isinstance(value, Symbol) or not is_constant(value) else []
        is_shallow = function in (isinstance, type, callable, np.isscalar)
        expect(is_shallow or not any(map(library.is_kept_list, data)), "it looks into a list that grows")
        return sample(value, 1)

    expect(function is not type or len(arguments) == 1)
    lists: Environment = {key: value for key, value in cx.env.items() if type(key) is Container}
    inside = cx.reachable(lists | {RESULT: (*arguments, *named.values())})
    expect(
        not any(isinstance(each, Either) for each in inside), "a type depends on the branches that were taken"
    )
    if function is isinstance and len(arguments) == 2:
        classes = cx.fully_resolved(arguments[1])
        is_plain = all(
            type(each) in (type, ABCMeta) for each in (classes if type(classes) is tuple else [classes])
        )
        expect(is_plain, "it tests for a class that looks at the object itself")
    try:
        return function(
            *[example(cx.fully_resolved(each)) for each in arguments],
            **{name: example(each) for name, each in named.items()},
        )
    except (TypeError, ValueError):
        raise Fails from None


def _defined(function: Any, arguments: Sequence[Any], named: dict[str, Any], expected: Any) -> Any:
    """`expected` is what NumPy gave for samples. A definition that disagrees about the type is not used."""
    if function in (operator.getitem, operator.setitem):
        return _indexed(function, *arguments)
    arguments, named = [*map(_as_tuples, arguments)], {name: _as_tuples(each) for name, each in named.items()}
    if function in IN_PLACE:
        expect(function is not operator.imatmul)  # which does not broadcast its result
        target, other = arguments
        return updated(
            target,
            lambda old: _defined(IN_PLACE[function], [old, old if other is target else other], named, None),
        )
    out, mask = None, True
    definition = DEFINITIONS.get(function) or DEFINITIONS.get(_full_name(function))
    if function in UFUNCS and all(map(is_python_number, arguments)):
        expect(len(arguments) == UFUNCS[function].nin)
        definition = partial(numbers.python_operator, UFUNCS[function].__name__)
    elif function in UFUNCS:
        definition = partial(by_ufunc, UFUNCS[function])
    elif isinstance(function, np.ufunc):
        out, mask = named.pop("out", None), named.pop("where", True)
        if out is None and len(arguments) == function.nin + 1:
            out = arguments.pop()
        expect(mask is True or out is not None)
        definition = definition or partial(_by_real_ufunc, function)
    expect(definition and _accepts(definition, arguments, named))
    if (
        not (function in UFUNCS or isinstance(function, np.ufunc) or function in TAKE_SELECTIONS)
        or function is np.matmul
    ):
        _store_selections((*arguments, *named.values()))
    result = definition(*arguments, **named)  # type: ignore[misc]
    if out is not None:
        return store_result(out, result, mask)
    if isinstance(result, Array | Scalar) and expected is not None and not isinstance(expected, Exception):
        cells = np.asarray(expected) if type(expected) is type_of(result) else None
        expect(cells is not None and (cells.ndim, cells.dtype.type) == (result.ndim, result.dtype.type))
    return result


def _store_selections(value: Any) -> None:
    if isinstance(value, Array) and value.is_selection:
        stored(value)
    for part in value if type(value) is tuple else ():
        _store_selections(part)


def _by_real_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    """A formula goes by the name, which somebody else's ufunc may have too."""
    homes = np, sys.modules.get("scipy.special")
    expect(any(getattr(home, ufunc.__name__, None) is ufunc for home in homes))
    return by_ufunc(ufunc, *operands)


def _indexed(function: Any, owner: Any, key: Any, *value: Any) -> Any:
    def with_arrays(item: Any) -> Any:
        if isinstance(item, Either) and all(
            map(is_integer, item.options)
        ):  # an int on one path, NumPy's on another
            return integer(as_one_size(item))
        return apply(np.array, _as_tuples(item)) if isinstance(item, Container) else item

    if owner is np.mgrid:
        return _defined(np.mgrid, [key], {}, None)
    expect(isinstance(owner, Array))
    key = current().fully_resolved(key)
    key = tuple(map(with_arrays, key)) if type(key) is tuple else with_arrays(key)
    _store_selections((owner, key))
    if not value:
        return get_item(owner, key)
    given = _as_tuples(value[0])
    if type(given) is tuple:
        given = apply(np.array, given, dtype=owner.dtype)
    return set_item(owner, key, given)


def _as_tuples(value: Any) -> Any:
    """NumPy's functions take a list as they take a tuple."""
    value = current().resolved(value)
    if containers.is_a(value, list):
        value = containers.contents(value)
    return with_parts(value, map(_as_tuples, parts_of(value))) if type(value) in (tuple, slice) else value


def _full_name(function: Any) -> str:
    return (
        f"{str(getattr(function, '__module__', '')).partition('._')[0]}.{getattr(function, '__name__', '')}"
    )


_signature = cache(inspect.signature)


def _accepts(definition: Callable[..., Any], arguments: Sequence[Any], named: dict[str, Any]) -> bool:
    given = definition.args if isinstance(definition, partial) else ()
    try:
        _signature(getattr(definition, "func", definition)).bind(*given, *arguments, **named)
    except TypeError:
        return False
    return True
