"""The loop IR as LLVM's text. No other module knows that language.

Writing the text directly is several times quicker than building llvmlite's objects.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping
from functools import cache

import numpy as np

from matfuse.loops import ir
from matfuse.loops.ir import (
    BYTES,
    F32,
    F64,
    FLOATS,
    I64,
    POINTER,
    Body,
    Function,
    Name,
    Operation,
    is_unsigned,
)

ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
# For floats, signed integers and unsigned ones.
BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "lshr", "lshr"),
    **{
        symbol: (f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}")
        for symbol, name in {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}.items()
    },
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


def module_text(functions: Mapping[str, Function]) -> str:
    """They may call one another by these names."""
    module = _Module(set(functions))
    for name, function in functions.items():
        _Function(module).define(name, function)
    return "\n".join([*sorted(module.declarations.values()), *module.lines, ATTRIBUTES])


@cache
def _llvm_type(element: str, lanes: int = 1) -> str:
    name = f"i{element[1:]}" if element[0] in "su" else element  # LLVM's integers have no sign
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _type(name: Name) -> str:
    return _llvm_type(name.element, name.lanes)


def _ref(name: Name) -> str:
    number, element = name.number, name.element
    if number is None:
        return f"%v{name.serial}"
    if element in FLOATS:
        text = "0x" + struct.pack(">d", number if element == F64 else np.float32(number)).hex()
    elif element == POINTER:
        text = "null"
    else:
        half = 1 << 8 * (BYTES[element] or 8) - 1
        text = str((int(number) + half) % (2 * half) - half)
    return text if name.lanes == 1 else f"splat ({_llvm_type(element)} {text})"


def _typed(*names: Name) -> str:
    return ", ".join([f"{_type(name)} {_ref(name)}" for name in names])


def _overload(name: Name) -> str:
    """How the name of one of LLVM's functions says which type it is for."""
    element = {F64: "f64", F32: "f32"}.get(name.element, _llvm_type(name.element))
    return f"v{name.lanes}" * (name.lanes > 1) + element


def _conversion(source: str, result: str) -> str:
    grows = BYTES[result] > BYTES[source]
    if POINTER in (source, result):
        return "inttoptr" if result == POINTER else "ptrtoint"
    if source in FLOATS and result in FLOATS:
        return "fpext" if grows else "fptrunc"
    if source in FLOATS:
        return "fptoui" if is_unsigned(result) else "fptosi"
    if result in FLOATS:
        return "uitofp" if is_unsigned(source) else "sitofp"
    if BYTES[result] == BYTES[source]:
        return "bitcast"
    return "trunc" if not grows else "zext" if is_unsigned(source) else "sext"


class _Module:
    def __init__(self, defined: set[str]) -> None:
        self.defined, self.numbers = defined, itertools.count()
        self.declarations: dict[str, str] = {}
        self.lines: list[str] = []

    def call(self, result: str, function: str, arguments: str, *types: str) -> str:
        if function not in self.defined:
            self.declarations[function] = f"declare {result} @{function}({', '.join(types)})"
        return f"call {result} @{function}({arguments})"


class _Function:
    def __init__(self, module: _Module) -> None:
        self.module, self.block = module, "top"
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.places: list[int] = []

    def define(self, name: str, function: Function) -> None:
        self._body(function.body)
        entry = "br label %top"
        if self.places:
            cases = " ".join([f"i64 {place}, label %place{place}" for place in self.places])
            entry = f"switch {_typed(function.parameters[0])}, label %top [{cases}]"
        self._finish(f"i64 @{name}({_typed(*function.parameters)})", entry, "ret i64 0")

    def _finish(self, signature: str, entry: str, end: str) -> None:
        self.module.lines += [
            f"define {signature} #0 {{",
            *self.allocations,
            entry,
            "top:",
            *self.lines,
            end,
            "}",
        ]

    def _label(self) -> str:
        return f"b{next(self.module.numbers)}"

    def _end_block(self, ending: str, following: str) -> None:
        self.lines += ending, f"{following}:"
        self.block = following

    def _temporary(self, instruction: str) -> str:
        self.lines.append(f"{(name := f'%t{next(self.module.numbers)}')} = {instruction}")
        return name

    def _body(self, body: Body) -> None:
        for statement in body:
            match statement:
                case Operation():
                    self._operation(statement)
                case ir.For():
                    self._for(statement)
                case ir.Parallel():
                    self._parallel(statement)
                case ir.If(condition, then, otherwise):
                    yes, no, end = self._label(), self._label(), self._label()
                    self._end_block(f"br {_typed(condition)}, label %{yes}, label %{no}", yes)
                    self._body(then)
                    self._end_block(f"br label %{end}", no)
                    self._body(otherwise)
                    self._end_block(f"br label %{end}", end)
                case ir.Section(label, repeats, inner):
                    self._end_block(f"br label %start{label}", f"start{label}")
                    self._body(inner)
                    self._end_block(f"br label %{'start' if repeats else 'end'}{label}", f"end{label}")
                case ir.Leave(label, unless):
                    rest = self._label()
                    test = "" if unless is None else f"{_typed(unless)}, label %{rest}, "
                    self._end_block(f"br {test}label %end{label}", rest)
                case ir.Suspend(place):
                    self.places.append(place)
                    self._end_block(f"ret i64 {place}", f"place{place}")
                case ir.Return(value):
                    self._end_block(f"ret {_typed(value)}", self._label())

    def _for(self, loop: ir.For) -> None:
        counter, start, stop, step = map(_ref, loop[:4])
        before, top, end = self.block, self._label(), self._label()
        self._end_block(
            f"br i1 {self._temporary(f'icmp slt i64 {start}, {stop}')}, label %{top}, label %{end}", top
        )
        # LLVM's strength reduction takes a third of the compile time on outer loops, and gains nothing.
        is_outer = any(type(each) in (ir.For, ir.Section) for each in ir.walk(loop.body))
        current, phi = counter + ".current" * is_outer, len(self.lines)
        self.lines += ["", *[f"{counter} = freeze i64 {current}"] * is_outer]
        self._body(loop.body)
        following = self._temporary(f"add i64 {current}, {step}")
        self.lines[phi] = f"{current} = phi i64 [{start}, %{before}], [{following}, %{self.block}]"
        again = self._temporary(f"icmp slt i64 {following}, {stop}")
        self._end_block(f"br i1 {again}, label %{top}, label %{end}", end)

    def _parallel(self, loop: ir.Parallel) -> None:
        """The body becomes `task(closure, first, stop)`. A closure is that function, then what it reads."""
        statements = list(ir.walk(loop.body))
        own = {
            each[0].serial
            for each in statements
            if isinstance(each[0], Name) and type(each) in (Operation, ir.For)
        }
        own |= {loop.first.serial, loop.stop.serial, -1}
        captured = {
            name.serial: name for each in statements for name in ir.operands(each) if name.serial not in own
        }
        task, name = _Function(self.module), f"task{next(self.module.numbers)}"
        closure = f"%{name}.closure"
        self.allocations.append(f"{closure} = alloca [{len(captured) + 1} x i64]")
        self.lines.append(f"store ptr @{name}, ptr {closure}")
        for position, value in enumerate(captured.values(), 1):
            word = f"getelementptr i64, ptr {closure}, i64 {position}"
            self.lines.append(f"store {_typed(value)}, ptr {self._temporary(word)}")
            task.lines.append(f"{_ref(value)} = load {_type(value)}, ptr {task._temporary(word)}")
        task._body(loop.body)
        task._finish(
            f"internal void @{name}(ptr {closure}, {_typed(loop.first, loop.stop)})",
            "br label %top",
            "ret void",
        )

        shared, alone, end = self._label(), self._label(), self._label()
        has_team = self._temporary(f"icmp ne {_typed(loop.team)}, null")
        has_parts = self._temporary(f"icmp sgt {_typed(loop.parts)}, 1")
        both = self._temporary(f"and i1 {has_team}, {has_parts}")
        self._end_block(f"br i1 {both}, label %{shared}, label %{alone}", shared)
        share = self._temporary(f"load ptr, {_typed(loop.team)}")
        arguments = f"{_typed(loop.length, loop.parts)}, i64 0, i64 0, {_typed(loop.team)}, ptr {closure}"
        self._temporary(f"call i64 {share}({arguments})")
        self._end_block(f"br label %{end}", alone)
        self.lines.append(f"call void @{name}(ptr {closure}, i64 0, {_typed(loop.length)})")
        self._end_block(f"br label %{end}", end)

    def _operation(self, operation: Operation) -> None:
        result, opcode, given, attribute = operation
        if result is None:
            self.lines.append(self._effect(operation))
        elif opcode == "variable":
            self.allocations.append(f"{_ref(result)} = alloca {_type(result)}")
        elif opcode == "scratch":
            self.allocations.append(
                f"{_ref(result)} = alloca [{attribute[1]} x {_llvm_type(attribute[0])}], align 64"
            )
        elif opcode in BINARY:
            a, b = given
            kind = 0 if a.element in FLOATS else 2 if attribute or is_unsigned(a.element) else 1
            self.lines.append(f"%v{result.serial} = {BINARY[opcode][kind]} {_type(a)} {_ref(a)}, {_ref(b)}")
        else:
            instruction = self._instruction(result, operation)
            self.lines.append(f"%v{result.serial} = {instruction}")

    def _effect(self, operation: Operation) -> str:
        _, opcode, given, attribute = operation
        if opcode == "set":
            return f"store {_typed(given[1])}, ptr {_ref(given[0])}"
        if opcode in ("store", "scatter") and len(given) > 2:
            return self._masked(opcode, given[1], given[0], *given[2:])
        if opcode == "store":
            return f"store {_typed(given[1], given[0])}, align {BYTES[given[1].element]}"
        if opcode == "prefetch":
            arguments = f"{_typed(*given)}, i32 0, i32 {4 - attribute}, i32 1"
            return self.module.call("void", "llvm.prefetch.p0", arguments, "ptr", *["i32"] * 3)
        if attribute is not None:
            return self.module.call("void", attribute, _typed(*given), *map(_type, given))
        return f"call void {_ref(given[0])}({_typed(*given[1:])})"

    def _masked(self, action: str, value: Name, address: Name, *lanes: Name) -> str:
        """A load, a store, a gather or a scatter. `lanes` has the offsets of the last two, and the mask."""
        *offsets, mask = lanes
        kind, place, overload = POINTER, _ref(address), "p0"
        if offsets:
            kind, overload = _llvm_type(POINTER, mask.lanes), f"v{mask.lanes}p0"
            place = self._temporary(f"getelementptr i8, {_typed(address, *offsets)}")
        function = f"llvm.masked.{action}.{_overload(value)}.{overload}"
        where, types = (
            f"{kind} {place}, i32 {BYTES[value.element]}, {_typed(mask)}",
            (kind, "i32", _type(mask)),
        )
        if action in ("store", "scatter"):
            return self.module.call("void", function, f"{_typed(value)}, {where}", _type(value), *types)
        arguments = f"{where}, {_type(value)} zeroinitializer"
        return self.module.call(_type(value), function, arguments, *types, _type(value))

    def _first_lanes(self, count: Name, lanes: int) -> str:
        bit = self._temporary(f"shl i64 1, {_ref(count)}")
        below = self._temporary(f"add i64 {bit}, -1")
        is_whole = self._temporary(f"icmp sge {_typed(count)}, {lanes}")
        bits = self._temporary(f"select i1 {is_whole}, i64 -1, i64 {below}")
        bits = bits if lanes == 64 else self._temporary(f"trunc i64 {bits} to i{lanes}")
        return f"bitcast i{lanes} {bits} to <{lanes} x i1>"

    def _instruction(self, result: Name, operation: Operation) -> str:
        _, opcode, given, attribute = operation
        kind, call = _type(result), self.module.call
        match opcode:
            case "offset":
                return f"getelementptr {_llvm_type(attribute)}, {_typed(*given)}"
            case "load" | "gather" if len(given) > 1:
                return self._masked(opcode, result, *given)
            case "first_lanes":
                return self._first_lanes(given[0], result.lanes)
            case "lane_numbers":
                return (
                    f"bitcast {kind} <{', '.join([f'i64 {lane}' for lane in range(result.lanes)])}> to {kind}"
                )
            case "load":
                return f"load {kind}, {_typed(*given)}, align {BYTES[result.element]}"
            case "get":
                return f"load {kind}, ptr {_ref(given[0])}"
            case "select":
                return f"select {_typed(*given)}"
            case "convert" | "bits":
                how = _conversion(given[0].element, result.element) if opcode == "convert" else "bitcast"
                return f"{how} {_typed(*given)} to {kind}"
            case "lane":
                return f"extractelement {_typed(*given)}"
            case "with_lane":
                return f"insertelement {_typed(*given)}"
            case "shuffle":
                order = ", ".join([f"i32 {lane}" for lane in attribute])
                return f"shufflevector {_typed(*given)}, <{len(attribute)} x i32> <{order}>"
            case "any":
                bits = self._temporary(f"bitcast {_typed(*given)} to i{given[0].lanes}")
                return f"icmp ne i{given[0].lanes} {bits}, 0"
            case "overflows":
                function = f"llvm.s{attribute[:3]}.with.overflow.i64"
                pair = self._temporary(call("{i64, i1}", function, _typed(*given), I64, I64))
                return f"extractvalue {{i64, i1}} {pair}, 1"
            case "math":
                function = f"llvm.{attribute}.{_overload(result)}"
                if attribute == "cttz":  # which may assume that its operand is not 0
                    return call(kind, function, f"{_typed(*given)}, i1 true", kind, "i1")
                return call(kind, function, _typed(*given), *map(_type, given))
            case "atomic" if attribute == "load":
                return f"load atomic i64, {_typed(given[0])} seq_cst, align 8"
            case "atomic":
                return f"atomicrmw {'add' if attribute == 'add' else 'xchg'} {_typed(*given)} seq_cst"
        return call(kind, attribute, _typed(*given), *map(_type, given))
