"""A script under construction, with the Python values that it reads."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from matfuse.api.places import here
from matfuse.support.errors import Error, Span
from matfuse.systemds.script_building.dag import DAGNode, Import, operands_first
from matfuse.systemds.script_building.strings import Text, constant_in, quoted
from matfuse.systemds.search import SCRIPT_NAME
from matfuse.systemds.session import Session


class ScriptError(Error, RuntimeError):
    """A script failed. SystemDS's users catch a RuntimeError."""


class DMLScript:
    """DML from `add_code` and `build_code`, which `execute` runs.

    Numbers are inputs, like arrays. So every double arrives exactly, and a loop that changes only a rate or
    a slice gives the same script each time, which is compiled once.
    """

    def __init__(self, context: Session) -> None:
        self.sds_context = context
        self.dml_script = ""
        self.inputs: dict[str, Any] = {}
        self.out_var_name: list[str] = []
        self._fresh_names = (f"V{number}" for number in itertools.count())
        self._names: dict[int, str] = {}  # of nodes and arrays, by their `id`
        self._roots: list[DAGNode] = []  # which keep those alive
        self._namespaces: dict[Import, str] = {}
        self._spans: dict[int, Span] = {}  # by line, the Python expression that made it

    def add_code(self, code: str) -> None:
        """Append a line of DML."""
        self.dml_script += f"{code}\n"

    def build_code(self, dag_root: DAGNode) -> None:
        """Append the statements that compute a node, and make its value an output."""
        self._roots.append(dag_root)
        names = self._names
        lines: list[str] = []
        line_number = self.dml_script.count("\n") + 1
        for node in operands_first(dag_root, known=names):
            unnamed = [self._written(operand) for operand in node.unnamed_input_nodes]
            named = {key: self._written(operand) for key, operand in node.named_input_nodes.items()}
            names[id(node)] = next(self._fresh_names)
            if line := node.code_line(names[id(node)], unnamed, named):
                lines.append(line)
                self._spans[line_number] = node.span
                line_number += line.count("\n") + 1
        # Imports hold for the whole script. After the statements they leave the lines' numbers alone.
        imports = [f"source({file.path}) as {name}" for file, name in self._namespaces.items()]
        self.add_code("\n".join(lines + [line for line in imports if f"{line}\n" not in self.dml_script]))
        self.out_var_name += [names[id(dag_root)]] * dag_root.result_count

    def clear(self, dag_root: DAGNode) -> None:
        """Let a later `build_code` compute these nodes again. Otherwise it reuses their variables."""
        for node in operands_first(dag_root):
            self._names.pop(id(node), None)

    def execute(self) -> dict[str, Any]:
        """Run the script, and return the variables of `out_var_name`."""
        try:
            return self.sds_context.run_script(self.dml_script, self.inputs, self.out_var_name)
        except Error as error:
            failure = ScriptError(error.message, label=error.label, hint=error.hint)
            failure.span = self._in_python(error.span) if error.span else here()
            failure.calls = [call._replace(span=self._in_python(call.span)) for call in error.calls]
            raise failure from None

    def _written(self, operand: Any) -> str:
        """An operand as DML."""
        if id(operand) in self._names:
            return self._names[id(operand)]
        if isinstance(operand, Import):
            return self._namespace(operand)
        if isinstance(operand, bool | np.bool_):
            return "TRUE" if operand else "FALSE"
        if isinstance(operand, str):
            if not isinstance(operand, Text) and constant_in(operand):
                return f"({operand})"
            if "\\" not in operand:
                return quoted(operand)
        name = next(self._fresh_names)
        is_vast = isinstance(operand, int) and not -(2**63) <= operand < 2**63
        self.inputs[name] = float(operand) if is_vast else operand
        if not np.isscalar(operand):
            self._names[id(operand)] = name
        return name

    def _namespace(self, file: Import) -> str:
        if file not in self._namespaces:
            is_taken = file.name in self._namespaces.values()
            self._namespaces[file] = f"{file.name}_{next(self._fresh_names)}" if is_taken else file.name
        return self._namespaces[file]

    def _in_python(self, span: Span) -> Span:
        return self._spans.get(span.line, span) if span.source.name == SCRIPT_NAME else span
