"""From a run of steps to a trace: what they read, what they compute, and what they leave in variables.

It runs none of the user's Python. It ends before the first step that it does not know, that writes to an
array from outside, or that needs a value which the region computes.
"""

from __future__ import annotations

import ast
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import kinds, statements
from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.python import helpers
from matfuse.frontends.python.gradients import Gradient, is_maker
from matfuse.frontends.python.lowering import is_variable, program_of
from matfuse.frontends.python.source import Source, source_of
from matfuse.frontends.python.steps import Branch, Do, End, Next, Return, Step
from matfuse.fusing.activation import Scope
from matfuse.fusing.algebra import functions, reads
from matfuse.fusing.algebra.arrays import Arrays, Traced
from matfuse.fusing.algebra.functions import Member
from matfuse.fusing.algebra.gradients import spliced
from matfuse.fusing.algebra.reads import Outside, Reader, Unknown, is_container, leaves_of
from matfuse.fusing.algebra.results import Bound, Output, Results, can_leave
from matfuse.support import errors

MOST_STEPS, DEEPEST_INLINING = 2000, 8
OPERATORS = statements.OPERATORS | {ast.Not: "not"}
ON_NUMBERS = frozenset({
    *[getattr(operator, f"__{name}__") for name in OPERATORS.values()],
    *filter(callable, [value for name, value in vars(math).items() if not name.startswith("_")]),
    abs, bool, float, int, len, max, min, pow, range, round, np.float64, np.array, np.asarray,
})  # fmt: skip
SPARSE_PARTS = ("data", "indices", "indptr", "row", "col", "nnz")
SIZES: dict[Any, Callable[[Any], Any]] = {
    len: len,
    **{getattr(np, name): operator.attrgetter(name) for name in ("shape", "ndim", "size")},
}


class Frame(NamedTuple):
    source: Source
    variables: dict[str, Any]
    function: Outside | None = None  # a helper's


class Trace(NamedTuple):
    end: Step
    reads: reads.Reads
    arrays: Arrays
    outputs: list[tuple[Recorded, Output]]
    assigned: dict[str, int | None]  # each variable's slot, or None if it is dead
    lines: dict[errors.Span, Source]


def trace(source: Source, first: Step, end: Step, scope: Scope) -> Trace:
    """Where its last steps have left what cannot be handed back, it is made again without them."""
    limit = MOST_STEPS
    while True:
        tracer = _Tracer(source, scope)
        tokens = recorder.set(tracer.arrays), nodes.place.set(None)
        try:
            following, limit, is_sound = tracer.walk(first, end, limit)
            if is_sound:
                return tracer.finish(following)
        finally:
            recorder.reset(tokens[0])
            nodes.place.reset(tokens[1])


class _Tracer:
    def __init__(self, source: Source, scope: Scope) -> None:
        self.reader = Reader(scope)
        self.arrays = Arrays(self.reader)
        self.frames = [Frame(source, {})]
        self.stores: dict[str, tuple[Outside, Any]] = {}  # attributes, which are assigned after the run
        self.lines: dict[errors.Span, Source] = {}
        self._taken = 0

    def walk(self, step: Step, end: Step, limit: int) -> tuple[Step, int, bool]:
        """The step at which it ends, how many it may take, and whether it has taken just those."""
        count = sound = 0
        while step is not end and count < limit:
            before = len(self.arrays.results), self.arrays.writes, dict(self.stores)
            lines, pins = dict(self.lines), dict(self.reader.pins)
            try:
                step = self._take(step)
            except Exception:  # Python will raise it again, if it is not ours
                self.lines, self.reader.pins, self.frames = lines, pins, self.frames[:1]
                is_untouched = before == (len(self.arrays.results), self.arrays.writes, self.stores)
                return step, sound, is_untouched and sound == count
            count += 1
            sound = count if can_leave(self._left(step)) else sound
        return step, sound, sound == count

    def _take(self, step: Step) -> Step:
        source, self._taken = self.frames[-1].source, self._taken + 1
        if isinstance(step, End):
            return step.next
        if not isinstance(step, Do | Branch) or isinstance(step, Next) or self._taken > MOST_STEPS:
            raise Unknown
        nodes.place.set(span := errors.Span(errors.Source(source.code.co_filename, ""), step.line))
        self.lines[span] = source
        if isinstance(step, Branch):
            return step.then if self.reader.pinned(self._load(step.test)) else step.otherwise
        match step.node:
            case ast.Assign([target], value):
                self._store(target, self._value(value))
            case ast.AugAssign(ast.Name(name) as target, op, value):
                self._store(target, self._updated(OPERATORS[type(op)], self._load(name), self._value(value)))
            case ast.Expr(value):
                self._value(value)
            case _:
                raise Unknown
        return step.next

    # Variables and attributes

    def _load(self, name: str) -> Any:
        (source, own, function), place = self.frames[-1], self.reader.place
        variables, cells, namespace = self.reader.roots
        if is_variable(source, name):
            return own[name] if name in own or function else place(operator.getitem, variables, name)
        if name not in source.cells:
            return place(_global, place(getattr, function, "__globals__") if function else namespace, name)
        if function:
            cells, at = (
                place(getattr, function, "__closure__"),
                function.example.__code__.co_freevars.index(name),
            )
            return place(getattr, place(operator.getitem, cells, at), "cell_contents")
        return place(getattr, place(operator.getitem, cells, name), "cell_contents")

    def _store(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name) if is_variable(self.frames[-1].source, name):
                self.frames[-1].variables[name] = value
            case ast.Tuple(parts) if all(isinstance(part, ast.Name) for part in parts):
                if len(items := self.reader.items(value)) != len(parts):
                    raise Unknown
                for part, item in zip(parts, items):
                    self._store(part, item)
            case ast.Subscript(owner, key) if isinstance(array := self._value(owner), Traced):
                self._call(operator.setitem, [array, self._value(key), value], {})
            case ast.Attribute(owner, name) if isinstance(given := self._value(owner), Outside):
                may_store = self.reader.pinned(self.reader.place(reads.can_store, given, name))
                if not may_store or self.stores.get(name, [given])[0] is not given:
                    raise Unknown
                self.stores[name] = given, value
            case _:
                raise Unknown

    def _attribute(self, owner: Any, name: str) -> Any:
        example = owner.example if isinstance(owner, Outside) else owner
        if _is_array(owner) or type(example) is np.ufunc:
            return self._of_array(owner, name)
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        if not isinstance(owner, Outside | ModuleType):
            raise Unknown
        owner = owner if isinstance(owner, Outside) else Outside(self.reader.reads.new_slot(owner), owner)
        if name in self.stores:
            if self.stores[name][0] is not owner:  # the two may be one object
                raise Unknown
            return self.stores[name][1]
        if reads.getter_of(example, name):
            return self._inline(self.reader.place(reads.getter_of, owner, name), [owner], {})
        return self.reader.place(reads.attribute, owner, name)

    def _of_array(self, owner: Any, name: str) -> Any:
        held = owner.tensor if isinstance(owner, Traced) else getattr(owner, "example", owner)
        is_sparse = owner.is_sparse if isinstance(owner, Traced) else kinds.is_sparse(held)
        declared = getattr(owner.kind if isinstance(owner, Traced) else type(held), name, None)
        if callable(declared):
            return Bound(owner, name)
        if name in ("shape", "ndim", "dtype", "size")[: 3 if is_sparse else 4]:
            if isinstance(owner, Traced) and owner.kind is float:
                raise Unknown
            return getattr(held, name)
        if is_sparse and isinstance(owner, Outside) and name in SPARSE_PARTS:
            return self.reader.place(getattr, owner, name)
        return self._call(Member(name, is_called=False), [owner], {})

    # Expressions

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._load(name)
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._values(items))
            case ast.Slice(lower, upper, step):
                return slice(*map(self._value, (lower, upper, step)))
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript(owner, key):
                return self._item(self._value(owner), self._value(key))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                given = self._value(left)  # whose type is guarded
                return (getattr(given, "example", given) is None) == isinstance(op, ast.Is)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._operator(OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.UnaryOp(op, operand):
                return self._operator(OPERATORS[type(op)], self._value(operand))
            case ast.Call(callee, items, keywords) if all(each.arg for each in keywords):
                named = {str(each.arg): self._value(each.value) for each in keywords}
                return self._called(self._value(callee), [*self._values(items)], named)
        raise Unknown

    def _values(self, items: list[ast.expr]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, ast.Starred):
                yield from self.reader.items(self._value(item.value))
            else:
                yield self._value(item)

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, tuple | list):
            return owner[reads.with_leaves(self.reader.pinned, key)]
        if isinstance(owner, Outside) and type(owner.example) in (tuple, list, dict):
            if isinstance(key := self.reader.opened(key), Outside) and not _is_array(key):
                return self.reader.call(operator.getitem, owner, key)
            if type(key) in reads.VALUES and key not in self.stores:  # it may be an object's `__dict__`
                return self.reader.place(operator.getitem, owner, key)
        if not _is_array(owner):
            raise Unknown
        return self._call(operator.getitem, [owner, key], {})

    def _updated(self, name: str, target: Any, operand: Any) -> Any:
        if isinstance(target, Traced) and target.kind is np.ndarray:
            return self._call(getattr(operator, f"i{name}"), [target, operand], {})
        is_number = (
            not target.tensor.shape if isinstance(target, Traced) else _type_of(target) in kinds.NUMBERS
        )
        if not is_number:
            raise Unknown
        return self._operator(name, target, operand)

    def _operator(self, name: str, *operands: Any) -> Any:
        return self._call(getattr(operator, f"__{name}__"), [*operands], {})

    def _called(self, callee: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(callee, Bound):
            return self._call(Member(callee.name), [callee.owner, *arguments], named)
        kind, place = _type_of(callee), self.reader.place
        if issubclass(kind, helpers.Transparent):
            return self._called(place(getattr, callee, "func"), arguments, named)
        if kind is MethodType:
            owner = self.reader.owner_of(callee)
            return self._called(place(getattr, callee, "__func__"), [owner, *arguments], named)
        if kind is FunctionType and isinstance(callee, Outside) and helpers.is_helper(callee.example):
            return self._inline(callee, arguments, named)
        if issubclass(kind, Gradient) and not self.stores:  # which its guards would not see yet
            return spliced(self.arrays, callee, arguments, named)
        function = self.reader.pinned(callee)
        if is_maker(function):
            return self._made_gradient(function, arguments, named)
        if type(function) not in (*reads.FUNCTIONS, type):
            raise Unknown
        if arguments and not named and (found := self._outline(function, *arguments)) is not None:
            return found
        return self._call(function, arguments, named)

    def _made_gradient(self, maker: Any, arguments: list[Any], named: dict[str, Any]) -> Outside:
        if any(isinstance(leaf, Traced | Bound) for leaf in leaves_of([*arguments, *named.values()])):
            raise Unknown
        return self.reader.call(maker, *arguments, **named)

    def _outline(self, function: Any, value: Any, *others: Any) -> Any:
        """What follows from a value's type and shape, if that is all that the function asks for."""
        kind = _type_of(value)
        if function is isinstance and kind.__module__ in ("builtins", "numpy"):
            (classes,) = self.reader.opened(others)
            if all(type(each) is type for each in leaves_of(classes)):
                return issubclass(kind, classes)
        if function is getattr(sys.modules.get("scipy.sparse"), "issparse", None) and _is_array(value):
            return kind.__module__.startswith("scipy.sparse")
        if function is len and (kind in (tuple, list) or (kind is dict and not self.stores)) and not others:
            return self.reader.call(len, value) if isinstance(value, Outside) else len(value)
        if function in SIZES and kind is np.ndarray and not others:
            return SIZES[function](value.tensor if isinstance(value, Traced) else value.example)
        return None

    def _call(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        """Python does the work on numbers from outside, at each run."""
        arguments = [*map(self.reader.opened, arguments)]
        named = {name: self.reader.opened(value) for name, value in named.items()}
        leaves = [*leaves_of([*arguments, *named.values()])]
        if any(map(_may_run_code, leaves)):
            raise Unknown
        if function in functions.CREATORS or any(map(_is_array, leaves)):
            return self.arrays.call(function, arguments, named)
        if not (
            function in ON_NUMBERS or (isinstance(function, np.ufunc) and functions.is_numeric(function))
        ):
            raise Unknown
        result = self.reader.call(function, *arguments, **named)
        if is_container(result.example) and any(map(_has_list, arguments)):  # which is a copy, once opened
            raise Unknown
        is_constant = not any(isinstance(leaf, Outside) for leaf in leaves)
        if is_constant and type(result.example) in reads.VALUES:
            return self.reader.folded(result)
        return result

    def _inline(self, function: Outside, arguments: list[Any], named: dict[str, Any]) -> Any:
        if not helpers.is_helper(function.example) or len(self.frames) > DEEPEST_INLINING:
            raise Unknown
        source = source_of(helpers.plain(function.example).__code__)

        def default(attribute: str, key: Any) -> Outside:
            return self.reader.place(operator.getitem, self.reader.place(getattr, function, attribute), key)

        given = helpers.bound(function.example, arguments, named, default)
        if given is None or source.cells != {*source.code.co_freevars} or dict in map(type, given.values()):
            raise Unknown
        self.frames.append(Frame(source, given, function))
        step, span = program_of(source).body.first, nodes.place.get()
        while not isinstance(step, Return):
            step = self._take(step)
        nodes.place.set(span)
        return self.frames.pop().variables[step.result]

    # Handing back

    def _left(self, step: Step) -> list[Any]:
        """The values that outlive a region which ends there."""
        live = [value for name, value in self.frames[0].variables.items() if name in step.live]
        return [*live, *[value for _, value in self.stores.values()]]

    def finish(self, end: Step) -> Trace:
        script = self.reader.finished()
        results, variables = Results(script, self._left(end)), self.frames[0].variables
        assigned = {
            name: results.slot_of(variables[name]) if name in end.live else None for name in variables
        }
        for name, (owner, value) in self.stores.items():
            script.later(setattr, owner.slot, script.new_slot(name), results.slot_of(value))
        return Trace(end, script, self.arrays, results.outputs, assigned, self.lines)


def _type_of(value: Any) -> type:
    if isinstance(value, Traced):
        return value.kind
    return type(value.example if isinstance(value, Outside) else value)


def _is_array(value: Any) -> bool:
    """Or a number that the region computes."""
    return isinstance(value, Traced) or (
        isinstance(value, Outside) and (type(value.example) is np.ndarray or kinds.is_sparse(value.example))
    )


def _may_run_code(operand: Any) -> bool:
    if isinstance(operand, type):
        return not (operand in kinds.NUMBERS or operand is np.ndarray)
    if isinstance(operand, np.ufunc):
        return not functions.is_numeric(operand) or operand in functions.SEE_THE_SIGN_OF_ZERO
    return isinstance(operand, (Bound, ModuleType, *reads.FUNCTIONS))


def _has_list(value: Any) -> bool:
    return type(value) is list or (isinstance(value, tuple) and any(map(_has_list, value)))


def _global(namespace: dict[str, Any], name: str) -> Any:
    if name in namespace:
        return namespace[name]
    builtins = namespace["__builtins__"]
    return (builtins if isinstance(builtins, dict) else vars(builtins))[name]
