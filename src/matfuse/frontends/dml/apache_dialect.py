"""Quirks of SystemDS on which Apache's library depends. They apply to that library's scripts only."""

from __future__ import annotations

from matfuse.frontends.dml import syntax
from matfuse.ir import Builder, Node
from matfuse.ops.calls import call

HASH_BUCKETS = 16
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def as_systemds_reads(expression: syntax.Expression) -> syntax.Expression:
    if isinstance(expression, syntax.Apply) and expression.function == "list" and all(expression.keywords):
        return _in_hash_order(expression)
    return _without_negation(expression)


def _in_hash_order(call: syntax.Apply) -> syntax.Apply:
    """A named list has the order of a Java hash table, by which `hyperband` indexes one."""
    buckets = [_java_hash(keyword.name) % HASH_BUCKETS for keyword in call.keywords if keyword]
    order = sorted(range(len(buckets)), key=buckets.__getitem__)
    return call._replace(
        arguments=tuple(call.arguments[at] for at in order), keywords=tuple(call.keywords[at] for at in order)
    )


def _java_hash(name: str) -> int:
    code = 0
    for character in name:
        code = (31 * code + ord(character)) % 2**32
    return code ^ (code >> 16)


def _without_negation(expression: syntax.Expression) -> syntax.Expression:
    """`!(a < b)` and `(a < b) == 0` are `a >= b`. `imputeByMode` drops missing values so."""
    match expression:
        case syntax.Apply("!", (syntax.Chain() as test,)) | syntax.Chain(
            syntax.Chain() as test, (syntax.Link("==", syntax.Literal(0)),)
        ) if test.links[-1].operator in OPPOSITES:
            *before, last = test.links
            return test._replace(links=(*before, last._replace(operator=OPPOSITES[last.operator])))
    return expression


def without_nan(build: Builder, rounded: Node) -> Node:
    """`round(NaN)` is 0. Otherwise `glm` never ends once a step changes nothing."""
    return call(build, "ifelse", call(build, "is.nan", rounded), build.literal(0.0), rounded)


def with_uneven_channels(build: Builder, normalised: Node) -> Node:
    """Batch normalisation only warns if its parameters do not fit the images, as in `mbconv`."""
    from matfuse.ops.library.nn.uneven_channels import FORGIVING

    return build.add(FORGIVING[normalised.op.name], *normalised.inputs)
