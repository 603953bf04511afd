"""Every rule fires on its example and keeps the answer, and every equation holds on shapes of every kind."""

import itertools
import random

import numpy as np
import pytest
from optimising import assert_same_value, same_at_both_levels
from traced_examples import is_in_numpy, same_as_numpy

from matfuse.ir.graph import reachable
from matfuse.ops.core.arithmetic import GREATER
from matfuse.ops.signature import facts_of
from matfuse.transforms import Loop, rules  # noqa: F401  (importing them registers them)
from matfuse.transforms.patterns import Apply, Unknown
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.rule import RULES, entries_for
from matfuse.values import as_sparse

N = 240
RANDOM = np.random.default_rng(1)
INPUTS = {
    **{name: RANDOM.uniform(-1, 1, (N, N)) for name in "ABC"},
    **{name: RANDOM.uniform(0.5, 1, (N, 1)) for name in "xy"},
    **{name: RANDOM.uniform(-1, 1, (N, 3)) for name in "UV"},
    "S": as_sparse(RANDOM.uniform(1, 2, (N, N)) * (RANDOM.random((N, N)) < 0.01)),
}
EQUATIONS = [
    pytest.param(equation, id=f"{rule.name}-{number}")
    for rule in RULES
    for number, equation in enumerate(rule.equations)
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_example_fires_the_rule_and_keeps_the_answer(rule):
    compare = same_as_numpy if is_in_numpy(rule.example) else same_at_both_levels
    assert rule.name in compare(rule.example, INPUTS).rules


def unknowns_of(term):
    if isinstance(term, Apply):
        return list(dict.fromkeys(itertools.chain.from_iterable(map(unknowns_of, term.operands))))
    return [term] if isinstance(term, Unknown) else []


def written_out(term, rewriter, bound):
    if isinstance(term, Apply):
        return rewriter.add(term.op, *[written_out(operand, rewriter, bound) for operand in term.operands])
    return term.build(rewriter, bound)


def evaluate(node, values):
    found = {}
    for part in reachable([node]):
        if part.is_leaf:
            found[part] = values[part.name] if part.is_variable else part.value
        else:
            found[part] = part.op.reference(*[found[source] for source in part.inputs])
    return found[node]


def pool():
    sizes, values = (1, 2, 40), {"half": 0.5}
    for rows, cols, copy in itertools.product(sizes, sizes, "ab"):
        values[f"{copy}{rows}x{cols}"] = RANDOM.uniform(0.5, 1.5, (rows, cols))
    for copy in "ab":
        values[f"sparse {copy}"] = as_sparse(RANDOM.uniform(1, 2, (40, 40)) * (RANDOM.random((40, 40)) < 0.1))
        values[f"sparse {copy}"] = as_sparse(values[f"sparse {copy}"].to_dense() + 4 * np.eye(40))
    return values


POOL = pool()


@pytest.mark.parametrize("equation", EQUATIONS)
def test_equation_holds_wherever_it_applies(equation):
    """With the operands of one pool in every position, so that a missing guard meets its counterexample."""
    rewriter, chooser, checked = Rewriter(entries_for, Loop(frozenset(POOL), 100)), random.Random(1), 0
    nodes = [rewriter.variable(name, facts_of(value)._replace(value=None)) for name, value in POOL.items()]
    nodes += [*map(rewriter.literal, (1, 2, 40)), rewriter.add(GREATER, nodes[-3], rewriter.literal(1))]
    unknowns = unknowns_of(equation.pattern)
    choices = [[node for node in nodes if unknown.admits(node)] for unknown in unknowns]
    for _ in range(3000):
        bound = {unknown: chooser.choice(admitted) for unknown, admitted in zip(unknowns, choices)}
        old = written_out(equation.pattern, rewriter, bound)
        if any(node.facts.is_opaque for node in reachable([old])):  # the shapes do not fit
            continue
        if all(guard.build(rewriter, bound) for guard in equation.when):
            new = equation.becomes.build(rewriter, bound)
            if rewriter.can_replace(old, new):
                assert_same_value(evaluate(new, POOL), evaluate(old, POOL), tolerance=1e-7)
                if (checked := checked + 1) == 12:
                    break
    assert checked
