"""Running a program's functions on nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse import ir
from matfuse.backends.reference.variables import unset_variable
from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.nodes import Recorded, literal
from matfuse.frontends.numpy.operators import WATCHED
from matfuse.ir import Kind
from matfuse.ir.program import Derivative, Wanted, reads
from matfuse.ops.calls import call
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.basics import IS_SET
from matfuse.ops.core.reduce import SUM
from matfuse.ops.library.casts import AS_DOUBLE
from matfuse.ops.signature import describe
from matfuse.runtime.conditions import holds, iterations_of
from matfuse.runtime.evaluate import matched
from matfuse.runtime.functions import DEPTH, deeper, unassigned
from matfuse.runtime.gradients.lists import closed, elements_of, map_list, opened
from matfuse.runtime.gradients.recording import Recording
from matfuse.support.errors import ArgumentError, CallSite, Error, KindError, ShapeError, Span
from matfuse.transforms.gradients import Activity, gradients
from matfuse.values.lists import DmlList

Scope = dict[str, Recorded]


class Unroller:
    """A `parfor` is taken in order."""

    def __init__(self, program: ir.Program, recording: Recording, depth: int) -> None:
        self.program, self.recording, self.depth = program, recording, depth
        self._scopes: list[Scope] = []
        self._calls: tuple[CallSite, ...] = ()  # the innermost first
        recording.in_use = lambda: {node for scope in self._scopes for node in scope.values()}

    def call(self, function: ir.Function, scope: Scope, wanted: int, span: Span | None) -> list[Recorded]:
        """The first `wanted` results."""
        if function.derivative:
            return self._differentiated(function.derivative, scope, wanted, span)
        deeper({DEPTH: self.depth + len(self._scopes)})
        outer = self._calls
        self._calls = (CallSite(function.name, span), *span.inlined) if span else outer
        self._scopes.append(scope)
        for parameter in function.parameters:
            if parameter.name not in scope:
                if not parameter.default:
                    raise KindError(f"`{function.name}` needs the argument `{parameter.name}`")
                self._body(parameter.default, scope)
        self._body(function.body, scope)
        self._scopes.pop()
        self._calls = outer
        for result in function.results[:wanted]:
            if result.name not in scope:
                raise unassigned(function, result.name)
        return [scope[result.name] for result in function.results[:wanted]]

    # Statements

    def _body(self, body: ir.Body, scope: Scope) -> None:
        for statement in body:
            if isinstance(statement, ir.Block):
                self._block(statement.graph, scope)
                continue
            assert not isinstance(statement, ir.Free), "only optimised bodies forget variables"
            nodes.place.set(span := self._placed(statement.span))
            try:
                self._statement(statement, scope, span)
            except Error as error:
                raise error.at(span) from None

    def _statement(self, statement: ir.Statement, scope: Scope, span: Span | None) -> None:
        match statement:
            case ir.If():
                self._body(statement.then if self._holds(statement, scope) else statement.otherwise, scope)
            case ir.While():
                self._body(statement.test, scope)
                while self._holds(statement, scope):
                    self._body(statement.body + statement.test, scope)
            case ir.For():
                for value in iterations_of(statement)(self._values(statement, scope)):
                    scope[statement.variable] = literal(value)
                    self._body(statement.body, scope)
            case ir.Call():
                arguments = {name: _read(scope, given) for name, given in statement.arguments.items()}
                function = self.program.functions[statement.function]
                scope.update(
                    zip(statement.results, self.call(function, arguments, len(statement.results), span))
                )
            case ir.Evaluate():
                scope[statement.result] = self._evaluated(statement, scope, span)

    def _block(self, graph: ir.Graph, scope: Scope) -> None:
        made: dict[ir.Node, Recorded] = {}
        for node in graph.nodes:
            nodes.place.set(span := self._placed(graph.spans.get(node)))
            try:
                if node.is_variable:
                    is_only_tested = all(reader.op is IS_SET for reader in graph.readers[node] or [node])
                    made[node] = (
                        scope.get(node.name, literal(None)) if is_only_tested else _read(scope, node.name)
                    )
                elif node.is_literal:
                    made[node] = literal(node.value)
                else:
                    made[node] = self.recording.add(node.op, *[made[source] for source in node.inputs])
            except Error as error:
                raise error.at(span) from None
        scope.update({name: made[node] for name, node in graph.outputs.items()})

    def _evaluated(self, statement: ir.Evaluate, scope: Scope, span: Span | None) -> Recorded:
        if statement.builtin == "paramserv":
            raise ArgumentError(
                "cannot differentiate through `paramserv`", hint="use `grad` inside its `upd`"
            )
        name, as_list = self.recording.value_of(_read(scope, statement.function)), statement.builtin != "eval"
        if not isinstance(name, str):
            raise ArgumentError("the name of a function must be a string")
        assert self.program.find, "only DML has `eval`, and its programs can find functions"
        function = self.program.functions[self.program.find(statement.scope, name)]
        given = matched(function, [opened(_read(scope, each)) for each in statement.arguments])
        wanted = len(function.results) if as_list else 1
        results: list[Any] = self.call(function, {name: closed(x) for name, x in given.items()}, wanted, span)
        if as_list or not results:
            return closed(DmlList(results, [result.name for result in function.results] or None))
        first: Any = results[0]
        return first if first.facts.kind is Kind.LIST else call(self.recording, "as.matrix", first)  # type: ignore[return-value]

    def _holds(self, statement: ir.If | ir.While, scope: Scope) -> bool:
        return holds(self._values(statement, scope), statement.condition, statement.span)

    def _values(self, statement: ir.Statement, scope: Scope) -> dict[str, Any]:
        return {
            name: self.recording.value_of(scope[name]) for name in sorted(reads(statement)) if name in scope
        }

    def _placed(self, span: Span | None) -> Span | None:
        return span and span._replace(inlined=self._calls)

    # Gradients

    def _differentiated(
        self, derivative: Derivative, scope: Scope, wanted: int, span: Span | None
    ) -> list[Recorded]:
        function, recording = self.program.functions[derivative.function], self.recording
        declared = {parameter.name: parameter.declared for parameter in function.parameters}
        inputs = {name: self._watched(name, scope[name], declared[name].is_scalar) for name in derivative.by}
        is_product, has_value = (derivative.wanted is each for each in (Wanted.HESSIAN_PRODUCT, Wanted.BOTH))
        vectors = [opened(scope.pop(derivative.vector_for(name))) for name in derivative.by if is_product]
        scope.update({name: closed(each) for name, each in inputs.items()})
        recording.activities.append(Activity(elements_of(DmlList(inputs.values()))))
        value, *further = self.call(function, scope, max(1, 1 + wanted - has_value - len(inputs)), span)
        recording.activities.pop()
        nodes.place.set(span)
        if value.facts.scalar_type is not float:
            raise KindError(f"a gradient needs a double, and `{function.name}` gave {describe(value.facts)}")
        found = self._gradients(value, inputs, derivative)
        if is_product:
            total = literal(0.0)
            for name, gradient, vector in zip(derivative.by, found, vectors):
                for term in self._dot_products(name, gradient, vector):
                    total = recording.add(ADD, total, term)
            found = self._gradients(total, inputs, derivative)
        return [*[value] * has_value, *map(closed, found), *further][:wanted]

    def _watched(self, name: str, given: Recorded, is_converted: bool) -> Any:
        def watched(node: Recorded) -> Recorded:
            node = self.recording.add(AS_DOUBLE, node) if is_converted and node.facts.is_scalar else node
            if not (node.facts.is_matrix or node.facts.scalar_type is float):
                message = f"cannot differentiate by `{name}`, which holds {describe(node.facts)}"
                raise KindError(
                    message, hint="a gradient is by matrices and doubles; 1.0 is one, and 1 is not"
                )
            return Recorded(WATCHED, (node,), WATCHED.facts(node.facts))

        return map_list(watched, opened(given))

    def _gradients(self, value: Recorded, inputs: dict[str, Any], derivative: Derivative) -> list[Any]:
        leaves = elements_of(DmlList(inputs.values()))
        sparse = elements_of(DmlList([inputs[name] for name in derivative.at_nonzeros]))
        found = dict(zip(leaves, gradients(value, leaves, dict(zip(sparse, sparse)))))
        return [map_list(found.get, each) for each in inputs.values()]

    def _dot_products(self, name: str, gradient: Any, vector: Any) -> Sequence[Recorded]:
        if isinstance(gradient, DmlList) and isinstance(vector, DmlList) and len(gradient) == len(vector):
            if not (gradient.names and vector.names) or gradient.names == vector.names:
                return [term for pair in zip(gradient, vector) for term in self._dot_products(name, *pair)]
        elif isinstance(gradient, Recorded) and isinstance(vector, Recorded):
            is_numeric = vector.facts.is_matrix or vector.facts.scalar_type in (int, float)
            if is_numeric and gradient.facts.sizes == vector.facts.sizes:
                product = self.recording.add(MULTIPLY, gradient, vector)
                return [self.recording.add(SUM, product) if product.facts.is_matrix else product]
        raise ShapeError(
            f"the vector for `{name}` must have its form: the same sizes, and lists in the same order"
        )


def _read(scope: Scope, name: str) -> Recorded:
    if name not in scope:
        raise unset_variable(name, None)
    return scope[name]
