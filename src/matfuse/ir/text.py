"""Graphs as text that reads like DML."""

from __future__ import annotations

import re
from collections.abc import Mapping

from matfuse.ir.graph import Graph, reachable
from matfuse.ir.node import Node

INFIX = frozenset(["+", "-", "*", "/", "^", "%%", "%/%", "%*%", "==", "!=", "<", "<=", ">", ">=", "&", "|"])
LONGEST_INLINE = 90


def shown_name(variable: str) -> str:
    """The compiler's own variables start with `%`, and are shown with `_`, which starts no name in DML.

    One that holds a value on its way to a variable, `%cut3:X`, is shown as `_X`.
    """
    if not variable.startswith("%"):
        return variable
    name = re.sub(r"%(?=[0-9])", "%t", variable.rpartition(":")[2])
    return "_" + name.replace("%", "")


def node_text(node: Node, names: Mapping[Node, str] | None = None) -> str:
    """The expression for a node, down to its variables or to the nodes in `names`. Long parts are cut."""
    names = {other: name for other, name in (names or {}).items() if other is not node}
    texts: dict[Node, str] = {}
    for part in reachable([node], stop=names):
        text = names.get(part) or application(part, texts)
        texts[part] = text if part is node or len(text) <= LONGEST_INLINE else "..."
    return _bare(texts[node])


def graph_text(graph: Graph) -> str:
    """A line for each effect and output, and for each value that is shared or long."""
    texts: dict[Node, str] = {}
    lines = []
    assigned: dict[Node, list[str]] = {}
    for name, node in graph.outputs.items():
        if not (node.is_literal and name.startswith("%")):  # a constant argument or bound says nothing
            assigned.setdefault(node, []).append(shown_name(name))
    effects, numbered = set(graph.effects), 0
    for node in graph.nodes:
        texts[node] = application(node, texts)
        text, readers = _bare(texts[node]), graph.readers[node]
        if node.is_leaf:
            continue
        if len(readers) + (node in assigned) + (node in effects) > 1 or (
            readers and len(text) > LONGEST_INLINE
        ):
            numbered += 1
            texts[node] = f"_{numbered}"
            lines.append(f"_{numbered} = {text}")
        elif node in effects:
            lines.append(text)
    for node, names in assigned.items():
        lines += [f"{name} = {_bare(texts[node])}" for name in names]
    return "\n".join(lines)


def application(node: Node, texts: Mapping[Node, str]) -> str:
    """One node, given the text of its inputs."""
    if node.is_variable:
        return shown_name(node.name)
    if node.is_literal:
        value = node.value
        if isinstance(value, str):
            return '"' + "".join(map(_escaped, value)) + '"'
        return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
    name, arguments = node.op.name, [texts[source] for source in node.inputs]
    if name in INFIX and len(arguments) == 2:
        return f"({arguments[0]} {name} {arguments[1]})"
    if name in ("negate", "-", "!"):
        return f"{'!' if name == '!' else '-'}{arguments[0]}"
    if name == "square":
        return f"({arguments[0]} ^ 2)"
    if text := node.op.text(node.inputs, texts):
        return text
    return f"{name}({', '.join([_bare(text) for text in arguments if text])})"


def _escaped(character: str) -> str:
    """As DML writes it, where a backslash stands for itself."""
    if character == '"':
        return '\\"'
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def _bare(text: str) -> str:
    """Without the parentheses that only an enclosing operator needs."""
    return text[1:-1] if text.startswith("(") and text.endswith(")") else text
