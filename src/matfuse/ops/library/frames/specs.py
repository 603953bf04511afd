"""Reading the loose JSON in which transforms and tokenisers are specified."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any

from matfuse.support.errors import ArgumentError, did_you_mean

TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+"?)|'(?P<single>[^']*)'|(?P<last>,(?=\s*[\]}]))"""
    r"""|(?P<bare>[^\s,:\[\]{}"'](?:[^,:\[\]{}"'\r\n]*[^\s,:\[\]{}"'])?)""",
    re.DOTALL,
)
LITERAL = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false|null")


def parse_object(text: str, keys: Collection[str]) -> dict[str, Any]:
    """A JSON object whose keys and words may be bare or in single quotes."""

    def strict(token: re.Match[str]) -> str:
        if token["bare"] is not None:
            word = token["bare"].lower() if token["bare"] in ("TRUE", "FALSE") else token["bare"]
            return word if LITERAL.fullmatch(word) else json.dumps(word)
        return json.dumps(token["single"]) if token["single"] is not None else token["string"] or ""

    try:
        parsed = json.loads(TOKEN.sub(strict, text), strict=False)
        json.dumps(parsed, ensure_ascii=False).encode()
    except json.JSONDecodeError as fault:
        place = f"before `{fault.doc[fault.pos :][:30]}`" if fault.pos < len(fault.doc) else "at its end"
        raise ArgumentError(f"the spec is not JSON: {fault.msg.lower()} {place}") from None
    except UnicodeEncodeError:
        raise ArgumentError("the spec is not valid Unicode") from None
    except RecursionError:
        raise ArgumentError("the spec is nested too deeply") from None
    return checked_object(parsed, keys, "the spec")


def checked_object(value: Any, keys: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ArgumentError(f"{what} must be a JSON object, not {shown(value)}")
    for key in value:
        choice(key, keys, f"a key of {what}")
    return value


def choice(value: Any, choices: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices) or f"the choices are {', '.join(list(choices)[:20])}"
        raise ArgumentError(f"{shown(value)} is not {what}", hint=hint)
    return value


def whole_number(value: Any, what: str, most: int = 2**31 - 1) -> int:
    """A number from 1 up. Specs are often built by joining strings, so `2.0` and `"2"` pass too."""
    if not re.fullmatch(r"[0-9]{1,18}(\.0+)?", str(value)) or not 1 <= int(float(value)) <= most:
        raise ArgumentError(f"{what} must be a whole number from 1 to {most}, not {shown(value)}")
    return int(float(value))


def flag(value: Any, what: str) -> bool:
    return choice(str(value).lower(), ("true", "false"), f"a value of `{what}`") == "true"


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:80]
