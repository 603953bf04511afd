from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from matfuse.systemds.operator.nodes.list_access import ListAccess
from matfuse.systemds.operator.nodes.values import Value
from matfuse.systemds.script_building.strings import unquoted
from matfuse.systemds.session import Session


class List(Value):
    """A DML list. `compute` gives a Python list, or a dict if its elements have names.

    As in SystemDS, a list that was made in Python counts from 0 and hands back its elements. One that a
    function or a file gives counts from 1, and its elements need `as_matrix`, `as_frame` or `as_scalar`.
    """

    def __init__(
        self,
        sds_context: Session,
        func: str = "list",
        unnamed_input_nodes: Iterable[Any] | None = None,
        named_input_nodes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(sds_context, func, unnamed_input_nodes, named_input_nodes)
        if func == "list" and self.unnamed_input_nodes and self.named_input_nodes:
            raise ValueError("either all the elements of a list have names, or none")

    def __getitem__(self, key: Any) -> Any:
        key = unquoted(key) if isinstance(key, str) else key
        if self.operation == "list" and isinstance(key, str):
            return self.named_input_nodes[key]
        if self.operation == "list" and not isinstance(key, Value):
            return [*self][key]
        return ListAccess(self.sds_context, self, key)

    def __iter__(self) -> Iterator[Any]:
        if self.operation != "list":
            raise TypeError("the length of this list is not known before compute()")
        return iter(self.unnamed_input_nodes or self.named_input_nodes.values())
