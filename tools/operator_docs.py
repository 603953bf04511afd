"""Write docs/operators.md from the operators' definitions: `python tools/operator_docs.py`."""

import inspect
from pathlib import Path
from types import NoneType

import numpy as np

from matfuse.frontends.dml.catalogue import BUILTINS
from matfuse.frontends.dml.refusals import REFUSED
from matfuse.ops.definition import _ALL, Builtin
from matfuse.ops.lookup import builtin_names
from matfuse.ops.signature import REQUIRED, SCALARS, Parameter
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList
from matfuse.values.text import format_scalar

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"

# Each section, and the modules of `matfuse.ops` whose definitions it lists.
SECTIONS = {
    "Cell by cell": "arithmetic selection bitwise outer",
    "Aggregates": "reduce means weighted moments extremes distinct",
    "Order statistics": "order_statistics",
    "Running aggregates": "scan recurrence",
    "Grouping": "grouping group_summaries",
    "Making matrices": "construction sequences generators concat joining",
    "Indexing and rearranging": "indexing rearranging cleaning",
    "Linear algebra": "view contract diagonals solvers factorisations einsum fourier",
    "Distributions": "distributions",
    "Neural networks": "convolution pooling biases channels recurrent training",
    "Sizes, casts and storage": "basics casts compress",
    "Lists": "lists",
    "Printing and control": "printing control",
    "Files": "files",
    "Frames": "frames",
}
SPELLED_BY_SYNTAX = {"named list", "vector"}
KINDS = {
    np.ndarray: "matrix",
    Frame: "frame",
    DmlList: "list",
    float: "double",
    int: "int",
    bool: "boolean",
    str: "string",
}

INTRODUCTION = """\
# Operators

Every builtin of DML that matfuse has natively, and [those that it refuses](#refused-builtins).
`python tools/operator_docs.py` writes this page from the operators' definitions.
Algorithms written in DML are in [the library](library.md).

- Positions count from 1, and every cell is a double. Any matrix may be dense or sparse.
- A parameter with `=` has a default, one in `[ ]` may be left out, and one with `...` repeats.
- A double given for an int is truncated, and a 1 x 1 matrix may stand for a number.
- Where a name has several rows, the arguments choose among them.
- In a binary cellwise operator, the right operand may be a row, a column or a single cell.
- Images are the rows of a matrix, laid out by channel, height and width. Their sizes are written `[2, 2]`.
"""


def parameter_text(parameter: Parameter) -> str:
    if parameter.repeats:
        return f"{parameter.name}..."
    if parameter.default is REQUIRED:
        return parameter.name
    if parameter.default is None:
        return f"[{parameter.name}]"
    if isinstance(parameter.default, str):
        return f'{parameter.name}="{parameter.default.encode("unicode_escape").decode()}"'
    return f"{parameter.name}={format_scalar(parameter.default)}"


def call_text(name: str, builtin: Builtin) -> str:
    parameters = [parameter_text(parameter) for parameter in builtin.parameters]
    if name.startswith("[]"):
        return f"{parameters[0]}[...]{' = value' * name.endswith('=')}"
    if name[0].isalpha():
        return f"{name}({', '.join(parameters)})"
    return f" {name} ".join(parameters) if len(parameters) == 2 else f"{name}{parameters[0]}"


def takes_text(parameter: Parameter) -> str:
    if parameter.takes_anything:
        return "any"
    any_scalar = parameter.types >= SCALARS and not parameter.takes_cell
    types = parameter.types - SCALARS if any_scalar else parameter.types
    return " or ".join([text for member, text in KINDS.items() if member in types] + ["scalar"] * any_scalar)


def kinds_text(builtin: Builtin) -> str:
    """What the parameters without a default take; a default shows its own type."""
    return ", ".join(
        takes_text(p)
        for p in builtin.parameters
        if p.default is REQUIRED and (p.takes_anything or NoneType not in p.types)
    )


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def builtin_row(builtin: Builtin, names: list[str]) -> str:
    name, *aliases = sorted(names, key=lambda name: (name != builtin.name, name))
    also = f" Also {', '.join(f'`{alias}`' for alias in aliases)}." if aliases else ""
    return row(
        f"`{call_text(name, builtin)}`",
        kinds_text(builtin),
        " ".join(inspect.cleandoc(builtin.doc).split()) + also,
    )


def page() -> str:
    modules = [module for listed in SECTIONS.values() for module in listed.split()]
    rows: dict[str, list[tuple[str, str]]] = {module: [] for module in modules}
    public = [name for name in builtin_names() if name not in SPELLED_BY_SYNTAX]
    for builtin in _ALL:
        names = [name for name in public if builtin in BUILTINS[name]]
        if names:
            module = "frames" if ".frames." in builtin.key[0] else builtin.key[0].rpartition(".")[2]
            rows[module].append((builtin.key[0], builtin_row(builtin, names)))
    lines = [INTRODUCTION]
    for title, listed in SECTIONS.items():
        lines += [f"## {title}", "", row("Call", "Takes", "Gives"), "|---|---|---|"]
        for module in listed.split():
            # By file, since the order in which files are first imported varies.
            lines += [text for _, text in sorted(rows[module], key=lambda entry: entry[0])]
        lines.append("")
    lines += ["## Refused builtins", "", "A script that calls one of these is refused before it starts.", ""]
    lines += [row("Name", "Why, and what to use"), "|---|---|"]
    lines += [
        row(f"`{name}`", f"{reason[0].upper()}{reason[1:]}.") for name, reason in sorted(REFUSED.items())
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
