"""The policies under which NumPy code is recorded: those of lazy arrays, and those of a trace."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from matfuse.api.buffers import Buffers
from matfuse.api.computation import Computation, result_node
from matfuse.api.errors import TraceError, UnsupportedError, still_tracing
from matfuse.api.exchange import Intake, Owned, borrow, is_labelled, own_dtype, to_python, wide_dtype
from matfuse.api.lookalikes import Tables
from matfuse.api.places import here
from matfuse.frontends.numpy.evaluation import Pin, is_cheap_to_store
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded, in_order, literal, place, variable
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ops.signature import facts_of
from matfuse.support.errors import Error
from matfuse.values import Value

# Outside `jit`, other numbers are inputs, so that new ones reuse the plan. The algebra needs to see these.
STRUCTURAL_NUMBERS = (0, 1, -1, 2)
LONGEST_PENDING_CHAIN = 64  # operators


class Lazy:
    """Every node has a value, which is computed when it is needed."""

    widens = copies_indices = True

    def number(self, value: Any) -> Recorded:
        return literal(value) if value in STRUCTURAL_NUMBERS else leaf_holding(value)

    def capture(self, array: Any) -> tuple[Recorded, Form]:
        intake, data = borrow(array, wide_dtype if self.widens else own_dtype)
        return intake.reader(self._leaf(array, intake, data)), intake.form

    def _leaf(self, array: Any, intake: Intake, data: Any) -> Recorded:
        return intake.variable(data) if intake.form.shape else self.number(data)

    def value_of(self, node: Recorded, form: Form, need: str = "", hint: str = "") -> Any:
        computation = Computation([result_node(node, form)])
        inputs = computation.inputs()
        return to_python(computation.run(inputs)[0], form, inputs)


LAZY = Lazy()


class Trace(Lazy):
    """One run of a function on stand-ins for its arguments. What depends on those has no value."""

    copies_indices = False
    maker = "`jit` function"
    has_values = False  # as the trace of a gradient has

    def __init__(self, data: list[Any], buffers: Buffers, widens: bool) -> None:
        self.data = data  # of the call that is being traced
        self.buffers, self.tables, self.widens = buffers, Tables(), widens
        self.arguments: list[Recorded] = []
        self.pins: list[Pin] = []

    def argument(self, name: str, intake: Intake) -> Tensor:
        position = len(self.arguments)
        leaf = intake.variable(self.data[position])
        is_taken = any(other.name == name for other in self.arguments)
        leaf.data, leaf.trace, leaf.name = position, self, f"{name}.{position}" if is_taken else name
        self.arguments.append(leaf)
        return Tensor(intake.reader(leaf), *intake.form)

    def number(self, value: Any) -> Recorded:
        return literal(value)

    def _leaf(self, array: Any, intake: Intake, data: Any) -> Recorded:
        leaf = super()._leaf(array, intake, data)
        if intake.form.shape:
            self.buffers.note_read(leaf)
            self.tables.captured += [array] * is_labelled(array)
        return leaf

    def value_of(self, node: Recorded, form: Form, need: str = "", hint: str = "") -> Any:
        """A scalar that follows from int arguments alone has one. The trace then serves only that value."""
        if not node.trace:
            return super().value_of(node, form)
        nodes = in_order([node])
        leaves = [leaf for leaf in nodes if leaf.is_variable]
        if form.shape or not all(
            x.trace and x.facts.is_scalar and x.facts.dtype.kind in "iu" for x in leaves
        ):
            raise still_tracing(need, hint)
        self.pins.append(Pin(nodes, self.data))
        return form.dtype.type(self.pins[-1].value)

    def watching(self, inputs: list[Recorded]) -> AbstractContextManager[None]:
        """Around a function that is differentiated by these nodes."""
        return nullcontext()

    def note_original(self, tensor: Tensor, original: Any) -> None:
        """What the caller passed for an argument."""

    def original_of(self, tensor: Tensor, attribute: str) -> Any:
        """That, if Python may see it for the sake of an attribute that only it has."""
        return None

    def type_of_original(self, tensor: Tensor) -> type | None:
        return None

    def refusing(self, error: Error) -> Error:
        """Told of each, since a handler in the user's code may hide it."""
        return error

    def rehearse(self, function: Callable[..., Any], *operands: Any) -> None:
        """Where a handler may be waiting for its error, call it on the values of the tensors now."""

    def require_active(self) -> None:
        if active_trace.get() is not self:
            how = " with `has_aux=True`" if self.has_values else ""
            raise TraceError(
                f"a traced array is used outside the call of the {self.maker} that made it",
                hint=f"return it from the function{how}, rather than storing it",
            )


active_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


class recording:
    """Around each entry to the front end. Its nodes and its errors get the user's line."""

    def __enter__(self) -> None:
        self._tokens = recorder.set(active_trace.get() or LAZY), place.set(here())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.at(place.get())
            if isinstance(error, TraceError | UnsupportedError) and (trace := active_trace.get()):
                trace.refusing(error)
        recorder.reset(self._tokens[0])
        place.reset(self._tokens[1])


def leaf_holding(value: Value) -> Recorded:
    """Of a value that nobody else holds."""
    facts = facts_of(value).decoded._replace(value=None, remote=False)
    return variable(value if facts.is_scalar else Owned(value), facts)


def shorten(tensor: Tensor) -> None:
    """Replace a long history with its outcome, in this tensor and the others in use that it came from.

    It waits for one that is cheap to store: a larger one may be a product that is best never formed.
    """
    node = tensor.node
    if node.depth <= LONGEST_PENDING_CHAIN * (1 if _is_cheap_to_store(tensor) else 4) or node.trace:
        return
    stored = [tensor]
    for source in in_order([node])[:-1]:
        holder = source.holder() if source.holder and source.inputs else None
        if holder is not None and holder.node is source and _is_cheap_to_store(holder):
            stored.append(holder)
    computation = Computation([holder.node for holder in stored])
    for holder, value in zip(stored, computation.run(computation.inputs())):
        holder.hold(leaf_holding(value))


def _is_cheap_to_store(tensor: Tensor) -> bool:
    return tensor.is_sparse or is_cheap_to_store(tensor.node)
