from __future__ import annotations

from typing import Any

from matfuse.systemds.operator.nn.layer import Layer, layer_functions
from matfuse.systemds.operator.nodes.values import Matrix
from matfuse.systemds.session import Session

FILE = "affine.dml"


class Affine(Layer):
    """`X @ weight + bias`, from `d` features to `m`. Without a `seed`, each `compute` draws new weights."""

    def __init__(self, sds_context: Session, d: int, m: int, seed: int = -1) -> None:
        super().__init__(sds_context, FILE)
        self.weight, self.bias = layer_functions(sds_context, FILE).init(d, m, seed)
        self._X: Matrix | None = None  # the latest input, or after `backward` the gradient by it

    @staticmethod
    def forward(X: Matrix, W: Matrix, b: Matrix) -> Any:
        return layer_functions(X.sds_context, FILE).forward(X, W, b)

    @staticmethod
    def backward(dout: Matrix, X: Matrix, W: Matrix, b: Matrix) -> Any:
        """The gradients by `X`, `W` and `b`."""
        return layer_functions(X.sds_context, FILE).backward(dout, X, W, b)

    def _instance_forward(self, X: Matrix) -> Any:
        self._X = X
        return Affine.forward(X, self.weight, self.bias)

    def _instance_backward(self, dout: Matrix, X: Matrix) -> Any:
        gradients = Affine.backward(dout, X, self.weight, self.bias)
        self._X = gradients[0]
        return gradients
