"""Calling a builtin by name: matching arguments to parameters, and choosing among definitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from matfuse.ir import Facts, Kind, Node, NodeBuilder, Operator
from matfuse.ops.definition import Builtin
from matfuse.ops.lookup import builtins_named
from matfuse.ops.signature import Parameter, arrange, facts_of
from matfuse.support.errors import ArgumentError, Error
from matfuse.values import Value

T = TypeVar("T")


def call(build: NodeBuilder, name: str, *positional: Node, named: Mapping[str, Node] | None = None) -> Node:
    """The node for a call of the builtin `name`. Raises if no definition has such parameters."""
    named = named or {}
    choice = _choice(name, len(positional), tuple(named))
    arguments = (*positional, *named.values())
    return choice.expand(build, *arguments) or build.add(choice, *arguments)


class Candidate(NamedTuple):
    builtin: Builtin
    order: list[int | Parameter]

    def inputs(self, arguments: Sequence[T], default: Callable[[Any], T]) -> list[T]:
        return [arguments[at] if isinstance(at, int) else default(at.default) for at in self.order]

    def takes_first_of(self, arguments: Sequence[Facts]) -> bool:
        pairs = zip(self.builtin.parameters[:1], self.inputs(arguments, Facts.constant))
        return any(parameter.fits(facts, loosely=False) for parameter, facts in pairs)


class Choice(Operator):
    """A call whose definition depends on kinds that are not known yet."""

    expands_at_any_size = True

    def __init__(self, name: str, positional: int, keywords: tuple[str, ...]) -> None:
        self.name = name
        self.form = (name, positional, keywords)
        self.candidates: list[Candidate] = []
        self._by_types: dict[tuple[type, ...], Candidate] = {}
        refusals = []
        for builtin in builtins_named(name):
            try:
                self.candidates.append(
                    Candidate(builtin, arrange(name, builtin.parameters, positional, keywords))
                )
            except ArgumentError as refusal:
                refusals.append(refusal)
        if not self.candidates:
            raise refusals[0]
        builtins = [candidate.builtin for candidate in self.candidates]
        self.working_copies = max(builtin.working_copies for builtin in builtins)
        self.is_quadratic = any(builtin.is_quadratic for builtin in builtins)
        self.reads_part = any(builtin.reads_part for builtin in builtins)

    def __reduce__(self) -> tuple[Any, ...]:
        return _choice, self.form

    def possible(self, arguments: Sequence[Facts]) -> list[Candidate]:
        """The definitions that may apply. If none does, the nearest, which will say what is wrong."""
        for loosely in (False, True):
            fitting = [
                candidate
                for candidate in self.candidates
                if candidate.builtin.accepts(candidate.inputs(arguments, Facts.constant), loosely)
            ]
            if fitting:
                known = all(
                    f.kind is not Kind.UNKNOWN and (f.scalar_type or not f.is_scalar) for f in arguments
                )
                return fitting[:1] if known else fitting
        return [max(self.candidates, key=lambda candidate: candidate.takes_first_of(arguments))]

    def facts(self, *arguments: Facts) -> Facts:
        results, refusals = set(), []
        for candidate in self.possible(arguments):
            try:
                results.add(candidate.builtin.facts(*candidate.inputs(arguments, Facts.constant)))
            except Error as refusal:  # which is the call's only if no other definition may apply
                refusals.append(refusal)
        if not results:
            raise refusals[0]
        kinds = {facts.kind for facts in results}
        if len(results) == 1:
            return results.pop()
        return Facts.of_kind(kinds.pop()) if len(kinds) == 1 and Kind.TUPLE not in kinds else Facts()

    def has_effect(self, *arguments: Facts) -> bool:
        return any(c.builtin.has_effect(*c.inputs(arguments, Facts.constant)) for c in self.candidates)

    def expand(self, build: NodeBuilder, *arguments: Node) -> Node | None:
        candidates = self.candidates
        if len(candidates) > 1:
            candidates = self.possible([node.facts for node in arguments])
        if len(candidates) > 1:
            return None
        return build.add(candidates[0].builtin, *candidates[0].inputs(arguments, build.literal))

    def reference(self, *values: Any) -> Any:
        candidate = self._chosen_for(values)
        return candidate.builtin.reference(*candidate.inputs(values, _itself))

    def bind_in_place(self) -> Callable[..., Value] | None:
        def in_place(*values: Value) -> Any:
            candidate = self._chosen_for(values)
            function = candidate.builtin.bind_in_place() or candidate.builtin.reference
            return function(*candidate.inputs(values, _itself))

        may_overwrite = any(each.order[0] == 0 and each.builtin.bind_in_place() for each in self.candidates)
        return in_place if may_overwrite else None

    def _chosen_for(self, values: Sequence[Value]) -> Candidate:
        types = tuple(map(type, values))
        candidate = self._by_types.get(types)
        if candidate is None:
            arguments = [facts_of(value) for value in values]
            candidate = self.possible(arguments)[0]
            if candidate.builtin.accepts(candidate.inputs(arguments, Facts.constant), loosely=False):
                self._by_types[types] = candidate  # a loose fit depends on sizes too
        return candidate


def usual_meaning(op: Operator) -> Operator:
    """For a call that is not settled yet, its definition for matrices and scalars."""
    return op.candidates[0].builtin if isinstance(op, Choice) else op


def _itself(default: Value) -> Value:
    return default


@cache
def _choice(name: str, positional: int, keywords: tuple[str, ...]) -> Choice:
    return Choice(name, positional, keywords)
