"""Polynomials in named quantities: symbolic sizes, and the subscripts of a loop."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from fractions import Fraction

Monomial = tuple[str, ...]  # its factors, sorted
Coefficient: TypeAlias = "int | Fraction"


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Monomial, Coefficient]]) -> None:
        sums: dict[Monomial, Coefficient] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        self.terms = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}

    @staticmethod
    def number(value: Coefficient) -> Polynomial:
        return Polynomial([((), value)])

    @staticmethod
    def symbol(name: str) -> Polynomial:
        return Polynomial([((name,), 1)])

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Polynomial:
        return Polynomial((monomial, -coefficient) for monomial, coefficient in self.terms.items())

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        pairs = [(left, right) for left in self.terms.items() for right in other.terms.items()]
        return Polynomial((tuple(sorted(m + n)), a * b) for (m, a), (n, b) in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        text = ""
        for monomial, c in sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])):
            factors = [str(abs(c))] * (abs(c) != 1 or not monomial) + list(monomial)
            text += f" {'-' if c < 0 else '+'} {'*'.join(factors)}"
        return text.removeprefix(" + ").strip() or "0"

    @property
    def symbols(self) -> set[str]:
        return {name for monomial in self.terms for name in monomial}

    @property
    def constant(self) -> Coefficient | None:
        """Its value, if it has no symbol."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def is_whole(self) -> bool:
        return all(coefficient.denominator == 1 for coefficient in self.terms.values())

    def as_line(self, name: str) -> tuple[Polynomial, Polynomial] | None:
        """The slope and offset in `name`, unless it has a higher power of that."""
        if any(monomial.count(name) > 1 for monomial in self.terms):
            return None
        slope = Polynomial((tuple(f for f in m if f != name), c) for m, c in self.terms.items() if name in m)
        return slope, Polynomial((m, c) for m, c in self.terms.items() if name not in m)

    def is_at_least(self, bound: int, counts: Set[str] = frozenset()) -> bool:
        """Whether that is certain, given only that the symbols in `counts` are 1 or more."""
        grows = all(coefficient > 0 for monomial, coefficient in self.terms.items() if monomial)
        return self.symbols <= counts and grows and sum(self.terms.values()) >= bound
