"""A straight path for a call that keeps coming: check its arguments, run its block, and return the results.

The general path builds a signature, looks up the trace, converts each argument and looks up the block's code.
That takes longer than a small kernel, so a shortcut settles it once. For `X @ w * a` it is, in short,

    def shortcut(arguments, named):
        if not (len(arguments) == 3 and not named): return MISSED
        x0, x1, x2 = arguments
        if not (type(x0) is ndarray and x0.shape == (8, 4) and ...): return MISSED
        ...
        if not (chosen() is settings and guards.hold()): return MISSED
        v0, v1, v2 = x0, x1.reshape((4, 1)), x2
        variables = {"X": v0, "w": v1, "a": v2}
        run(block, variables)
        r0 = variables.pop("result")
        if is_unshared(r0): return r0.ravel()
        return filled([r0], [v0, v1, v2])
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable
from itertools import count
from typing import Any

import numpy as np

from matfuse.api import options
from matfuse.api.exchange import borrow, own_dtype, to_value
from matfuse.api.results import Slot, fresh
from matfuse.api.signatures import fixed, is_data, is_known_by_identity
from matfuse.api.traces import Traced
from matfuse.api.trees import is_dict, leaves_of
from matfuse.backends.reference.variables import is_unshared
from matfuse.frontends.numpy.dtypes import INT64_RANGE
from matfuse.ir import Facts
from matfuse.ir.facts import BOOL, FLOAT64
from matfuse.ir.flat import Variable
from matfuse.support.function_text import FunctionText, tuple_text

MISSED = object()  # what a shortcut returns for a call that is not its own
SETTLED_DTYPES = "?bBhHiIlqefdFD"  # not uint64, which is widened to an int or a float by its values

Places = Container[object]  # of arguments: their positions and names
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def shortcut_for(
    traced: Traced, arguments: tuple[Any, ...], named: dict[str, Any], static: Places, data: list[Any]
) -> Shortcut | None:
    """For calls like this one, which `traced` has just served.

    None if every call must look at its cells, as it must at a sparse array's or a table's.
    """
    computation = traced.results.computation
    places = [*enumerate(arguments), *named.items()]
    leaves = leaves_of([value for place, value in places if place not in static])
    inputs = [*filter(is_data, leaves), *computation.captured]
    if traced.tables or computation.speculates or not all(map(_is_settled, inputs)):
        return None
    writer = _Writer(traced)
    writer.match_call(arguments, named, static)
    writer.run(data)
    writer.return_results()
    shortcut: Shortcut = writer.function()
    return shortcut


def _is_settled(value: Any) -> bool:
    """Whether its type, shape and strides tell how it enters the graph."""
    if isinstance(value, np.generic) or (type(value) is np.ndarray and value.ndim):
        return value.dtype.char in SETTLED_DTYPES
    return type(value) in (float, int, complex)


class _Writer(FunctionText):
    def __init__(self, traced: Traced) -> None:
        super().__init__("shortcut", "arguments, named", MISSED=MISSED, is_unshared=is_unshared)
        self.traced, self.computation = traced, traced.results.computation
        self.executable = self.computation.specialising_executable()
        self.locals = (f"x{number}" for number in count())
        self.inputs: list[str] = []  # for each array and number, what gives it as the runtime holds it
        self.taken: dict[str, str] = {}  # the locals that hold those which are read, by the variable's name

    # Arguments

    def match_call(self, arguments: tuple[Any, ...], named: dict[str, Any], static: Places) -> None:
        k, traced = self.constant, self.traced
        self.require(f"len(arguments) == {len(arguments)}", self.same_keys("named", named))
        locals_ = [*self.unpack("arguments", len(arguments)), *self.unpack("named.values()", len(named))]
        for local, (place, value) in zip(locals_, [*enumerate(arguments), *named.items()]):
            (self.match_fixed if place in static else self.match)(local, value)
        if traced.pins:  # which read only numbers
            numbers = ["None" if facts.sizes else x for x, facts in zip(self.inputs, self.computation.stored)]
            self.require(f"{k(traced.serves)}({tuple_text(numbers)})")
        self.require(f"{k(options.chosen)}() is {k(self.executable.settings)}")
        if traced.guards:
            self.require(f"{k(traced.guards.hold)}()")

    def match(self, local: str, value: Any) -> None:
        """It meets the arrays and numbers in the order in which `signatures.outline` does."""
        self.require(f"type({local}) is {self.constant(type(value))}")
        parts: Iterable[tuple[str, Any]] = ()
        if is_dict(value):
            self.require(self.same_keys(local, value))
            parts = zip(self.unpack(f"{local}.values()", len(value)), value.values())
        elif isinstance(value, tuple | list):
            self.require(f"len({local}) == {len(value)}")
            parts = zip(self.unpack(local, len(value)), value)
        elif is_data(value):
            stored = self.computation.stored[len(self.inputs)]
            match = self.match_array if stored.sizes else self.match_number
            self.inputs.append(match(local, value, stored))
        else:
            self.match_fixed(local, value)
        for part in parts:
            self.match(*part)

    def match_array(self, local: str, array: Any, stored: Facts) -> str:
        k = self.constant
        self.require(f"{local}.shape == {k(array.shape)}", f"{local}.dtype is {k(array.dtype)}")
        if array.flags.c_contiguous and array.flags.aligned and array.dtype is stored.dtype is not BOOL:
            self.require(f"(flags := {local}.flags).c_contiguous", "flags.aligned")
            return local if array.shape == stored.sizes else f"{local}.reshape({k(stored.sizes)})"
        self.require(f"{local}.strides == {k(array.strides)}")
        return f"{k(to_value)}({local}{'.T' * borrow(array, own_dtype)[0].is_flipped}, {k(stored)})"

    def match_number(self, local: str, number: Any, stored: Facts) -> str:
        if type(number) is int:
            self.require(f"{INT64_RANGE.start} <= {local} < {INT64_RANGE.stop}")
        kind = float if stored.dtype == FLOAT64 else stored.dtype.type
        return local if type(number) is kind else f"{self.constant(kind)}({local})"

    def match_fixed(self, local: str, value: Any) -> None:
        k = self.constant
        if value is None or type(value) in (bool, int, float, str):
            self.require(f"type({local}) is {k(type(value))}", f"{local} == {k(value)}")
        elif is_known_by_identity(value):
            self.require(f"{local} is {k(weakref.ref(value))}() is not None")
        else:
            self.require(f"{k(fixed)}({local}) in {k({fixed(value)})}")

    def same_keys(self, local: str, mapping: dict[Any, Any]) -> str:
        return f"[*{local}] == {self.constant([*mapping])}" if mapping else f"not {local}"

    def unpack(self, source: str, length: int) -> list[str]:
        names = [next(self.locals) for _ in range(length)]
        if names:
            self.lines.append(f"{tuple_text(names)} = {source}")
        return names

    def require(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return MISSED")

    # The run and its results

    def run(self, data: list[Any]) -> None:
        k, add, computation = self.constant, self.lines.append, self.computation
        for captured, stored in zip(computation.captured, computation.stored[len(data) :]):
            self.inputs.append(f"{k(to_value)}({k(captured)}, {k(stored)})" if stored.sizes else k(captured))
        read = {line.leaf.name for line in computation.flat.lines if isinstance(line.leaf, Variable)}
        for at, name in enumerate(computation.names):
            if name in read:
                self.taken[name] = f"v{at}"
                add(f"v{at} = {self.inputs[at]}")
        block = self.executable.unguarded(dict(zip(computation.names, computation.inputs(data))))
        add(f"variables = {{{', '.join([f'{k(name)}: {local}' for name, local in self.taken.items()])}}}")
        add(f"{k(self.executable.run)}({k(block)}, variables, {computation.is_tiny})")

    def return_results(self) -> None:
        k, add, results = self.constant, self.lines.append, self.traced.results
        values = [f"r{at}" for at in range(len(self.executable.outputs))]
        for local, name in zip(values, self.executable.outputs):
            add(f"{local} = variables.pop({k(name)})")
        slots = [leaf for leaf in leaves_of(results.template) if type(leaf) is Slot]
        if not any(slot.form.sparse for slot in slots):
            # An array that nothing else holds can share no memory with an input or another result.
            tests = [f"is_unshared(r{slot.position})" for slot in slots if slot.form.shape]
            add(f"if {' and '.join(tests) or True}: return {self.result_text(results.template)}")
        add(f"return {k(results.filled)}({tuple_text(values)}, [{', '.join(self.taken.values())}])")

    def result_text(self, template: Any) -> str:
        """What `Results.filled` would give."""
        k = self.constant
        if is_dict(template):
            return f"{{{', '.join([f'{k(key)}: {self.result_text(x)}' for key, x in template.items()])}}}"
        if isinstance(template, tuple | list):
            items = tuple_text([*map(self.result_text, template)])
            return items if type(template) is tuple else f"{k(getattr(template, '_make', list))}({items})"
        if type(template) is not Slot:
            return f"{k(fresh)}({k(template)})"
        local, shape = f"r{template.position}", template.form.shape
        if not shape:
            return f"{k(template.form.dtype.type)}({local})"
        if len(shape) == 1:
            return f"{local}.ravel()"
        return local if template.sizes == shape else f"{local}.reshape({k(shape)})"
