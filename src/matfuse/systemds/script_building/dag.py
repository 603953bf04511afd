"""The graph that operators build, and that `compute` runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from matfuse.api.places import here
from matfuse.support.errors import KindError
from matfuse.systemds.session import Session

ITSELF = "{}"  # the operation of a node that only holds a value
BINARY_OPERATORS = frozenset("+ - * / ^ %% %/% %*% < <= > >= == != & |".split())  # noqa: SIM905


class Import(NamedTuple):
    """An operand that stands for the namespace of a DML file."""

    path: str  # as a DML literal
    name: str


class DAGNode:
    """One statement of DML. It never changes, so graphs and threads can share it.

    `operation` is a function's name, a binary operator, or DML with `{}` in place of each unnamed operand.
    An operand is a node or a Python value. A named one that is None is left out.
    """

    result_count = 0

    def __init__(
        self,
        sds_context: Session,
        operation: str,
        unnamed_input_nodes: Iterable[Any] | None = None,
        named_input_nodes: Mapping[str, Any] | None = None,
    ) -> None:
        self.sds_context, self.operation = sds_context, operation
        self.unnamed_input_nodes = list(unnamed_input_nodes or ())
        self.named_input_nodes = {k: v for k, v in (named_input_nodes or {}).items() if v is not None}
        self.span = here()
        if any(operand is None for operand in self.unnamed_input_nodes):
            raise KindError("an operand cannot be None", span=self.span)

    def code_line(
        self, var_name: str, unnamed_input_vars: Sequence[str], named_input_vars: Mapping[str, str]
    ) -> str:
        """The statement, given its operands as DML. Several results are called `V_0`, `V_1` and so on."""
        if "{}" in self.operation:
            value = self.operation.format(*unnamed_input_vars)
        elif self.operation in BINARY_OPERATORS:
            value = f" {self.operation} ".join(unnamed_input_vars)
        else:
            named = (f"{name}={operand}" for name, operand in named_input_vars.items())
            value = f"{self.operation}({', '.join([*unnamed_input_vars, *named])})"
        if self.result_count > 1:
            return f"[{', '.join(f'{var_name}_{at}' for at in range(self.result_count))}] = {value};"
        return f"{var_name} = {value};" if self.result_count else f"{value};"


def operands_first(root: DAGNode, known: Iterable[int] = ()) -> Iterator[DAGNode]:
    """Each node whose `id` is not `known`, once. A loop in Python builds graphs too deep for recursion."""
    seen, pending = set(known), [(root, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            operands = [*node.unnamed_input_nodes, *node.named_input_nodes.values()]
            pending += [(node, True), *[(x, False) for x in reversed(operands) if isinstance(x, DAGNode)]]
