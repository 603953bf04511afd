"""Python functions that are made from the user's statements, and keep their file, lines and name.

The *twin* replaces the user's function. A *snippet* runs one step on a dict of variables. Both ask `hooks`,
a variable of their closure, whether a loop should be watched, and hand a hot one over with their variables.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import repeat
from types import CellType, CodeType, FunctionType
from typing import Any, TypeAlias

from matfuse.frontends.python import trees
from matfuse.frontends.python.lowering import FOLDS, is_variable
from matfuse.frontends.python.source import Source
from matfuse.frontends.python.steps import TEMPORARY, Loop, Next, Opaque, Step, key_of
from matfuse.frontends.python.trees import at, expression, fragment, mapped, replaced

HOOKS, REDIRECT = "_mf_hooks", "_mf_redirect"


def iterator_of(items: Any) -> Iterator[Any]:
    """One that several `for` statements can go on with. Each calls `iter`, which may restart a user's."""
    iterator: Iterator[Any] = iter(items)
    return iterator if type(iterator).__module__ in ("builtins", "itertools") else map(next, repeat(iterator))


# The builtins that steps name, under names that the user cannot have rebound.
BUILTINS = {f"_mf_{name}": getattr(builtins, name) for name in FOLDS} | {"_mf_iter": iterator_of}

# How statements ended: at their end, by a jump, or by returning the one item of a tuple.
Outcome: TypeAlias = str | tuple[Any] | None
BROKE, CONTINUED = "break", "continue"
DEEPEST_WATCHED = 4  # a watch adds a block, and Python nests only 20

PROLOGUE = """
_mf_call = _mf_hooks.begin({named})
if _mf_call:
    if _mf_call.is_traced:
        return _mf_hooks.plain({arguments})
    if _mf_call.is_compiled and (
        not _mf_call.is_new or _mf_call.has_code(_mf_hooks.locals(), lambda: ({cells}))
    ):
        return _mf_call.run(_mf_hooks.locals(), lambda: ({cells}))
try:
    BODY
finally:
    if _mf_call:
        _mf_call.end()
"""
# Between two statements of a first call, once those before them have been slow.
RESUME = """
if _mf_call and _mf_call.has_been_slow():
    if _mf_call.has_code(_mf_hooks.locals(), lambda: ({cells}), {number}):
        _mf_given = _mf_hooks.variables_in(_mf_hooks.locals())
        {forget}
        return _mf_call.run(_mf_given, lambda: ({cells}), {number})
"""
# A watch that finds its loop hot ends it early, and leaves the iterator in the list. A loop that is always
# short loses its watch. An inner loop remembers that in its variable, since even asking would slow it.
# No variable holds a run, so that a generator is closed as soon as its loop is left.
WATCHED = """
if {remembers} ({hot} := _mf_hooks.watches[{key}] and []) is None:
    PLAIN
else:
    START
    for _mf_run in _mf_hooks.watches.all[{key}].runs(ITEMS, {hot}):
        for TARGET in (_mf_run, _mf_run := None)[0]:
            BODY
        else:
            continue
        break
    else:
        OTHERWISE
"""
HAND_OVER = """
_mf_given = _mf_hooks.variables_in(_mf_hooks.locals())
{forget}
try:
    _mf_how = _mf_hooks.take_over({key}, {hot}, _mf_given, lambda: ({cells}))
finally:
    {take_back}
    _mf_given = None
if _mf_how.__class__ is ().__class__:
    return _mf_how{unwrap}
"""
SNIPPET = f"""
TAKE
try:
    for _mf_once in (0,):
        BODY
        return None
    else:
        return {CONTINUED!r}
    return {BROKE!r}
finally:
    GIVE
"""


def twin_code(source: Source, has_prologue: bool) -> CodeType:
    """The function itself, but for watching its loops, and asking first how a call is to run."""
    signature, place = source.signature, trees.first_line(source.node)
    rewriter, body = _Rewriter(source, is_twin=True, has_hooks=has_prologue), list[ast.stmt]()
    for number, (before, statement) in enumerate(zip([None, *source.body], source.body)):
        if (
            has_prologue
            and isinstance(before, ast.Assign | ast.AugAssign)
            and not isinstance(statement, ast.For | ast.While)
        ):
            body += fragment(
                RESUME.format(
                    cells=_cells(source),
                    number=number,
                    forget=_forgetting(sorted(_variables(source, trees.bound_names(source.body[number:])))),
                ),
                trees.first_line(statement),
            )
        body += rewriter.statements([statement])
    if has_prologue:
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        keywords = [source.mangled(each.arg) for each in signature.kwonlyargs]
        rest = [f"*{signature.vararg.arg}"] if signature.vararg else []
        passed = [*positional, *rest, *[f"{name}={name}" for name in keywords]]
        passed += [f"**{signature.kwarg.arg}"] if signature.kwarg else []
        named, arguments = ", ".join([*positional, *keywords, *rest]), ", ".join(passed)
        body = fragment(
            PROLOGUE.format(named=named, arguments=arguments, cells=_cells(source)), place, BODY=body
        )
    free = source.code.co_freevars
    return source.compile(signature, [*_declarations(source, free, place), *body], [*free, HOOKS])


@lru_cache(maxsize=1024)
def redirected_code(source: Source) -> CodeType:
    """The function itself, but that it passes each callee through a function in its closure."""

    def redirected(node: Any) -> Any:
        if not isinstance(node := mapped(node, redirected), ast.Call):
            return node
        return replaced(node, func=expression(f"{REDIRECT}(F)", node.func, F=node.func))

    free = source.code.co_freevars
    body = [*_declarations(source, free, trees.first_line(source.node)), *map(redirected, source.body)]
    return source.compile(source.signature, body, [*free, REDIRECT])


def function_like(function: FunctionType, code: CodeType, more: dict[str, CellType]) -> FunctionType:
    """One with that code, which shares the function's globals, cells and defaults."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ())) | more
    closure = tuple(cells[name] for name in code.co_freevars)
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


def snippet_code(source: Source, step: Step) -> CodeType:
    """`f(variables) -> Outcome`. A loop goes on from its iterator, and `Next` breaks if it has an item."""
    node, place = step.node, trees.first_line(step.node)
    rewriter = _Rewriter(source, is_twin=False, has_hooks=True)
    if isinstance(step, Next):
        body = fragment(f"for {step.item} in {step.test}: break\nelse: continue\nbreak", node)
    elif isinstance(step, Loop):
        orelse = fragment(f"{step.completed} = True", place) if step.completed else []
        items = {"iter": at(place, ast.Name(step.iterator, ast.Load()))} if step.iterator else {}
        body = rewriter.statements([replaced(step.node, orelse=orelse, **items)])
    else:
        assert isinstance(node, ast.stmt)
        body = rewriter.statements([node]) if isinstance(step, Opaque) else [mapped(node, _redirected)]
    statements = [node] if isinstance(step, Opaque) else body
    written = _variables(source, trees.bound_names(statements))
    read = _variables(source, trees.mentioned_names([*body, *statements])) | source.quoted | written
    # A temporary that is read for the last time is taken out, so that NumPy may reuse its memory.
    spent = {name for name in step.reads - written if name.startswith(TEMPORARY)}
    spent = spent - step.next.live if not isinstance(step, Next | Loop | Opaque) else set()
    uses = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
    spent = {name for name in spent if uses.count(name) == 1}
    if isinstance(step, Loop) and step.iterator:
        spent = {step.iterator}
    body = [_with_builtins(statement, spent) for statement in body]
    take = [
        f"if {name!r} in _mf_values: {name} = _mf_values"
        + (f".pop({name!r})" if name in written else f"[{name!r}]")
        for name in sorted(read - spent)
    ]
    give = [f"try: _mf_values[{name!r}] = {name}\nexcept _mf_hooks.Unbound: pass" for name in sorted(written)]
    parts = {"TAKE": fragment("\n".join(take), place), "GIVE": fragment("\n".join(give), place)}
    body = [*_declarations(source, source.cells, place), *fragment(SNIPPET, place, BODY=body, **parts)]
    return source.compile(_signature("_mf_values", place), body, [*source.cells, HOOKS])


@lru_cache(maxsize=4096)
def caller_code(source: Source, step: Step) -> CodeType:
    """`f(function, arguments, keywords)` calls it from the step's line, for tracebacks and warnings."""
    body = fragment("return function(*arguments, **keywords)", step.node)
    return source.compile(_signature("function, arguments, keywords", step.node), body, [])


def unbound_error(source: Source, step: Step, error: NameError) -> NameError | None:
    """The function's own error for an unbound variable, which may be free in a snippet and local in it."""
    name, trace = str(error).partition("'")[2].partition("'")[0], error.__traceback__
    is_own = name in source.variables or name in source.cells.difference(source.code.co_freevars)
    if not (is_own and trace and trace.tb_next and not trace.tb_next.tb_next):
        return None
    is_free = any(vars(node).get("is_free") and vars(node)["id"] == name for node in ast.walk(step.node))
    text = f"variable {name!r} where it is not associated with a value"
    if is_free:
        return NameError(f"cannot access free {text} in enclosing scope", name=name).with_traceback(trace)
    return UnboundLocalError(f"cannot access local {text}").with_traceback(trace)


def _signature(parameters: str, place: ast.AST) -> ast.arguments:
    (function,) = fragment(f"def f({parameters}): pass", place)
    assert isinstance(function, ast.FunctionDef)
    return function.args


def _variables(source: Source, names: Iterable[str]) -> set[str]:
    return {name for name in source.names(names) if is_variable(source, name)}


def _forgetting(names: Iterable[str]) -> str:
    """So that the frame does not keep alive what the code that takes over lets go of."""
    return "".join(f"{name} = " for name in names) + "None"


def _cells(source: Source) -> str:
    return "".join(f"{name}, " for name in sorted(source.cells))


def _declarations(source: Source, free: Iterable[str], place: ast.AST) -> list[ast.stmt]:
    lines = [*[f"global {name}" for name in source.globals], *[f"nonlocal {name}" for name in free]]
    return fragment("\n".join(lines), place)


def _redirected(node: Any) -> Any:
    """A step that calls a helper calls its twin."""
    if not isinstance(node, ast.Call):
        return node
    return replaced(node, func=expression(f"{HOOKS}.helper(F)", node.func, F=node.func))


def _with_builtins(node: Any, spent: set[str]) -> Any:
    if isinstance(node, ast.Name) and (node.id in spent or node.id in BUILTINS):
        text = f"_mf_values.pop({node.id!r})" if node.id in spent else f"{HOOKS}.builtins[{node.id!r}]"
        return expression(text, node)
    return mapped(node, lambda child: _with_builtins(child, spent))


def _hot(loop: ast.AST) -> str:
    return f"_mf_hot{key_of(loop, is_loop=True)}"


class _Rewriter:
    """Adds the watches, and outside loops two hooks that would cost too much inside them.

    The twin asks for its helpers' twins. A snippet hands over the body of a `with` or a `try`.
    """

    def __init__(self, source: Source, is_twin: bool, has_hooks: bool, depth: int = 0) -> None:
        """`depth` counts the loops around its statements."""
        self.source, self.is_twin, self.depth = source, is_twin, depth
        self.redirects, self.hands_blocks = has_hooks and is_twin, has_hooks and not is_twin

    def _inside(self, loop: ast.For | ast.While, depth: int) -> list[ast.stmt]:
        if depth >= DEEPEST_WATCHED and self.is_twin:
            return loop.body
        return _Rewriter(self.source, self.is_twin, has_hooks=False, depth=depth).statements(loop.body)

    def statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return trees.flat(map(self._rewritten, statements))

    def _rewritten(self, node: Any) -> Any:
        match node:
            case ast.For() | ast.While() if self.depth < DEEPEST_WATCHED:
                return self._watched(node)
            case ast.Return(value) if not self.is_twin:
                return fragment("return (VALUE,)", node, VALUE=value or at(node, ast.Constant(None)))
            case ast.With(body=body) | ast.Try(body=body) if self.hands_blocks:
                jumps = f"if _mf_how == {BROKE!r}: break\nif _mf_how == {CONTINUED!r}: continue"
                handed = self._hand_over(body, key_of(body[0], is_loop=False), "None", node)
                rest = mapped(replaced(node, body=[]), self._rewritten)
                return replaced(rest, body=[*handed, *fragment(jumps, trees.first_line(node))])
            case ast.Call(callee) if self.redirects and self._may_be_helper(callee):
                choice = expression("_mf_call.helper(F) if _mf_call else F", callee, F=callee)
                return replaced(mapped(node, self._rewritten), func=choice)
        is_kept = isinstance(node, (*trees.CLOSURES, *trees.COMPREHENSIONS, ast.Name, ast.Constant))
        return (
            node
            if is_kept or (isinstance(node, ast.expr) and not self.redirects)
            else mapped(node, self._rewritten)
        )

    def _may_be_helper(self, callee: ast.expr) -> bool:
        match callee:
            case ast.Attribute(ast.Name(owner)):
                return owner in ("self", "cls")
        return isinstance(callee, ast.Name) and not hasattr(builtins, callee.id)

    def _watched(self, node: ast.For | ast.While) -> list[ast.stmt]:
        key, hot, place = key_of(node, is_loop=True), _hot(node), trees.first_line(node)
        is_outermost = not self.depth
        inner = [each for each in trees.own_nodes(node.body) if isinstance(each, ast.For | ast.While)]
        start = fragment("\n".join(f"{_hot(each)} = ()" for each in inner if is_outermost), place)
        body = self._inside(node, self.depth + 1)
        handed = self._hand_over([replaced(node, orelse=[])], key, hot, node)
        # An `else` clause runs unless a `break` ends the loop, here or after it has been handed over.
        is_over = f"_mf_over{key}"
        ended = fragment(f"{is_over} = True", place) if node.orelse else []
        handed += fragment(f"{is_over} = _mf_how is None", place) if node.orelse else []
        holes = {
            "START": start,
            "PLAIN": [replaced(node, body=self._inside(node, DEEPEST_WATCHED), orelse=ended)],
        }
        text = WATCHED.format(key=key, hot=hot, remembers="" if is_outermost else f"{hot} is None or")
        if isinstance(node, ast.For):
            otherwise = fragment(f"if {hot}: HANDED\nelse: ENDED", place, HANDED=handed, ENDED=ended)
            loop = fragment(
                text, node.iter, **holes, TARGET=node.target, ITEMS=node.iter, BODY=body, OTHERWISE=otherwise
            )
        else:  # it becomes a `for` over an endless iterator, so that C counts its turns
            body = fragment("if not TEST: ENDED; break", node.test, TEST=node.test, ENDED=ended) + body
            target = at(place, ast.Name("_mf_again", ast.Store()))
            items = expression(f"{HOOKS}.forever", place)
            loop = fragment(text, place, **holes, TARGET=target, ITEMS=items, BODY=body, OTHERWISE=handed)
        if not node.orelse:
            return loop
        text = f"{is_over} = False\nLOOP\nif {is_over}: ORELSE"
        return fragment(text, place, LOOP=loop, ORELSE=self.statements(node.orelse))

    def _hand_over(self, statements: list[ast.stmt], key: int, hot: str, node: ast.AST) -> list[ast.stmt]:
        names = sorted(_variables(self.source, trees.bound_names(statements)))
        take_back = "\n    ".join(
            f"{name} = _mf_given.get({name!r})\n    if {name!r} not in _mf_given: del {name}"
            for name in names
        )
        text = HAND_OVER.format(
            key=key,
            hot=hot,
            cells=_cells(self.source),
            forget=_forgetting(names),
            take_back=take_back,
            unwrap="[0]" * self.is_twin,
        )
        return fragment(text, trees.first_line(node))
