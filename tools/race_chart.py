"""Draw the README's charts from the tables in docs/performance.md."""

from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs"
WIDTH, TOP, ROW = 720, 40, 24


class Chart(NamedTuple):
    section: str  # whose first table it shows
    column: str
    title: str
    left: int  # the width of the names
    longest: int  # a larger ratio is cut short, and shown by its label alone


CHARTS = {
    "race.svg": Chart("The race", "ratio", "Times faster than the fastest peer", 120, 8),
    "unchanged.svg": Chart(
        "Unchanged NumPy under",
        "lead",
        "Times faster than the fastest of NumPy, Numba and torch.compile",
        160,
        40,
    ),
}


def ratios(shown: Chart) -> dict[str, float]:
    section = (DOCS / "performance.md").read_text().split(f"## {shown.section}")[1].split("\n## ")[0]
    table = section[section.index("\n|") :].strip().split("\n\n")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()]
    column = rows[0].index(shown.column)
    return {row[0]: float(row[column]) for row in rows[2:]}


def chart(name: str) -> str:
    shown = CHARTS[name]
    left, longest = shown.left, shown.longest
    ranked, unit = sorted(ratios(shown).items(), key=lambda item: -item[1]), (WIDTH - left - 70) / longest
    bottom = TOP + ROW * len(ranked)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">{shown.title}</text>',
    ]
    for position, (workload, ratio) in enumerate(ranked):
        y, length = TOP + ROW * position, unit * min(ratio, longest)
        label = f"{'… ' * (ratio > longest)}{ratio:.{1 if ratio > 2 else 2}f}"
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{workload}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.0f}" height="{ROW - 7}" fill="#6aa0d8"/>',
            f'<text x="{left + length + 6:.0f}" y="{y + 13}">{label}</text>',
        ]
    even = f"{left + unit:.0f}"
    parts += [
        f'<path d="M{even} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3 3"/>',
        f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    for name in CHARTS:
        (DOCS / name).write_text(chart(name))
