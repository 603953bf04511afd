"""Finding errors without running: sizes and constants are followed from block to block, and into calls."""

from __future__ import annotations

from collections.abc import Iterable

from matfuse import ir
from matfuse.ir import Builder, Facts, Kind, Node
from matfuse.ir.program import all_writes, writes
from matfuse.ops.library.control import STOP
from matfuse.support.errors import Error, Stopped

Known = dict[str, Facts]
DEEPEST_CALLS_FOLLOWED = 6
MOST_CALLS_FOLLOWED = 2000


def certain_errors(program: ir.Program, functions: Iterable[ir.Function]) -> list[Error]:
    """The statements of the main body and of `functions` that must fail if they are reached."""
    checker = _Checker(program)
    errors = checker.body(program.body, {}, 0)
    for function in functions:
        errors += checker.body(function.body, {p.name: p.declared for p in function.parameters}, 0)
    errors = [error for error in errors if not isinstance(error, Stopped)]
    first_at = {error.span and error.span[:3]: error for error in reversed(errors)}
    return [error for error in errors if first_at[error.span and error.span[:3]] is error]


def raise_certain_error(program: ir.Program) -> None:
    """Raise the first error that a run cannot avoid, unless the program surely calls `stop` before it."""
    for error in _Checker(program).body(program.body, {}, 1)[:1]:
        if not isinstance(error, Stopped):
            raise error


class _Checker:
    def __init__(self, program: ir.Program) -> None:
        self.functions = program.functions
        self.calls_left = MOST_CALLS_FOLLOWED

    def body(self, body: ir.Body, known: Known, depth: int) -> list[Error]:
        """At a `depth` above 0, as inside a call, only what is sure to be reached counts."""
        errors = []
        for statement in body:
            match statement:
                case ir.Block():
                    errors += _block(statement.graph, known)
                case ir.If():
                    errors += self._branch(statement, known, depth)
                case ir.Call():
                    errors += self._call(statement, known, depth)
                case ir.While() | ir.For():
                    errors += self._loop(statement, known, depth)
                case _:
                    _forget(known, writes(statement))
        return errors

    def _branch(self, branch: ir.If, known: Known, depth: int) -> list[Error]:
        condition = known.get(branch.condition, Facts()).value
        if condition is not None:
            return self.body(branch.then if condition else branch.otherwise, known, depth)
        changed = all_writes((branch,))
        before = {name: known[name] for name in changed if name in known}
        errors = self.body(branch.then, known, depth)
        after_then = {name: known.pop(name, None) for name in changed}
        known.update(before)
        errors += self.body(branch.otherwise, known, depth)
        _forget(known, [name for name in changed if known.get(name) != after_then[name]])
        return [] if depth else errors

    def _loop(self, loop: ir.While | ir.For, known: Known, depth: int) -> list[Error]:
        errors = self.body(loop.test, known, depth) if isinstance(loop, ir.While) else []
        is_entered = _is_entered(loop, known)
        changed = all_writes((loop,))
        own = {loop.variable} if isinstance(loop, ir.For) else set()
        # A list that grows in the loop is still a list. That is assumed, and then seen to hold or not.
        lists = [name for name in changed - own if name in known and known[name].kind is Kind.LIST]
        _forget(known, changed)
        known.update(dict.fromkeys(lists, Facts(Kind.LIST)))
        inside = []
        if is_entered or lists or not depth:
            inside = self.body(
                loop.test + loop.body if isinstance(loop, ir.While) else loop.body, known, depth
            )
        holds = all(known.get(name, Facts()).kind is Kind.LIST for name in lists)
        _forget(known, changed)
        known.update(dict.fromkeys(lists if holds else (), Facts(Kind.LIST)))
        return errors + inside if holds and (is_entered or not depth) else errors

    def _call(self, call: ir.Call, known: Known, depth: int) -> list[Error]:
        function, errors = self.functions[call.function], []
        called = self.functions[function.derivative.function] if function.derivative else function
        inner = {parameter: known.get(name, Facts()) for parameter, name in call.arguments.items()}
        if depth < DEEPEST_CALLS_FOLLOWED and self.calls_left > 0:
            self.calls_left -= 1
            defaults = [s for p in called.parameters if p.name not in inner for s in p.default or ()]
            errors = self.body((*defaults, *called.body), inner, depth + 1)
            inner = inner if called is function else {}
        else:
            inner = {}
        known.update({name: inner.get(r.name, r.declared) for name, r in zip(call.results, function.results)})
        return [error.called_from(called.name, call.span) for error in errors]


def _is_entered(loop: ir.While | ir.For, known: Known) -> bool:
    if isinstance(loop, ir.While):
        condition = known.get(loop.condition, Facts()).value
        return isinstance(condition, int | float) and bool(condition)
    if loop.step is None:
        return True  # it counts up or down, whichever reaches its end
    start, stop, step = (known.get(name, Facts()).value for name in (loop.start, loop.stop, loop.step))
    return type(start) is type(stop) is type(step) is int and (stop - start) * step >= 0


def _block(graph: ir.Graph, known: Known) -> list[Error]:
    def visit(build: Builder, node: Node, _: tuple[Node, ...]) -> Node | None:
        return build.variable(node.name, known.get(node.name, Facts())) if node.is_variable else None

    build = Builder()
    new = build.copy(graph, visit)
    known.update({name: new[node].facts for name, node in graph.outputs.items()})
    stops = {node: Stopped("stop") for node in build.effects if node.op is STOP}
    return [error for _, error in sorted((stops | build.failures).items(), key=lambda pair: pair[0].serial)]


def _forget(known: Known, names: Iterable[str]) -> None:
    for name in names:
        known.pop(name, None)
