"""From a function's tree to its steps, which evaluate everything in Python's own order."""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from matfuse.frontends.python import trees
from matfuse.frontends.python.source import Source
from matfuse.frontends.python.steps import (
    ITERATOR,
    TEMPORARY,
    Block,
    Branch,
    Do,
    End,
    Jump,
    Loop,
    Next,
    Opaque,
    Return,
    Step,
    find_live,
    key_of,
)
from matfuse.frontends.python.trees import at, fragment, mapped, replaced

# A builtin that takes a generator expression: how its result starts, and what each item does to it.
FOLDS = {
    "sum": ("0", "{result} = {result} + ITEM"),
    "any": ("False", "if ITEM: {result} = True; break"),
    "all": ("True", "if not ITEM: {result} = False; break"),
}
DESCRIPTIONS = {
    ast.JoinedStr: "it formats text",
    ast.GeneratorExp: "it makes a generator",
    ast.With: "it is a `with` statement",
    ast.Try: "it is a `try` statement",
    ast.Match: "it is a `match` statement",
}
# These cost next to nothing, and compiled code calls what they define.
DEFINITIONS = (ast.FunctionDef, ast.Lambda, ast.Import, ast.ImportFrom, ast.Delete, ast.Raise, ast.Assert)


class Program:
    """The steps of a function, with its loops and blocks by their keys."""

    def __init__(self, source: Source) -> None:
        self.source = source
        lowering = _Lowering(source)
        last = trees.first_line(source.body[-1])
        firsts: list[int] = []
        self.body = lowering.block([*source.body, at(last, ast.Return(None))], firsts)
        self.rests = [
            Block(lowering.steps[first], self.body.end) for first in firsts
        ]  # from each statement on
        self.blocks, self.steps = lowering.blocks, lowering.steps
        # The calls whose results go straight to a `for`, or to a `zip` or an `enumerate` that does.
        self.headers = {step for step in self.steps if _position(step.node) in lowering.headers}
        find_live(self.steps, source.quoted)
        for statement, steps, elsewhere in lowering.protected:
            after = elsewhere.union(*[each.live for each in statement.successors()])
            for step in steps:
                step.always_live |= after
            find_live(steps, source.quoted)


@lru_cache(maxsize=4096)
def program_of(source: Source) -> Program:
    return Program(source)


def is_variable(source: Source, name: str) -> bool:
    """Whether only the function's own statements can change it."""
    return name in source.variables or name.startswith(TEMPORARY)


class _Lowering:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.steps: list[Step] = []
        self.blocks: dict[int, Block] = {}
        # Each opaque statement, outer ones first, with the steps of a block and what its other parts read.
        self.protected: list[tuple[Opaque, list[Step], frozenset[str]]] = []
        self.headers: set[Any] = set()
        self._numbers = itertools.count()
        self._loops: list[Loop] = []
        self._link: Callable[[Step], None] = lambda step: None

    # Linking steps

    def _add(self, step: Step) -> None:
        self._link(step)
        step.number = len(self.steps)
        self.steps.append(step)
        self._link = lambda following: setattr(step, "next", following)

    @contextmanager
    def _arm(self, owner: Step, name: str, end: Step) -> Iterator[None]:
        self._link = lambda step: setattr(owner, name, step)
        yield
        self._link(end)

    def _branch(self, branch: Branch, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        self._add(branch)
        end = End(branch.node)
        with self._arm(branch, "then", end):
            then()
        with self._arm(branch, "otherwise", end):
            otherwise()
        self._link = lambda step: setattr(branch, "next", step)
        self._add(end)

    def _if(self, test: ast.expr, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        self._branch(Branch(test, self._falsity(test).id), otherwise, then)

    def block(self, statements: Sequence[ast.stmt], firsts: list[int] | None = None) -> Block:
        """`firsts` is given the number of the step at which each statement begins."""
        outer, self._link, count = self._link, lambda step: None, len(self.steps)
        for statement in statements:
            if firsts is not None:
                firsts.append(len(self.steps))
            self._statement(statement)
        self._add(end := End(statements[-1]))
        self._link = outer
        return Block(self.steps[count], end)

    def _variables(self, names: set[str]) -> frozenset[str]:
        return frozenset(name for name in self.source.names(names) if is_variable(self.source, name))

    def _do(self, place: ast.AST, statement: ast.stmt) -> None:
        step = Do(at(place, statement))
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        is_update = isinstance(statement, ast.AugAssign)
        step.reads = self._variables(
            {each.id for each in names if is_update or isinstance(each.ctx, ast.Load)}
        )
        step.writes = self._variables({each.id for each in names if isinstance(each.ctx, ast.Store)})
        self._add(step)

    def _opaque(self, statement: ast.stmt, cause: ast.AST) -> Opaque:
        what = DESCRIPTIONS.get(type(cause), f"Python's `{type(cause).__name__}` is not compiled")
        step = Opaque(statement, "" if isinstance(cause, DEFINITIONS) else what)
        step.reads = self._variables(trees.mentioned_names([statement]))
        step.loop = self._loops[-1] if self._loops else None
        self._add(step)
        return step

    def _temporary(self, place: ast.AST, prefix: str = TEMPORARY) -> ast.Name:
        return at(place, ast.Name(f"{prefix}{next(self._numbers)}", ast.Load()))

    def _let(self, value: ast.expr, name: ast.Name | None = None) -> ast.Name:
        name = name or self._temporary(value)
        self._do(value, ast.Assign([_stored(name)], value))
        return name

    # Statements

    def _statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                result = self._value(value)
                if isinstance(last := self.steps[-1], Do) and last.writes == {result.id}:
                    assert isinstance(last.node, ast.Assign)
                    last.node, last.writes = at(last.node, ast.Expr(last.node.value)), frozenset()
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._store(target, result)
            case ast.AugAssign(target, operator, value):
                place = self._operands(target, is_followed=True)
                result = self._let(replaced(place, ctx=ast.Load()))
                self._do(node, ast.AugAssign(_stored(result), operator, self._atom(value)))
                self._do(target, ast.Assign([place], result))
            case ast.Return(value):
                self._add(Return(node, self._value(value or at(node, ast.Constant(None))).id))
            case ast.If(test, body, orelse):
                self._if(test, lambda: self._statements(body), lambda: self._statements(orelse))
            case ast.Assert(test):
                if __debug__:
                    failure = replaced(node, test=at(test, ast.Constant(False)))
                    self._if(test, lambda: None, lambda: self._opaque(failure, node))
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Break() | ast.Continue():
                self._add(Jump(node, self._loops[-1], isinstance(node, ast.Break)))
            case _:
                self._blocks_of(self._opaque(node, node))

    def _blocks_of(self, step: Opaque) -> None:
        node = step.node
        if isinstance(node, trees.CLOSURES):
            return
        holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for holder, part in itertools.product(holders, ("body", "orelse", "finalbody")):
            if statements := getattr(holder, part, None):
                rest = mapped(node, lambda child: _without(child, statements))
                steps: list[Step] = []
                self.protected.append((step, steps, self._variables(trees.mentioned_names([rest]))))
                count = len(self.steps)
                self.blocks[key_of(statements[0], is_loop=False)] = self.block(statements)
                steps += self.steps[count:]

    def _loop(self, node: ast.For | ast.While) -> None:
        loop, head = Loop(node), trees.first_line(node)
        loop.is_comprehension = hasattr(node, "is_comprehension")
        if isinstance(node, ast.For):
            iterator = self._temporary(node.iter, ITERATOR)
            self.headers.update(map(_position, _header_calls(node.iter)))
            call = ast.Call(at(node.iter, ast.Name("_mf_iter", ast.Load())), [self._atom(node.iter)], [])
            loop.iterator = self._let(at(node.iter, call), iterator).id
        completed = self._let(at(head, ast.Constant(False))) if node.orelse else None
        loop.completed = completed.id if completed else None

        def finish() -> None:
            if completed:
                self._let(at(head, ast.Constant(True)), completed)
            self._add(Jump(head, loop, leaves=True))

        def repeat() -> None:
            if isinstance(node, ast.For):
                self._store(node.target, item)
            self._statements(node.body)
            self._add(Jump(head, loop, leaves=False))

        self._add(loop)
        self._loops.append(loop)
        count = len(self.steps)
        with self._arm(loop, "body", loop.end):
            if isinstance(node, ast.For):
                advance, item = Next(node.iter, iterator.id), self._temporary(node.target)
                advance.item, advance.writes = item.id, frozenset({item.id})
                self._branch(advance, repeat, finish)
            else:
                self._if(node.test, repeat, finish)
        self._loops.pop()
        loop.assigned = frozenset().union(*[step.writes for step in self.steps[count:]])
        self._link = lambda step: setattr(loop, "next", step)
        self._add(loop.end)
        self.blocks[key_of(node, is_loop=True)] = Block(loop, loop.end)
        if completed:
            self._branch(Branch(head, completed.id), lambda: self._statements(node.orelse), lambda: None)

    def _store(self, target: ast.expr, value: ast.Name) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self._do(target, ast.Assign([self._operands(target)], value))
            return
        parts = [self._temporary(each) for each in target.elts]
        names: list[ast.expr] = [
            replaced(each, value=_stored(part)) if isinstance(each, ast.Starred) else _stored(part)
            for each, part in zip(target.elts, parts)
        ]
        self._do(target, ast.Assign([at(target, ast.Tuple(names, ast.Store()))], value))
        for each, part in zip(target.elts, parts):
            self._store(each.value if isinstance(each, ast.Starred) else each, part)

    # Expressions

    def _is_atom(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Constant) or (
            isinstance(node, ast.Name) and is_variable(self.source, self.source.mangled(node.id))
        )

    def _atom(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return at(node, ast.Constant(-number))
        return self._operands(node) if self._is_atom(node) else self._value(node)

    def _operands(self, node: Any, is_followed: bool = False) -> Any:
        """The same operator on atoms. A variable is copied if anything is evaluated after it is read."""
        pending = list(_leaves(node))

        def simple(child: Any) -> Any:
            if isinstance(child, ast.Starred) and not all(map(self._is_atom, pending[1:])):
                # In `f(*items, g())`, the items are taken before `g` runs.
                taken = self._let(at(child, ast.Tuple([mapped(child, simple)], ast.Load())))
                return replaced(child, value=taken)
            if not isinstance(child, ast.expr) or _is_part_of_operator(child):
                return mapped(child, simple)
            pending.pop(0)
            waits = is_followed or not all(map(self._is_atom, pending))
            return self._value(child) if waits and isinstance(child, ast.Name) else self._atom(child)

        if isinstance(node, ast.Dict):  # whose keys and values are evaluated in turn
            pairs = [(key and simple(key), simple(value)) for key, value in zip(node.keys, node.values)]
            return replaced(node, keys=[key for key, _ in pairs], values=[value for _, value in pairs])
        result = mapped(node, simple)
        for field in {"id", "attr"}.intersection(result._fields):
            setattr(result, field, self.source.mangled(getattr(result, field)))
        return result

    def _value(self, node: ast.expr, into: ast.Name | None = None) -> ast.Name:
        """A variable that holds the expression's value, and that nothing else will assign."""
        result = into or self._temporary(node)
        match node:
            case ast.NamedExpr(target, value):
                self._store(target, self._value(value, result))
            case ast.IfExp(test, yes, no):
                self._if(test, lambda: self._value(yes, result), lambda: self._value(no, result))
            case ast.BoolOp(operator, [first, *rest]):
                arms: list[Callable[[], Any]] = [
                    lambda: self._value(_joined(node, rest), result),
                    lambda: None,
                ]
                self._if(self._value(first, result), *arms[:: 1 if isinstance(operator, ast.And) else -1])
            case ast.Compare(comparators=[_, _, *_]):
                self._value(self._unchained(node), result)
            case ast.ListComp() | ast.DictComp() if _is_self_contained(node):
                self._comprehension(node, result)
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items], []) if name in FOLDS:
                self._fold(node, name, items, result)
            case _ if isinstance(node, FLAT):
                self._let(self._operands(node), result)
            case _:
                self._opaque_value(node, result, node)
        return result

    def _opaque_value(self, node: ast.expr, result: ast.Name, cause: ast.AST) -> None:
        step = self._opaque(at(node, ast.Assign([_stored(result)], node)), cause)
        step.reads, step.writes, step.loop = step.reads - {result.id}, frozenset({result.id}), None

    def _falsity(self, node: ast.expr, into: ast.Name | None = None) -> ast.Name:
        """`not node`, with the truth of each operand asked once."""
        result = into or self._temporary(node)
        match node:
            case ast.BoolOp(operator, [first, *rest]):
                arms: list[Callable[[], Any]] = [
                    lambda: None,
                    lambda: self._falsity(_joined(node, rest), result),
                ]
                branch = Branch(node, self._falsity(first, result).id)
                self._branch(branch, *arms[:: 1 if isinstance(operator, ast.And) else -1])
            case ast.Compare(comparators=[_, _, *_]):
                self._falsity(self._unchained(node), result)
            case _:
                self._let(at(node, ast.UnaryOp(ast.Not(), self._atom(node))), result)
        return result

    def _unchained(self, node: ast.Compare) -> ast.expr:
        """`a < b < c` is `a < (t := b) and t < c`."""
        middle = self._temporary(node)
        kept = at(node, ast.NamedExpr(_stored(middle), node.comparators[0]))
        first = replaced(node, ops=node.ops[:1], comparators=[kept])
        rest = replaced(node, left=middle, ops=node.ops[1:], comparators=node.comparators[1:])
        return at(node, ast.BoolOp(ast.And(), [first, rest]))

    def _comprehension(self, node: ast.ListComp | ast.DictComp, result: ast.Name) -> None:
        if isinstance(node, ast.ListComp):
            start, body = "[]", fragment(f"{result.id}.append(ITEM)", node, ITEM=node.elt)
        else:
            key = self._temporary(node).id
            text = f"{key} = KEY; {result.id}[{key}] = ITEM"
            start, body = "{}", fragment(text, node, KEY=node.key, ITEM=node.value)
        self._statements([*fragment(f"{result.id} = {start}", node), self._nest(node, body)])

    def _fold(self, node: ast.Call, name: str, items: ast.GeneratorExp, result: ast.Name) -> None:
        may_stop = "next" in trees.mentioned_names([items])  # a generator turns `StopIteration` into an error
        if (len(items.generators) > 1 and name != "sum") or may_stop or not _is_self_contained(items):
            self._opaque_value(node, result, items)
            return
        start, text = FOLDS[name]
        body = fragment(text.format(result=result.id), items, ITEM=items.elt)
        loop = [*fragment(f"{result.id} = {start}", node), self._nest(items, body)]
        test = trees.expression(f"{name} is _mf_{name}", node)
        self._if(test, lambda: self._statements(loop), lambda: self._opaque_value(node, result, items))

    def _nest(self, whole: ast.ListComp | ast.DictComp | ast.GeneratorExp, body: list[ast.stmt]) -> ast.stmt:
        """A comprehension's loops around the body, with new names for their variables."""
        clauses = whole.generators
        is_function = isinstance(whole, ast.GeneratorExp) or sys.version_info < (3, 12)
        own = trees.bound_names(clause.target for clause in clauses)
        names = {name: self._temporary(body[0]).id for name in sorted(own)}

        def renamed(node: Any) -> Any:
            if isinstance(node, ast.Name):
                return replaced(node, id=names.get(node.id, node.id), is_free=is_function)
            return mapped(node, renamed)

        body = [*map(renamed, body)]
        for clause in reversed(clauses):
            for test in reversed(clause.ifs):
                body = [at(test, ast.If(renamed(test), body, []))]
            items = clause.iter if clause is clauses[0] else renamed(clause.iter)
            body = [at(clause.target, ast.For(renamed(clause.target), items, body, []))]
            vars(body[0])["is_comprehension"] = True
        return body[0]


FLAT = (
    *(ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute, ast.Subscript, ast.Call),
    *(ast.Tuple, ast.List, ast.Dict),
)


def _position(node: ast.AST) -> tuple[Any, ...]:
    return tuple(getattr(node, name) for name in trees.POSITION)


def _header_calls(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.Call(ast.Name("zip" | "enumerate" | "reversed"), arguments):
            yield node
            for argument in arguments:
                yield from _header_calls(argument)


def _stored(name: ast.Name) -> ast.Name:
    return replaced(name, ctx=ast.Store())


def _joined(node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
    return values[0] if len(values) == 1 else replaced(node, values=values)


def _is_part_of_operator(node: ast.expr) -> bool:
    """Slices and stars cannot stand alone."""
    has_slice = isinstance(node, ast.Tuple) and any(isinstance(each, ast.Slice) for each in node.elts)
    return has_slice or isinstance(node, ast.Slice | ast.Starred)


def _leaves(node: ast.AST) -> Iterator[ast.expr]:
    """An operator's operands, in the order of their evaluation."""
    is_dict = isinstance(node, ast.Dict)
    children = itertools.chain(*zip(node.keys, node.values)) if is_dict else ast.iter_child_nodes(node)  # type: ignore[attr-defined]
    for child in filter(None, children):
        if isinstance(child, ast.expr) and not _is_part_of_operator(child):
            yield child
        else:
            yield from _leaves(child)


def _is_self_contained(comprehension: ast.AST) -> bool:
    """Whether nothing inside it keeps hold of its variables."""
    inside = itertools.islice(ast.walk(comprehension), 1, None)
    return not any(isinstance(node, (*trees.CLOSURES, ast.NamedExpr)) for node in inside)


def _without(node: Any, statements: list[ast.stmt]) -> Any:
    if any(node is each for each in statements):
        return []
    return mapped(node, lambda child: _without(child, statements))
