"""A list as SystemDS stores it: a folder with a file and a .mtd for each element, such as `0_weights`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from matfuse.io.description import Description
from matfuse.io.storage import ELEMENT
from matfuse.support.errors import ArgumentError
from matfuse.values import Value
from matfuse.values.lists import DmlList

UNNAMED = "null"
BESIDE_ELEMENTS = (".mtd", ".dict")
OF_THE_LIST_ITSELF = ("data_type", "value_type", "format", "rows", "cols", "nnz", "description")


def is_list(given: Description, data: Path) -> bool:
    """With no word on it, a folder is a list if it holds `0_a`, `1_b` and so on, each with a .mtd."""
    if given.data_type is not None or not data.is_dir():
        return given.data_type == "list"
    names = _entries(data)
    return bool(names) and all(
        re.fullmatch(rf"{at}_[^.]*", name) and (data / f"{name}.mtd").exists()
        for at, name in enumerate(names)
    )


def describe(
    given: Description,
    data: Path,
    parameters: Mapping[str, Any],
    describe_element: Callable[[str, Mapping[str, Any], str], Description],
) -> Description:
    """`layout` becomes each element's name and description. The call's options apply to every element."""
    if not data.is_dir():
        raise given.error("a list is stored as a folder, and this is a file")
    options = {name: value for name, value in parameters.items() if name not in OF_THE_LIST_ITSELF}
    elements = []
    for at, entry in enumerate(_entries(data)):
        if not (match := ELEMENT.fullmatch(entry)):
            raise given.error(f"{entry} is not an element of a list, as 0_{UNNAMED} or 0_weights would be")
        if int(match[1]) != at:
            raise given.error(f"expected a file whose name starts with {at}_, not {entry}")
        element = describe_element(os.path.join(given.path, entry), options, str(data / entry))
        if element.format in ("text", "csv") and not (data / f"{entry}.mtd").exists():
            raise element.error("without its .mtd, it may be a scalar, a matrix or a frame")
        elements.append((match[2], element))
    if given.rows not in (None, len(elements)):
        raise given.error(f"the list has {len(elements)} elements, but {given.size_from} says {given.rows}")
    memory = sum(element.memory for _, element in elements)
    return replace(given, data_type="list", layout=elements, memory=memory)


def read(source: Description, read_element: Callable[[Description], Value]) -> DmlList:
    names = [name for name, _ in source.layout]
    items = [read_element(element) for _, element in source.layout]
    return DmlList(items, None if set(names) <= {UNNAMED} else names)


def file_names(items: DmlList) -> list[str]:
    for name in items.names or ():
        if (
            re.search(r"[/\\\0]", name)
            or name.endswith(BESIDE_ELEMENTS)
            or set(items.names or ()) == {UNNAMED}
        ):
            hint = "each element's name becomes the name of its file"
            raise ArgumentError(f"a list with an element named `{name}` cannot be written", hint=hint)
    return [f"{at}_{name}" for at, name in enumerate(items.names or [UNNAMED] * len(items))]


def _entries(folder: Path) -> list[str]:
    """In the order of their positions, and then any that have none."""

    def position(name: str) -> float:
        return int(match[1]) if (match := ELEMENT.fullmatch(name)) else float("inf")

    names = (name for name in os.listdir(folder) if name[0] not in "._")
    return sorted((name for name in names if not name.endswith(BESIDE_ELEMENTS)), key=position)
