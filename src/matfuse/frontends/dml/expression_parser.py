"""Tokens to expressions, by precedence climbing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.lexer import (
    ARGUMENT,
    END,
    NAME,
    NUMBER,
    STRING,
    IncompleteError,
    Token,
    number_value,
    string_value,
    tokenise,
)
from matfuse.ir import Constant
from matfuse.support.errors import LimitError, ParseError, Source

T = TypeVar("T")

DEEPEST_EXPRESSION = 1000

LOOSEST_FIRST = ("|", "&", "!", "< <= > >= == !=", "+ -", "* /", "%% %/%", "%*%", "sign", "^")
BINDING = {symbol: level for level, symbols in enumerate(LOOSEST_FIRST, 1) for symbol in symbols.split()}
PREFIX_BINDING = {"!": BINDING.pop("!"), **dict.fromkeys("+-", BINDING.pop("sign"))}
CONSTANTS: dict[str, Constant] = {
    "TRUE": True,
    "FALSE": False,
    "NaN": math.nan,
    "Inf": math.inf,
    "pi": math.pi,
}
ASSIGNS = ("=", "<-")


class ExpressionParser:
    def __init__(self, source: Source) -> None:
        self.tokens = tokenise(source)
        self.position = 0
        self.token = self.tokens[0]
        self._depth = 0

    def advance(self) -> Token:
        passed = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return passed

    def peek(self, distance: int = 1) -> Token:
        return self.tokens[min(self.position + distance, len(self.tokens) - 1)]

    def accept(self, kind: str) -> Token | None:
        return self.advance() if self.token.kind == kind else None

    def expect(self, kind: str, wanted: str = "") -> Token:
        if self.token.kind != kind:
            raise self.unexpected(wanted or f"`{kind}`")
        return self.advance()

    def unexpected(self, wanted: str, hint: str | None = None) -> ParseError:
        found = self.token
        if found.kind == END:
            return IncompleteError(f"expected {wanted}, but the script ends", hint=hint, span=found.span)
        shown = "a string" if found.kind == STRING else f"`{found.text[:40]}`"
        if found.kind == "<-":
            hint = "`<-` assigns; to compare with a negative number, write `< -`"
        elif found.kind == "[" and self.tokens[self.position - 1].kind in (")", "]"):
            hint = "only a name can be indexed: assign the value to a variable first"
        return ParseError(f"expected {wanted}, not {shown}", hint=hint, span=found.span)

    def separated(self, item: Callable[[], T], closer: str) -> tuple[T, ...]:
        """Items with commas between them, up to and including `closer`."""
        items = [] if self.token.kind == closer else [item()]
        while self.accept(","):
            items.append(item())
        self.expect(closer, f"`,` or `{closer}`")
        return tuple(items)

    def expression(self, tighter_than: int = 0) -> syntax.Expression:
        self._depth += 1
        if self._depth > DEEPEST_EXPRESSION:
            message = f"this expression nests deeper than the limit of {DEEPEST_EXPRESSION} levels"
            raise LimitError(message, hint="assign parts of it to variables", span=self.token.span)
        first, links = self._operand(), []
        while (binding := BINDING.get(self.token.kind, 0)) > tighter_than:
            operator = self.advance()
            right = self.expression(binding - 1 if operator.kind == "^" else binding)
            links.append(syntax.Link(operator.kind, right, operator.span))
        self._depth -= 1
        return syntax.Chain(first, tuple(links), links[-1].span) if links else first

    def call(self, function: Token) -> syntax.Apply:
        self.expect("(")
        pairs = self.separated(self._argument, ")")
        keywords = tuple([keyword for keyword, _ in pairs])
        return syntax.Apply(function.text, tuple([value for _, value in pairs]), keywords, function.span)

    def indexed(self, name: Token) -> syntax.Indexed:
        self.expect("[")
        rows = self._subscript()
        cols = self._subscript() if self.accept(",") else ()
        self.expect("]")
        return syntax.Indexed(name.text, rows, cols, name.span)

    def _operand(self) -> syntax.Expression:
        token = self.token
        if token.kind == NAME:
            return self._named(self.advance())
        if self.accept(NUMBER):
            return syntax.Literal(number_value(token), token.span)
        if self.accept(STRING):
            return syntax.Literal(string_value(token), token.span)
        if self.accept(ARGUMENT):
            return syntax.Argument(token.text[1:], token.span)
        if token.kind in PREFIX_BINDING:
            return self._prefixed(self.advance())
        if self.accept("["):
            items = self.separated(self.expression, "]")
            return syntax.Apply("vector", items, (None,) * len(items), token.span)
        self.expect("(", "a value")
        inner = self.expression()
        self.expect(")")
        return inner

    def _named(self, name: Token) -> syntax.Expression:
        if self.token.kind == "(":
            return self.call(name)
        if name.text in CONSTANTS:
            return syntax.Literal(CONSTANTS[name.text], name.span)
        if self.token.kind == "[" and not self._bracket_starts_statement():
            return self.indexed(name)
        return syntax.Name(name.text, name.span)

    def _prefixed(self, operator: Token) -> syntax.Expression:
        operand = self.expression(PREFIX_BINDING[operator.kind])
        if operator.kind == "+":
            return operand
        if operator.kind == "-" and isinstance(operand, syntax.Literal):
            value = operand.value
            if isinstance(value, int | float) and not isinstance(value, bool):
                return syntax.Literal(-value, operator.span)
        return syntax.Apply(operator.kind, (operand,), (None,), operator.span)

    def _argument(self) -> tuple[syntax.Name | None, syntax.Expression]:
        if self.token.kind != NAME or self.peek().kind != "=":
            return None, self.expression()
        keyword, _ = self.advance(), self.advance()
        return syntax.Name(keyword.text, keyword.span), self.expression()

    def _subscript(self) -> tuple[syntax.Expression, ...]:
        if self.token.kind in (",", "]"):
            return ()
        low = self.expression()
        return (low, self.expression()) if self.accept(":") else (low,)

    def _bracket_starts_statement(self) -> bool:
        """In `a = b [x, y] = f()`, only the second `=` tells that the bracket does not index `b`."""
        if self.peek().kind != NAME or self.peek(2).kind not in ("[", ",", "]"):
            return False
        depth = 0
        for position in range(self.position, len(self.tokens) - 1):
            kind = self.tokens[position].kind
            depth += (kind == "[") - (kind == "]")
            if depth == 0:
                return self.tokens[position + 1].kind in ASSIGNS
            if depth > DEEPEST_EXPRESSION:
                break
        return False
