"""What the text of a traced function names. Where there is no text, the answers err on the safe side."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from matfuse.frontends.python.source import tree_of

SIZES = ("shape", "size", "ndim", "dtype", "nnz")
GENERATORS = frozenset({"default_rng", "RandomState"})


class Mentions(NamedTuple):
    names: tuple[str, ...]  # of variables and attributes; and strings, which may be keys
    globals: tuple[str, ...]
    uses: Counter[str]  # how often each name is read for more than its sizes, or to be given another name
    copies: list[tuple[str, str]]  # each `X = self.X`, as the original and the copy
    passed: list[tuple[str, str, int | str]]  # each bare name in a call, the callee's name, and its place
    makes_unseeded_generator: bool


@lru_cache(maxsize=1024)
def mentions_in(code: CodeType, filename: str) -> Mentions:
    codes = list(nested_codes(code))
    outer = tuple(name for each in codes for name in each.co_names)  # globals and attributes
    own = [name for each in codes for name in (*each.co_varnames, *each.co_cellvars, *each.co_freevars)]
    names = (*outer, *own, *[text for each in codes for text in each.co_consts if isinstance(text, str)])
    if (tree := tree_of(code)) is None:
        return Mentions(names, outer, Counter(dict.fromkeys(names, sys.maxsize)), [], [], False)
    body = tree.body if isinstance(tree.body, list) else [tree.body]
    nodes = [node for statement in body for node in ast.walk(statement)]
    # A private name in a class is mangled in the code, but not in the tree.
    read = {node.id for node in nodes if isinstance(node, ast.Name)}
    variables = tuple(name for name in outer if name in read or "__" in name)
    is_unseeded = any(map(_is_unseeded_generator, nodes))
    return Mentions(names, variables, *_uses(nodes, names), list(_passed(nodes)), is_unseeded)


def _name_in(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) | ast.Constant(str(name)):
            return name
    return None


def _uses(nodes: list[ast.AST], names: tuple[str, ...]) -> tuple[Counter[str], list[tuple[str, str]]]:
    uncounted, copies = set[ast.AST](), list[tuple[str, str]]()
    for node in nodes:
        match node:
            case ast.Attribute(owner, name) if name in SIZES:
                uncounted.add(owner)
            case ast.Call(ast.Name("len"), [measured]):
                uncounted.add(measured)
            case ast.Assign([target], value):
                for variable, original in zip(*(getattr(each, "elts", [each]) for each in (target, value))):
                    if isinstance(variable, ast.Name) and (copied := _name_in(original)):
                        uncounted.add(original)
                        copies.append((copied, variable.id))
    uses = Counter(filter(None, [_name_in(node) for node in nodes if node not in uncounted]))
    return uses, copies + [(name, name[name.index("__") :]) for name in names if "__" in name[1:]]


def _passed(nodes: list[ast.AST]) -> Iterator[tuple[str, str, int | str]]:
    for node in nodes:
        if isinstance(node, ast.Call) and (callee := _name_in(node.func)):
            in_order = enumerate(takewhile(lambda each: not isinstance(each, ast.Starred), node.args))
            given: list[tuple[int | str, ast.expr]] = [(x.arg, x.value) for x in node.keywords if x.arg]
            given += in_order
            yield from ((name, callee, place) for place, value in given if (name := _name_in(value)))


def _is_unseeded_generator(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _name_in(node.func) in GENERATORS and not node.args + node.keywords


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
