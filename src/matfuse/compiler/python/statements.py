"""What one `Do` step does to the environment."""

from __future__ import annotations

import ast
import operator
from types import MethodType
from typing import Any

from matfuse.compiler.python import calls, containers, numbers, objects
from matfuse.compiler.python.context import current
from matfuse.compiler.python.library import data_in
from matfuse.compiler.python.objects import Inlined
from matfuse.compiler.python.operands import is_scalar
from matfuse.compiler.python.values import (
    UNBOUND,
    Array,
    Compound,
    Container,
    Fails,
    Lifted,
    Object,
    Symbol,
    Unsupported,
    apply,
    has_parts,
    is_constant,
)
from matfuse.frontends.python.gradients import BY_ITSELF, Gradient, is_maker
from matfuse.frontends.python.helpers import is_helper
from matfuse.frontends.python.snippets import BUILTINS

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitXor: "xor", ast.BitAnd: "and", ast.MatMult: "matmul", ast.USub: "neg", ast.UAdd: "pos",
    ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge",
}  # fmt: skip


def only_moves(statement: ast.stmt) -> bool:
    """Whether it looks at none of its operands, whatever their kinds."""
    match statement:
        case ast.Assign([ast.Name()], ast.Name()) | ast.Expr(ast.Name()):
            return True
        case ast.Assign([ast.Name()], ast.Tuple(items) | ast.List(items)):
            return not any(isinstance(item, ast.Starred) for item in items)
    return False


def outer_name(statement: ast.AST) -> list[str]:
    """The global or the cell that it loads, if it does."""
    match statement:
        case ast.Assign(value=ast.Name(name)) | ast.Expr(ast.Name(name)) if name not in BUILTINS:
            return [name]
    return []


def execute(statement: ast.stmt) -> Inlined | None:
    """If its work is a helper's, that is still to be done, and its result to be given to `finish`."""
    match statement:
        case ast.AugAssign(target, symbol, value):
            result = _operate(symbol, target, value, prefix="i")
        case ast.Assign(value=value) | ast.Expr(value):
            result = _evaluate(value)
    if isinstance(result, Inlined):
        return result
    if current().is_reachable:
        finish(statement, result)
    return None


def finish(statement: ast.stmt, result: Any) -> None:
    match statement:
        case ast.Assign([target]) | ast.AugAssign(target):
            _store(target, result)


def _store(target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name(name):
            objects.store(name, value)
        case ast.Attribute(owner, name):
            objects.set_attribute(_used(owner), name, value)
        case ast.Subscript(owner, key):
            calls.call(operator.setitem, [_used(owner), _evaluate(key), value], {})
        case ast.Tuple(names):
            star = next((at for at, each in enumerate(names) if isinstance(each, ast.Starred)), None)
            items = containers.unpacked(value, len(names) if star is None else None)
            if star is not None and len(items) >= len(names) - 1:
                rest = slice(star, star + len(items) - len(names) + 1)
                items[rest] = [containers.new_list(items[rest])]
            if len(items) != len(names):
                raise Fails
            for each, item in zip(names, items):
                _store(each.value if isinstance(each, ast.Starred) else each, item)


def _used(node: ast.expr) -> Any:
    return current().resolved(_evaluate(node))


def _operate(symbol: ast.AST, *operands: ast.expr, prefix: str = "") -> Any:
    return calls.call(
        getattr(operator, f"__{prefix}{OPERATORS[type(symbol)]}__"), [*map(_evaluate, operands)], {}
    )


def _spread(nodes: list[ast.expr]) -> list[Any]:
    parts = [
        containers.unpacked(_used(each.value)) if isinstance(each, ast.Starred) else [_evaluate(each)]
        for each in nodes
    ]
    return [item for part in parts for item in part]


def _pairs(keys: list[Any], values: list[ast.expr]) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    for key, node in zip(keys, values):
        if key is UNBOUND and not containers.is_a(_used(node), dict):
            raise Unsupported("it unpacks something other than a dict")
        pairs += containers.contents(_used(node)) if key is UNBOUND else [(key, _evaluate(node))]
    return pairs


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Name(name):
            if (found := objects.load(name)) is UNBOUND:
                raise Fails
            return found
        case ast.Slice(start, stop, step):
            return slice(*map(_evaluate, (start, stop, step)))
        case ast.Tuple(items):
            return tuple(_spread(items))
        case ast.List(items):
            return containers.new_list(_spread(items))
        case ast.Dict(keys, values):
            return containers.new_dict(
                _pairs([UNBOUND if key is None else _used(key) for key in keys], values)
            )
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(truth(_used(operand)))
        case ast.UnaryOp(symbol, operand):
            return _operate(symbol, operand)
        case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [right]):
            return _are_one(_used(left), _used(right)) == isinstance(test, ast.Is)
        case ast.Compare(left, [ast.In() | ast.NotIn() as test], [right]):
            found = calls.call(
                operator.contains, [_evaluate(right), _evaluate(left)], {}, may_call_library=False
            )
            return found if isinstance(test, ast.In) else _negated(found)
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            return _operate(symbol, left, right)
        case ast.Attribute(owner, name):
            return objects.attribute(_used(owner), name)
        case ast.Subscript(owner, key):
            return calls.call(operator.getitem, [_evaluate(owner), _evaluate(key)], {})
    assert isinstance(node, ast.Call)
    pairs = _pairs([each.arg or UNBOUND for each in node.keywords], [each.value for each in node.keywords])
    if len(named := dict(pairs)) < len(pairs) or not all(type(name) is str for name in named):
        raise Fails
    return _called(_used(node.func), _spread(node.args), named)


def _called(function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if isinstance(function, Compound) and function.build is MethodType:
        return _called(current().resolved(function.parts[0]), [function.parts[1], *arguments], named)
    if isinstance(function, Object) and is_helper(function.example):
        return Inlined(function, arguments, named)
    example = function.example if isinstance(function, Object) else function
    if issubclass(type(example), Gradient) or is_maker(example):
        raise Unsupported(BY_ITSELF)
    if function is bool and len(arguments) == 1:
        return truth(current().resolved(arguments[0]))
    return calls.call(function, arguments, named)


def truth(value: Any) -> Any:
    """As a Python bool."""
    if (lifter := current().lifter) and isinstance(value, Lifted | Array):
        return lifter.call(bool, [value], {})
    if isinstance(value, Array) or (is_scalar(value) and isinstance(value, Symbol)):
        return numbers.truth(value)
    if type(value) is tuple or (is_constant(value) and not isinstance(value, type)):
        return bool(value)
    if isinstance(value, Object) and is_helper(value.example):
        return True
    if (length := containers.length(value)) is NotImplemented:
        data_in(value)
        raise Unsupported("it asks whether an object is true")
    return truth(length)


def _negated(value: Any) -> Any:
    if isinstance(value, Lifted):
        return calls.call(operator.xor, [value, True], {})
    return apply(operator.xor, value, True)


def _are_one(a: Any, b: Any) -> bool:
    """`is`, where that can be told now."""
    if isinstance(a, Lifted) or isinstance(b, Lifted):
        raise Unsupported("it asks whether two values are one object")
    for one, other in ((a, b), (b, a)):
        if (
            not isinstance(one, Symbol)
            and not has_parts(one)
            and (type(one) is bool or not (is_scalar(one) or type(one) is str))
        ):
            if not (type(one) is bool and getattr(other, "type", None) is bool) and not isinstance(
                other, Object
            ):
                return one is other
            if isinstance(other, Object) and (
                one is None or one is ... or type(one) is not type(other.example)
            ):
                return False
    if isinstance(a, Container) and isinstance(b, Container):
        return a == b
    if a is b and isinstance(a, Array | Object):
        return True
    raise Unsupported("it asks whether two values are one object")
