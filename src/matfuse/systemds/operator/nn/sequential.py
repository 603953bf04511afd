from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from matfuse.systemds.operator.nn.layer import Layer
from matfuse.systemds.operator.nodes.multi_return import MultiReturn


class Sequential(Layer):
    """Layers that each take the first result of the one before. They are given one by one, or as a list."""

    def __init__(self, *args: Layer | Iterable[Layer]) -> None:
        super().__init__()
        self.layers = [layer for arg in args for layer in (arg if isinstance(arg, list | tuple) else [arg])]
        self._steps: list[tuple[Any, Any]] = []  # each layer of the latest `forward`, with its input

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, idx: int) -> Any:
        return self.layers[idx]

    def __setitem__(self, idx: int, value: Layer) -> None:
        self.layers[idx] = value

    def __delitem__(self, idx: int) -> None:
        del self.layers[idx]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def push(self, layer: Layer) -> None:
        self.layers.append(layer)

    def pop(self) -> Any:
        return self.layers.pop()

    def _instance_forward(self, X: Any) -> Any:
        self._steps = []
        for layer in self:
            self._steps.append((layer, X))
            X = _first(layer.forward(X))
        return X

    def _instance_backward(self, dout: Any, X: Any) -> Any:
        """The gradient by `X`. Each layer needs its own input, so `forward` runs unless it just saw `X`."""
        if [layer for layer, _ in self._steps] != self.layers or (self._steps and self._steps[0][1] is not X):
            self._instance_forward(X)
        for layer, own_input in reversed(self._steps):
            dout = _first(layer.backward(dout, own_input))
        return dout


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, MultiReturn) else result
