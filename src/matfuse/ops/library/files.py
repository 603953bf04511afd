"""`read` and `write`. The formats are in `matfuse.io`, which loads when one of these first runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matfuse.ir import Facts, Kind
from matfuse.ir.facts import SCALAR_TYPE_NAMES
from matfuse.ops.definition import Definition, operator
from matfuse.support.errors import ArgumentError
from matfuse.support.paths import require_local
from matfuse.values import Matrix, Scalar, Value
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList

SCALAR_TYPES = {name: scalar_type for scalar_type, name in SCALAR_TYPE_NAMES.items()}


def _read_facts(
    path: Facts, data_type: Facts, format: Facts, rows: Facts, cols: Facts, *rest: Facts
) -> Facts:
    require_local(path.value or "")
    if data_type.value == "scalar":
        return Facts.scalar(SCALAR_TYPES.get(rest[0].value))
    if data_type.value in ("frame", "list"):
        return Facts.of_kind(Kind.FRAME if data_type.value == "frame" else Kind.LIST)
    return Facts.matrix(sparse=None) if data_type.value == "matrix" else Facts()


def _bytes_to_read(room: float, path: str, *options: Value) -> float:
    from matfuse import io

    return io.memory_for(path, file_parameters(READ, [path, *options]), room)


_reading = partial(operator, facts=_read_facts, effect=True, measure=_bytes_to_read, distributed="files.read")


@_reading("read")
def READ(
    path: str,
    data_type: str | None = None,
    format: str | None = None,
    rows: int | None = None,
    cols: int | None = None,
    value_type: str | None = None,
    header: bool | None = None,
    sep: str | None = None,
    fill: bool | None = None,
    default: float | str | None = None,
    naStrings: DmlList | str | None = None,
    indSep: str | None = None,
    schema: DmlList | str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    nnz: int | None = None,
    rows_in_block: int | None = None,
    cols_in_block: int | None = None,
    description: str | None = None,
    zero_based: bool | None = None,
    dataset: str | None = None,
) -> Value:
    """The matrix, frame, scalar or list in a file, or in a folder of part files."""
    values = list(locals().values())
    from matfuse import io

    return io.read(path, file_parameters(READ, values))


# What `read` becomes where only `compress` takes its result.
READ_COMPRESSED = _reading(encoder="read")(READ.function)


def _write_facts(x: Facts, path: Facts, *options: Facts) -> Facts:
    require_local(path.value or "")
    return WRITE.promised


@operator("write", facts=_write_facts, effect=True, distributed="files.write")
def WRITE(
    x: Matrix | Frame | DmlList | Scalar,
    path: str,
    format: str | None = None,
    header: bool | None = None,
    sep: str | None = None,
    sparse: bool | None = None,
    indSep: str | None = None,
    description: str | None = None,
    dataset: str | None = None,
) -> None:
    """Replace a file, and the .mtd beside it, all at once."""
    values = list(locals().values())
    from matfuse import io

    io.write(x, path, file_parameters(WRITE, values))


def file_parameters(op: Definition, values: Sequence[Value]) -> dict[str, Any]:
    """The options among the inputs of `READ` or `WRITE`, as `matfuse.io` takes them."""
    return {
        parameter.name: _strings(parameter.name, value) if isinstance(value, DmlList) else value
        for parameter, value in zip(op.parameters, values)
        if value is not None and parameter.name not in ("x", "path")
    }


def _strings(name: str, items: DmlList) -> list[Scalar]:
    scalars = [item for item in items if isinstance(item, Scalar)]
    if len(scalars) < len(items):
        raise ArgumentError(f"`{name}` must be a list of strings")
    return scalars
