"""How a rewrite is defined: as equations with guards, or as a procedure where no equation will do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from matfuse.ir import Node, Operator
from matfuse.transforms.patterns import Apply, Computed, Term

if TYPE_CHECKING:
    from matfuse.transforms.rewriter import Rewriter

Candidate = Callable[[], Node]  # builds a replacement, which is worth avoiding where effort has run out
Proposer = Callable[["Rewriter", Node], Iterable[Candidate]]


class Policy(Enum):
    ALWAYS = "always"
    UNLESS_DEARER = "unless it costs more"
    IF_CHEAPER = "if it costs less"


class Rewrite(NamedTuple):
    """An equation. Each guard in `when` must be proved."""

    pattern: Apply
    becomes: Term
    when: Sequence[Computed] = ()

    def propose(self, rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
        for bound in self.pattern.matches(node, {}):
            if all(guard.build(rewriter, bound) for guard in self.when):
                yield lambda bound=bound: self.becomes.build(rewriter, bound)  # type: ignore[misc]


class Rule(NamedTuple):
    name: str
    doc: str
    module: str
    example: str  # DML that must fire it; it assigns `R` from the matrices that docs/rewrites.md lists
    policy: Policy
    equations: tuple[Rewrite, ...]  # none for a procedure
    is_general: bool  # for every rank and dtype; most rules are for matrices of floats or signed ints


class Entry(NamedTuple):
    """One way into a rule, with what makes most nodes quick to refuse."""

    rule: Rule
    root: Operator | type[Operator]
    needs: frozenset[Operator]  # operators that must be among the root's inputs'
    needs_any: frozenset[Operator] | None
    propose: Proposer


RULES: list[Rule] = []
ENTRIES: list[Entry] = []


def rule(policy: Policy, *, example: str) -> Callable[[Callable[..., Rewrite | Iterable[Rewrite]]], Rule]:
    """Define a rule by a function from unknowns, typed by its annotations, to one or more equations."""

    def define(function: Callable[..., Rewrite | Iterable[Rewrite]]) -> Rule:
        kinds = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
        given = function(*[function.__globals__[kind](name) for name, kind in kinds.items()])
        equations = (given,) if isinstance(given, Rewrite) else tuple(given)
        defined = _register(function, example, policy, equations)
        for equation in equations:
            needs = frozenset(term.op for term in equation.pattern.operands if isinstance(term, Apply))
            ENTRIES.append(Entry(defined, equation.pattern.op, needs, None, equation.propose))
        return defined

    return define


def procedure(
    policy: Policy,
    root: Operator | type[Operator],
    *,
    over: Iterable[Operator] = (),
    example: str,
    general: bool = False,
) -> Callable[[Proposer], Rule]:
    """Define a rule by a function that proposes replacements for a `root` node with an input in `over`."""

    def define(propose: Proposer) -> Rule:
        defined = _register(propose, example, policy, (), general)
        ENTRIES.append(Entry(defined, root, frozenset(), frozenset(over) or None, propose))
        return defined

    return define


def _register(
    function: Callable[..., object],
    example: str,
    policy: Policy,
    equations: tuple[Rewrite, ...],
    general: bool = False,
) -> Rule:
    RULES.append(
        Rule(
            function.__name__,
            function.__doc__ or "",
            function.__module__,
            example,
            policy,
            equations,
            general,
        )
    )
    return RULES[-1]
