"""The loop IR as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterator

from matfuse.loops import ir
from matfuse.loops.ir import FLOATS, Body, Function, Name

INDENT = "    "


def function_text(function: Function) -> str:
    printer = _Printer()
    head = f"kernel({', '.join(map(printer.defined, function.parameters))}):"
    return "\n".join([head, *printer.indented(function.body)])


def type_text(name: Name) -> str:
    return name.element + f" x {name.lanes}" * (name.lanes > 1)


class _Printer:
    """Names and labels are numbered as they appear, so that the text does not depend on how it was built."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}

    def number(self, serial: int) -> int:
        return self.numbers.setdefault(serial, len(self.numbers))

    def used(self, name: Name) -> str:
        if name.number is None:
            return f"%{self.number(name.serial)}"
        return repr(float(name.number) if name.element in FLOATS else int(name.number))

    def defined(self, name: Name) -> str:
        return f"{self.used(name)}: {type_text(name)}"

    def indented(self, body: Body) -> Iterator[str]:
        return (INDENT + line for statement in body for line in self.lines(statement))

    def lines(self, statement: ir.Statement) -> Iterator[str]:
        given = ", ".join(map(self.used, ir.operands(statement)))
        match statement:
            case ir.Operation(result, opcode, _, attribute):
                target = "" if result is None else f"{self.defined(result)} = "
                details = attribute if isinstance(attribute, list | tuple) else [attribute]
                detail = "" if attribute is None else f"[{', '.join(map(str, details))}]"
                yield f"{target}{opcode}{detail} {given}".rstrip()
            case ir.For():
                yield f"for {self.used(statement.counter)} in range({given}):"
            case ir.Parallel():
                first, stop, length, parts, team = map(self.used, statement[:5])
                yield f"parallel for {first}, {stop} in range({length}), in {parts} parts on {team}:"
            case ir.If():
                yield f"if {given}:"
            case ir.Section(label, repeats):
                yield f"section @{self.number(label)}{' repeats' * repeats}:"
            case ir.Leave(label):
                yield f"leave @{self.number(label)}" + f" unless {given}" * bool(given)
            case ir.Suspend(place):
                yield f"suspend {place}"
            case ir.Return():
                yield f"return {given}"
        for position, body in enumerate(ir.bodies(statement)):
            if position and body:
                yield "else:"
            yield from self.indented(body)
