"""A function written in DML, as a Python function that makes nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse.api.scripts import REQUIRED, Computed, python_name, python_signature
from matfuse.frontends.dml import syntax
from matfuse.systemds.operator.nodes.list import List
from matfuse.systemds.operator.nodes.multi_return import MultiReturn
from matfuse.systemds.operator.nodes.values import Frame, Matrix, Scalar, Value
from matfuse.systemds.operator.operation_node import OperationNode
from matfuse.systemds.script_building import DAGNode
from matfuse.systemds.script_building.dag import Import
from matfuse.systemds.script_building.strings import unquoted
from matfuse.systemds.session import Session

KINDS: dict[str, type[Value]] = {"matrix": Matrix, "unknown": Matrix, "frame": Frame, "list": List}


class DmlFunction:
    """`parameters` are in the order in which Python takes them. A library's function has no `file`."""

    def __init__(
        self,
        name: str,
        definition: syntax.Function,
        parameters: Sequence[syntax.Declaration],
        file: Import | None = None,
        context: Session | None = None,
    ) -> None:
        self._file, self._context = file, context
        self._parameters = {python_name(parameter.name): parameter for parameter in parameters}
        self._kinds = [KINDS.get(result.type_name, Scalar) for result in definition.results]
        self.__name__ = self.__qualname__ = name
        self.__signature__ = python_signature({p.name: _default(p) for p in parameters})
        results = ", ".join(result.name for result in definition.results) or "nothing"
        self.__doc__ = f"The DML function at {definition.span}. It returns {results}."

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        nodes = (x for x in (*arguments, *named.values()) if isinstance(x, DAGNode))
        context = self._context or next((node.sds_context for node in nodes), None)
        operands = self._bound(arguments, named)
        if context is None:
            raise TypeError(f"`{self.__name__}` needs a node among its arguments, such as sds.from_numpy(X)")
        code = f"{self.__name__}({', '.join(name + '={}' for name in operands)})"
        inputs = list(operands.values())
        if self._file:
            code, inputs = "{}::" + code, [self._file, *inputs]
        if len(self._kinds) > 1:
            return MultiReturn(context, code, [kind(context, "") for kind in self._kinds], inputs)
        return (self._kinds[0] if self._kinds else OperationNode)(context, code, inputs)

    def __repr__(self) -> str:
        return f"<DML function {self.__name__}{self.__signature__}>"

    def _bound(self, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """The arguments under DML's names. None stands for one that is left out."""
        try:
            bound = self.__signature__.bind(*arguments, **{python_name(k): v for k, v in named.items()})
        except TypeError as mismatch:
            raise TypeError(f"{mismatch}; it is {self.__name__}{self.__signature__}") from None
        given = [(self._parameters[name], value) for name, value in bound.arguments.items()]
        return {
            parameter.name: unquoted(value)
            if parameter.type_name == "string" and type(value) is str
            else value
            for parameter, value in given
            if value is not None
        }


def _default(parameter: syntax.Declaration) -> Any:
    if parameter.default is None:
        return REQUIRED
    return parameter.default.value if isinstance(parameter.default, syntax.Literal) else Computed()
