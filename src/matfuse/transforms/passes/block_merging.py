"""One walk that inlines calls, propagates constants, removes constant branches and loops, and merges blocks.

Each of these exposes more of the others, so they share a walk, which keeps the whole linear.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from matfuse.ir import Block, Body, Call, Constant, Evaluate, For, Free, Function, If, Node, Statement, While
from matfuse.ir.program import all_writes, mentions
from matfuse.support.errors import CallSite, Span
from matfuse.transforms.passes.inlining import inlined_size, unchanged_parameters
from matfuse.transforms.passes.merging import LARGEST_MERGED, OWN, Frame, OpenBlock, has_barrier

MOST_GROWTH = 4000  # nodes that inlining may add to one body

_copies = itertools.count(1)


def straighten(body: Body, functions: Mapping[str, Function]) -> Body:
    return _Straightener(_Inlining(functions), {}, in_loop=False).whole(body, OWN)


@dataclass
class _Inlining:
    functions: Mapping[str, Function]
    room: float = MOST_GROWTH


class _Straightener:
    """Writes one body. `constants` holds the variables whose values are known at the point reached."""

    def __init__(self, inlining: _Inlining, constants: dict[str, Constant], in_loop: bool) -> None:
        self.inlining, self.constants, self.in_loop = inlining, constants, in_loop
        self.statements: list[Statement] = []
        self.last: OpenBlock | Block | None = None  # a `Block` is only copied if more is appended to it

    def whole(self, body: Body, frame: Frame) -> Body:
        self._add(body, frame)
        self._end_block()
        return tuple(self.statements)

    def _add(self, body: Body, frame: Frame) -> None:
        for statement in body:
            match statement:
                case Block():
                    self._block(statement, frame)
                case If():
                    self._branch(statement, frame)
                case While():
                    self._while(statement)
                case For():
                    self._for(statement)
                case Call():
                    self._call(statement, frame)
                case Evaluate():
                    function, result = frame.name(statement.function), frame.name(statement.result)
                    arguments, span = tuple(map(frame.name, statement.arguments)), frame.span(statement.span)
                    self._emit(
                        replace(statement, function=function, arguments=arguments, result=result, span=span)
                    )
                    self._forget([result])
                case Free():
                    self._emit(Free(frozenset(map(frame.name, statement.variables))))
                    self._forget(map(frame.name, statement.variables))

    def _block(self, block: Block, frame: Frame) -> None:
        graph, last = block.graph, self.last
        is_barrier = has_barrier(graph)
        size = last.size if isinstance(last, OpenBlock) else len(last.graph.nodes) if last else 0
        if is_barrier or size + len(graph.nodes) > LARGEST_MERGED:
            self._end_block()
        if self.last is None and frame is OWN and self.constants.keys().isdisjoint(graph.variables):
            self.last = block
            self._learn(graph.outputs)
        else:
            self._learn(self._open().append(graph, self.constants, frame))
        if is_barrier:
            self._end_block()

    def _branch(self, branch: If, frame: Frame) -> None:
        condition = frame.name(branch.condition)
        if (holds := self._truth(condition)) is not None:
            self._add(branch.then if holds else branch.otherwise, frame)
            return
        yes, no = self._inner(branch, frame), self._inner(branch, frame)
        then, otherwise = yes.whole(branch.then, frame), no.whole(branch.otherwise, frame)
        self._emit(If(condition, then, otherwise, frame.span(branch.span)))
        written = all_writes(then + otherwise)
        self._forget(written)
        for name in written & yes.constants.keys():
            if repr(yes.constants[name]) == repr(no.constants.get(name)):
                self.constants[name] = yes.constants[name]

    def _while(self, loop: While) -> None:
        if all(isinstance(statement, Block) for statement in loop.test):
            first_test = self._inner(loop)
            first_test._add(loop.test, OWN)
            if first_test._truth(loop.condition) is False:
                self._add(loop.test, OWN)
                return
        self._forget(all_writes((loop,)))
        test, body = (self._inner(loop).whole(part, OWN) for part in (loop.test, loop.body))
        self._emit(replace(loop, test=test, body=body))

    def _for(self, loop: For) -> None:
        values = self._iterations(loop)
        if values is not None and not values[1:] and not loop.parallel:
            for value in values:
                self._assign({loop.variable: self._open().build.literal(value)})
                self._add(loop.body, OWN)
            return
        self._forget(all_writes((loop,)))
        self._emit(replace(loop, body=self._inner(loop).whole(loop.body, OWN)))

    def _call(self, call: Call, frame: Frame) -> None:
        arguments = {parameter: frame.name(variable) for parameter, variable in call.arguments.items()}
        results, span = tuple(map(frame.name, call.results)), frame.span(call.span)
        function = self.inlining.functions.get(call.function)
        if function is None or not self._should_inline(function, call, frame):
            self._emit(Call(call.function, arguments, results, span))
            self._forget(results)
            return
        borrowed = {name: arguments[name] for name in unchanged_parameters(function) if name in arguments}
        calls = (CallSite(function.name, span), *span.inlined)
        callee = Frame(f"%{function.name}{next(_copies)}.", calls, borrowed)
        self._copy(
            {callee.name(name): source for name, source in arguments.items() if name not in borrowed}, span
        )
        for parameter in function.parameters:
            if parameter.name not in arguments:
                self._add(parameter.default or (), callee)
        self._add(function.body, callee)
        self._copy({name: callee.name(result.name) for name, result in zip(results, function.results)}, span)

    def _should_inline(self, function: Function, call: Call, frame: Frame) -> bool:
        """A call that gives nothing hides no algebra, and is only worth removing where it is repeated."""
        if not (call.results or self.in_loop) or any(site.function == function.name for site in frame.calls):
            return False
        if any(p.default is None and p.name not in call.arguments for p in function.parameters):
            return False
        size = inlined_size(function, self.inlining.functions)
        if size > self.inlining.room:
            return False
        self.inlining.room -= size if frame is OWN else 1  # an outer function's size includes its callees'
        return True

    def _iterations(self, loop: For) -> range | None:
        start, stop = self.constants.get(loop.start), self.constants.get(loop.stop)
        if type(start) is not int or type(stop) is not int:
            return None
        step = self.constants.get(loop.step) if loop.step else 1 if start <= stop else -1
        return range(start, stop + (1 if step > 0 else -1), step) if type(step) is int and step else None

    def _truth(self, variable: str) -> bool | None:
        value = self.constants.get(variable)
        return None if value is None or isinstance(value, str) else bool(value)

    def _inner(self, statement: If | While | For, frame: Frame = OWN) -> _Straightener:
        """It gets only the constants that the statement names, since there may be thousands of others."""
        names = map(frame.name, mentions((statement,))) if self.constants else ()
        constants = {name: self.constants[name] for name in names if name in self.constants}
        return _Straightener(self.inlining, constants, self.in_loop or not isinstance(statement, If))

    def _copy(self, sources: Mapping[str, str], span: Span) -> None:
        if sources:
            block = self._open()
            block.build.span = span
            self._assign({name: block.read(source, self.constants) for name, source in sources.items()})

    def _assign(self, values: Mapping[str, Node]) -> None:
        self._open().assign(values)
        self._learn(values)

    def _learn(self, assigned: Mapping[str, Node]) -> None:
        self._forget(assigned)
        self.constants.update({name: node.value for name, node in assigned.items() if node.value is not None})

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.constants.pop(name, None)

    def _open(self) -> OpenBlock:
        if not isinstance(self.last, OpenBlock):
            first, self.last = self.last, OpenBlock()
            if first:
                self.last.append(first.graph, {})
        return self.last

    def _end_block(self) -> None:
        if self.last:
            self.statements.append(
                Block(self.last.finish()) if isinstance(self.last, OpenBlock) else self.last
            )
        self.last = None

    def _emit(self, statement: Statement) -> None:
        self._end_block()
        self.statements.append(statement)
