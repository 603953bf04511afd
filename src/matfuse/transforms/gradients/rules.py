"""How the rule for an operator is stated and found. It has one of two forms.

A *pullback* gets a node and its adjoint: the gradient of the final result by that node. It gives what each
input's adjoint gains. An *equivalent* says the node in other operators, and that is differentiated instead.
Both record ordinary nodes, so a gradient can be differentiated again.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from matfuse.frontends.numpy.nodes import Recorded
from matfuse.ir import Operator
from matfuse.ops.core.call import Call, ScalarCall
from matfuse.support.errors import KindError
from matfuse.transforms.gradients.terms import Term

F = TypeVar("F", bound=Callable[..., Any])


class Piece(NamedTuple):
    """A gain for some cells only. It is added in place, so that a loop over `n` slices costs no `n * n`."""

    cells: Term
    added: Callable[[Term | None, Term], Term]  # to the adjoint so far, if there is any
    is_sparse: bool = False


class Refusal(Enum):
    """In place of a gain: the operator has no rule by this input."""

    REFUSED = None


REFUSED = Refusal.REFUSED
Gain = Term | Piece | Refusal | None  # None is zero, as are those that a rule leaves off the end

# An operator with several results has an adjoint, or None, for each; and an equivalent for the leading ones.
Pullback = Callable[[Recorded, Any], Sequence[Gain]]
Equivalent = Callable[[Recorded], Sequence[Recorded] | None]

PULLBACKS: dict[object, Pullback] = {}
EQUIVALENTS: dict[object, Equivalent] = {}


def pullback(*keys: object) -> Callable[[F], F]:
    """A key is an operator, a class of them, or the function of a `Call`."""
    return lambda rule: PULLBACKS.update(dict.fromkeys(keys, rule)) or rule


def equivalent(*keys: object) -> Callable[[F], F]:
    """It may give None, and then the pullback applies."""
    return lambda rule: EQUIVALENTS.update(dict.fromkeys(keys, rule)) or rule


def rules_for(op: Operator) -> tuple[Equivalent | None, Pullback | None]:
    keys = [op.function] if isinstance(op, Call | ScalarCall) else [op, *type(op).__mro__]
    if not any(key in PULLBACKS or key in EQUIVALENTS for key in keys):
        importlib.import_module("matfuse.transforms.gradients.library").load()
    return next(filter(None, map(EQUIVALENTS.get, keys)), None), next(
        filter(None, map(PULLBACKS.get, keys)), None
    )


def no_rule(what: str) -> KindError:
    return KindError(
        f"cannot differentiate {what}",
        hint="write it with other operations, or apply it only to values that the gradient is not taken by",
    )
