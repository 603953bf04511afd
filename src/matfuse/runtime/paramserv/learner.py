"""The script's three functions, and what a worker does with two of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from matfuse.ir import Function, Kind
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.signature import describe, facts_of
from matfuse.runtime.functions import DEPTH, Functions
from matfuse.support.errors import Error, KindError, ShapeError, Span
from matfuse.values import Matrix, Value
from matfuse.values.lists import DmlList

Batch = tuple[Matrix, Matrix]  # features and labels

# What each function is given, by name. It need not take `hyperparams`.
ARGUMENTS = {
    "upd": ("model", "hyperparams", "features", "labels"),
    "agg": ("model", "hyperparams", "gradients"),
    "val": ("model", "hyperparams", "val_features", "val_labels"),
}


class Recipe(NamedTuple):
    """All that a worker is told, but for its data."""

    keys: dict[str, str]  # of the program's functions, by role: "upd", "agg" and perhaps "val"
    hyperparams: DmlList
    averages: bool  # a worker answers with its own model, in place of its gradients
    applies_last: bool  # it applies even the last gradients of a step to its own model
    span: Span
    depth: int  # of the calls


class Learner:
    def __init__(self, functions: Functions, recipe: Recipe) -> None:
        self.functions, self.recipe = functions, recipe

    def step(self, model: DmlList, batches: Iterable[Batch]) -> DmlList:
        """A worker's answer. Each batch's gradients are taken after applying those of the earlier ones."""
        latest = total = None
        for features, labels in batches:
            if latest is not None:
                model = self.updated(model, latest)
            latest = self._list_from("upd", model=model, features=features, labels=labels)
            if not self.recipe.averages:
                total = latest if total is None else summed([total, latest])
        assert latest is not None, "a step has rows"
        if self.recipe.applies_last:
            model = self.updated(model, latest)
        return model if total is None else total

    def updated(self, model: DmlList, gradients: DmlList) -> DmlList:
        return self._list_from("agg", model=model, gradients=gradients)

    def validate(self, model: DmlList, features: Value, labels: Value) -> None:
        """Only its effects count, such as what it prints."""
        self._call("val", model=model, val_features=features, val_labels=labels)

    def _list_from(self, role: str, **offered: Value) -> DmlList:
        (result,) = self._call(role, **offered)
        if not isinstance(result, DmlList):
            raise KindError(f"`{role}` of `paramserv` must give a list, not {describe(facts_of(result))}")
        return result

    def _call(self, role: str, **offered: Value) -> list[Value]:
        callee = self.functions[self.recipe.keys[role]]
        function = callee.function
        offered["hyperparams"] = self.recipe.hyperparams
        arguments = {each.name: offered[each.name] for each in function.parameters if each.name in offered}
        arguments[DEPTH] = self.recipe.depth
        try:
            return callee.call(arguments, len(function.results))
        except Error as error:
            raise error.called_from(function.name, self.recipe.span if error.span else None) from None


def check_signature(role: str, function: Function) -> None:
    offered, subject = ARGUMENTS[role], f"`{function.name}`, the `{role}` of `paramserv`,"
    hint = f"it is given {', '.join([f'`{name}`' for name in offered])}, by those names"
    declared = {parameter.name: parameter for parameter in function.parameters}
    for name in offered:
        if name not in declared and name != "hyperparams":
            raise KindError(f"{subject} has no parameter `{name}`", hint=hint)
    for name, parameter in declared.items():
        if name not in offered and parameter.default is None:
            raise KindError(f"{subject} gets nothing for its parameter `{name}`", hint=hint)
    kinds = [result.declared.kind for result in function.results]
    if role == "val" and len(kinds) != 2:
        raise KindError(f"{subject} must return a loss and an accuracy")
    if role != "val" and kinds not in ([Kind.LIST], [Kind.UNKNOWN]):
        raise KindError(f"{subject} must return one list: the {'gradients' if role == 'upd' else 'model'}")


def summed(lists: Sequence[DmlList]) -> DmlList:
    """Element by element, from left to right. The first gives the names."""
    with np.errstate(all="ignore"):
        return reduce(_added, lists)


def averaged(models: Sequence[DmlList]) -> DmlList:
    return summed([_scaled(model, 1 / len(models)) for model in models])


def _added(left: Value, right: Value) -> Any:
    if isinstance(left, DmlList) and isinstance(right, DmlList):
        if len(left) != len(right):
            raise ShapeError(f"`paramserv` cannot add a list of {len(left)} to a list of {len(right)}")
        return DmlList(map(_added, left, right), left.names)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and left.shape == right.shape:
        return left + right
    a, b = facts_of(_numeric(left)), facts_of(_numeric(right))
    if a.shape != b.shape:
        sizes = [f"a {facts.size_text} matrix" if facts.is_tensor else "a number" for facts in (a, b)]
        hint = "each gradient must have the same size for every batch"
        raise ShapeError(f"`paramserv` cannot add {sizes[0]} to {sizes[1]}", hint=hint)
    return ADD.reference(left, right)


def _scaled(value: Value, factor: float) -> Any:
    if isinstance(value, DmlList):
        return DmlList([_scaled(item, factor) for item in value], value.names)
    return MULTIPLY.reference(_numeric(value), factor)


def _numeric(value: Value) -> Value:
    if not (isinstance(value, int | float) or facts_of(value).is_tensor):
        raise KindError(f"`paramserv` adds up matrices and numbers, not {describe(facts_of(value))}")
    return value
