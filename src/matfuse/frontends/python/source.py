"""The source of a function. It is trusted only if it compiles to the code that the function really has."""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from matfuse.frontends.python import trees
from matfuse.frontends.python.trees import at, fragment, mapped, replaced
from matfuse.support.warning_filters import silenced

# A function that names one of these looks at its own frame, which has to be the plain one.
INTROSPECTION = frozenset(
    {"locals", "vars", "eval", "exec", "dir", "breakpoint", "_getframe", "currentframe"}
)
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
PLACEHOLDER = "_mf_function"
COMPARED = ("co_code", "co_names", "co_varnames", "co_cellvars", "co_freevars", "co_exceptiontable")

Function = ast.FunctionDef | ast.Lambda


def names_a_method(qualified_name: str) -> bool:
    return qualified_name.rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")


class NoSource(Exception):
    """The function runs as it is. The message says why."""


class Source:
    """A function's statements, and the kind of each of its variables. Private names are mangled."""

    def __init__(self, code: CodeType, node: Function, owner: str | None, imports: set[str]) -> None:
        self.code, self.node, self._owner, self._imports = code, node, owner, imports
        signature = node.args
        bare = {part: _bare(getattr(signature, part)) for part in ("posonlyargs", "args", "kwonlyargs")}
        bare |= {part: _bare(getattr(signature, part)) for part in ("vararg", "kwarg")}
        self.signature = replaced(
            signature, **bare, defaults=[], kw_defaults=[None] * len(bare["kwonlyargs"])
        )
        self.body: list[ast.stmt] = (
            [at(node.body, ast.Return(node.body))] if isinstance(node, ast.Lambda) else node.body
        )

    def is_true(self) -> bool:
        return _are_alike(self.compile(self.signature, self.body, self.code.co_freevars), self.code)

    def analyse(self) -> None:
        code, nodes = self.code, list(trees.own_nodes(self.body))
        if any(isinstance(node, ast.ClassDef) for node in nodes):
            raise NoSource("it defines a class")
        if any(map(_resizes_in_place, nodes)):
            raise NoSource("it uses `resize`, which counts the references to an array")
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.parameters = code.co_varnames[:count]
        self.globals = self.names(
            name for each in nodes if isinstance(each, ast.Global) for name in each.names
        )
        own = {*self.parameters, *self.names(trees.bound_names(self.body))} - {
            *self.globals,
            *code.co_freevars,
        }
        captured = self.names(
            trees.mentioned_names(each for each in nodes if isinstance(each, trees.CLOSURES))
        )
        # Closures share cells. Other variables are copied between the frames that run parts of the function.
        self.cells = frozenset(own & captured & {*code.co_cellvars} | {*code.co_freevars})
        self.variables = frozenset(own - self.cells)
        # As in `table.query("x > @limit")`, a callee may look these up in its caller's frame.
        texts = [
            each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
        docstring = (
            ast.get_docstring(self.node, clean=False) if isinstance(self.node, ast.FunctionDef) else ""
        )
        words = re.findall(r"\w+", " ".join(text for text in texts if text is not docstring))
        self.quoted = self.variables.intersection(words)
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        # `warn(text, stacklevel=2)` names the caller, so no frame of ours may come between the two.
        self.counts_frames = any(keyword.arg == "stacklevel" for call in calls for keyword in call.keywords)
        self.calls_itself = any(self._is_own_name(call.func) for call in calls)
        if any(isinstance(node, ast.AnnAssign | ast.Global | ast.Nonlocal) for node in nodes) or (
            "super" in code.co_names
        ):
            self.body = [self._movable(statement) for statement in self.body]

    def _is_own_name(self, callee: ast.expr) -> bool:
        match callee:
            case ast.Attribute(ast.Name(owner), name) if owner in self.parameters[:1]:
                return names_a_method(self.code.co_qualname) and name == self.code.co_name
        return isinstance(callee, ast.Name) and callee.id == self.code.co_name

    def _movable(self, node: Any) -> Any:
        """Without what holds only in the function's own frame."""
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return at(node, ast.Pass())
            case ast.AnnAssign(target, _, ast.expr() as value):
                return at(node, ast.Assign([target], self._movable(value)))
            case ast.Call(ast.Name("super"), [], []) if "__class__" in self.cells and self.parameters:
                names = "__class__", self.parameters[0]
                return replaced(node, args=[at(node, ast.Name(name, ast.Load())) for name in names])
        return node if isinstance(node, trees.CLOSURES) else mapped(node, self._movable)

    def mangled(self, name: str) -> str:
        owner = (self._owner or "").lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def names(self, written: Iterable[str]) -> frozenset[str]:
        return frozenset(map(self.mangled, written))

    def line(self, number: int) -> str:
        return "".join(lines_of(self.code)[number - 1 : number]).rstrip()

    def compile(self, signature: ast.arguments, body: list[ast.stmt], free: Iterable[str]) -> CodeType:
        """A function in this one's place, with its name, that can use the variables in `free`."""
        code, free = self.code, [name for name in free if name != "__class__" or not self._owner]
        place = ast.Pass(lineno=code.co_firstlineno, end_lineno=code.co_firstlineno)
        place.col_offset = place.end_col_offset = 0
        (function,) = fragment(f"def {PLACEHOLDER}(): pass", place)
        inside = [replaced(function, args=signature, body=body)]
        if self._owner:
            declaration = "" if self._owner in free else f"global {self._owner}\n"
            inside = fragment(f"{declaration}class {self._owner}: BODY", place, BODY=inside)
        # Python calls the methods of an imported name in another way.
        imports = "".join(f"import {name}\n" for name in self._imports)
        text = f"{imports}def _mf_outer({', '.join(free)}): BODY"
        module = ast.Module(fragment(text, place, BODY=inside), [])
        flags = code.co_flags & __future__.annotations.compiler_flag
        with silenced():  # the user has seen those of this text
            made = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
        while made.co_name != PLACEHOLDER:
            made = next(each for each in made.co_consts if isinstance(each, CodeType))
        return _renamed(made, made.co_qualname, code.co_qualname).replace(co_name=code.co_name)


def _resizes_in_place(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="resize"), keywords=keywords)):
            return "refcheck=False" not in map(ast.unparse, keywords)
    return False


def source_of(code: CodeType) -> Source:
    found = _source_or_reason(code, code.co_filename)  # equal code may come from two files
    if isinstance(found, str):
        raise NoSource(found)
    return found


@lru_cache(maxsize=4096)
def _source_or_reason(code: CodeType, filename: str) -> Source | str:
    if code.co_flags & SUSPENDS:
        return "it is a generator or a coroutine"
    if looks := INTROSPECTION.intersection(code.co_names):
        return f"it uses `{min(looks)}`, which may look at its variables"
    if isinstance(source := _verified(code, filename), Source):
        try:
            source.analyse()
        except NoSource as reason:
            return str(reason)
    return source


def tree_of(code: CodeType) -> Function | None:
    """Only to be read, and so also of a function that could not be run from its tree."""
    source = _verified(code, code.co_filename)
    return source.node if isinstance(source, Source) else None


def lines_of(code: CodeType) -> list[str]:
    """Of its whole file. From Python 3.13, `inspect` also knows what was typed at the prompt."""
    if (lines := linecache.getlines(code.co_filename)) or not code.co_filename.startswith("<"):
        return lines
    cells = tuple(CellType() for _ in code.co_freevars)
    try:
        return inspect.findsource(FunctionType(code, {"__name__": "__main__"}, closure=cells))[0]
    except OSError:
        return []


def file_tree(code: CodeType) -> ast.Module:
    """Empty if there is no text, or it is not Python."""
    return _parsed("".join(lines_of(code)))[0]


def _verified(code: CodeType, filename: str) -> Source | str:
    linecache.checkcache(filename)
    if not (text := "".join(lines_of(code))):
        return "its source cannot be found"
    tree, imports = _parsed(text)
    for node, owner in _definitions(tree, code, None):
        # A notebook compiles each statement of a cell alone, and so without the cell's imports.
        for imported in (imports & _names_in(code), set()):
            if (source := Source(code, node, owner, imported)).is_true():
                return source
    return "its code is not what its source says: the file has changed, or a tool rewrote it"


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.Module, set[str]]:
    """A file's tree, and the names that it imports outside functions."""
    try:
        with silenced():
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        tree = ast.Module([], [])
    outside = [each for each in tree.body if not isinstance(each, trees.CLOSURES)]
    return tree, trees.bound_names(each for each in trees.own_nodes(outside) if isinstance(each, ast.alias))


def _definitions(parent: ast.AST, code: CodeType, owner: str | None) -> Iterator[tuple[Function, str | None]]:
    """The functions that begin on the code's first line, each with the class that is around it."""
    for node in ast.iter_child_nodes(parent):
        first = getattr([*getattr(node, "decorator_list", ()), node][0], "lineno", None)
        if first is not None and not first <= code.co_firstlineno <= getattr(node, "end_lineno", first):
            continue
        is_named = getattr(node, "name", "<lambda>") == code.co_name
        if isinstance(node, Function) and is_named and first == code.co_firstlineno:
            yield node, owner
        yield from _definitions(node, code, node.name if isinstance(node, ast.ClassDef) else owner)


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}.union(*inner)


def _bare(parameters: Any) -> Any:
    if isinstance(parameters, list):
        return [*map(_bare, parameters)]
    return parameters and replaced(parameters, annotation=None)


def _are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, CodeType) and isinstance(b, CodeType):
        is_same = all(getattr(a, part) == getattr(b, part) for part in COMPARED)
        return is_same and _are_alike(a.co_consts, b.co_consts)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, float | complex) or isinstance(b, float | complex):
        return repr(a) == repr(b)
    return type(a) is type(b) and bool(a == b)


def _renamed(code: CodeType, prefix: str, name: str) -> CodeType:
    constants = [
        _renamed(each, prefix, name) if isinstance(each, CodeType) else each for each in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants), co_qualname=code.co_qualname.replace(prefix, name, 1))
