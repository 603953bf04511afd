"""Reading and building Python's syntax trees. Nothing here changes a tree that it is given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
CLOSURES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)
POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")
NO_PARAMETERS = ast.arguments([], [], None, [], [], None, [])


def replaced(node: N, **fields: Any) -> N:
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def mapped(node: N, change: Callable[[Any], Any]) -> N:
    """A copy with each child changed. In a list, a child may give way to a list of nodes."""
    fields = vars(copy := replaced(node))
    for name in node._fields:
        if type(child := fields.get(name)) is list:
            fields[name] = flat([change(item) if isinstance(item, ast.AST) else item for item in child])
        elif isinstance(child, ast.AST) and child._fields:  # which an operator, or a `Load`, has not
            fields[name] = change(child)
    return copy


def flat(items: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for item in items:
        if type(item) is list:
            found += item
        else:
            found.append(item)
    return found


def at(place: ast.AST, node: N) -> N:
    """The node, with the position of another, which tracebacks will show."""
    vars(node).update({name: getattr(place, name) for name in POSITION})
    return node


_parsed = lru_cache(maxsize=256)(ast.parse)


def fragment(text: str, place: ast.AST, **holes: Any) -> list[ast.stmt]:
    """Statements in which each name among `holes` stands for an expression, or alone for statements."""

    position = {name: getattr(place, name) for name in POSITION}

    def filled(node: Any) -> Any:
        name = node.value if type(node) is ast.Expr else node
        if type(name) is ast.Name and name.id in holes:
            if isinstance(hole := holes[name.id], list):
                return hole or at(place, ast.Pass())
            if name is node:
                return hole
        copy = replaced(node) if type(node) is ast.Name else mapped(node, filled)
        if node._attributes:
            vars(copy).update(position)
        return copy

    return flat(map(filled, _parsed(text).body))


def expression(text: str, place: ast.AST, **holes: Any) -> ast.expr:
    (statement,) = fragment(text, place, **holes)
    assert isinstance(statement, ast.Expr)
    return statement.value


def first_line(node: ast.AST) -> ast.AST:
    """A position that covers none of a compound statement's body."""
    line = getattr(node, "lineno", 1)
    return ast.Pass(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and their descendants, without the bodies of the functions that they define."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += getattr(node, "decorator_list", [])
        elif isinstance(node, ast.comprehension):  # its target is a variable of its own
            pending += [node.iter, *node.ifs]
        else:
            pending += ast.iter_child_nodes(node)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that these statements may assign or delete."""
    names: set[str | None] = set()
    for node in own_nodes(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=name):
                names.add(name)
            case ast.alias(module, alias):
                names.add(alias or module.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ExceptHandler():
                names.add(node.name)
            case ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return set(filter(None, names))


def mentioned_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}


def only_updated(loop: ast.For | ast.While) -> set[str]:
    """The names that it assigns only by the likes of `+=`."""
    nodes = [*own_nodes([loop])]
    targets = {id(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    stored = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return {node.id for node in stored} - {node.id for node in stored if id(node) not in targets}


def may_end_early(loop: ast.For | ast.While) -> bool:
    """Whether it has a `break` of its own, or a `return`."""
    nodes = list(own_nodes(loop.body))
    inner = {
        id(node) for each in nodes if isinstance(each, ast.For | ast.While) for node in own_nodes(each.body)
    }
    return any(
        isinstance(node, ast.Return) or (isinstance(node, ast.Break) and id(node) not in inner)
        for node in nodes
    )
