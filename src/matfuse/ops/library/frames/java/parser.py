"""A lambda's text as a typed expression. Types are checked as it is read, so there is no untyped tree."""

from __future__ import annotations

from operator import itemgetter
from typing import NamedTuple

from matfuse.ops.library.frames.java import operators
from matfuse.ops.library.frames.java.conversions import cast, non_null
from matfuse.ops.library.frames.java.lexer import Token, literal, tokens_of
from matfuse.ops.library.frames.java.library import CLASSES, PACKAGES
from matfuse.ops.library.frames.java.members import field, invoke
from matfuse.ops.library.frames.java.tree import Argument, Call, Expression, call
from matfuse.ops.library.frames.java.values import BOXES
from matfuse.support.errors import ArgumentError, did_you_mean

LOOSEST_FIRST = ["||", "&&", "|", "^", "&", "== !=", "< <= > >= instanceof", "<< >> >>>", "+ -", "* / %"]
PRECEDENCE = {symbol: level for level, symbols in enumerate(LOOSEST_FIRST) for symbol in symbols.split()}
TYPES = {*BOXES, *BOXES.values(), "String", "Object"}
REFUSED = {
    "{": "statements",
    ";": "statements",
    "->": "a lambda inside a lambda",
    "::": "method references",
    "switch": "`switch`",
    **{symbol: f"assignment (`{symbol}`)" for symbol in ("=", "++", "--")},
}


class Lambda(NamedTuple):
    arity: int
    body: Expression


def parse_lambda(text: str, parameter_type: str) -> Lambda:
    """`x -> BODY` or `(x, y) -> BODY`, whose parameters have this type."""
    tokens = tokens_of(text)
    arrow = next((at for at, token in enumerate(tokens) if token.text == "->"), 0)
    head = [token for token in tokens[:arrow] if token.text not in ("(", ")")]
    names = [token.text for token in head[::2] if token.kind == "name"]
    if [token.text for token in head] not in (names[:1], [*names[:1], ",", *names[1:2]]) or not names:
        raise ArgumentError("`map` needs a Java lambda, such as `x -> x.trim()` or `(x, y) -> x + y`")
    if len(set(names)) != (len(head) + 2) // 2:
        raise ArgumentError("a lambda's two parameters need two names")
    parameters: dict[str, Expression] = {names[0]: Argument(parameter_type)}
    if len(names) == 2:
        for at, name in enumerate(names):
            parameters[name] = Call(parameter_type, "half", itemgetter(at), (Argument("pair"),))
    parser = _Parser(tokens[arrow + 1 :], parameters)
    body = parser.expression()
    parser.expect("")
    return Lambda(len(names), body)


class _Parser:
    def __init__(self, tokens: list[Token], parameters: dict[str, Expression]) -> None:
        self.tokens, self.at, self.parameters = tokens, 0, parameters

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.at + ahead, len(self.tokens) - 1)]

    def take(self) -> Token:
        self.at += 1
        return self.peek(-1)

    def accept(self, *texts: str) -> bool:
        is_next = all(self.peek(ahead).text == text for ahead, text in enumerate(texts))
        self.at += is_next * len(texts)
        return is_next

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`" if text else "its end")

    def unexpected(self, wanted: str) -> ArgumentError:
        found = self.peek().text
        if found in REFUSED:
            return ArgumentError(f"`map` takes one Java expression, without {REFUSED[found]}")
        if found in ('"', "'"):
            return ArgumentError(f"a {found} in the lambda is not closed on its line")
        return ArgumentError(f"the lambda needs {wanted} where it {f'has `{found}`' if found else 'ends'}")

    def name(self) -> str:
        if self.peek().kind != "name":
            raise self.unexpected("a name")
        return self.take().text

    def expression(self) -> Expression:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        then = self.expression()
        self.expect(":")
        return operators.conditional(condition, then, self.expression())

    def binary(self, loosest: int) -> Expression:
        left = self.unary()
        while (level := PRECEDENCE.get(self.peek().text, -1)) >= loosest:
            symbol = self.take().text
            if symbol == "instanceof":
                left = operators.instance_of(left, self.type())
            else:
                left = operators.binary(symbol, left, self.binary(level + 1))
        return left

    def unary(self) -> Expression:
        if self.peek().text in ("+", "-", "!", "~"):
            symbol = self.take().text
            number = literal(self.take(), True) if (symbol, self.peek().kind) == ("-", "integer") else None
            return operators.unary(symbol, number or self.unary())
        if self.peek().text == "(" and self.peek(1).text in TYPES and self.peek(2).text in (")", "["):
            self.take()
            type = self.type()
            self.expect(")")
            return cast(self.unary(), type)
        return self.postfix(self.primary())

    def type(self) -> str:
        if (name := self.name()) not in TYPES:
            raise ArgumentError(f"`map` has no Java type `{name}`", hint=did_you_mean(name, TYPES))
        while self.accept("[", "]"):
            name += "[]"
        return name

    def primary(self) -> Expression:
        if constant := literal(self.peek()):
            self.take()
            return constant
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.accept("new"):
            return self.creation()
        if self.peek().kind != "name" or self.peek().text in REFUSED:
            raise self.unexpected("a value")
        if self.peek().text in self.parameters:
            return self.parameters[self.take().text]
        owner = self.class_name()
        self.expect(".")
        member = self.name()
        return invoke(owner, member, None, self.arguments()) if self.accept("(") else field(owner, member)

    def class_name(self) -> str:
        path = [self.name()]
        while any(f"{package}.".startswith(f"{'.'.join(path)}.") for package in PACKAGES) and self.accept(
            "."
        ):
            path.append(self.name())
        *package, name = path
        if name in CLASSES and (not package or ".".join(package) in PACKAGES):
            return name
        if self.peek().text in (".", "(") or package:
            hint = did_you_mean(name, CLASSES) or f"its classes are {', '.join(sorted(CLASSES))}"
            raise ArgumentError(f"`map` has no Java class or function `{'.'.join(path)}`", hint=hint)
        if self.peek().text == "->":
            raise self.unexpected("a value")
        raise ArgumentError(
            f"`{name}` is not a parameter of the lambda",
            hint=f'to use a DML variable, put its value into the text: "x -> x + " + {name}',
        )

    def creation(self) -> Expression:
        if self.peek(1).text != "[":
            owner = self.class_name()
            self.expect("(")
            return invoke(owner, "new", None, self.arguments())
        type = self.type()
        if type.endswith("[]"):
            return self.initialiser(type)
        self.expect("[")
        length = self.expression()
        self.expect("]")
        if self.peek().text == "[":
            raise ArgumentError("`map` makes an array of arrays only from its elements: `new int[][]{{1}}`")
        return operators.blank_array(type, length)

    def initialiser(self, array_type: str) -> Expression:
        type, elements = array_type.removesuffix("[]"), []
        self.expect("{")
        while not self.accept("}"):
            is_nested = self.peek().text == "{" and type.endswith("[]")
            elements.append(self.initialiser(type) if is_nested else self.expression())
            if self.peek().text != "}":
                self.expect(",")
        return operators.array_of(type, elements)

    def arguments(self) -> list[Expression]:
        if self.accept(")"):
            return []
        items = [self.expression()]
        while self.accept(","):
            items.append(self.expression())
        self.expect(")")
        return items

    def postfix(self, value: Expression) -> Expression:
        while True:
            if self.accept("["):
                value = operators.element(value, self.expression())
                self.expect("]")
            elif not self.accept("."):
                return value
            elif (member := self.name()) and self.accept("("):
                value = invoke(value.type, member, value, self.arguments())
            elif member == "length" and value.type.endswith("[]"):
                value = call("int", "array length", len, non_null(value))
            else:
                value = field(value.type, member)
