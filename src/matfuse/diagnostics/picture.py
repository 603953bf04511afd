"""A plan as an SVG picture: a box for each step, and an arrow for each value that is stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from textwrap import wrap

from matfuse.ir import Node
from matfuse.ir.text import node_text, shown_name
from matfuse.plan import Fused, Plan, Step
from matfuse.plan.text import memory_text, value_names, value_text

CHARACTER, LINE, PADDING, GAP = 7.3, 16, 8, 36  # pixels
WIDEST_LINE, MOST_LINES, MOST_STEPS = 56, 12, 60
INPUT, OPERATION, FUSED = "#f3f4f6", "#dbeafe", "#dcfce7"
INK, FAINT = "#111827", "#6b7280"


@dataclass(eq=False)
class Box:
    """One with no title is a lane, in which an arrow passes between the boxes of a layer."""

    title: str
    lines: list[str]
    colour: str
    sources: list[Box] = field(default_factory=list)
    x: float = 0
    y: float = 0
    floor: float = 0  # of its layer

    @property
    def width(self) -> float:
        return CHARACTER * max(map(len, (self.title, *self.lines))) + 2 * PADDING if self.title else 0

    @property
    def height(self) -> float:
        return LINE * (1 + len(self.lines)) + 2 * PADDING

    @property
    def middle(self) -> float:
        return self.x + self.width / 2


def plan_svg(plan: Plan) -> str:
    """One `<svg>` element, which needs no script, style sheet or font of its own."""
    boxes = _boxes(plan)
    layers = _with_lanes(_layers(boxes))
    width, height = _arrange(layers)
    arrows = [_arrow(source, box) for layer in layers for box in layer for source in box.sources]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" style="max-width: 100%" font-family="monospace" font-size="12">'
        f"<title>A plan of {len(plan.steps)} steps</title>{''.join([*arrows, *map(_drawn, boxes)])}</svg>"
    )


def _boxes(plan: Plan) -> list[Box]:
    names = value_names(plan)
    maker: dict[Node, Box] = {}
    for step in plan.steps[:MOST_STEPS]:
        for node in step.inputs:
            if node.is_variable and node not in maker:
                maker[node] = Box(shown_name(node.name), [str(node.facts)], INPUT)
        box = _step_box(step, names)
        box.sources = list(dict.fromkeys(maker[node] for node in step.inputs if node in maker))
        maker.update(dict.fromkeys(step.outputs, box))
    boxes = list(dict.fromkeys(maker.values()))
    if len(plan.steps) > MOST_STEPS:
        boxes.append(Box(f"{len(plan.steps) - MOST_STEPS} more steps", [], INPUT, boxes[-1:]))
    return boxes or [Box("nothing to compute", [], INPUT)]


def _step_box(step: Step, names: dict[Node, str]) -> Box:
    lines = []
    for node in step.outputs:
        text = node_text(node, names)
        has_value = node.facts.kind != "nothing"
        lines += wrap(f"{names[node]} = {text}" if has_value else text, WIDEST_LINE, subsequent_indent="  ")
        lines += [f"  # {value_text(node.facts)}"] * has_value
    lines[MOST_LINES:] = ["..."] * (len(lines) > MOST_LINES)
    title = f"{step.title}, {memory_text(step)}" if step.memory >= 1000 else step.title
    return Box(title, lines, FUSED if isinstance(step, Fused) else OPERATION)


def _layers(boxes: list[Box]) -> list[list[Box]]:
    """Each step below all that it reads, and each input just above its first reader."""
    depth: dict[Box, int] = {}
    for box in boxes:
        depth[box] = 1 + max([depth[source] for source in box.sources], default=-1)
    for box in boxes:
        if not box.sources:
            depth[box] = min([depth[reader] for reader in boxes if box in reader.sources], default=1) - 1
    return [[box for box in boxes if depth[box] == level] for level in sorted(set(depth.values()))]


def _with_lanes(layers: list[list[Box]]) -> list[list[Box]]:
    """So that every arrow comes from the layer just above."""
    for above, layer in reversed(list(pairwise(layers))):
        distant = [source for box in layer for source in box.sources if source not in above]
        lanes = {source: Box("", [], "", [source]) for source in distant}
        for box in layer:
            box.sources = [lanes.get(source, source) for source in box.sources]
        above += lanes.values()
    return layers


def _arrange(layers: list[list[Box]]) -> tuple[float, float]:
    """Centre each layer, with its boxes in the order of their sources. Returns the picture's size."""
    widths = [sum(box.width + GAP for box in layer) for layer in layers]
    y: float = PADDING
    for layer, width in zip(layers, widths):
        layer.sort(key=lambda box: sum(source.middle for source in box.sources) / max(len(box.sources), 1))
        x = (max(widths) - width + GAP) / 2
        floor = y + max(box.height for box in layer)
        for box in layer:
            box.x, box.y, box.floor = x, y, floor
            x += box.width + GAP
        y = floor + GAP
    return max(widths), y - GAP + PADDING


def _arrow(source: Box, target: Box) -> str:
    place = 1 + sorted(target.sources, key=lambda box: box.x).index(source)
    x0, y0 = source.middle, source.y + source.height * bool(source.title)
    x1, y1 = target.x + target.width * place / (1 + len(target.sources)), target.y
    bend = (source.floor + y1) / 2
    line = (
        f"M{x0:.0f} {y0:.0f} V{source.floor:.0f} C{x0:.0f} {bend:.0f} {x1:.0f} {bend:.0f} {x1:.0f} {y1:.0f}"
    )
    head = f'<path d="M{x1:.0f} {y1:.0f} l-3 -5 h6 z" fill="{FAINT}"/>'
    return f'<path d="{line}" fill="none" stroke="{FAINT}"/>' + head * bool(target.title)


def _drawn(box: Box) -> str:
    def text(row: int, words: str, style: str) -> str:
        x, y = box.x + PADDING, box.y + PADDING + LINE * (row + 0.75)
        return f'<text x="{x:.0f}" y="{y:.0f}" xml:space="preserve" {style}>{escape(words)}</text>'

    lines = [
        text(row, line, f'fill="{FAINT if line.startswith("  #") else INK}"')
        for row, line in enumerate(box.lines, 1)
    ]
    return (
        f'<rect x="{box.x:.0f}" y="{box.y:.0f}" width="{box.width:.0f}" height="{box.height:.0f}" rx="6" '
        f'fill="{box.colour}" stroke="{FAINT}"/>'
        + text(0, box.title, f'fill="{INK}" font-weight="bold"')
        + "".join(lines)
    )
