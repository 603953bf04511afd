"""`jit`: run a function once on stand-ins, and from then on run what it did to them."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property, partial, reduce, update_wrapper
from types import FunctionType
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

from matfuse.api import redirection
from matfuse.api.array import Array, as_array
from matfuse.api.buffers import Buffers, overlap
from matfuse.api.errors import TraceError, explain_scipy_failure
from matfuse.api.explanation import Explanation
from matfuse.api.guards import GlobalGuards
from matfuse.api.lookalikes import Origin, Tables
from matfuse.api.places import blaming_the_user, here, warn
from matfuse.api.recorders import Trace, active_trace, recording
from matfuse.api.results import Results
from matfuse.api.shortcuts import MISSED, Shortcut, shortcut_for
from matfuse.api.signatures import Brief, Input, fixed, in_full, is_data, is_known_by_identity, outline
from matfuse.api.traces import Traced
from matfuse.api.trees import leaves_of, map_tree
from matfuse.api.updates import Updates
from matfuse.frontends.numpy.maps import widened
from matfuse.frontends.python.snippets import function_like
from matfuse.support.errors import ArgumentError, Error, did_you_mean

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

MOST_SIGNATURES_KEPT = 128
MOST_TRACES_FOR_A_SIGNATURE = 32
CALLS_WORTH_A_SHORTCUT = 32  # writing one takes 0.4 ms, and saves a call about 10 microseconds
MOST_SHORTCUTS = 4  # which a call tries in turn
NAMESAKE = "._namesake"

Dtypes = Literal["widened", "numpy"]


class Memory:
    """What the calls of a function have left for later ones."""

    def __init__(self) -> None:
        self.traces: dict[Hashable, list[Traced]] = {}
        self.shortcuts: list[Shortcut] = []
        self.redirections = 0  # how far down `Function._substitutes` its traces have had to go
        self.has_passing_traces = False


class Function(Generic[P, R]):
    """A function that `jit` compiles."""

    _substitutes: Sequence[redirection.Substitutes] = (redirection.solver_for,)

    def __init__(
        self, function: Callable[P, R], static: Collection[str] = (), dtypes: Dtypes = "widened"
    ) -> None:
        if dtypes not in ("widened", "numpy"):
            raise ArgumentError(f'`dtypes` must be "widened" or "numpy", not {dtypes!r}', span=here())
        update_wrapper(self, function)
        self._function, self._dtypes, self._widens = function, dtypes, dtypes == "widened"
        self._memory = Memory()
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
        if (trace := active_trace.get()) is not None:
            return self._inlined(trace, arguments, named)  # type: ignore[no-any-return]
        try:
            for shortcut in self._memory.shortcuts:
                if (result := shortcut(arguments, named)) is not MISSED:
                    return result  # type: ignore[no-any-return]
            return self._in_general(arguments, named)  # type: ignore[no-any-return]
        except Error as error:
            error.at(here())
            raise

    def explain(self, *arguments: P.args, **named: P.kwargs) -> Explanation:
        """How a call would work, without running it. Print it, or show it in a notebook."""
        with blaming_the_user():
            traced, data = self._prepare(arguments, named)
            return Explanation(traced.results.computation, data)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method: Any = partial(self, instance)  # type: ignore[arg-type]
        method.explain = partial(self.explain, instance)  # type: ignore[arg-type]
        return method

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if _find(self.__module__, name) is not self:
            return Function, (self._function, self._static, self._dtypes)
        if self.__module__ != "__main__" or not isinstance(self._function, FunctionType):
            return name
        return _unpickle, (self._namesake, self._static, self._dtypes)

    @cached_property
    def _namesake(self) -> FunctionType:
        """The plain function, under a name that leads to it.

        `pickle` sends that name. `cloudpickle`, whose workers lack the main script, sends the code.
        """
        plain: Any = self._function
        twin = function_like(plain, plain.__code__, {})
        update_wrapper(twin, plain)
        del twin.__wrapped__  # type: ignore[attr-defined]
        vars(twin).update(vars(plain))
        twin.__qualname__ = plain.__qualname__ + NAMESAKE
        return twin

    def __repr__(self) -> str:
        return f"<matfuse.jit of {getattr(self, '__qualname__', self._function)}>"

    def _inlined(self, trace: Trace, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """One `jit` function calls another: they become one program, and each keeps its own `dtypes`."""

        def adopted(array: Array) -> Array:
            with recording():
                tensor = widened(array._tensor)
            return array if tensor is array._tensor else Array(tensor, array._origins)

        outer, trace.widens = trace.widens, self._widens
        try:
            result, updates = self._redirecting(
                partial(self._run_on, lambda _, leaf: adopted(as_array(leaf).__copy__()), arguments, named)
            )
        finally:
            trace.widens = outer
        updates.warn_if_lost(result)
        if outer == self._widens:
            return result
        return map_tree(lambda leaf: adopted(leaf) if isinstance(leaf, Array) else leaf, result)

    def _in_general(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        traced, data = self._prepare(arguments, named)
        result = traced.results.compute(data)
        traced.calls += 1
        is_due = traced.calls % CALLS_WORTH_A_SHORTCUT == 0
        if is_due and (shortcut := shortcut_for(traced, arguments, named, self._static_places, data)):
            self._memory.shortcuts[:] = [shortcut, *self._memory.shortcuts][:MOST_SHORTCUTS]
        return result

    def _prepare(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Traced, list[Any]]:
        """What computes this call, and the data of its arguments."""
        traced, signature, data, briefs = self._look_up(arguments, named)
        if traced is None:
            current = [each for each in self._memory.traces.get(signature, ()) if each.guards.hold()]
            traced = self._redirecting(partial(self._trace, arguments, named, data, briefs))
            if not traced.is_passing:
                self._keep(signature, traced, current, leaves_of((arguments, named)))
        if traced.tables:
            traced.tables.review(leaves_of((arguments, named)))
        return traced, data

    def _look_up(
        self, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Traced | None, Hashable, list[Any], list[Brief]]:
        data: list[Any] = []
        briefs: list[Brief] = []
        if named or self._static:
            options = [
                (
                    place,
                    fixed(value)
                    if place in self._static_places
                    else outline(value, data, briefs, self._widens),
                )
                for place, value in (*enumerate(arguments), *named.items())
            ]
        else:
            options = [outline(value, data, briefs, self._widens) for value in arguments]
        signature = (*options, *briefs)
        for traced in self._memory.traces.get(signature, ()):
            if (not traced.pins or traced.serves(data)) and traced.guards.hold():
                return traced, signature, data, briefs
        return None, signature, data, briefs

    def _redirecting(self, attempt: Callable[[], T]) -> T:
        """If a library refuses a traced array, try again with the function's calls redirected."""
        while True:
            tried = self._memory.redirections
            try:
                return attempt()
            except (ValueError, TypeError) as error:
                if tried >= len(self._substitutes) or not self._may_be_redirected(error):
                    raise
            self._memory.redirections = tried + 1

    def _may_be_redirected(self, error: Exception) -> bool:
        return redirection.is_from_a_solver(error)

    def _called(self, function: Callable[..., Any], arguments: list[Any], named: dict[str, Any]) -> Any:
        return function(*arguments, **named)

    def _keep(self, signature: Hashable, new: Traced, older: list[Traced], arguments: list[Any]) -> None:
        traces, shortcuts = self._memory.traces, self._memory.shortcuts

        def drop(_: object = None) -> None:
            traces.pop(signature, None)
            shortcuts.clear()  # which would keep dropped traces, and their data, alive

        new.callbacks = [weakref.ref(value, drop) for value in arguments if is_known_by_identity(value)]
        drop()  # or the old key would stay, and equal no other once an object in it is dead
        traces[signature] = [new, *older][:MOST_TRACES_FOR_A_SIGNATURE]
        for oldest in list(traces)[:-MOST_SIGNATURES_KEPT]:
            traces.pop(oldest, None)

    def _trace(
        self,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
        data: list[Any],
        briefs: list[Brief],
    ) -> Traced:
        leaves = leaves_of((arguments, named))
        guards = GlobalGuards(self._function, [leaf for leaf in leaves if not is_data(leaf)])
        inputs = [*map(in_full, briefs)]
        record = partial(self._record, arguments, named, inputs)
        buffers = Buffers()
        results = record(trace := Trace(data, buffers, self._widens))
        trace.buffers = Buffers()  # so that its copies go
        guards.finish(buffers)
        if aliased := [overwrite for overwrite in buffers.overwrites if overwrite.has_alias]:
            again = (
                None
                if guards.may_draw
                else lambda: record(Trace(data, Buffers(scrambles=True), self._widens))
            )
            _review_aliases([overwrite.array() for overwrite in aliased], results, again)
        return Traced(results, trace.pins, guards, self._tables(trace, briefs))

    @staticmethod
    def _tables(trace: Trace, briefs: list[Brief]) -> Tables | None:
        has_tables = trace.tables.captured or any(in_full(each).origin == Origin.TABLE for each in briefs)
        return trace.tables if has_tables else None

    def _record(
        self, arguments: tuple[Any, ...], named: dict[str, Any], inputs: list[Input], trace: Trace
    ) -> Results:
        def stand_in(name: str, original: Any) -> Array:
            intake, origin, is_weak = inputs[len(trace.arguments)]
            tensor = trace.argument(name, intake)
            tensor.is_weak = is_weak
            trace.note_original(tensor, original)
            return Array(tensor, origin)

        token = active_trace.set(trace)
        try:
            result, updates = self._run_on(stand_in, arguments, named)
            trace.buffers.settle()
            results = Results(result, trace.arguments)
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
        """Call the function with each array and number replaced, in the order of `outline`."""
        updates = Updates()

        def replaced(place: int | str, value: Any) -> Any:
            if place in self._static_places:
                return value
            name = place if isinstance(place, str) else [*self._names, *["argument"] * (place + 1)][place]
            value = map_tree(lambda leaf: replace(name, leaf) if is_data(leaf) else leaf, value)
            updates.watch(name, value)
            return value

        positional = [replaced(place, value) for place, value in enumerate(arguments)]
        by_name = {name: replaced(name, value) for name, value in named.items()}
        function: Callable[..., Any] = self._function
        if redirections := self._memory.redirections:
            function = redirection.redirected(self._substitutes[redirections - 1], function)
        return self._called(function, positional, by_name), updates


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


def _unpickle(namesake: FunctionType, static: Collection[str], dtypes: Dtypes = "widened") -> Any:
    name = namesake.__qualname__.removesuffix(NAMESAKE)
    found = _find(namesake.__module__, name)
    if getattr(found, "_namesake", None) is namesake:
        return found
    namesake.__qualname__ = name
    return Function(namesake, static, dtypes)


@overload
def jit(
    function: Callable[P, R], /, *, static: str | Collection[str] = (), dtypes: Dtypes = "widened"
) -> Function[P, R]: ...
@overload
def jit(
    *, static: str | Collection[str] = (), dtypes: Dtypes = "widened"
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def jit(function: Any = None, /, *, static: str | Collection[str] = (), dtypes: Dtypes = "widened") -> Any:
    """Compile a function that is written in NumPy. Use it as `@jit` or `@jit(static=..., dtypes=...)`.

    The function runs once for each combination of shapes, types and storages, on arrays that only record
    what is done to them. Calls then run the optimised record, and return ndarrays, `csr_array`s and NumPy
    scalars, in the tuples, lists and dicts that the function put them in.

    Ints and floats are inputs like the arrays, so new ones compile nothing. Booleans, strings, None, other
    objects and the parameters that `static` names reach the function as they are, and each value is traced.

    By default every array is widened to bool, int64, float64 or complex128. With `dtypes="numpy"` the types
    are NumPy's: float32 stays float32, and a uint8 wraps around.
    """
    names = (static,) if isinstance(static, str) else static
    return (
        partial(Function, static=names, dtypes=dtypes)
        if function is None
        else Function(function, names, dtypes)
    )
