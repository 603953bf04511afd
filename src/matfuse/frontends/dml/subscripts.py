"""Which cells the body of a loop touches, as bounds in terms of the loop's variable."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from matfuse.frontends.dml import syntax
from matfuse.ir.polynomial import Polynomial

ITERATION = "%iteration"  # the symbol for the loop's variable
LARGEST_POLYNOMIAL = 24  # factors, over all terms; past it, or past LARGEST_NUMBER, a bound is forgotten
LARGEST_NUMBER = 2**64
MOST_BOUNDS = 4

SIZES = ("nrow", "ncol", "length")
ROUNDINGS = ("as.integer", "ceil", "ceiling", "floor", "round")
REPEATABLE = (
    *SIZES,
    *ROUNDINGS,
    "as.scalar",
    "as.double",
    "min",
    "max",
    "sum",
    "abs",
    "sqrt",
    "ifelse",
    "-",
    "!",
)


class Bounds(NamedTuple):
    """A number that is at least each of `lows` and at most each of `highs`."""

    lows: tuple[Polynomial, ...] = ()
    highs: tuple[Polynomial, ...] = ()

    @staticmethod
    def exactly(value: Polynomial) -> Bounds:
        return Bounds((value,), (value,))

    @staticmethod
    def within(lows: Iterable[Polynomial], highs: Iterable[Polynomial]) -> Bounds:
        return Bounds(*[tuple(filter(_is_small, side))[:MOST_BOUNDS] for side in (lows, highs)])

    @property
    def exact(self) -> Polynomial | None:
        return next((low for low in self.lows if low in self.highs), None)

    def plus(self, other: Bounds) -> Bounds:
        return Bounds.within(*[[a + b for a in ours for b in theirs] for ours, theirs in zip(self, other)])

    def negated(self) -> Bounds:
        return Bounds(tuple(-high for high in self.highs), tuple(-low for low in self.lows))

    def times(self, other: Bounds) -> Bounds:
        for scaled, factor in ((self, other.exact), (other, self.exact)):
            if factor is None:
                continue
            lows, highs = ([bound * factor for bound in side] for side in scaled)
            if scaled.exact is not None or factor.is_at_least(0, factor.symbols - {ITERATION}):
                return Bounds.within(lows, highs)
            if (-factor).is_at_least(0):
                return Bounds.within(highs, lows)
        return Bounds()


class Access(NamedTuple):
    target: syntax.Target
    sides: tuple[Bounds, Bounds]  # of the rows and the columns
    is_write: bool


class AccessAnalysis:
    """Walks a loop's body in order, keeps bounds on each local number, and records every matrix access."""

    def __init__(self, loop: syntax.For) -> None:
        self.accesses: list[Access] = []
        self._known: dict[str, Bounds] = {}  # a name that is not here never changes in the loop
        self._resized = _assigned(loop.body, whole_only=True)
        self.range = self._range(loop)
        self.step = self._bounds(loop.bounds[2]).exact if len(loop.bounds) == 3 else None
        self._forget(_assigned(loop.body))
        self._known[loop.variable] = Bounds.exactly(Polynomial.symbol(ITERATION))
        self._statements(loop.body)

    def _forget(self, names: Iterable[str]) -> None:
        self._known.update(dict.fromkeys(names, Bounds()))

    def _statements(self, body: syntax.Statements) -> None:
        for statement in body:
            match statement:
                case syntax.Assign(target, value, accumulates):
                    self._note_reads(value)
                    self._write(target, Bounds() if accumulates else self._bounds(value))
                case syntax.Unpack(targets, call):
                    self._note_reads(call)
                    for target in targets:
                        self._write(target, Bounds())
                case syntax.If(branches, otherwise):
                    self._note_reads(*[branch.condition for branch in branches])
                    self._alternatives([*[branch.body for branch in branches], otherwise])
                case syntax.While(condition, inner):
                    self._forget(changed := _assigned(inner))
                    self._note_reads(condition)
                    self._statements(inner)
                    self._forget(changed)
                case syntax.For():
                    self._note_reads(*statement.bounds)
                    values = self._range(statement)
                    self._forget(changed := _assigned(statement.body))
                    self._known[statement.variable] = values
                    self._statements(statement.body)
                    self._forget([*changed, statement.variable])

    def _alternatives(self, bodies: Sequence[syntax.Statements]) -> None:
        before, afters = self._known, []
        for body in bodies:
            self._known = dict(before)
            self._statements(body)
            afters.append(self._known)
        self._known = {
            name: bounds if all(after[name] == bounds for after in afters) else Bounds()
            for name, bounds in afters[0].items()
        }

    def _write(self, target: syntax.Target, value: Bounds) -> None:
        if isinstance(target, syntax.Indexed):
            self._note_reads(*target.rows, *target.cols)
        self._note(target, is_write=True)
        self._known[target.name] = value if isinstance(target, syntax.Name) else Bounds()

    def _note_reads(self, *roots: syntax.Expression) -> None:
        measured = None
        for expression in syntax.subexpressions(*roots):
            if isinstance(expression, syntax.Name | syntax.Indexed) and expression is not measured:
                self._note(expression, is_write=False)
            measured = _measured(expression)

    def _note(self, target: syntax.Target, is_write: bool) -> None:
        sides = (target.rows, target.cols) if isinstance(target, syntax.Indexed) else ((), ())
        rows, cols = (
            Bounds(self._bounds(s[0]).lows, self._bounds(s[-1]).highs) if s else Bounds() for s in sides
        )
        self.accesses.append(Access(target, (rows, cols), is_write))

    def _range(self, loop: syntax.For) -> Bounds:
        """A range is taken to count up, unless it plainly counts down."""
        start, stop, *step = map(self._bounds, loop.bounds)
        direction = step[0] if step else stop.plus(start.negated())
        if any((-high).is_at_least(0, high.symbols) for high in direction.highs):
            start, stop = stop, start
        return Bounds(start.lows, stop.highs)

    def _bounds(self, expression: syntax.Expression) -> Bounds:
        bounds = self._derived(expression)
        if bounds.exact is None and (name := self._invariant_name(expression)):
            return Bounds.exactly(Polynomial.symbol(name))
        return bounds

    def _derived(self, expression: syntax.Expression) -> Bounds:
        match expression:
            case syntax.Literal(value=int(number) | float(number)) if math.isfinite(number):
                return Bounds.exactly(Polynomial.number(Fraction(number)))
            case syntax.Name(name):
                return self._known.get(name, Bounds())
            case syntax.Chain(first, links):
                bounds = self._bounds(first)
                for link in links:
                    bounds = _combine(bounds, link.operator, self._bounds(link.operand))
                return bounds
            case syntax.Apply(function, arguments):
                return _apply(function, [self._bounds(argument) for argument in arguments])
        return Bounds()

    def _invariant_name(self, root: syntax.Expression) -> str | None:
        """A symbol for a value that is the same in every iteration."""
        words, measured = [], None
        for part in syntax.subexpressions(root):
            match part:
                case syntax.Name(name) | syntax.Indexed(name):
                    if name in self._known and (part is not measured or name in self._resized):
                        return None
                    words.append(
                        (name, len(part.rows), len(part.cols)) if isinstance(part, syntax.Indexed) else name
                    )
                case syntax.Apply(function, arguments):
                    if function not in REPEATABLE:
                        return None
                    words.append(f"{function}/{len(arguments)}")
                case syntax.Chain(_, links):
                    words.append(" ".join(link.operator for link in links))
                case syntax.Literal(value):
                    words.append(repr(value))
                case syntax.Argument(name):
                    words.append(f"${name}")
            measured = _measured(part)
        return repr(words)


def _measured(expression: syntax.Expression) -> syntax.Name | None:
    """The `X` of `nrow(X)`. Such a call reads none of its cells."""
    match expression:
        case syntax.Apply(function, (syntax.Name() as subject,)) if function in SIZES:
            return subject
    return None


def _combine(left: Bounds, operator: str, right: Bounds) -> Bounds:
    if operator in ("+", "-"):
        return left.plus(right if operator == "+" else right.negated())
    if operator == "/" and right.exact is not None and (divisor := right.exact.constant):
        return left.times(Bounds.exactly(Polynomial.number(Fraction(1, divisor))))
    return left.times(right) if operator == "*" else Bounds()


def _apply(function: str, arguments: Sequence[Bounds]) -> Bounds:
    match function, arguments:
        case "-", [operand]:
            return operand.negated()
        case "min", [_, _, *_]:
            return Bounds.within((), [high for argument in arguments for high in argument.highs])
        case "max", [_, _, *_]:
            return Bounds.within([low for argument in arguments for low in argument.lows], ())
        case _, [operand] if function in ROUNDINGS:
            return Bounds.within(*[[bound for bound in side if bound.is_whole] for side in operand])
    return Bounds()


def _is_small(bound: Polynomial) -> bool:
    numbers = [abs(part) for coefficient in bound.terms.values() for part in coefficient.as_integer_ratio()]
    return sum(map(len, bound.terms)) <= LARGEST_POLYNOMIAL and max(numbers, default=0) < LARGEST_NUMBER


def _assigned(body: syntax.Statements, whole_only: bool = False) -> set[str]:
    names = set()
    for statement in syntax.statements_in(body):
        if isinstance(statement, syntax.For):
            names.add(statement.variable)
        names |= {
            t.name for t in syntax.targets_of(statement) if isinstance(t, syntax.Name) or not whole_only
        }
    return names
