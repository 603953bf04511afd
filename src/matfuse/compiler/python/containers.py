"""Tuples, lists, dicts, ranges and iterators. Their lengths and keys are known while the code is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from matfuse.compiler.python import cursors, library
from matfuse.compiler.python.context import Making, Restart, current
from matfuse.compiler.python.entry import KEYS, MOST_ITEMS
from matfuse.compiler.python.indexing import get_item, position
from matfuse.compiler.python.merging import chosen
from matfuse.compiler.python.operands import constant, is_integer, larger, require_equal, size
from matfuse.compiler.python.samples import sample
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Container,
    Fails,
    Lifted,
    Method,
    Object,
    Scalar,
    Unsupported,
    apply,
    integer,
    is_constant,
    known,
)
from matfuse.frontends.python.snippets import iterator_of
from matfuse.loops.values import Size, Value

MOST_CHOICES = 16
VIEWS = {"keys": dict.keys, "values": dict.values, "items": dict.items}
CURSORS = (cursors.counting, cursors.forward, cursors.backward, cursors.skipping, zip, enumerate)

# Each gives `NotImplemented` for operands that are not its business.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update({Method(key) if isinstance(key, str) else key: handler for key in keys})
        return handler

    return register


def is_a(value: Any, kind: Any) -> bool:
    if isinstance(value, Compound):
        return value.build is kind or (kind is tuple and hasattr(value.build, "_fields"))
    return (value.type if isinstance(value, Container) else type(value)) is kind


def contents(container: Container) -> tuple[Any, ...]:
    cx = current()
    if container in cx.appended:
        raise Unsupported("it reads a list that it appends to")
    if container.source and len(cx.entry.examples[container.source]) > MOST_ITEMS:
        raise Unsupported(f"it uses a {container.type.__name__} of more than {MOST_ITEMS} items")
    found = cx.read(container)
    if type(found) is not tuple or (container.type is dict and not all(is_constant(key) for key, _ in found)):
        raise Unsupported(f"what a {container.type.__name__} holds depends on the branches that were taken")
    return found


def items_of(value: Any) -> Sequence[Any] | None:
    """What iterating over a tuple, a list, a dict or a view of one gives."""
    if is_a(value, tuple):
        return value.parts if isinstance(value, Compound) else value
    if is_a(value, list):
        return contents(value)
    if is_a(value, dict) or is_a(value, dict.keys):
        return [key for key, _ in contents(value if isinstance(value, Container) else value.parts[0])]
    if isinstance(value, Compound) and value.build in (dict.values, dict.items):
        return [pair if value.build is dict.items else pair[1] for pair in contents(value.parts[0])]
    return None


def unpacked(value: Any, count: int | None = None) -> list[Any]:
    """All its items. `count` is how many there must be, if that is not known of the value."""
    if current().lifter and isinstance(current().resolved(value), Lifted | Array):
        raise Unsupported("it unpacks an array")
    cursor, found = iterate(value), []
    remaining = remaining_of(cursor)
    if isinstance(remaining, Value) and count is not None:
        require_equal(remaining, count)
        remaining = count
    if isinstance(remaining, Value) or remaining > MOST_ITEMS:
        raise Unsupported("it unpacks a sequence whose length is not fixed")
    for _ in range(remaining):
        item, cursor = advanced(cursor)
        found.append(item)
    return found


def _unroll_if_possible(outermost: int = 0) -> None:
    cx = current()
    for loop, is_short in reversed(cx.open_loops[outermost:]):
        if is_short:
            cx.hints.of(loop).is_unrolled = True
            raise Restart


def _pick(items: Sequence[Any], index: Any) -> Any:
    if isinstance(index, Value | Scalar):
        _unroll_if_possible()
    at = position(size(index), len(items))
    if isinstance(at, int):
        return items[at]
    if not 0 < len(items) <= MOST_CHOICES:
        raise Unsupported(f"it computes an index into a list or a tuple of more than {MOST_CHOICES} items")
    tests = [*[at == number for number in range(len(items) - 1)], None]
    return chosen([(test, lambda item=item: item) for test, item in zip(tests, items)])


def _key(key: Any) -> Any:
    if isinstance(key, Scalar) and key.source is None:
        _unroll_if_possible()
    if type(key := constant(key)) not in KEYS:
        raise Unsupported("it uses a key that is neither a string nor an int")
    return key


def new_list(items: Sequence[Any]) -> Any:
    cx = current()
    return library.new_list(items) if cx.hint.grows else cx.new_container(list, tuple(items))


def new_dict(pairs: Sequence[tuple[Any, Any]]) -> Container:
    return current().new_container(dict, tuple({_key(key): value for key, value in pairs}.items()))


@handles(operator.getitem)
def _get_item(owner: Any, key: Any) -> Any:
    if is_a(owner, dict):
        if (key := _key(key)) not in (pairs := dict(contents(owner))):
            raise Fails
        return pairs[key]
    if not (is_a(owner, list) or is_a(owner, tuple)) or (items := items_of(owner)) is None:
        return NotImplemented
    if type(key) is not slice:
        return _pick(items, key) if is_integer(key) else NotImplemented
    bounds = constant(current().fully_resolved((key.start, key.stop, key.step)))
    if bounds[2] == 0 or not all(each is None or is_integer(each) for each in bounds):
        raise Fails
    return (new_list if is_a(owner, list) else tuple)(items[slice(*bounds)])


@handles(operator.setitem)
def _set_item(owner: Any, key: Any, value: Any) -> Any:
    cx = current()
    if not isinstance(owner, Container):
        return NotImplemented
    if is_a(owner, dict):
        loops = [each for each in cx.reachable(cx.env) if is_a(each, cursors.skipping)]
        if loops and _key(key) not in dict(contents(owner)) and any(map(partial(_is_over, owner), loops)):
            raise Unsupported("it adds a key to a dict that it is going through")
        cx.env[owner] = tuple((dict(contents(owner)) | {_key(key): value}).items())
        return None
    items = list(contents(owner))
    if isinstance(key, Scalar) and key.source is None:
        _unroll_if_possible()
    items[position(size(constant(key)), len(items))] = value  # type: ignore[index]
    cx.env[owner] = tuple(items)
    return None


def _is_over(owner: Container, cursor: Compound) -> bool:
    items = cursor.parts[0]
    return bool(owner == (items.parts[0] if isinstance(items, Compound) else items))


@handles("append")
def _append(owner: Any, item: Any) -> Any:
    cx = current()
    if isinstance(owner, Container) and isinstance(making := owner.identity, Making) and owner.type is list:
        if making.loops >= len(cx.open_loops) and len(contents(owner)) < MOST_ITEMS:
            cx.env[owner] = (*contents(owner), item)
            return None
        _unroll_if_possible(making.loops)
        if cx.hints.of(making.step).grows:
            raise Unsupported("it appends to a list that a library made")
        cx.hints.of(making.step).grows = True
        raise Restart
    is_given = is_a(owner, list) and owner.source and not cx.entry.has_read_items(owner)
    if not (is_given or (isinstance(owner, Object) and type(owner.example) is list)):
        raise Unsupported("it appends to a list that it also reads")
    if any(isinstance(each, Container) for each in library.data_in(item)):
        raise Unsupported("it appends a list or a dict to a list that grows")
    if is_given:
        cx.appended.add(owner)
    else:
        owner.example[:] = [sample(item, 2)] * 2
    return library.call(Method("append"), [owner, item], {}, type(None), data=library.data_in(item))


@handles("get")
def _get(owner: Any, key: Any, default: Any = None) -> Any:
    return dict(contents(owner)).get(_key(key), default) if is_a(owner, dict) else NotImplemented


for _name, _view in VIEWS.items():
    handles(_name)(
        lambda owner, view=_view: Compound(view, (owner,)) if is_a(owner, dict) else NotImplemented
    )


@handles(operator.contains)
def _contains(owner: Any, item: Any) -> Any:
    if is_a(owner, dict):
        return _key(item) in dict(contents(owner))
    if (items := items_of(owner)) is None or isinstance(item, Array):
        return NotImplemented
    cx = current()
    if isinstance(item, Scalar) and item.dtype.kind in "iu":
        others = [cx.resolved(each) for each in items]
        if all(map(is_integer, others)):
            return reduce(
                operator.or_, [apply(bool, apply(operator.eq, item, each)) for each in others], False
            )
    return constant(item) in constant(cx.fully_resolved(tuple(items)))


def _repeated(a: Any, b: Any) -> Any:
    items, times = (a, b) if is_integer(b) else (b, a)
    if not ((type(items) is tuple or is_a(items, list)) and is_integer(times) and type(times) is not bool):
        return NotImplemented
    found = items_of(items) or ()
    if len(found) * (times := constant(times)) > MOST_ITEMS:
        raise Unsupported(f"it makes a sequence of more than {MOST_ITEMS} items")
    return (tuple if type(items) is tuple else new_list)([*found] * times)


def _concatenated(a: Any, b: Any) -> Any:
    if type(a) is type(b) is tuple:
        return a + b
    return new_list(contents(a) + contents(b)) if is_a(a, list) and is_a(b, list) else NotImplemented


def _are_equal(a: Any, b: Any) -> Any:
    """Of two shapes, or the like."""
    if not type(a) is type(b) is tuple or not all(map(is_integer, current().fully_resolved(a + b))):
        return NotImplemented
    tests = [apply(bool, apply(operator.eq, x, y)) for x, y in zip(a, b)]
    return reduce(operator.and_, tests, len(a) == len(b))


HANDLERS.update({operator.add: _concatenated, operator.mul: _repeated, operator.eq: _are_equal})
HANDLERS[operator.ne] = lambda a, b: (
    same if (same := _are_equal(a, b)) is NotImplemented else apply(operator.xor, same, True)
)
HANDLERS[tuple] = lambda items=(): tuple(unpacked(items))
HANDLERS[slice] = lambda *bounds: slice(*bounds) if 0 < len(bounds) < 4 else NotImplemented


@handles(list)
def _list(items: Any = (), /) -> Any:
    if isinstance(items, Array) and items.ndim and not isinstance(items.shape[0], int):
        return library.call(list, [items], {}, kind=list)
    return new_list(unpacked(items))


@handles(len)
def length(value: Any) -> Any:
    if isinstance(value, Array) and value.ndim:
        return integer(value.shape[0])
    if is_a(value, range):
        return integer(remaining_of(iterate(value)))
    return NotImplemented if (items := items_of(value)) is None else len(items)


@handles(range)
def _range(*bounds: Any) -> Any:
    if not (0 < len(bounds) < 4 and all(map(is_integer, bounds))):
        return NotImplemented
    start, stop, step = map(size, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    current().require(step != 0)
    return Compound(range, tuple(map(integer, (start, stop, step))))


# Iterators


def is_cursor(value: Any) -> bool:
    return isinstance(value, Compound) and value.build in CURSORS


@handles(iterator_of)
def iterate(value: Any) -> Compound:
    cx = current()
    if is_cursor(value := cx.resolved(value)):
        return value  # type: ignore[no-any-return]
    if is_a(value, range):
        start, stop, step = [size(cx.resolved(part)) for part in value.parts]
        for bound in (start, stop, step):
            cx.require_all([bound < 1 << 61, bound > -(1 << 61)])
        stride: Size
        if isinstance(step, int):
            span, stride = (stop - start, step) if step > 0 else (start - stop, -step)
        else:
            span, stride = cx.k.where(step > 0, stop - start, start - stop), cx.k.where(step > 0, step, -step)
        count = (
            larger(span, 0)
            if isinstance(stride, int) and stride == 1
            else (larger(span, 0) + stride - 1) // stride
        )
        return Compound(cursors.counting, tuple(map(integer, (start, count, step))))
    if isinstance(value, Array) and value.ndim:
        return Compound(cursors.forward, (stored(value), 0))
    if items_of(value) is None:
        library.data_in(value)
        raise Unsupported(
            "it iterates over something other than an array, a range, a tuple, a list or a dict"
        )
    return Compound(
        cursors.forward if is_a(value, tuple) or is_a(value, list) else cursors.skipping, (value, 0)
    )


def _private(cursor: Compound) -> Compound:
    """Only one that is used at once can be data, since nobody else can advance it."""
    if not current().is_iterated_at_once():
        raise Unsupported("it keeps an iterator")
    return cursor


@handles(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _private(Compound(enumerate, (iterate(iterable), integer(size(start)))))


@handles(zip)
def _zip(first: Any, *others: Any, strict: Any = False) -> Any:
    inner = tuple(map(iterate, (first, *others)))
    for other in inner if constant(strict) else ():
        require_equal(remaining_of(other), remaining_of(inner[0]))
    return _private(Compound(zip, inner))


@handles(reversed)
def _reversed(value: Any) -> Any:
    if is_cursor(value) or (cursor := iterate(value)).build is cursors.skipping:
        return NotImplemented
    count = remaining_of(cursor)
    if cursor.build is cursors.forward:
        return _private(Compound(cursors.backward, (value, integer(count - 1))))
    start, _, step = map(size, cursor.parts)
    return _private(
        Compound(cursors.counting, tuple(map(integer, (start + (count - 1) * step, count, -step))))
    )


def remaining_of(cursor: Compound) -> Size:
    k, parts = current().k, [current().resolved(part) for part in cursor.parts]
    if cursor.build in (zip, enumerate):
        counts = [remaining_of(part) for part in parts if is_cursor(part)]
        return reduce(
            lambda a, b: min(a, b) if isinstance(a, int) and isinstance(b, int) else k.smaller(a, b), counts
        )
    if cursor.build is cursors.counting:
        return size(parts[1])
    if (count := length(parts[0])) is NotImplemented:
        raise Unsupported("it iterates over an array that machine code cannot hold")
    return known(size(parts[1]) + 1 if cursor.build is cursors.backward else size(count) - size(parts[1]))


def advanced(cursor: Compound) -> tuple[Any, Compound]:
    """The next item, which there must be, and the cursor after it."""
    build, parts = cursor.build, [current().resolved(part) for part in cursor.parts]
    if build is zip:
        items, inner = zip(*map(advanced, parts))
        return items, Compound(zip, inner)
    if build is enumerate:
        item, rest = advanced(parts[0])
        return (parts[1], item), Compound(enumerate, (rest, apply(operator.add, parts[1], 1)))
    if build is cursors.counting:
        now, count, step = map(size, parts)
        return parts[0], Compound(build, (integer(now + step), integer(count - 1), parts[2]))
    sequence, at = parts
    item = get_item(sequence, at) if isinstance(sequence, Array) else _pick(items_of(sequence) or (), at)
    return item, Compound(build, (sequence, integer(size(at) + (-1 if build is cursors.backward else 1))))


def moving(cursor: Any, vary: Callable[[Any], Any]) -> Any:
    """With `vary` applied to each number that advancing it changes."""
    if not is_cursor(cursor):
        return cursor
    parts = [*cursor.parts]
    for at in {cursors.counting: (0, 1), zip: ()}.get(cursor.build, (1,)):
        parts[at] = vary(parts[at])
    return Compound(cursor.build, tuple(moving(part, vary) for part in parts))


def expect_turns(top: Any, start: Any, count: Size | None = None) -> None:
    """Gives the numbers of the cursor at a loop's top their samples, in its first, middle and last turn."""
    if not (is_cursor(top) and is_cursor(start)):
        return
    cx, expected = current(), current().k.expected
    count = remaining_of(start) if count is None else count
    turns = [each and each > 0 and (each - 1) * at // 2 + 1 for at, each in enumerate(expected.of(count))]
    parts = [*map(cx.resolved, start.parts)]
    moves: dict[int, Size] = {0: size(parts[2]), 1: -1} if top.build is cursors.counting else {}
    if top.build not in (zip, cursors.counting):
        moves = {1: -1 if top.build is cursors.backward else 1}
    for at, move in moves.items():
        given = zip(expected.of(size(parts[at])), expected.of(move), turns)
        samples = [
            first + step * (turn - 1) if turn and first is not None and step else None
            for first, step, turn in given
        ]
        expected.set(size(top.parts[at]), tuple(samples))
    for inner, first in zip(top.parts, parts):
        expect_turns(inner, first, count)
