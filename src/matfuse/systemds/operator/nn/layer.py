from __future__ import annotations

from typing import Any

from matfuse.systemds.operator.nodes.source import Source
from matfuse.systemds.session import Session


class Layer:
    """On a class, `forward` and `backward` take every operand. On an instance they use its own weights.

    A subclass defines the first as static methods, and the second as `_instance_forward` and
    `_instance_backward`. If it names a file of `nn/layers`, `_source` has that file's functions.
    """

    _source: Any = None

    def __init__(self, sds_context: Session | None = None, dml_script: str | None = None) -> None:
        if sds_context is not None and dml_script is not None:
            self._create_source(sds_context, dml_script)
        vars(self).update(forward=self._instance_forward, backward=self._instance_backward)

    @classmethod
    def _create_source(cls, sds_context: Session, dml_script: str) -> None:
        cls._source = layer_functions(sds_context, dml_script)

    @staticmethod
    def forward(*args: Any) -> Any:
        raise NotImplementedError("this layer has no static `forward`")

    @staticmethod
    def backward(*args: Any) -> Any:
        raise NotImplementedError("this layer has no static `backward`")

    def _instance_forward(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `_instance_forward`")

    def _instance_backward(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `_instance_backward`")


def layer_functions(context: Session, file: str) -> Source:
    """Those of a file of `nn/layers`, which each context reads once."""
    if file not in context.layers:
        context.layers[file] = Source(context, f"nn/layers/{file}", file.removesuffix(".dml"))
    functions: Source = context.layers[file]
    return functions
