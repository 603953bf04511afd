"""The trace of a function that is differentiated, in which Python may see values, and so branch on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from matfuse.api import options
from matfuse.api.buffers import Buffers
from matfuse.api.computation import result_node, shared_executable
from matfuse.api.errors import TraceError, asking
from matfuse.api.exchange import to_python, to_value
from matfuse.api.places import activity, is_guarded
from matfuse.api.recorders import Lazy, Trace, recording
from matfuse.frontends.numpy.evaluation import Evaluator, Pin
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.maps import detached
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.frontends.numpy.operators import DETACHED
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ir.flat import FlatGraph
from matfuse.support.errors import Error
from matfuse.transforms.gradients import Activity

DIFFERENTIATING = "matfuse.api.differentiating"  # the module that calls the user's function
OPAQUE_HINT = "write it with operations that have a derivative, or apply it only to the data"
WRITING_HINT = "make the array inside the function, with np.zeros or .copy(); or wrap it in mf.matrix()"


class ValuedTrace(Trace):
    """Once Python has seen a value that depends on an array, the trace serves only the call that made it.

    shows_arrays   whether Python may see more than tests and counts. A first attempt does not let it, since
                   the calls that ask, such as `np.asarray`, can often be traced if they are redirected
    is_passing     whether an earlier trace served only one call. Its numbers may change, so they are inputs
    """

    maker, has_values = "gradient", True

    def __init__(self, data: list[Any], buffers: Buffers, shows_arrays: bool, is_passing: bool) -> None:
        super().__init__(data, buffers, widens=False)
        self._shows_arrays, self._is_passing = shows_arrays, is_passing
        self.has_shown = False
        self._activities: list[Activity] = []
        self._originals: dict[int, tuple[Tensor, Recorded, Any]] = {}
        self._refusal: Error | None = None
        self._leaves: dict[Recorded, Any] = {}
        self._evaluator = Evaluator(_run, self._value_of_leaf)

    def number(self, value: Any) -> Recorded:
        return (Lazy if self._is_passing else Trace).number(self, value)

    @contextmanager
    def watching(self, inputs: list[Recorded]) -> Iterator[None]:
        self._activities.append(Activity(inputs))
        try:
            yield
        finally:
            self._activities.pop()
            if self._refusal:
                raise self._refusal

    def refusing(self, error: Error) -> Error:
        self._refusal = self._refusal or (error if is_guarded(DIFFERENTIATING) else None)
        return error

    def rehearse(self, function: Callable[..., Any], *operands: Any) -> None:
        def value(tensor: Tensor) -> Any:
            found = self.value_of(detached(tensor).node, tensor.form)
            return found.item() if tensor.is_weak else found

        if is_guarded(DIFFERENTIATING):
            with recording():
                values = [value(each) if isinstance(each, Tensor) else each for each in operands]
            function(*values)

    def value_of(self, node: Recorded, form: Form, need: str = "", hint: str = "") -> Any:
        if not node.trace:
            return super().value_of(node, form)
        if self._is_active(node):
            need = asking(need, hint)[0]
            hint = WRITING_HINT if activity() == "writing an item" else OPAQUE_HINT
            raise TraceError(f"cannot differentiate through {need}, which matfuse cannot see into", hint=hint)
        if pin := Pin.of(node, self.data):
            self.pins.append(pin)
            return form.dtype.type(pin.value)
        self._show(is_a_test=node.op is DETACHED or (not form.shape and form.dtype.kind in "biu"))
        (value,) = self._evaluator.values([result_node(node, form)], _is_held)
        shown = to_python(value, form, [value])
        if form.shape and not form.sparse:
            shown.flags.writeable = False  # a write to this copy would be lost
        return shown

    def note_original(self, tensor: Tensor, original: Any) -> None:
        self._originals[id(tensor)] = tensor, tensor.node, original

    def original_of(self, tensor: Tensor, attribute: str) -> Any:
        _, node, original = self._originals.get(id(tensor), (None, None, None))
        if node is not tensor.node or not hasattr(original, attribute) or self._is_active(node):
            return None
        self._show(is_a_test=False)
        return original

    def type_of_original(self, tensor: Tensor) -> type | None:
        """Python's numbers and NumPy's may share a trace."""
        return (
            type(self._originals[id(tensor)][2]) if tensor.shape and id(tensor) in self._originals else None
        )

    def _is_active(self, node: Recorded) -> bool:
        return any(node in each for each in self._activities)

    def _show(self, is_a_test: bool) -> None:
        if not (is_a_test or self._shows_arrays):
            raise TraceError("Python asks for the cells of a traced array")
        self.has_shown = True

    def _value_of_leaf(self, leaf: Recorded) -> Any:
        if not leaf.trace:
            self.buffers.settle(leaf)
            return to_value(leaf.data, leaf.facts)
        if leaf not in self._leaves:
            self._leaves[leaf] = to_value(self.data[leaf.data], leaf.facts)
        return self._leaves[leaf]


def _is_held(node: Recorded) -> bool:
    holder = node.holder() if node.holder else None
    return holder is not None and holder.node is node


def _run(graph: FlatGraph, variables: dict[str, Any]) -> None:
    executable = shared_executable(graph, options.chosen())
    executable.run(executable.guarded, variables, is_tiny=False)
