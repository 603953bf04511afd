"""One walk that inlines calls, propagates constants, removes constant branches and loops, and merges blocks.

Each of these gives the others more to do. Sharing one walk, rather than repeating passes, keeps it linear.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from matfuse.ir import Block, Body, Call, Constant, Evaluate, For, Free, Function, If, Node, Statement, While
from matfuse.ir.program import all_writes, mentions
from matfuse.support.errors import CallSite, Span
from matfuse.transforms.passes.inlining import (
    Sizes,
    inlined_size,
    lacks_an_argument,
    unchanged_parameters,
    updated_parameters,
)
from matfuse.transforms.passes.merging import LARGEST_MERGED, UNRENAMED, OpenBlock, Renaming
from matfuse.transforms.passes.stops import can_word_early, stopping_arm, stopping_if

MOST_GROWTH = 4000  # nodes that inlining may add to one body

_copies = itertools.count(1)


def inline_and_merge(body: Body, functions: Mapping[str, Function]) -> Body:
    return _Merger(_Budget(functions, MOST_GROWTH), {}, in_loop=False).whole(body, UNRENAMED)


def inline_call(call: Call, functions: Mapping[str, Function]) -> Body:
    """One call in a loop as statements, whatever its size. Its own small calls merge into its blocks.

    Of the caller's variables they assign only the results. Those who run the statements more than once must
    unset all others that they assign first, as a call does.
    """
    merger = _Merger(_Budget(functions, MOST_GROWTH), {}, in_loop=True)
    merger.inline(call, functions[call.function])
    return merger.whole((), UNRENAMED)


@dataclass
class _Budget:
    functions: Mapping[str, Function]
    room: float  # the nodes that inlining may still add
    sizes: Sizes = field(default_factory=dict)


class _Merger:
    """Writes one body. `constants` holds the variables whose values are known at the point reached."""

    def __init__(self, budget: _Budget, constants: dict[str, Constant], in_loop: bool) -> None:
        self.budget, self.constants, self.in_loop = budget, constants, in_loop
        self.statements: list[Statement] = []
        self.last: OpenBlock | Block | None = None  # a `Block` is only copied if more is appended to it

    def whole(self, body: Body, renaming: Renaming) -> Body:
        self._add(body, renaming)
        self._end_block()
        return tuple(self.statements)

    def _add(self, body: Body, renaming: Renaming) -> None:
        for statement in body:
            match statement:
                case Block():
                    self._block(statement, renaming)
                case If():
                    self._branch(statement, renaming)
                case While():
                    self._while(statement, renaming)
                case For():
                    self._for(statement, renaming)
                case Call():
                    self._call(statement, renaming)
                case Evaluate():
                    function, result = renaming.name(statement.function), renaming.name(statement.result)
                    arguments, span = (
                        tuple(map(renaming.name, statement.arguments)),
                        renaming.span(statement.span),
                    )
                    self._emit(
                        replace(statement, function=function, arguments=arguments, result=result, span=span)
                    )
                    self._forget([result])
                case Free():
                    self._emit(Free(frozenset(map(renaming.name, statement.variables))))
                    self._forget(map(renaming.name, statement.variables))

    def _block(self, block: Block, renaming: Renaming) -> None:
        graph, last = block.graph, self.last
        is_barrier = graph.has_barrier
        size = last.size if isinstance(last, OpenBlock) else len(last.graph.nodes) if last else 0
        if is_barrier or size + len(graph.nodes) > LARGEST_MERGED:
            self._end_block()
        if self.last is None and renaming is UNRENAMED and self.constants.keys().isdisjoint(graph.variables):
            self.last = block
            self._learn(graph.outputs)
        else:
            self._learn(self._open().append(graph, self.constants, renaming))
        if is_barrier:
            self._end_block()

    def _branch(self, branch: If, renaming: Renaming) -> None:
        condition = renaming.name(branch.condition)
        if (holds := self._truth(condition)) is not None:
            self._add(branch.then if holds else branch.otherwise, renaming)
            return
        # A native loop cannot make strings, and leaves a branch that stops to the interpreter.
        if not self.in_loop and (arm := stopping_arm(branch)):
            block = self._open()
            values = {name: block.read(renaming.name(name), self.constants) for name in arm.variables}
            if can_word_early(arm, block.read(condition, self.constants), values):
                block.append(stopping_if(branch.condition, arm), self.constants, renaming)
                return
        yes, no = self._inner(branch, renaming), self._inner(branch, renaming)
        then, otherwise = yes.whole(branch.then, renaming), no.whole(branch.otherwise, renaming)
        self._emit(If(condition, then, otherwise, renaming.span(branch.span)))
        written = all_writes(then + otherwise)
        self._forget(written)
        for name in written & yes.constants.keys():
            if repr(yes.constants[name]) == repr(no.constants.get(name)):
                self.constants[name] = yes.constants[name]

    def _while(self, loop: While, renaming: Renaming) -> None:
        condition = renaming.name(loop.condition)
        if all(isinstance(statement, Block) for statement in loop.test):
            first_test = self._inner(loop, renaming)
            first_test._add(loop.test, renaming)
            if first_test._truth(condition) is False:
                self._add(loop.test, renaming)
                return
        self._forget(map(renaming.name, all_writes((loop,))))
        test, body = (self._inner(loop, renaming).whole(part, renaming) for part in (loop.test, loop.body))
        self._emit(While(test, condition, body, renaming.span(loop.span)))

    def _for(self, loop: For, renaming: Renaming) -> None:
        header = renaming.header(loop)
        values = self._iterations(header)
        if values is not None and not values[1:] and not loop.parallel:
            for value in values:
                self._assign({header.variable: self._open().build.literal(value)})
                self._add(loop.body, renaming)
            return
        self._forget(map(renaming.name, all_writes((loop,))))
        self._emit(replace(header, body=self._inner(loop, renaming).whole(loop.body, renaming)))

    def _call(self, call: Call, renaming: Renaming) -> None:
        arguments = {parameter: renaming.name(variable) for parameter, variable in call.arguments.items()}
        call = Call(
            call.function, arguments, tuple(map(renaming.name, call.results)), renaming.span(call.span)
        )
        function = self.budget.functions.get(call.function)
        if function is not None and self._should_inline(function, call, renaming):
            self.inline(call, function)
        else:
            self._emit(call)
            self._forget(call.results)

    def inline(self, call: Call, function: Function) -> None:
        arguments, span = call.arguments, call.span
        borrowed = {name: arguments[name] for name in unchanged_parameters(function) if name in arguments}
        # Outside a loop, an error at the prompt must not leave the caller's variable half changed.
        updated = updated_parameters(call, function) if self.in_loop else {}
        calls = (CallSite(function.name, span), *span.inlined)
        callee = Renaming(f"%{function.name}{next(_copies)}.", calls, borrowed, updated)
        copied = [name for name in arguments if name not in borrowed and name not in updated]
        self._copy({callee.name(name): arguments[name] for name in copied}, span)
        for parameter in function.parameters:
            if parameter.name not in arguments:
                self._add(parameter.default or (), callee)
        self._add(function.body, callee)
        results = zip(call.results, [result.name for result in function.results])
        self._copy({name: callee.name(result) for name, result in results if result not in updated}, span)

    def _should_inline(self, function: Function, call: Call, renaming: Renaming) -> bool:
        if any(site.function == function.name for site in renaming.calls) or lacks_an_argument(
            call, function
        ):
            return False
        size = inlined_size(function, self.budget.functions, self.budget.sizes, depth=0)
        if size > self.budget.room:
            return False
        # An outer function's size includes its callees'.
        self.budget.room -= size if renaming is UNRENAMED else 1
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

    def _inner(self, statement: If | While | For, renaming: Renaming) -> _Merger:
        """It gets only the constants that the statement names, since there may be thousands of others."""
        names = map(renaming.name, mentions((statement,))) if self.constants else ()
        constants = {name: self.constants[name] for name in names if name in self.constants}
        return _Merger(self.budget, constants, self.in_loop or not isinstance(statement, If))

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
