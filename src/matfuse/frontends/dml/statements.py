"""Statements and function definitions to the IR's control flow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matfuse import ir
from matfuse.frontends.dml import apache_dialect, syntax
from matfuse.frontends.dml.expressions import ExpressionTranslator
from matfuse.frontends.dml.modules import Callee
from matfuse.ir import Facts, Kind, Node
from matfuse.ir.facts import SCALAR_TYPE_NAMES
from matfuse.ops.library import casts
from matfuse.support.errors import Error, ParseError, Span

LONGEST_ELSE_IF_NEST = 16

DECLARED_FACTS = {
    **{name: Facts.scalar(scalar_type) for scalar_type, name in SCALAR_TYPE_NAMES.items()},
    "matrix": Facts.matrix(sparse=None),
    "frame": Facts.of_kind(Kind.FRAME),
    "list": Facts(Kind.LIST),
    "scalar": Facts.scalar(),
    "unknown": Facts(),
}


class StatementTranslator(ExpressionTranslator):
    def body(self, statements: syntax.Statements) -> ir.Body:
        with self.out.nested() as body:
            self._statements(statements)
        return tuple(body)

    def function(self, callee: Callee) -> ir.Function:
        definition = apache_dialect.as_meant(callee.function) if self.module.home else callee.function
        if self.module.is_apaches:
            self.cells = apache_dialect.cell_variables(definition)
        self.names.update(parameter.name for parameter in definition.parameters if parameter.default is None)
        parameters = tuple([self._parameter(parameter) for parameter in definition.parameters])
        # SystemDS does not round a double that is returned as an int, and Apache's library counts on that.
        declared = [r._replace(type_name="scalar") if r.type_name == "int" else r for r in definition.results]
        with self.out.nested() as body:
            for parameter in definition.parameters:
                self._convert(parameter, f"`{parameter.name}` of `{callee.name}`")
            self._statements(definition.body)
            for result in declared:
                self._check_result(result, callee)
        results = tuple([ir.Parameter(r.name, DECLARED_FACTS[r.type_name]) for r in declared])
        return ir.Function(callee.name, parameters, results, tuple(body), definition.span)

    def _parameter(self, parameter: syntax.Declaration) -> ir.Parameter:
        default = None
        if parameter.default is not None:
            target = syntax.Name(parameter.name, parameter.span)
            default = self.body((syntax.Assign(target, parameter.default, False, parameter.span),))
        return ir.Parameter(parameter.name, DECLARED_FACTS[parameter.type_name], default)

    def _check_result(self, result: syntax.Declaration, callee: Callee) -> None:
        """Check the declared type of a result that is set. An unset one is an error only if it is used."""
        name, definition = result.name, callee.function
        what = f"the result `{name}` of `{callee.name}`"
        if name not in self.names:
            raise ParseError(f"`{callee.name}` never assigns its result `{name}`", span=result.span)
        if any(p.name == name for p in definition.parameters) or _surely_assigns(definition.body, name):
            self._convert(result, what)
            return
        is_set = self.out.store(self.is_set(name))
        with self.out.nested() as conversion:
            self._convert(result, what)
        self.out.emit(ir.If(is_set, tuple(conversion), (), result.span))

    def _convert(self, declaration: syntax.Declaration, what: str) -> None:
        value, build = self.variable(declaration.name, declaration.span), self.out.build
        converted = build.add(
            casts.DECLARED, value, build.literal(declaration.type_name), build.literal(what)
        )
        self.out.assign(declaration.name, converted)

    def _statements(self, statements: syntax.Statements) -> None:
        for statement in statements:
            match statement:
                case syntax.Assign():
                    self._assignment(statement)
                case syntax.Unpack():
                    self._unpack(statement.targets, statement.call)
                case syntax.If():
                    self._if(statement)
                case syntax.While():
                    with self.out.nested() as test:
                        (condition,) = self.stored([statement.condition])
                    self.out.emit(ir.While(tuple(test), condition, self.body(statement.body), statement.span))
                case syntax.For():
                    self._for(statement)
            self.out.end_statement()

    def _assignment(self, statement: syntax.Assign) -> None:
        target, value, span = statement.target, statement.value, statement.span
        if statement.accumulates and isinstance(target, syntax.Indexed):
            self._add_to_cells(target, value, span)
            return
        if statement.accumulates:
            value = syntax.Chain(target, (syntax.Link("+", value, span),), span)
        if isinstance(call := self.in_dialect(value), syntax.Apply):
            self._unpack((target,), call)
        else:
            self._assign(target, self.value(value))

    def _add_to_cells(self, target: syntax.Indexed, addend: syntax.Expression, span: Span) -> None:
        """The subscripts are evaluated once: they may draw a number, or call a function."""
        bounds = self.bounds(target)
        cells = self.builtin("[]", target.span, [self.variable(target.name, target.span), *bounds])
        self.out.held += (cells, *bounds)
        added = self.value(addend)
        cells, *bounds = self.out.release(1 + len(bounds))
        self._bind(target.name, self._replaced(target, self.builtin("+", span, [cells, added]), bounds))

    def _unpack(self, targets: Sequence[syntax.Target], apply: syntax.Apply) -> None:
        names = [target.name for target in targets]
        if all(isinstance(target, syntax.Name) for target in targets) and len(set(names)) == len(names):
            try:
                if callee := self.callee(apply.function):
                    self.names.update(self.call_function(callee, apply, names))
                    self.scalars.difference_update(names)
                    return
            except Error as error:
                raise error.at(apply.span) from None
        self.out.held += reversed(self.results(apply, len(targets)))
        for target in targets:
            self._assign(target, self.out.held.pop())

    def _assign(self, target: syntax.Target, value: Node) -> None:
        if isinstance(target, syntax.Indexed):
            self.out.held.append(value)
            bounds = self.bounds(target)
            value = self._replaced(target, self.out.held.pop(), bounds)
        self._bind(target.name, value)

    def _replaced(self, target: syntax.Indexed, cells: Node, bounds: Sequence[Node]) -> Node:
        return self.builtin("[]=", target.span, [self.variable(target.name, target.span), cells, *bounds])

    def _bind(self, name: str, value: Node) -> None:
        self.out.assign(name, value)
        self.names.add(name)
        if value.facts.is_scalar:
            self.scalars.add(name)
        else:
            self.scalars.discard(name)

    def _if(self, statement: syntax.If) -> None:
        """A long chain of `else if`s becomes short nests in a row, each run if the last found no branch."""
        branches, size = statement.branches, LONGEST_ELSE_IF_NEST
        if len(branches) <= size:
            self._branches(branches, statement.otherwise)
            return
        span = branches[0].span
        undecided = syntax.Name(self.out.temporary(), span)
        go_on, halt = (syntax.Assign(undecided, syntax.Literal(v, span), False, span) for v in (True, False))
        self._assignment(go_on)
        for start in range(0, len(branches), size):
            otherwise = (go_on,) if start + size < len(branches) else statement.otherwise
            nest = syntax.If(branches[start : start + size], otherwise)
            self._branches([syntax.Branch(undecided, (halt, nest), span)], ())

    def _branches(self, branches: Sequence[syntax.Branch], otherwise: syntax.Statements) -> None:
        first, *rest = branches
        (condition,) = self.stored([first.condition])
        then = self.body(first.body)
        remainder = (syntax.If(tuple(rest), otherwise),) if rest else otherwise
        self.out.emit(ir.If(condition, then, self.body(remainder), first.span))

    def _for(self, loop: syntax.For) -> None:
        """A plain `for` ignores options, so that one word turns a `parfor` into one."""
        parallel, outer = None, None
        options: dict[str, syntax.Expression] = {}
        if loop.parallel:
            from matfuse.frontends.dml import parfor

            options, outer = parfor.options_of(loop), set(self.names)
            try:
                parallel = ir.Parallel(*parfor.shared_variables(loop, outer, self.scalars), {})
            except ParseError:
                if not self.module.home:
                    raise  # whereas a library's loop, which its user cannot mend, just runs in order
        start, stop, *rest = self.stored([*loop.bounds, *options.values()])
        step = rest.pop(0) if len(loop.bounds) == 3 else None
        self.names.add(loop.variable)
        body = self.body(loop.body)
        if outer is not None:
            self.names = outer | {loop.variable}
        parallel = parallel and replace(parallel, options=dict(zip(options, rest)))
        self.out.emit(ir.For(loop.variable, start, stop, step, body, loop.span, parallel))


def _surely_assigns(body: syntax.Statements, name: str) -> bool:
    """Whether every path through it assigns the name, or stops."""
    for statement in body:
        if isinstance(statement, syntax.If):
            paths = [statement.otherwise, *[branch.body for branch in statement.branches]]
            if all(_surely_assigns(path, name) for path in paths):
                return True
        elif isinstance(statement, syntax.Unpack) and statement.call.function == "stop":
            return True
        if any(target.name == name for target in syntax.targets_of(statement)):
            return True
    return False
