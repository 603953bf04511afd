"""What a transform's spec asks for, column by column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matfuse.ops.library.frames.specs import checked_object, choice, flag, parse_object, shown, whole_number
from matfuse.support.errors import ArgumentError
from matfuse.values.frame import default_names

ENTRY_KEYS = {
    "recode": (), "dummycode": (), "hash": (), "omit": (), "bin": ("method", "numbins"),
    "impute": ("method", "value"),
}  # fmt: skip
BINNINGS = ("equi-width", "equi-height", "equi-height-approx")
IMPUTATIONS = ("global_mean", "global_mode", "constant")
MOST_BINS = 10**7


@dataclass
class Transform:
    """What happens to one column."""

    name: str
    is_named: bool = False  # the spec gives it by name, not by number
    coding: str | None = None  # "recode", "bin" or "hash"
    codes: int = 0  # the number of bins, or of hash values
    binning: str | None = None
    is_dummy: bool = False
    omits: bool = False
    imputation: str | None = None
    constant: str | None = None

    @property
    def is_coded(self) -> bool:
        return self.coding is not None

    @property
    def is_categorical(self) -> bool:
        """Whether its cells are labels. Otherwise they are parsed as numbers."""
        return self.coding in ("recode", "hash")


def parse_spec(text: str, names: Sequence[str]) -> list[Transform]:
    spec = parse_object(text, ("ids", "K", *ENTRY_KEYS))
    by_number = flag(spec.get("ids", False), "ids")
    transforms = [Transform(name) for name in names]
    by_name = {transform.name: transform for transform in reversed(transforms)}
    is_unnamed = list(names) == default_names(len(names))

    def find(key: str, column: Any) -> Transform:
        if by_number:
            return transforms[whole_number(column, f"a column number in `{key}`", len(names)) - 1]
        if isinstance(column, int | float) and str(column) not in by_name:
            raise ArgumentError(f"the frame has no column named {column}", hint="`ids: true` goes by number")
        if is_unnamed and str(column) not in by_name:
            hint = "its columns are C1, C2, ...; header=TRUE makes `read` take names from the first line"
            raise ArgumentError(f"{shown(str(column))} is not a column of the frame", hint=hint)
        return by_name[choice(str(column), by_name, "a column of the frame")]

    for key, options in ENTRY_KEYS.items():
        if not isinstance(entries := spec.get(key, []), list):
            raise ArgumentError(f"`{key}` must be a list, not {shown(entries)}")
        for entry in entries:
            if not isinstance(entry, dict) and not options:
                entry = {"id": entry}
            checked_object(entry, ("id", "name", *options), f"an entry of `{key}`")
            column = entry.get("id", entry.get("name")) if by_number else entry.get("name", entry.get("id"))
            transform = find(key, column)
            transform.is_named = not by_number
            _add(transform, key, entry, spec)
    for transform in transforms:
        if transform.is_dummy and transform.coding is None:
            transform.coding = "recode"
    return transforms


def _add(transform: Transform, key: str, entry: dict[str, Any], spec: dict[str, Any]) -> None:
    if key in ("recode", "bin", "hash"):
        if transform.coding not in (None, key):
            raise ArgumentError(f"column `{transform.name}` is in both `{transform.coding}` and `{key}`")
        transform.coding = key
    match key:
        case "dummycode":
            transform.is_dummy = True
        case "omit":
            transform.omits = True
        case "hash":
            transform.codes = whole_number(spec.get("K"), "`K`, the number of hash values,")
        case "bin":
            transform.binning = choice(
                str(entry.get("method", BINNINGS[0])).lower(), BINNINGS, "a binning method"
            )
            transform.codes = whole_number(entry.get("numbins"), "`numbins`", MOST_BINS)
        case "impute":
            transform.imputation = choice(entry.get("method"), IMPUTATIONS, "an imputation method")
            if transform.imputation == "constant":
                if (value := entry.get("value")) is None:
                    raise ArgumentError(f"imputing a constant in column `{transform.name}` needs a `value`")
                transform.constant = value if isinstance(value, str) else shown(value)
