"""`jit`: run a function once on stand-ins, and from then on run what it did to them."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property, partial, reduce, update_wrapper
from types import FunctionType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from matfuse.api import terms
from matfuse.api.array import Array, as_array
from matfuse.api.buffers import Buffers, overlap
from matfuse.api.errors import TraceError, UnsupportedError, explain_scipy_failure
from matfuse.api.exchange import DTYPE_OF_KIND, FLOAT, Origin, Shape, borrow, origin_of
from matfuse.api.explanation import Explanation
from matfuse.api.lazy import data_of
from matfuse.api.lookalikes import Tables
from matfuse.api.places import blaming_the_user, here, warn
from matfuse.api.results import Results
from matfuse.api.surroundings import Surroundings
from matfuse.api.terms import Pin, Trace, active_trace
from matfuse.api.trees import Same, WeaklySame, has_weak_references, is_dict, leaves_of, map_tree
from matfuse.api.updates import Updates
from matfuse.support.errors import ArgumentError, Error, did_you_mean
from matfuse.values import Sparse

P = ParamSpec("P")
R = TypeVar("R")

MOST_SIGNATURES_KEPT = 128
MOST_TRACES_FOR_A_SIGNATURE = 32
NAMESAKE = "._namesake"

# The shape, the kind of dtype, whether it is sparse, whether it comes transposed, and its `Origin`.
Layout = tuple[Shape, str, bool, bool, int]
A_FLOAT: Layout = ((), "f", False, False, 0)
AN_INT: Layout = ((), "i", False, False, 0)


class Traced(NamedTuple):
    results: Results
    pins: list[Pin]
    surroundings: Surroundings
    tables: Tables | None
    mourners: Sequence[object] = ()  # weak references, which drop the trace when an argument dies

    def serves(self, data: list[Any]) -> bool:
        return all(pin.evaluate(data) == pin.value for pin in self.pins)


class Function(Generic[P, R]):
    """A function that `jit` compiles."""

    def __init__(self, function: Callable[P, R], static: Collection[str] = ()) -> None:
        update_wrapper(self, function)
        self._function = function
        self._traces: dict[Hashable, list[Traced]] = {}
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        self._names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        known = [parameter.name for parameter in parameters]
        for name in set(static).difference(known):
            message = f"`static` names `{name}`, which is not a parameter of the function"
            raise ArgumentError(message, hint=did_you_mean(str(name), known), span=here())
        self._static = tuple(static)
        self._static_places = {*static, *[place for place, name in enumerate(self._names) if name in static]}

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        if active_trace.get() is not None:  # one jit function calls another: they become one program
            result, updates = self._run_on(lambda _, leaf: as_array(leaf).__copy__(), arguments, named)
            updates.warn_if_lost(result)
            return result  # type: ignore[no-any-return]
        try:
            results, data = self._prepare(arguments, named)
            return results.compute(data)  # type: ignore[no-any-return]
        except Error as error:
            error.at(here())
            raise

    def explain(self, *arguments: P.args, **named: P.kwargs) -> Explanation:
        """How a call would work, without running it. Print it, or show it in a notebook."""
        with blaming_the_user():
            results, data = self._prepare(arguments, named)
            return Explanation(results.computation, results.computation.inputs(data))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method: Any = partial(self, instance)  # type: ignore[arg-type]
        method.explain = partial(self.explain, instance)  # type: ignore[arg-type]
        return method

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if _find(self.__module__, name) is not self:
            return Function, (self._function, self._static)
        if self.__module__ != "__main__" or not isinstance(self._function, FunctionType):
            return name
        return _unpickle, (self._namesake, self._static)

    @cached_property
    def _namesake(self) -> FunctionType:
        """The plain function, under a name that leads to it.

        `pickle` sends that name. `cloudpickle`, whose workers lack the main script, sends the code.
        """
        plain: Any = self._function
        twin = FunctionType(plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__)
        update_wrapper(twin, plain)
        del twin.__wrapped__  # type: ignore[attr-defined]
        vars(twin).update(vars(plain))
        twin.__kwdefaults__, twin.__qualname__ = plain.__kwdefaults__, plain.__qualname__ + NAMESAKE
        return twin

    def __repr__(self) -> str:
        return f"<matfuse.jit of {getattr(self, '__qualname__', self._function)}>"

    def _prepare(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Results, list[Any]]:
        """What computes this call, and the data of its arguments."""
        data: list[Any] = []
        layouts: list[Layout] = []
        if named or self._static:
            options = [
                (place, _fixed(value) if place in self._static_places else _outline(value, data, layouts))
                for place, value in (*enumerate(arguments), *named.items())
            ]
        else:
            options = [_outline(value, data, layouts) for value in arguments]
        signature = (*options, *layouts)
        traces = self._traces.get(signature, ())
        for traced in traces:
            if (not traced.pins or traced.serves(data)) and traced.surroundings.are_unchanged():
                break
        else:
            current = [traced for traced in traces if traced.surroundings.are_unchanged()]
            traced = self._trace(arguments, named, data, layouts)
            self._keep(signature, traced, current, leaves_of((arguments, named)))
        if traced.tables:
            traced.tables.review(leaves_of((arguments, named)))
        return traced.results, data

    def _keep(self, signature: Hashable, new: Traced, older: list[Traced], arguments: list[Any]) -> None:
        traces = self._traces
        mortal = [value for value in arguments if _is_known_by_identity(value)]
        new = new._replace(mourners=[weakref.ref(x, lambda _: traces.pop(signature, None)) for x in mortal])
        traces.pop(signature, None)  # or its key would stay, and equal no other once an object in it is dead
        traces[signature] = [new, *older][:MOST_TRACES_FOR_A_SIGNATURE]
        for oldest in list(traces)[:-MOST_SIGNATURES_KEPT]:
            traces.pop(oldest, None)

    def _trace(
        self,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
        data: list[Any],
        layouts: list[Layout],
    ) -> Traced:
        leaves = leaves_of((arguments, named))
        surroundings = Surroundings(self._function, [leaf for leaf in leaves if not _is_data(leaf)])
        record = partial(self._record, arguments, named, layouts)
        buffers = Buffers()
        results = record(trace := Trace(data, buffers))
        trace.buffers = Buffers()  # so that its copies go
        surroundings.finish(buffers)
        if aliased := [overwrite for overwrite in buffers.overwrites if overwrite.has_alias]:
            again = None if surroundings.may_draw else lambda: record(Trace(data, Buffers(scrambles=True)))
            _review_aliases([overwrite.array() for overwrite in aliased], results, again)
        has_tables = trace.tables.captured or any(layout[-1] == Origin.TABLE for layout in layouts)
        return Traced(results, trace.pins, surroundings, trace.tables if has_tables else None)

    def _record(
        self, arguments: tuple[Any, ...], named: dict[str, Any], layouts: list[Layout], trace: Trace
    ) -> Results:
        def stand_in(name: str, _: Any) -> Array:
            shape, kind, sparse, flipped, origin = layouts[len(trace.names)]
            name = f"{name}.{len(trace.names)}" if name in trace.names else name
            term = trace.argument(name, not shape and kind == "i", origin)
            return Array(terms.transposed(term) if flipped else term, shape, DTYPE_OF_KIND[kind], sparse)

        token = active_trace.set(trace)
        try:
            result, updates = self._run_on(stand_in, arguments, named)
            trace.buffers.settle()
            results = Results(result, trace.names)
            if result is None:
                updates.refuse_writes()
            updates.warn_if_lost(result)
            return results
        except (ValueError, TypeError) as error:
            # NumPy words our refusal to become a float as "setting an array element with a sequence".
            if isinstance(error, ValueError) and isinstance(error.__cause__, Error):
                raise error.__cause__ from None
            explain_scipy_failure(error)
            raise
        finally:
            active_trace.reset(token)
            trace.data = []

    def _run_on(
        self, replace: Callable[[str, Any], Array], arguments: Iterable[Any], named: dict[str, Any]
    ) -> tuple[Any, Updates]:
        """Call the function with each array and number replaced, in the order of `_outline`."""
        updates = Updates()

        def replaced(place: int | str, value: Any) -> Any:
            if place in self._static_places:
                return value
            name = place if isinstance(place, str) else [*self._names, *["argument"] * (place + 1)][place]
            value = map_tree(lambda leaf: replace(name, leaf) if _is_data(leaf) else leaf, value)
            updates.watch(name, value)
            return value

        function: Callable[..., Any] = self._function
        positional = [replaced(place, value) for place, value in enumerate(arguments)]
        by_name = {name: replaced(name, value) for name, value in named.items()}
        return function(*positional, **by_name), updates


def _review_aliases(arrays: list[Any], results: Results, again: Callable[[], Results] | None) -> None:
    """`total += traced` only rebinds `total`, so other names for these ndarrays miss the update.

    Those that were the function's own are None by now. Only then may a second trace scramble them.
    """
    is_read = any(overlap(array, value) for array in arrays for value in results.plain_values())
    if not is_read and again and all(array is None for array in arrays):
        try:
            is_read = again().fingerprint() != results.fingerprint()
        except Exception:
            is_read = True
    problem = "an ndarray is updated in place with a traced value, which its other names do not see"
    way_out = "start from mf.matrix(np.zeros(...)), which is traced, or write `a = a + b`"
    if is_read:
        raise TraceError(f"{problem}, and is then read under another name", hint=way_out)
    warn(f"{problem}: {way_out}")


def _find(module: str, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _unpickle(namesake: FunctionType, static: Collection[str]) -> Any:
    name = namesake.__qualname__.removesuffix(NAMESAKE)
    found = _find(namesake.__module__, name)
    if getattr(found, "_namesake", None) is namesake:
        return found
    namesake.__qualname__ = name
    return Function(namesake, static)


def _is_data(value: object) -> bool:
    """Whether an argument is traced. The others are options, and each value of one has its own trace."""
    if isinstance(value, bool | np.bool_ | str | bytes | type):
        return False
    return isinstance(value, int | float | complex) or hasattr(value, "__array__") or Sparse.is_scipy(value)


def _outline(value: Any, data: list[Any], layouts: list[Layout]) -> Any:
    """An argument with None for each array and number. Those are added to `data` and `layouts`."""
    kind = type(value)
    if kind is np.ndarray and value.dtype is FLOAT and 0 < value.ndim <= 2 and value.flags.c_contiguous:
        layout = value.shape, "f", False, False, 0  # the usual case, for far less than `borrow` costs
    elif kind is float or kind is int:
        value, layout = float(value), A_FLOAT if kind is float else AN_INT
    elif is_dict(value):
        return dict, *[(key, _outline(item, data, layouts)) for key, item in value.items()]
    elif isinstance(value, tuple | list):
        return kind, *[_outline(item, data, layouts) for item in value]
    elif _is_data(value):
        origin = value._term.origins if isinstance(value, Array) else origin_of(value)
        form, value, flipped = data_of(value) if isinstance(value, Array) else borrow(value)
        value, layout = (
            value if form.shape else float(value),
            (form.shape, form.dtype.kind, form.sparse, flipped, origin),
        )
    else:
        return _fixed(value)
    data.append(value)
    layouts.append(layout)
    return None


def _is_known_by_identity(value: object) -> bool:
    is_plain_object = type(value).__hash__ in (object.__hash__, None) and has_weak_references(value)
    return is_plain_object and not isinstance(value, dict | list | set) and not _is_data(value)


def _fixed(value: Any) -> Any:
    if _is_known_by_identity(value):
        return WeaklySame(value)
    try:
        hash(value)
    except TypeError:
        if is_dict(value):
            return dict, *[(key, _fixed(item)) for key, item in value.items()]
        if isinstance(value, tuple | list | set):
            return type(value), *map(_fixed, value)
        if isinstance(value, slice):
            return slice, *map(_fixed, (value.start, value.stop, value.step))
        if _is_data(value):
            raise UnsupportedError("an array cannot be a `static` argument") from None
        return Same(value)
    return type(value), value


@overload
def jit(function: Callable[P, R], /, *, static: str | Collection[str] = ()) -> Function[P, R]: ...
@overload
def jit(*, static: str | Collection[str]) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def jit(function: Any = None, /, *, static: str | Collection[str] = ()) -> Any:
    """Compile a function that is written in NumPy. Use it as `@jit` or `@jit(static=...)`.

    The function runs once for each combination of shapes, types and storages, on arrays that only record
    what is done to them. Calls then run the optimised record, and return ndarrays, `csr_array`s and NumPy
    scalars, in the tuples, lists and dicts that the function put them in.

    Ints and floats are inputs like the arrays, so new ones compile nothing. Booleans, strings, None, other
    objects and the parameters that `static` names reach the function as they are, and each value is traced.
    """
    names = (static,) if isinstance(static, str) else static
    return partial(Function, static=names) if function is None else Function(function, names)
