"""Checking a function of the loop IR: every name is in scope, and every operation has the right types.

LLVM would take some of these mistakes for valid code, and crash on others. The tests check every kernel.
"""

from __future__ import annotations

from typing import NamedTuple

from matfuse.loops import ir
from matfuse.loops.ir import BYTES, FLOATS, I64, MASK, POINTER, Body, Function, Name, Operation
from matfuse.loops.text import type_text

Type = tuple[str, int]
SIZE, CONDITION, ADDRESS = (I64, 1), (MASK, 1), (POINTER, 1)


class MalformedKernel(AssertionError):
    """A fault of the compiler's own."""


class Scope(NamedTuple):
    values: dict[int, Type]
    variables: dict[int, Type]
    labels: frozenset[int]  # of the sections that can be left from here
    may_return: bool = True
    may_suspend: bool = True

    def inner(self) -> Scope:
        return self._replace(values=dict(self.values), variables=dict(self.variables))


def verify(function: Function) -> None:
    _Verifier(function).body(function.body, Scope(_types(function.parameters), {}, frozenset()))


def _type(name: Name) -> Type:
    return name.element, name.lanes


def _types(names: list[Name]) -> dict[int, Type]:
    return {name.serial: _type(name) for name in names}


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise MalformedKernel(problem)


def _suspends(statement: ir.Statement) -> bool:
    return any(isinstance(each, ir.Suspend) for each in ir.walk([statement]))


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.parameters = _types(function.parameters)
        self.defined, self.places = set(self.parameters), set[int]()

    def body(self, body: Body, scope: Scope) -> None:
        for statement in body:
            suspends = not isinstance(statement, Operation) and _suspends(statement)
            if suspends and isinstance(statement, ir.Section) and statement.repeats:
                self._forget(scope)  # its top is reached again after it has gone on
            self._statement(statement, scope)
            if suspends:
                self._forget(scope)

    def _forget(self, scope: Scope) -> None:
        scope.values.clear()
        scope.variables.clear()
        scope.values.update(self.parameters)

    def _define(self, name: Name, names: dict[int, Type]) -> None:
        _require(name.serial not in self.defined and name.number is None, "a name is assigned twice")
        self.defined.add(name.serial)
        names[name.serial] = _type(name)

    def _statement(self, statement: ir.Statement, scope: Scope) -> None:
        for position, name in enumerate(ir.operands(statement)):
            is_variable = (
                not position and isinstance(statement, Operation) and statement.opcode in ("get", "set")
            )
            known = (scope.variables if is_variable else scope.values).get(name.serial)
            _require(
                known == _type(name) or (name.number is not None and not is_variable),
                f"a {'variable' if is_variable else 'value'} of type {type_text(name)} is out of scope",
            )
        given = [*map(_type, ir.operands(statement))]
        match statement:
            case Operation(result, opcode, operands):
                _require(opcode in ir.OPERATIONS, f"there is no operation `{opcode}`")
                gives = None if result is None else _type(result)
                _require(
                    _is_well_typed(statement, gives, given),
                    f"`{opcode}` cannot take {', '.join(map(type_text, operands))} and give {gives}",
                )
                if result is not None:
                    self._define(result, scope.variables if opcode == "variable" else scope.values)
            case ir.For():
                _require(given == [SIZE] * 3, "a loop's bounds must be integers")
                self._define(statement.counter, (inner := scope.inner()).values)
                self.body(statement.body, inner._replace(may_suspend=False))
            case ir.Parallel():
                _require(given == [SIZE, SIZE, ADDRESS], "a parallel loop takes two integers and an address")
                single = {serial: kind for serial, kind in scope.values.items() if kind[1] == 1}
                for name in (statement.first, statement.stop):
                    self._define(name, single)
                self.body(statement.body, Scope(single, {}, frozenset(), False, False))
            case ir.If():
                _require(given == [CONDITION], "a condition must be a mask of one lane")
                for body in ir.bodies(statement):
                    self.body(body, scope.inner())
            case ir.Section(label, _, body):
                self.body(body, scope.inner()._replace(labels=scope.labels | {label}))
            case ir.Leave(label):
                _require(label in scope.labels, "only a section around a statement can be left from it")
                _require(given in ([], [CONDITION]), "a condition must be a mask of one lane")
            case ir.Suspend(place):
                _require(scope.may_suspend, "a counted loop cannot suspend")
                _require(place not in self.places, f"place {place} is used twice")
                self.places.add(place)
            case ir.Return():
                _require(scope.may_return and given == [SIZE], "only the function itself returns, an integer")


def _is_well_typed(operation: Operation, result: Type | None, given: list[Type]) -> bool:
    opcode, attribute = operation.opcode, operation.attribute
    if result is None:
        if opcode == "set":
            return len(given) == 2 and given[0] == given[1]
        if opcode in ("store", "scatter") and len(given) > 2:
            lanes = given[1][1]
            return given[0] == ADDRESS and given[2:] == [(I64, lanes)] * (opcode == "scatter") + [
                (MASK, lanes)
            ]
        count = {"store": 2, "prefetch": 1, "call": len(given)}.get(opcode)
        return len(given) == count and (
            given[:1] == [ADDRESS] or (opcode == "call" and attribute is not None)
        )
    element, lanes = result
    if opcode in ir.ARITHMETIC or opcode in ir.BITWISE:
        return (
            given == [result] * 2 and element != POINTER and not (opcode in ir.BITWISE and element in FLOATS)
        )
    if opcode in ir.COMPARISONS:
        return len(given) == 2 and given[0] == given[1] and result == (MASK, given[0][1])
    match opcode, given:
        case "overflows", _:
            return given == [SIZE, SIZE] and result == CONDITION and attribute in ir.ARITHMETIC[:3]
        case "select", [mask, yes, no]:
            return mask in (CONDITION, (MASK, lanes)) and yes == no == result
        case "convert", [(_, from_lanes)]:
            return from_lanes == lanes
        case "bits", [(from_element, from_lanes)]:
            return from_lanes == lanes and BYTES[from_element] == BYTES[element]
        case "any", [(from_element, _)]:
            return from_element == MASK and result == CONDITION
        case "lane", [(from_element, _), position]:
            return result == (from_element, 1) and position == SIZE
        case "with_lane", _:
            return given == [result, (element, 1), SIZE]
        case "shuffle", [a, b]:
            return a == b and result == (a[0], len(attribute)) and max(attribute) < 2 * a[1]
        case "math" | "get", [_, *_]:
            return set(given) == {result}
        case "variable" | "scratch", []:
            return opcode == "variable" or result == ADDRESS
        case "offset", _:
            return given == [ADDRESS, SIZE] and result == ADDRESS
        case "load", _:
            return given in ([ADDRESS], [ADDRESS, (MASK, lanes)])
        case "gather", _:
            return given == [ADDRESS, (I64, lanes), (MASK, lanes)]
        case "first_lanes", _:
            return given == [SIZE] and element == MASK and 1 < lanes <= 64
        case "lane_numbers", []:
            return element == I64
        case "atomic", _:
            return given == [ADDRESS, SIZE] and result == SIZE and attribute in ("load", "store", "add")
    return opcode == "call" and (lanes == 1 or set(given) == {result})
