"""Sizes as people write them."""

from __future__ import annotations

import re


def parse_bytes(text: str) -> int | None:
    """`8G` and `8 GB` count in thousands, and `8GiB` in 1024s. None if it is no size."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?) ?([KMGT]?)(I?)B?", text.strip().upper())
    if not match:
        return None
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))
