"""What every node can do: be computed, printed and written."""

from __future__ import annotations

import os
import reprlib
from typing import Any, NoReturn

from matfuse.ops.library.files import WRITE
from matfuse.systemds.script_building import DAGNode, DMLScript
from matfuse.systemds.script_building.dag import ITSELF
from matfuse.systemds.script_building.strings import Text, with_text_kept


class OperationNode(DAGNode):
    """A step that has not run yet. This class itself is for those without a value, such as `print`."""

    def compute(self, verbose: bool = False, lineage: bool = False) -> Any:
        """Run all that this node needs, afresh at each call. `verbose` shows the script and its output."""
        if lineage:
            self.get_lineage_trace()
        script = self.script
        if verbose:
            inputs = "".join(f"# {name} = {_brief(value)}\n" for name, value in script.inputs.items())
            print(f"SCRIPT:\n{inputs}{script.dml_script}")
        results = script.execute()
        if verbose:
            for line in self.sds_context.get_stdout() + self.sds_context.get_stderr():
                print(line)
        return next(iter(results.values()), None)

    @property
    def script(self) -> DMLScript:
        script = DMLScript(self.sds_context)
        script.build_code(self)
        return script

    @property
    def script_str(self) -> str:
        """The DML that `compute` runs."""
        return self.script.dml_script

    def get_lineage_trace(self) -> NoReturn:
        raise NotImplementedError(
            "matfuse keeps no lineage traces; `script_str` shows how a value is computed"
        )

    def write(
        self, destination: str | os.PathLike[str], format: str = "binary", **kwargs: Any
    ) -> OperationNode:
        """A node that writes this value to a file once it is computed."""
        operands = [self, Text(os.fspath(destination))]
        options = with_text_kept(WRITE, {"format": format, **kwargs})
        return OperationNode(self.sds_context, "write", operands, options)

    def print(self, **kwargs: Any) -> OperationNode:
        """A node that prints this value once it is computed."""
        return OperationNode(self.sds_context, "print", [self], kwargs)

    def __str__(self) -> str:
        return f"{type(self).__name__.removesuffix('Node')}Node"

    def __repr__(self) -> str:
        made_by = "" if self.operation == ITSELF else f" of `{self.operation}`"
        return f"<{self}{made_by}: compute() runs it>"


def _brief(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return f"{type(value).__name__} of shape {shape}" if shape else reprlib.repr(value)
