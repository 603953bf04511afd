"""Running DML from Python: whole scripts, and the functions that they define."""

from __future__ import annotations

import inspect
import keyword
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from matfuse import ir
from matfuse.api import options
from matfuse.api.array import Array
from matfuse.api.computation import Computation
from matfuse.api.errors import UnsupportedError
from matfuse.api.exchange import Owned, borrow, holds_text, is_table, to_python, to_value
from matfuse.api.lazy import data_of
from matfuse.api.places import blaming_the_user, here, warning_the_user
from matfuse.api.trees import is_dict
from matfuse.frontends.dml import translate
from matfuse.frontends.dml.check import raise_certain_error
from matfuse.frontends.dml.search_path import read_script
from matfuse.frontends.numpy.dtypes import widest
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import cast
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.view import TRANSPOSE
from matfuse.runtime import Runtime
from matfuse.support.errors import ArgumentError, Error, KindError, did_you_mean
from matfuse.values import Scalar, Sparse, Value
from matfuse.values.encoded import decoded
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList

Script = str | os.PathLike[str]

LARGEST_MADE_DENSE = 1 << 24  # cells
REQUIRED = inspect.Parameter.empty  # in place of a default


def run(
    script: Script,
    inputs: Mapping[str, Any] | None = None,
    outputs: str | Iterable[str] = (),
    *,
    arguments: Mapping[str, Scalar] | None = None,
    path: Sequence[Script] = (),
) -> dict[str, Any]:
    """Run DML, given as text or as a `Path`, and return the variables that `outputs` names.

    inputs      variables to set first. A vector becomes a column, a pandas or Arrow table a frame, and a
                list or dict a list
    arguments   the values of `$name`
    path        folders and jars to search for functions
    """
    with blaming_the_user(), warning_the_user():
        text, name = _read(script)
        if isinstance(inputs, np.ndarray) or (inputs and not hasattr(inputs, "items")):
            raise ArgumentError("`inputs` must give each value its name", hint='write inputs={"X": X}')
        wanted = [outputs] if isinstance(outputs, str) else list(outputs)
        program = _translated(text, name, arguments, path, inputs or ())
        assigned = {*ir.program.all_writes(program.body), *(inputs or ())}
        for missing in [output for output in wanted if output not in assigned]:
            raise ArgumentError(f"the script never assigns `{missing}`", hint=did_you_mean(missing, assigned))
        raise_certain_error(program)
        exchange = Exchange()
        variables = {name: exchange.to_dml(value) for name, value in (inputs or {}).items()}
        values = Runtime(program, options.chosen(), ledger=options.LEDGER).run(variables, wanted)
        for missing in [output for output in wanted if output not in values]:
            raise ArgumentError(f"the script did not assign `{missing}` on this run")
        return {name: exchange.from_dml(value) for name, value in values.items()}


def load(
    script: Script, *, arguments: Mapping[str, Scalar] | None = None, path: Sequence[Script] = ()
) -> Module:
    """The functions of a DML file, or of DML text, as the attributes of an object.

    The file's other statements are not run. Each function is compiled once, and keeps its plans.
    """
    with blaming_the_user():
        text, name = _read(script)
        return Module(_translated(text, name, arguments, path), name)


class Module:
    """What `load` returns."""

    def __init__(self, program: ir.Program, name: str) -> None:
        self.__name = name
        runtime = Runtimes(program)
        for key in [key for key in program.functions if "::" not in key]:
            setattr(self, key, Function(runtime, key))

    def __getattr__(self, name: str) -> Function:
        known = [key for key in vars(self) if not key.startswith("_")]
        hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
        raise AttributeError(f"the script has no function `{name}`; {hint}")

    def __repr__(self) -> str:
        return f"<DML functions of {self.__name}: {', '.join(key for key in vars(self) if key[0] != '_')}>"


class Runtimes:
    """A program's runtime under the settings last used."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self._latest: Runtime | None = None

    def current(self) -> Runtime:
        runtime = self._latest
        if runtime is None or runtime.settings != options.chosen():
            runtime = self._latest = Runtime(self.program, options.chosen(), ledger=options.LEDGER)
        return runtime


class Computed:
    """Stands, in a signature, for a default that the DML function works out."""

    def __repr__(self) -> str:
        return "..."


class Function:
    """A DML function. It returns None, its one result, or a tuple of its results."""

    def __init__(
        self, runtimes: Runtimes, key: str, doc: str | None = None, for_text: Function | None = None
    ) -> None:
        """`for_text` takes the calls with a table that cannot be a matrix."""
        self._runtimes, self._key, self._for_text = runtimes, key, for_text
        self._definition = runtimes.program.functions[key]
        self.__name__ = self.__qualname__ = self._definition.name
        results = ", ".join(result.name for result in self._definition.results) or "nothing"
        self.__doc__ = doc or f"The DML function at {self._definition.span}. It returns {results}."

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return python_signature({p.name: _default(p) for p in self._definition.parameters})

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._for_text and any(map(holds_text, (*arguments, *named.values()))):
            return self._for_text(*arguments, **named)
        with blaming_the_user(), warning_the_user():
            exchange = Exchange()
            variables = {
                parameter.name: exchange.to_dml(value, parameter.declared.kind)
                for parameter, value in self._matched(arguments, named)
            }
            try:
                values = self._runtimes.current().call(self._key, variables)
            except Error as error:
                if error.span:
                    error.called_from(self.__name__, here())
                raise
            results = tuple(map(exchange.from_dml, values))
            return results if len(results) > 1 else results[0] if results else None

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self  # `help` and IPython then show it as a function

    def __reduce__(self) -> str:
        return self.__name__  # the library's can be found by name

    def __repr__(self) -> str:
        return f"<DML function {self.__name__}{self.__signature__}>"

    def _matched(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[ir.Parameter, Any]]:
        """None stands for an argument that is left out."""
        parameters = self._definition.parameters
        if len(arguments) > len(parameters):
            raise KindError(
                f"`{self.__name__}` takes at most {len(parameters)} argument(s), not {len(arguments)}"
            )
        by_name = {name: p for p in parameters for name in (p.name, python_name(p.name))}
        given = dict(zip(parameters, arguments))
        for name, value in named.items():
            if name not in by_name:
                hint = did_you_mean(name, by_name) or f"it is {self.__name__}{self.__signature__}"
                raise KindError(f"`{self.__name__}` has no parameter `{name}`", hint=hint)
            if by_name[name] in given:
                raise KindError(f"`{name}` of `{self.__name__}` is given twice")
            given[by_name[name]] = value
        return [(parameter, value) for parameter, value in given.items() if value is not None]


class Exchange:
    """The values of one call, on their way to DML and back."""

    def __init__(self) -> None:
        self.taken: list[Value] = []

    def to_dml(self, value: Any, declared: ir.Kind = ir.Kind.UNKNOWN) -> Value:
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        if isinstance(value, bool | int | float | str):
            return next(kind(value) for kind in (bool, int, float, str) if isinstance(value, kind))
        if isinstance(value, os.PathLike):
            return str(os.fspath(value))
        if declared is not ir.Kind.TENSOR:
            if is_table(value) or declared is ir.Kind.FRAME or holds_text(value):
                return self.to_frame(value)
            if is_dict(value):
                return DmlList(map(self.to_dml, value.values()), map(str, value))
            if isinstance(value, list | tuple):
                return DmlList(map(self.to_dml, value))
        intake, data = (
            data_of(value) if isinstance(value, Array) else borrow(value, lambda x: widest(x.dtype))
        )
        shape, dtype, _ = intake.form
        if len(shape) > 2 or dtype.kind == "c":
            raise UnsupportedError(
                f"DML takes real numbers in at most 2 dimensions, not {dtype} in shape {shape}"
            )
        if not shape:
            number: Scalar = dtype.type(data).item()
            return number
        if isinstance(data, Owned) and intake.stored.dtype != FLOAT64:
            computation = Computation([cast(intake.variable(data), FLOAT64)])
            data = Owned(*computation.run(computation.inputs()))
        matrix = to_value(data, intake.stored._replace(dtype=FLOAT64))
        matrix = decoded(matrix) if intake.is_flipped else matrix
        self.taken.append(np.ascontiguousarray(matrix) if intake.is_strided else matrix)
        return TRANSPOSE(self.taken[-1]) if intake.is_flipped else self.taken[-1]

    def from_dml(self, value: Any) -> Any:
        if isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, DmlList):
            items = [self.from_dml(item) for item in value]
            is_keyed = value.names and len(set(value.names)) == len(items)
            return dict(zip(value.names or (), items)) if is_keyed else items
        if getattr(value, "kind", None) == "frame":
            return self.from_frame(value if isinstance(value, Frame) else value.collect())
        return to_python(value, Form(value.shape, FLOAT64, self.stays_sparse(value)), self.taken)

    def to_frame(self, table: Any) -> Frame:
        return _frame(table)

    def from_frame(self, frame: Frame) -> Any:
        return frame.to_arrow()

    def stays_sparse(self, matrix: Any) -> bool:
        """DML stores a matrix as it sees fit. Only a caller who knows of sparse arrays, or must, gets one."""
        return getattr(matrix, "is_sparse", False) and (
            matrix.shape[0] * matrix.shape[1] > LARGEST_MADE_DENSE or Sparse in map(type, self.taken)
        )


def _frame(table: Any) -> Frame:
    import pyarrow as pa

    try:
        if hasattr(table, "iloc"):
            table = table.to_frame() if table.ndim == 1 else table
            columns = [_arrow_cells(table.iloc[:, place]) for place in range(table.shape[1])]
            return Frame.from_arrow(pa.table(columns, names=list(map(str, table.columns))))
        return Frame.from_arrow(pa.table(table))
    except Error:
        raise
    except (pa.ArrowException, TypeError, ValueError) as refusal:
        hint = (
            "a frame comes from a pandas or Arrow table, or a dict of columns, with one type in each column"
        )
        raise ArgumentError(
            f"cannot make a frame of this {type(table).__name__}: {refusal}", hint=hint
        ) from None


def _arrow_cells(column: Any) -> Any:
    """Of a pandas column. Arrow would keep only the ordinals of periods, and the ends of intervals."""
    import pyarrow as pa

    cells = pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column, from_pandas=True)
    held = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return pa.array(series_as_text(column)) if isinstance(held, pa.ExtensionType) else cells


def series_as_text(column: Any) -> Any:
    """Missing cells stay missing."""
    return column.map(str, na_action="ignore").astype("string")


def _read(script: Script) -> tuple[str, str]:
    if not isinstance(script, str | os.PathLike):
        raise ArgumentError(f"a script is DML text or a Path, not a {type(script).__name__}")
    if isinstance(script, str) and not _is_file_name(script):
        return script, "<script>"
    source = read_script(os.fspath(script))
    return source.text, source.name


def _is_file_name(script: str) -> bool:
    """Text of one line may end in `.dml` too, in a comment or a name, but it assigns or calls."""
    return script.endswith(".dml") and (os.path.isfile(script) or set("\n=(#").isdisjoint(script))


def _translated(
    text: str,
    name: str,
    arguments: Mapping[str, Any] | None,
    path: Sequence[Script],
    inputs: Iterable[str] = (),
) -> ir.Program:
    scalars: dict[str, Any] = {str(key): Exchange().to_dml(value) for key, value in (arguments or {}).items()}
    for key in [key for key, value in scalars.items() if not isinstance(value, Scalar)]:
        raise ArgumentError(f"the argument `{key}` must be a scalar", hint="pass arrays in `inputs`")
    folders = [os.fspath(folder) for folder in ([path] if isinstance(path, str | os.PathLike) else path)]
    return translate(text, name, arguments=scalars, inputs=inputs, path=folders)


def python_name(name: str) -> str:
    return name.replace(".", "_") + "_" * keyword.iskeyword(name)


def python_signature(defaults: Mapping[str, Any]) -> inspect.Signature:
    """DML lets a required parameter follow an optional one; from Python it is then given by name."""
    parameters: list[inspect.Parameter] = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for name, default in defaults.items():
        if default is REQUIRED and parameters and parameters[-1].default is not REQUIRED:
            kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(python_name(name), kind, default=default))
    return inspect.Signature(parameters)


def _default(parameter: ir.Parameter) -> Any:
    if parameter.default is None:
        return REQUIRED
    last = parameter.default[-1]
    node = last.graph.outputs.get(parameter.name) if isinstance(last, ir.Block) else None
    return Computed() if node is None or node.value is None else node.value
