"""The parameters of `read` and `write`, and the .mtd file that records them beside the data."""

from __future__ import annotations

import codecs
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from matfuse.io.description import AUTHOR, Description
from matfuse.support.errors import ArgumentError, FileError

VALUE_TYPES = {"fp64": "double", "fp32": "double", "int64": "int", "int32": "int", "integer": "int"}


def _word(*words: str, aliases: Mapping[str, str] = {}) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        word = aliases.get(_text(value).lower(), _text(value).lower())
        if word not in words:
            raise ValueError(" or ".join(f'"{word}"' for word in words))
        return word

    return check


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    if re.search("[\ud800-\udfff]", value):
        raise ValueError("valid Unicode")
    return value


def _value_type(value: Any) -> str | None:
    is_unknown = _text(value).lower() == "unknown"  # as a list's .mtd has it
    return None if is_unknown else _word("double", "int", "boolean", "string", aliases=VALUE_TYPES)(value)


def _dataset(value: Any) -> str:
    if not _text(value).strip("/.") or "\0" in value:
        raise ValueError('the name of a dataset, such as "X" or "train/X"')
    return str(value)


def _count(value: Any) -> int | None:
    number = _number(value)
    if not (number.is_integer() and -1 <= number < 2**63):
        raise ValueError("a whole number that is not negative")
    return None if number == -1 else int(number)  # -1 is DML's "unknown"


def _block_size(value: Any) -> int | None:
    if (size := _count(value)) == 0:
        raise ValueError("at least 1")
    return size


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a number") from None


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("TRUE or FALSE")
    return str(value).lower() == "true"


def _separator(value: Any) -> str:
    if not _text(value) or set(value) & set('"\r\n\0'):
        raise ValueError("one or more characters other than quotes and line ends")
    return "\t" if value == "\\t" else str(value)


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(_text(str(item)) for item in value) if isinstance(value, list | tuple) else (_text(value),)


def _schema(value: Any) -> tuple[str, ...]:
    from matfuse.values.frame_cells import type_named

    try:
        return tuple(type_named(name) for name in ",".join(_texts(value)).split(",") if name.strip())
    except ArgumentError:
        raise ValueError('column types, such as "string,int,double,boolean"') from None


def _encoding(value: Any) -> str:
    try:
        "".encode(_text(value))
        return codecs.lookup(value).name
    except (LookupError, ValueError):
        raise ValueError('the name of an encoding, such as "utf-8" or "latin-1"') from None


# By DML's name: the field of `Description`, and what checks and converts a value.
PARAMETERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "data_type": ("data_type", _word("matrix", "frame", "scalar", "list")),
    "value_type": ("value_type", _value_type),
    "format": ("format", lambda value: _text(value).lower()),
    "rows": ("rows", _count),
    "cols": ("cols", _count),
    "nnz": ("nnz", _count),
    "rows_in_block": ("block_size", _block_size),
    "cols_in_block": ("block_size", _block_size),
    "schema": ("schema", _schema),
    "header": ("header", _flag),
    "sep": ("sep", _separator),
    "indSep": ("index_sep", _separator),
    "zero_based": ("zero_based", _flag),
    "decimal": ("decimal", _word(".", ",")),
    "encoding": ("encoding", _encoding),
    "skip": ("skip", _count),
    "fill": ("fill", _flag),
    "default": ("default", _number),
    "naStrings": ("na_strings", _texts),
    "sparse": ("sparse", _flag),
    "description": ("description", str),
    "dataset": ("dataset", _dataset),
}


def fields_from(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters under DML's names as fields of a `Description`. None is the same as absent."""
    fields: dict[str, Any] = {}
    for name, value in parameters.items():
        if name not in PARAMETERS:
            raise ArgumentError(f"files have no parameter `{name}`")
        field, convert = PARAMETERS[name]
        try:
            converted = None if value is None else convert(value)
        except ValueError as wanted:
            raise ArgumentError(f"`{name}` must be {wanted}, not {_shown(value)}") from None
        if converted is not None and _differ(fields.setdefault(field, converted), converted):
            raise ArgumentError("blocks must be square: `rows_in_block` and `cols_in_block` differ")
    return fields


def _differ(a: Any, b: Any) -> bool:
    return bool(a != b and (a == a or b == b))  # a `default` may be NaN


def combine(path: str, parameters: Mapping[str, Any], recorded: bytes | None) -> Description:
    """The call's parameters and the .mtd's together. They must agree on what the file holds."""
    given = fields_from(parameters)
    if recorded is None:
        return Description(path, stated=frozenset(given), **given)
    stored = _parse(f"{path}.mtd", recorded)
    for name, (field, _) in PARAMETERS.items():
        if (
            field in given
            and field in stored
            and _differ(given[field], stored[field])
            and field != "description"
        ):
            raise FileError(
                f"`{name}` is {_shown(given[field])} here, but {path}.mtd says {_shown(stored[field])}",
                hint=f"leave `{name}` out, or correct or delete the .mtd",
            )
    if stored.keys() & {"rows", "cols", "nnz"}:
        stored["size_from"] = f"{path}.mtd"
    return Description(path, stated=frozenset(stored | given), **(stored | given))


def metadata_for(target: Description) -> bytes:
    """The .mtd of a value that was just written, with its keys in SystemDS's order."""
    format = None if target.data_type == "list" else target.format  # elements record their own options
    is_matrix, is_libsvm = target.data_type == "matrix", format == "libsvm"
    block = target.block_size if is_matrix and format in ("binary", "compressed") else None
    entries = {
        "data_type": target.data_type,
        "value_type": target.value_type,
        "schema": None if target.schema is None else "".join(f"{type}," for type in target.schema),
        "rows": target.rows,
        "cols": None if target.cols is None else target.cols - is_libsvm,
        "rows_in_block": block,
        "cols_in_block": block,
        "nnz": target.nnz,
        "format": target.format,
        "description": target.description,
        "author": AUTHOR,
        "header": target.header if format == "csv" else None,
        "sep": target.sep if format == "csv" or is_libsvm else None,
        "indSep": target.index_sep if is_libsvm else None,
        "created": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
    }
    return json.dumps({key: value for key, value in entries.items() if value is not None}, indent=4).encode()


def _parse(name: str, content: bytes) -> dict[str, Any]:
    try:
        entries = json.loads(content)
    except json.JSONDecodeError as fault:
        raise FileError(f"{name}, line {fault.lineno}: this is not JSON: {fault.msg}") from None
    except (ValueError, RecursionError):
        raise FileError(f"{name}: this is not JSON") from None
    if not isinstance(entries, dict):
        raise FileError(f'{name}: expected a JSON object, such as {{"format": "csv"}}')
    try:
        fields = fields_from({key: value for key, value in entries.items() if key in PARAMETERS})
    except ArgumentError as fault:
        raise FileError(f"{name}: {fault.message}") from None
    return fields | ({"author": str(entries.get("author", ""))} if "created" in entries else {})


def _shown(value: Any) -> str:
    return str(value).upper() if isinstance(value, bool) else json.dumps(value, default=str)[:80]
