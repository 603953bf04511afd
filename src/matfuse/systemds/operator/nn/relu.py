from __future__ import annotations

from typing import Any

from matfuse.systemds.operator.nn.layer import Layer, layer_functions
from matfuse.systemds.operator.nodes.values import Matrix
from matfuse.systemds.session import Session

FILE = "relu.dml"


class ReLU(Layer):
    """`max(X, 0)`."""

    def __init__(self, sds_context: Session) -> None:
        super().__init__(sds_context, FILE)
        self._X: Matrix | None = None  # the latest input

    @staticmethod
    def forward(X: Matrix) -> Any:
        return layer_functions(X.sds_context, FILE).forward(X)

    @staticmethod
    def backward(dout: Matrix, X: Matrix) -> Any:
        """The gradient by `X`."""
        return layer_functions(X.sds_context, FILE).backward(dout, X)

    def _instance_forward(self, X: Matrix) -> Any:
        self._X = X
        return ReLU.forward(X)

    def _instance_backward(self, dout: Matrix, X: Matrix) -> Any:
        return ReLU.backward(dout, X)
