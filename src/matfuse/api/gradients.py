"""`grad`, `value_and_grad` and `hvp`: functions that are traced as under `jit`, and then differentiated."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from operator import index
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from matfuse.api import substitutes
from matfuse.api.buffers import Buffers
from matfuse.api.differentiating import Request, differentiate
from matfuse.api.errors import TraceError, UnsupportedError
from matfuse.api.guards import GlobalGuards
from matfuse.api.places import here
from matfuse.api.results import Slot
from matfuse.api.signatures import Brief, in_full, is_data
from matfuse.api.stored_cells import is_sparse_matrix, pattern_beyond_nonzeros, stored_like
from matfuse.api.traces import Traced
from matfuse.api.tracing import Function, Memory
from matfuse.api.trees import has_weak_references, leaves_of, map_tree
from matfuse.api.valued_traces import ValuedTrace
from matfuse.frontends.python import helpers
from matfuse.frontends.python.gradients import Gradient, Input, Recording
from matfuse.ir.program import Wanted
from matfuse.support.errors import ArgumentError, Error, KindError

Argnums = int | Sequence[int]

# They would not fail on a traced array, but go wrong.
MISLED = ("isinstance", "type", "issparse", "isscalar", "shuffle")
PATTERNS = ".patterns"  # a named argument that no caller can give


class Derivative(Function[..., Any], Gradient):
    """What `grad` and its kin return."""

    _substitutes = (substitutes.substitute_for, substitutes.substitute_or_creator_for)

    def __init__(self, function: Callable[..., Any], request: Request) -> None:
        super().__init__(function, dtypes="numpy")
        self._request, self._memory = request, _memory_for(function, request)
        if request.wanted is Wanted.HESSIAN_PRODUCT and min(request.places) >= 0:
            self._names.insert(max(request.places) + 1, "vector")

    def __reduce__(self) -> Any:
        return Derivative, (self._function, self._request)

    def __repr__(self) -> str:
        return f"<matfuse.{self._request.wanted.value} of {getattr(self, '__qualname__', self._function)}>"

    def recording_for(self, /, *arguments: Any, **named: Any) -> Recording | None:
        traced, _, _, briefs = self._look_up(arguments, named)
        if (
            traced
            and not traced.recording
            and not any(map(is_sparse_matrix, leaves_of(self._request.inputs_among(arguments))))
        ):
            traced.recording = _recording(traced, briefs)
        return traced.recording if traced else None

    def _called(self, function: Callable[..., Any], arguments: list[Any], named: dict[str, Any]) -> Any:
        patterns = named.pop(PATTERNS, ())
        return differentiate(self._request, function, arguments, named, self._names, patterns)

    def _in_general(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        inputs = leaves_of(self._request.inputs_among(arguments))
        if not any(map(is_sparse_matrix, inputs)):
            return super()._in_general(arguments, named)
        result = super()._in_general(arguments, named | {PATTERNS: [*map(pattern_beyond_nonzeros, inputs)]})
        remaining = iter(inputs)
        return self._request.with_gradients(result, lambda found: stored_like(next(remaining), found))

    def _may_be_redirected(self, error: Exception) -> bool:
        return isinstance(error, TraceError | UnsupportedError) or not isinstance(error, Error)

    def _trace(
        self, arguments: tuple[Any, ...], named: dict[str, Any], data: list[Any], briefs: list[Brief]
    ) -> Traced:
        """What `jit` refuses, since calls could not repeat it, makes a trace that serves only this call."""
        options = [leaf for leaf in leaves_of((arguments, named)) if not is_data(leaf)]
        guards = GlobalGuards(self._function, options, is_thorough=True)
        memory, buffers = self._memory, Buffers()
        if guards.has_handlers or not guards.names.keys().isdisjoint(MISLED):
            memory.redirections = max(memory.redirections, 1)
        trace = ValuedTrace(data, buffers, memory.redirections > 0, memory.has_passing_traces)
        results = self._record(arguments, named, [*map(in_full, briefs)], trace)
        trace.buffers = Buffers()  # so that its copies go
        if any(overwrite.has_alias for overwrite in buffers.overwrites):
            raise TraceError(
                "an ndarray is updated in place with a traced value, which its other names do not see",
                hint="start from mf.matrix(np.zeros(...)), which is traced, or write `a = a + b`",
            )
        is_passing = trace.has_shown or not guards.can_vouch()
        memory.has_passing_traces |= is_passing
        if not is_passing:
            guards.finish(buffers)
        return Traced(results, trace.pins, guards, self._tables(trace, briefs), is_passing)


def _recording(traced: Traced, briefs: list[Brief]) -> Recording:
    computation, template = traced.results.computation, traced.results.template
    inputs = [Input(name, in_full(brief).intake.is_flipped) for name, brief in zip(computation.names, briefs)]
    for name, data in zip(computation.names[len(briefs) :], computation.captured):
        inputs.append(Input(name, getattr(data, "format", None) == "csc", data))

    def result(leaf: Callable[[int, Any], Any]) -> Any:
        return map_tree(lambda each: leaf(each.position, each.form) if type(each) is Slot else each, template)

    return Recording(computation.flat, inputs, bool(traced.pins), result)


class _Owner(NamedTuple):
    reference: weakref.ref[Any]
    memories: dict[Hashable, Memory]


_OWNERS: dict[int, _Owner] = {}


def _memory_for(function: Any, request: Request) -> Memory:
    """It lasts as long as the function, or a method's object, so that `grad(f)(x)` in a loop traces once."""
    owner, method = (
        (function.__self__, function.__func__) if type(function) is MethodType else (function, None)
    )
    if isinstance(owner, Derivative):
        owner, method = owner._memory, None
    if not has_weak_references(owner):
        return Memory()
    if (key := id(owner)) not in _OWNERS:
        _OWNERS[key] = _Owner(weakref.ref(owner, lambda _, forget=_OWNERS.pop: forget(key, None)), {})  # type: ignore[misc]
    return _OWNERS[key].memories.setdefault((method, request), Memory())


def _plain(function: Any) -> Any:
    """Under a gradient, all of a `fuse` function is traced."""
    if issubclass(type(function), helpers.Transparent):
        return _plain(function.func)
    if type(function) is MethodType and type(function.__func__) is FunctionType:
        return MethodType(helpers.plain(function.__func__), function.__self__)
    return helpers.plain(function) if type(function) is FunctionType else function


def _derivative(wanted: Wanted, function: Any, argnums: Argnums, has_aux: bool) -> Derivative:
    if not callable(function):
        raise KindError(f"`{wanted.value}` takes a function, not a `{type(function).__name__}`", span=here())
    is_single = not isinstance(argnums, Sequence)
    try:
        places = tuple(map(index, [argnums] if is_single else argnums))  # type: ignore[arg-type]
    except TypeError:
        raise KindError(
            f"`argnums` must be an int or a sequence of ints, not {argnums!r}", span=here()
        ) from None
    if not places:
        raise ArgumentError("`argnums` names no argument", span=here())
    return Derivative(_plain(function), Request(wanted, places, is_single, bool(has_aux)))


def grad(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """The gradient of a function that returns a float, as a function of the same arguments.

    argnums     the position of the argument that it is taken by, or a tuple of positions for a tuple of
                gradients. Each argument is an array or a number, or a tuple, list or dict of them
    has_aux     the function returns `(float, anything)`, and the result is `(gradient, anything)`

    A gradient has its argument's containers, shapes and dtypes; by a sparse array, it has its stored cells.
    """
    return _derivative(Wanted.GRADIENT, function, argnums, has_aux)


def value_and_grad(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """As `grad`, but it gives `(value, gradient)`, or with `has_aux` `((value, anything), gradient)`."""
    return _derivative(Wanted.BOTH, function, argnums, has_aux)


def hvp(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """As `grad`, but it gives the Hessian times a vector, and never forms the Hessian.

    The vector has the form of the gradient, and follows the last argument in `argnums`. So the result is
    called as `(w, vector, X, y)`, which is how `scipy.optimize.minimize` calls its `hessp`.
    """
    return _derivative(Wanted.HESSIAN_PRODUCT, function, argnums, has_aux)
