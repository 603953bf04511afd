"""Lists while a function is recorded. A list is a node of its elements, and list operators run at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from matfuse.frontends.dml.builtins.construction import MATRIX_OF_MATRIX, MATRIX_OF_VALUES
from matfuse.frontends.numpy.nodes import Recorded, literal
from matfuse.ir import Facts, Operator
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR, RESULT
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.definition import Definition
from matfuse.ops.library import joining, lists
from matfuse.values.lists import DmlList

MAKERS = (lists.LIST, lists.NAMED_LIST, lists.VECTOR)
# They never look into an element. Each has the place of the operand that becomes one, if it has any.
REARRANGERS: dict[Operator, int | None] = {
    **dict.fromkeys([lists.LIST_LENGTH, lists.LIST_ROWS, lists.LIST_COLUMNS]),
    **dict.fromkeys([lists.LIST_INDEX, lists.REMOVE, lists.AS_LIST]),
    **dict.fromkeys([lists.APPEND, joining.BIND_ELEMENT, lists.LIST_LEFT_INDEX], 1),
}
JOINERS = {joining.CBIND_LIST: CBIND, joining.RBIND_LIST: RBIND}


def opened(node: Recorded) -> Any:
    """A list as a `DmlList` of nodes and of other such lists; any other node as it is."""
    if node.op not in MAKERS:
        return node
    if node.op is lists.NAMED_LIST:
        return DmlList(map(opened, node.inputs[1::2]), [name.value for name in node.inputs[::2]])
    return DmlList(map(opened, node.inputs))


def closed(value: Any) -> Recorded:
    """The reverse. Several results become a list too, which `RESULT` then takes apart."""
    if isinstance(value, tuple):
        parts = tuple(map(closed, value))
        return Recorded(lists.LIST, parts, Facts.several(*[part.facts for part in parts]))
    if not isinstance(value, DmlList):
        return value if isinstance(value, Recorded) else literal(value)
    items = [*map(closed, value)]
    if value.names is not None:
        items = [node for name, item in zip(value.names, items) for node in (literal(name), item)]
    # A vector's facts hold its elements', from which a convolution reads its sizes.
    op = lists.VECTOR if value.names is None else lists.NAMED_LIST
    return Recorded(op, tuple(items), op.infer(*items))


def map_list(change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """The same lists around changed elements. `others` have the same form, and give further arguments."""
    if not isinstance(value, DmlList):
        return change(value, *others)
    return DmlList([map_list(change, *items) for items in zip(value, *others)], value.names)


def elements_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_list(found.append, value)
    return found


def without_lists(
    op: Operator,
    inputs: Sequence[Recorded],
    add: Callable[..., Recorded],
    value_of: Callable[[Recorded], Any],
) -> Recorded | None:
    """What an operator gives of a list, in the nodes of its elements. None leaves it to the operator."""
    if not inputs or inputs[0].op not in MAKERS:
        return None
    if op is RESULT:
        return inputs[0].inputs[int(inputs[1].value)]
    L, others = opened(inputs[0]), enumerate(inputs[1:], 1)
    if op in REARRANGERS:
        assert isinstance(op, Definition)
        given = [opened(node) if at == REARRANGERS[op] else value_of(node) for at, node in others]
        return closed(
            op(L, *map(lambda p, x: x if isinstance(x, Recorded) else p.convert(x), op.parameters[1:], given))
        )
    if op is lists.LIST_AS_SCALAR:
        element: Any = lists.only_element(L, "as.scalar")
        if element.facts.is_tensor:
            return add(AS_SCALAR, element)
        return element if element.facts.is_scalar else None
    while op is lists.LIST_AS_MATRIX and len(L) == 1 and isinstance(L.items[0], DmlList):
        L = L.items[0]
    items = [*map(closed, L)]
    if items and all(item.facts.is_matrix for item in items):
        if len(items) == 1 and (op in JOINERS or op is lists.LIST_AS_MATRIX):
            return items[0]
        return add(JOINERS[op], *items) if op in JOINERS else None
    are_numbers = items and all(item.facts.scalar_type in (bool, int, float) for item in items)
    if are_numbers and op in (lists.LIST_AS_MATRIX, MATRIX_OF_VALUES):
        column = add(RBIND, *[add(AS_MATRIX, item) for item in items])
        return add(MATRIX_OF_MATRIX, column, *inputs[1:3], literal(True)) if inputs[1:] else column
    return None
