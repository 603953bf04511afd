"""How a rewrite is defined: as equations with guards, or as a procedure where no equation will do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from matfuse.ir import Node, Operator
from matfuse.transforms.patterns import Apply, Computed, Term
from matfuse.transforms.rewriter import Candidate, Entry, Policy, Proposer, Rewriter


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


RULES: list[Rule] = []
ENTRIES: list[Entry] = []


def rule(policy: Policy, *, example: str) -> Callable[[Callable[..., Rewrite | Iterable[Rewrite]]], Rule]:
    """Define a rule by a function from unknowns, typed by its annotations, to one or more equations."""

    def define(function: Callable[..., Rewrite | Iterable[Rewrite]]) -> Rule:
        unknowns = [kind(name) for name, kind in function.__annotations__.items() if name != "return"]
        given = function(*unknowns)
        equations = (given,) if isinstance(given, Rewrite) else tuple(given)
        defined = _register(function, example, policy, equations)
        for equation in equations:
            needs = frozenset(term.op for term in equation.pattern.operands if isinstance(term, Apply))
            ENTRIES.append(
                Entry(defined.name, policy, equation.pattern.op, equation.propose, needs, is_equation=True)
            )
        return defined

    return define


def procedure(
    policy: Policy,
    root: Operator | type[Operator] | tuple[Operator, ...],
    *,
    over: Iterable[Operator] = (),
    example: str,
    general: bool = False,
) -> Callable[[Proposer], Rule]:
    """Define a rule by a function that proposes replacements for a `root` node with an input in `over`."""

    def define(propose: Proposer) -> Rule:
        defined = _register(propose, example, policy, ())
        ENTRIES.extend(
            Entry(defined.name, policy, each, propose, needs_any=frozenset(over) or None, is_general=general)
            for each in (root if isinstance(root, tuple) else [root])
        )
        return defined

    return define


def _register(
    function: Callable[..., object], example: str, policy: Policy, equations: tuple[Rewrite, ...]
) -> Rule:
    RULES.append(
        Rule(
            function.__name__,
            function.__doc__ or "",
            function.__module__,
            example,
            policy,
            equations,
        )
    )
    return RULES[-1]


@cache
def entries_for(op: Operator, with_trials: bool) -> tuple[Entry, ...]:
    """The rules rooted at an operator, the unconditional ones first."""
    rooted = [e for e in ENTRIES if e.root is op or (isinstance(e.root, type) and isinstance(op, e.root))]
    certain = [entry for entry in rooted if entry.policy is Policy.ALWAYS]
    return (*certain, *[entry for entry in rooted if with_trials and entry.policy is not Policy.ALWAYS])
