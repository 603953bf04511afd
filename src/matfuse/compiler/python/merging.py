"""Where paths meet: one value for each variable, which stands for whatever any path gives it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python.context import abandon_unless, current
from matfuse.compiler.python.exits import Environment, Variable
from matfuse.compiler.python.kinds import is_number
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import store_live
from matfuse.compiler.python.values import (
    Array,
    Complex,
    Compound,
    Container,
    Either,
    Object,
    Place,
    Scalar,
    Symbol,
    Unread,
    has_parts,
    parts_of,
    same,
    with_parts,
)
from matfuse.loops import ir
from matfuse.loops.ir import I64
from matfuse.loops.values import Size, Value
from matfuse.loops.values import Variable as Register

RESULT = Variable(-1, "result")


def _number_type(value: Any) -> type | None:
    return value.type if isinstance(value, Scalar) else type(value) if is_number(value) else None


def _is_identical(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if is_number(a):
        return repr(a) == repr(b)
    return isinstance(a, str | np.dtype | Unread | Container) and bool(a == b)


def _are_of_a_kind(a: Any, b: Any) -> bool:
    """Whether one value can stand for both."""
    if _number_type(a):
        return _number_type(a) is _number_type(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, Array):
        is_alike = (a.dtype.type, a.ndim, a.is_writeable) == (b.dtype.type, b.ndim, b.is_writeable)
        return is_alike and [axis for axis in a.order if axis in b.ranked] == b.ranked
    if isinstance(a, Object) and a.source is b.source is None:
        return bool(_outline(a.example) == _outline(b.example))
    if isinstance(a, Compound) and a.build is not b.build:
        return False
    return len(parts_of(a)) == len(parts_of(b)) if has_parts(a) else _is_identical(a, b)


def changes_kind(before: Any, after: Any) -> bool:
    """Whether both are arrays, for which each step would have to be compiled twice."""
    return isinstance(before, Array) and isinstance(after, Array) and not _are_of_a_kind(before, after)


def _outline(example: Any) -> Any:
    return type(example), getattr(example, "dtype", None), getattr(example, "ndim", None)


def _cells(number: Any) -> Sequence[Value]:
    cell = read(number)
    return cell if isinstance(cell, Complex) else (cell,)


def _source_of(number: Any) -> Size:
    """Only a float is ever asked whether it `is` another, such as `np.nan`."""
    return number.path_source if isinstance(number, Scalar) and number.type is float else 0


def _opened(value: Any) -> Any:
    """One of the entry's tuples stays that object, since it may be a sentinel."""
    found = current().resolved(value)
    return value if type(found) is tuple else found


def _fields(array: Array) -> list[Size]:
    return [array.place.data, array.place.owner, array.place.token, *array.shape, *array.place.strides]


class Join:
    """A *template* has a register, set on each path, in place of whatever differs between the paths.

    Values that were computed after `since` are out of scope where the paths meet, so they count as different.
    So do the registers of `outlines`, whose templates only tell the kinds of values that are gone.
    """

    def __init__(self, since: float, outlines: Join | None = None) -> None:
        self.cx, self.since, self._outlines = current(), since, outlines
        self._registers: dict[int, tuple[Value, Register]] = {}

    def template(self, values: Sequence[Any], varies: bool = False) -> Any:
        """If it `varies`, its numbers and the places of its arrays are taken to differ."""
        if all(_is_identical(values[0], each) for each in values) and not varies:
            value = values[0]
            if not isinstance(value, Symbol | tuple | slice) or isinstance(value, Unread | Container):
                return value
            if isinstance(value, Array) and not isinstance(value.cells, Place):
                return value
        values = [*map(_opened, values)]
        if all(each is values[0] for each in values) and isinstance(either := values[0], Either):
            options = tuple(self.template([each], varies) for each in either.options)
            if self._is_in_scope(either.tag) and all(a is b for a, b in zip(options, either.options)):
                return either
        groups: list[list[Any]] = []
        for option in [
            each for value in values for each in (value.options if isinstance(value, Either) else [value])
        ]:
            option = _opened(option)
            group = next((group for group in groups if _are_of_a_kind(group[0], option)), None)
            if group is None:
                groups.append(group := [])
            group.append(option)
        options = tuple(self._of_a_kind(group, varies) for group in groups)
        return options[0] if len(options) == 1 else Either(self._register(I64), options)

    def _of_a_kind(self, values: list[Any], varies: bool) -> Any:
        first = values[0]
        if kind := _number_type(first):
            is_one = not varies and all(_is_identical(first, each) for each in values)
            if is_one and all(map(self._is_in_scope, _cells(first))):
                return first
            parts = [self._register(part.element) for part in _cells(first)]
            joined = Scalar(kind, Complex(*parts) if len(parts) == 2 else parts[0])
            if kind is float and not all(same(_source_of(each), 0) for each in values):
                joined.path_source = self._register(I64)
            return joined
        if isinstance(first, Array):
            return self._array(values, varies)
        if isinstance(first, Object) and first.source is None:
            owner = self._size([each.owner for each in values])
            return first if owner is first.owner else Object(first.example, None, owner)
        if not has_parts(first):
            return first
        parts = [self.template(each) for each in zip(*map(parts_of, values))]
        return first if all(a is b for a, b in zip(parts, parts_of(first))) else with_parts(first, parts)

    def _array(self, arrays: list[Array], varies: bool) -> Array:
        first, rank = arrays[0], arrays[0].ndim
        fields = [self._size(each, varies and at < 3) for at, each in enumerate(zip(*map(_fields, arrays)))]
        is_dense = all(each.is_dense for each in arrays)
        origin = (
            first.place.origin if len({each.place.origin for each in arrays}) == 1 and not varies else None
        )
        if all(map(same, fields, _fields(first))) and (is_dense, origin) == (
            first.is_dense,
            first.place.origin,
        ):
            return first
        data, owner, token, *sizes = fields
        assert isinstance(data, Value)
        place = Place(data, tuple(sizes[rank:]), owner, token, is_dense, origin)
        return Array(first.dtype, sizes[:rank], first.order, place, first.is_writeable)

    def _is_in_scope(self, value: Size) -> bool:
        if not isinstance(value, Value) or value.serial in self.cx.k.early:
            return True
        return value.serial < self.since and not (
            self._outlines and value.serial in self._outlines._registers
        )

    def _size(self, sizes: Sequence[Size], varies: bool = False) -> Size:
        if not varies and all(same(sizes[0], each) for each in sizes) and self._is_in_scope(sizes[0]):
            return sizes[0]
        return self._register(sizes[0].element if isinstance(sizes[0], Value) else I64)

    def _register(self, element: str) -> Value:
        value = self.cx.k.name(element)
        self._registers[value.serial] = value, self.cx.k.shared_variable(element)
        return value

    def assign(self, template: Any, value: Any) -> bool:
        """Set the registers on one path. False if the template does not stand for the value."""
        k = self.cx.k
        if template is value and not isinstance(value, Symbol | tuple | slice):
            return True
        if isinstance(template, Unread):
            return _is_identical(template, value)
        value = _opened(value)
        if isinstance(value, Either) and not (template is value and value.tag.serial not in self._registers):
            fits = True
            for number, option in enumerate(value.options):
                with k.when(value.tag == number):
                    fits &= self.assign(template, option)
            return fits
        if isinstance(template, Either):
            if template is value:
                return True
            options = enumerate(template.options)
            tag = next((number for number, option in options if _are_of_a_kind(option, value)), None)
            return tag is not None and self._set(template.tag, tag) & self.assign(
                template.options[tag], value
            )
        if not _are_of_a_kind(template, value):
            return False
        if isinstance(template, Scalar):
            fields = [[*_cells(each), _source_of(each)] for each in (template, value)]
            return template is value or all([*map(self._set, *fields)])
        if isinstance(template, Array) and template is not value:
            is_as_general = template.is_dense <= value.is_dense and template.place.origin in (
                None,
                value.place.origin,
            )
            return all([is_as_general, *map(self._set, _fields(template), _fields(value))])
        if isinstance(template, Object):
            return self._set(template.owner, value.owner)
        if has_parts(template):
            return all([*map(self.assign, parts_of(template), parts_of(value))])
        return _is_identical(template, value)

    def _set(self, target: Size, value: Size) -> bool:
        if isinstance(target, Value) and target.serial in self._registers:
            self._registers[target.serial][1].value = value
            self.cx.k.expected.infer(target, value)
            return True
        return target is value or (isinstance(target, int) and same(target, value))

    def read_registers(self) -> None:
        for value, register in self._registers.values():
            self.cx.k.body.append(ir.Operation(value, "get", (register.name,)))


def without_lost_containers(env: Environment) -> Environment:
    kept = {value for value in current().reachable(env) if isinstance(value, Container)}
    return {
        key: value for key, value in env.items() if type(key) is not Container or key.source or key in kept
    }


class Meeting:
    """The end of a section, at which paths arrive."""

    def __init__(self, section: ir.Section, prune: Callable[[], None]) -> None:
        self.section, self.prune = section, prune
        self.arrivals: list[tuple[Environment, ir.Body]] = []
        self.is_straight = False

    def arrive(self) -> None:
        cx = current()
        if cx.is_reachable:
            self.prune()
            self.is_straight = not self.arrivals and cx.k.body is self.section.body
            if not self.is_straight:
                store_live()
                cx.k.body += [moves := ir.Section(cx.k.new_token(), False, []), ir.Leave(self.section.label)]
                self.arrivals.append((without_lost_containers(cx.env), moves.body))
            cx.is_reachable = False


@contextmanager
def meeting(prune: Callable[[], None] = lambda: None) -> Iterator[Meeting]:
    """After it, the environment is the join of those with which paths arrived. `prune` drops what is dead."""
    cx, k = current(), current().k
    k.body.append(section := ir.Section(k.new_token(), False, []))
    with k.writing(section.body):
        yield (end := Meeting(section, prune))
    if end.is_straight:  # there was one path after all
        k.body[-1:] = section.body
    elif end.arrivals:
        join, paths = Join(since=section.label), []
        keys = dict.fromkeys(key for env, _ in end.arrivals for key in env)
        for cx.env, _ in end.arrivals:
            paths.append(
                {
                    key: value
                    for key in keys
                    if (value := cx.read(key)) is not None or type(key) is not Container
                }
            )
        cx.env = {key: join.template([path[key] for path in paths if key in path]) for key in keys}
        for path, (_, moves) in zip(paths, end.arrivals):
            with k.rewriting(moves):
                fits = [join.assign(cx.env[key], value) for key, value in path.items()]
            assert all(fits)
        join.read_registers()
    cx.is_reachable = end.is_straight or bool(end.arrivals)


def fork(
    arms: Sequence[tuple[Value | None, Callable[[], Any]]], prune: Callable[[], None] = lambda: None
) -> None:
    """Runs the first arm whose condition holds. The last has none."""
    cx = current()
    abandon_unless(cx.sweeps is None)
    store_live()
    before, fresh = dict(cx.env), list(cx.fresh)
    with meeting(prune) as end:
        for condition, arm in arms:
            cx.env, cx.fresh, cx.is_reachable = dict(before), list(fresh), True
            if condition is None:
                arm()
                end.arrive()
            else:
                with cx.k.when(condition):
                    arm()
                    end.arrive()
    cx.fresh = fresh


def chosen(arms: Sequence[tuple[Value | None, Callable[[], Any]]]) -> Any:
    """`fork` inside a step, for the value that the arm gives."""
    cx = current()

    def keep(arm: Callable[[], Any]) -> None:
        cx.env[RESULT] = arm()

    fork([(condition, partial(keep, arm)) for condition, arm in arms])
    cx.fresh.append(result := cx.env.pop(RESULT))
    return result


def arms_of(either: Either, action: Callable[[Any], Any]) -> list[tuple[Value | None, Callable[[], Any]]]:
    last = len(either.options) - 1
    return [
        (None if number == last else either.tag == number, partial(action, option))
        for number, option in enumerate(either.options)
    ]


def for_each_option(value: Any, action: Callable[[Any], Any]) -> Any:
    value = current().resolved(value)
    return chosen(arms_of(value, action)) if isinstance(value, Either) else action(value)
