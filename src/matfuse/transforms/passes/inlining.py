"""Which functions may be inlined, and how much code that adds."""

from __future__ import annotations

import math
from collections.abc import Mapping

from matfuse.ir import Block, Body, Call, Function, If
from matfuse.ir.program import bodies, reads, walk, writes
from matfuse.ops.library.casts import DECLARED
from matfuse.ops.library.control import STOP
from matfuse.transforms.passes.stops import stopping_arm

LARGEST_INLINED = 400  # nodes, with those of its own callees
SIZE_OF_A_BREAK = 50  # a branch or a call ends a block, and each copy of a block is specialised by itself
DEEPEST_INLINED = 12

Sizes = dict[Function, float]  # those that have been worked out so far


def inlined_size(function: Function, functions: Mapping[str, Function], sizes: Sizes, depth: int) -> float:
    """Infinite for a function that is best left alone.

    That is one that is large, recursive or derived; one with a loop, whose blocks are specialised anyway; and
    one that may read an unset variable. Inlined in a loop, that would find the value of the previous turn.
    """
    if function not in sizes:
        sizes[function] = math.inf  # what a recursive call finds
        if depth < DEEPEST_INLINED and not function.derivative:
            size = _size(function, functions, sizes, depth)
            sizes[function] = size if size <= LARGEST_INLINED and _assigns_before_use(function) else math.inf
    return sizes[function]


def lacks_an_argument(call: Call, function: Function) -> bool:
    """Such a call can only fail, and must stay a call to do so."""
    return any(each.default is None and each.name not in call.arguments for each in function.parameters)


def unchanged_parameters(function: Function) -> set[str]:
    """The matrices, frames and lists that the function only checks against their declarations."""
    unchanged = {parameter.name for parameter in function.parameters if not parameter.declared.is_scalar}
    for statement in walk(function.body):
        for name in unchanged & writes(statement):
            value = statement.graph.outputs[name] if isinstance(statement, Block) else None
            while value and value.op is DECLARED and not value.facts.is_scalar:
                value = value.inputs[0]
            if not (value and value.name == name):
                unchanged.remove(name)
    return unchanged


def updated_parameters(call: Call, function: Function) -> dict[str, str]:
    """The caller's variable for each that is also a result and goes back to it, as in `X = f(X)`."""
    given, names = list(call.arguments.values()), [result.name for result in function.results]
    return {
        name: variable
        for variable, name in zip(call.results, names)
        if call.arguments.get(name) == variable
        and given.count(variable) == call.results.count(variable) == names.count(name) == 1
    }


def _size(function: Function, functions: Mapping[str, Function], sizes: Sizes, depth: int) -> float:
    size = 0.0
    defaults = [statement for parameter in function.parameters for statement in parameter.default or ()]
    statements = list(walk((*defaults, *function.body)))
    if any(bodies(statement) and not isinstance(statement, If) for statement in statements):
        return math.inf
    for statement in statements:
        if isinstance(statement, Block):
            size += len(statement.graph.nodes)
        elif not (isinstance(statement, If) and stopping_arm(statement)):
            size += SIZE_OF_A_BREAK
        if isinstance(statement, Call) and (callee := functions.get(statement.function)):
            callee_size = inlined_size(callee, functions, sizes, depth + 1)
            if callee is function:
                return math.inf
            size += callee_size - SIZE_OF_A_BREAK if callee_size < math.inf else 0  # else it stays a call
        if size > LARGEST_INLINED:
            break
    return size


def _assigns_before_use(function: Function) -> bool:
    assigned = {parameter.name for parameter in function.parameters if parameter.default is None}
    try:
        for parameter in function.parameters:
            _surely_assigned(parameter.default or (), set(assigned))
            assigned.add(parameter.name)
        at_end = _surely_assigned(function.body, assigned)
    except LookupError:
        return False
    return at_end is None or at_end.issuperset(result.name for result in function.results)


def _surely_assigned(body: Body, assigned: set[str]) -> set[str] | None:
    """The variables set after a body without loops, or None if it always stops."""
    for statement in body:
        if not assigned.issuperset(reads(statement)):
            raise LookupError
        assigned |= writes(statement)
        if isinstance(statement, Block) and any(effect.op is STOP for effect in statement.graph.effects):
            return None
        if isinstance(statement, If):
            ends = [_surely_assigned(branch, set(assigned)) for branch in bodies(statement)]
            if not (reached := [end for end in ends if end is not None]):
                return None
            assigned = set.intersection(*reached)
    return assigned
