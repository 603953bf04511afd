"""Tokens to statements, function definitions and imports."""

from __future__ import annotations

import os
import sys

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.expression_parser import ASSIGNS, CONSTANTS, DEEPEST_EXPRESSION, ExpressionParser
from matfuse.frontends.dml.lexer import END, NAME, STRING, Token, string_value
from matfuse.support.errors import LimitError, ParseError, Source, did_you_mean

DEEPEST_STATEMENT = 100
MOST_STRAYS = 3
FRAMES_PER_LEVEL = 10  # of Python's stack, for one level of DML nesting, in any pass over the tree

SCALAR_TYPES = {
    "int": "int",
    "integer": "int",
    "double": "double",
    "boolean": "boolean",
    "string": "string",
    "unknown": "unknown",
}
CONTAINER_TYPES = ("matrix", "frame", "list", "scalar")
FOREIGN_STATEMENTS = {
    "break": "DML has no `break`: put the test in the condition of a `while`",
    "continue": "DML has no `continue`: put the rest of the body under an `if`",
    "next": "DML has no `next`: put the rest of the body under an `if`",
}


def parse(source: Source, forgiving: bool = False) -> syntax.Script:
    """`forgiving` skips a stray `;` or `.`, as SystemDS does in its library, where there are some."""
    needed = FRAMES_PER_LEVEL * (DEEPEST_EXPRESSION + DEEPEST_STATEMENT)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), needed))
    for _ in range(MOST_STRAYS if forgiving else 0):
        try:
            return Parser(source).script()
        except ParseError as error:
            span = error.span
            if span is None or span.source_line[span.column - 1 :][: span.width] not in (";", "."):
                raise
            lines = source.text.split("\n")
            lines[span.line - 1] = f"{span.source_line[: span.column - 1]} {span.source_line[span.column :]}"
            source = Source(source.name, "\n".join(lines))
    return Parser(source).script()


class Parser(ExpressionParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._functions: dict[str, syntax.Function] = {}
        self._imports: dict[str, syntax.Import] = {}
        self._folder = ""
        self._nesting = 0

    def script(self) -> syntax.Script:
        return syntax.Script(self._statements_until(END), self._functions, self._imports)

    def _statements_until(self, closer: str) -> syntax.Statements:
        statements: list[syntax.Statement] = []
        while self.token.kind not in (closer, END):
            if not self.accept(";"):
                statements += self._statement()
        return tuple(statements)

    def _body(self) -> syntax.Statements:
        self._nesting += 1
        if self._nesting > DEEPEST_STATEMENT:
            message = f"these statements nest deeper than the limit of {DEEPEST_STATEMENT} levels"
            raise LimitError(message, hint="move inner ones into a function", span=self.token.span)
        if opener := self.accept("{"):
            body = self._statements_until("}")
            self.expect("}", f"a `}}` for the `{{` on line {opener.span.line}")
        else:
            body = self._statement()
        while self.accept(";"):
            pass
        self._nesting -= 1
        return body

    def _statement(self) -> syntax.Statements:
        """One statement, or none for a definition or import, which the script keeps apart."""
        match self.token.kind:
            case "if":
                return (self._if(),)
            case "while":
                span = self.advance().span
                return (syntax.While(self._condition(), self._body(), span),)
            case "for" | "parfor":
                return (self._for(),)
            case "[":
                return (self._unpack(),)
            case "return":
                hint = "a function gives back the variables named in its `return (...)` heading"
                raise self.unexpected("a statement", hint)
        if self.token.kind != NAME:
            raise self.unexpected("a statement")
        if self.peek().kind == "(":
            if self.token.text in ("source", "setwd"):
                self._import()
                return ()
            call = self.call(self.advance())
            return (syntax.Unpack((), call, call.span),)
        if self.peek().kind in ASSIGNS and self.peek(2).text in ("function", "externalFunction"):
            self._function()
            return ()
        return (self._assignment(),)

    def _assignment(self) -> syntax.Assign:
        if self.token.text in FOREIGN_STATEMENTS and self.peek().kind not in (*ASSIGNS, "+=", "["):
            raise ParseError(FOREIGN_STATEMENTS[self.token.text], span=self.token.span)
        target = self._target()
        if self.token.kind not in (*ASSIGNS, "+="):
            raise self.unexpected(
                f"`=` after `{target.name}`", "a value alone is no statement: assign or print it"
            )
        sign = self.advance()
        return syntax.Assign(target, self.expression(), sign.kind == "+=", sign.span)

    def _unpack(self) -> syntax.Unpack:
        before = self.tokens[self.position - 1]
        opener = self.advance()
        try:
            targets = self.separated(self._target, "]")
            sign = self.accept("<-") or self.expect("=")
        except ParseError:
            if before.kind in (")", "]") and before.span.line == opener.span.line:
                hint = "assign the value to a variable first"
                raise ParseError("only a name can be indexed", hint=hint, span=opener.span) from None
            raise
        return syntax.Unpack(targets, self.call(self.expect(NAME, "a call")), sign.span)

    def _target(self) -> syntax.Target:
        name = self._new_name()
        return self.indexed(name) if self.token.kind == "[" else syntax.Name(name.text, name.span)

    def _new_name(self) -> Token:
        name = self.expect(NAME, "a name")
        if name.text in CONSTANTS:
            raise ParseError(f"`{name.text}` is a constant, and cannot be assigned", span=name.span)
        if "::" in name.text:
            raise ParseError("a namespace holds only the functions of its file", span=name.span)
        return name

    def _condition(self) -> syntax.Expression:
        self.expect("(")
        condition = self.expression()
        if self.token.kind == "=":
            raise self.unexpected("`)`", "compare with `==`")
        self.expect(")")
        return condition

    def _if(self) -> syntax.If:
        branches = []
        while keyword := self.accept("if"):
            branches.append(syntax.Branch(self._condition(), self._body(), keyword.span))
            if not self.accept("else"):
                return syntax.If(tuple(branches), ())
        return syntax.If(tuple(branches), self._body())

    def _for(self) -> syntax.For:
        keyword = self.advance()
        self.expect("(")
        variable = self._new_name()
        self.expect("in")
        bounds = self._bounds()
        options = []
        while self.accept(","):
            option = self.expect(NAME, "an option")
            self.expect("=")
            options.append((syntax.Name(option.text, option.span), self.expression()))
        self.expect(")")
        body = self._body()
        return syntax.For(variable.text, bounds, tuple(options), body, keyword.kind == "parfor", keyword.span)

    def _bounds(self) -> tuple[syntax.Expression, ...]:
        first = self.expression()
        if self.accept(":"):
            return first, self.expression()
        if isinstance(first, syntax.Apply) and first.function == "seq" and len(first.arguments) in (2, 3):
            names = [keyword and keyword.name for keyword in first.keywords]
            if all(name in (None, expected) for name, expected in zip(names, ("from", "to", "incr"))):
                return first.arguments
        raise ParseError(
            "a loop runs over `from:to` or `seq(from, to, step)`",
            hint="to visit the cells of `v`, loop over `1:nrow(v)`",
            span=first.span,
        )

    def _import(self) -> None:
        keyword = self.advance()
        self.expect("(")
        path = self.expect(STRING, "a path in quotes")
        self.expect(")")
        if keyword.text == "setwd":
            self._folder = string_value(path)
            return
        if self.token.text != "as":
            raise self.unexpected("`as` and a namespace")
        self.advance()
        namespace = self._new_name()
        new = syntax.Import(os.path.join(self._folder, string_value(path)), path.span)
        if (old := self._imports.setdefault(namespace.text, new)).path != new.path:
            raise ParseError(f"`{namespace.text}` already stands for {old.path}", span=namespace.span)

    def _function(self) -> None:
        name, _, keyword = self._new_name(), self.advance(), self.advance()
        if keyword.text == "externalFunction":
            hint = "write it as a DML `function`, or call the script from Python"
            raise ParseError(
                "`externalFunction` runs a Java class, which matfuse cannot", hint=hint, span=keyword.span
            )
        if self._nesting:
            raise ParseError("functions are defined at the top level of a file", span=name.span)
        if earlier := self._functions.get(name.text):
            raise ParseError(f"`{name.text}` is already defined, on line {earlier.span.line}", span=name.span)
        parameters = self._declarations()
        results = self._declarations() if self.accept("return") else ()
        if self.token.kind != "{":
            raise self.unexpected("`{`" if results else "`return` or `{`")
        self._functions[name.text] = syntax.Function(name.text, parameters, results, self._body(), name.span)

    def _declarations(self) -> tuple[syntax.Declaration, ...]:
        self.expect("(")
        declarations = self.separated(self._declaration, ")")
        seen = set()
        for declaration in declarations:
            if declaration.name in seen:
                raise ParseError(f"`{declaration.name}` is declared twice", span=declaration.span)
            seen.add(declaration.name)
        return declarations

    def _declaration(self) -> syntax.Declaration:
        type_name, name = self._type(), self._new_name()
        default = self.expression() if self.accept("=") else None
        return syntax.Declaration(name.text, type_name, default, name.span)

    def _type(self) -> str:
        word = self.expect(NAME, "a type")
        outer = word.text.lower()
        if outer in SCALAR_TYPES:
            return SCALAR_TYPES[outer]
        if outer not in CONTAINER_TYPES:
            hint = did_you_mean(outer, [*SCALAR_TYPES, *CONTAINER_TYPES])
            hint = hint or "each name follows its type, as in `matrix[double] X, int k`"
            raise ParseError(f"`{word.text}` is not a type", hint=hint, span=word.span)
        self.expect("[", f"a cell type, as in `{word.text}[double]`")
        if self.token.text.lower() not in SCALAR_TYPES:
            raise self.unexpected("`double`, `int`, `boolean`, `string` or `unknown`")
        inner = SCALAR_TYPES[self.advance().text.lower()]
        self.expect("]")
        return inner if outer == "scalar" else outer
