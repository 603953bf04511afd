"""The operator `map`, and which of its forms a text asks for. The work is in `mapper` and `java`."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from matfuse.ir import Facts
from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import frame_facts
from matfuse.support.errors import ArgumentError
from matfuse.values.frame import Frame

# Apache's `dmv` and `ema` pass one of these in place of a lambda, with bare words for arguments.
WHOLE_FRAME_CALL = re.compile(
    r"\s*UtilFunctions\.(syntacticalPatternDiscovery|exponentialMovingAverageImputation)\((.*)\)\s*",
    re.DOTALL,
)


class Mapping(NamedTuple):
    apply: Callable[[Frame], Frame]
    is_pairwise: bool = False


def _facts(target: Facts, function: Facts, margin: Facts) -> Facts:
    if function.value is None or margin.value is None:
        return frame_facts(target.rows)
    is_pairwise = _mapping(function.value, margin.value).is_pairwise
    return frame_facts(target.rows, target.rows if is_pairwise else target.cols)


@operator("map", facts=_facts)
def MAP(target: Frame, function: str, margin: int = 0) -> Frame:
    """The strings that a Java lambda gives for each cell; or for each row (`margin` 1) or column (2)."""
    try:
        return _mapping(function, margin).apply(target)
    except RecursionError:
        raise _too_deep() from None


@lru_cache(maxsize=512)
def _mapping(text: str, margin: int) -> Mapping:
    if margin not in (0, 1, 2):
        raise ArgumentError(f"`margin` of `map` must be 0 (cells), 1 (rows) or 2 (columns), not {margin}")
    if call := WHOLE_FRAME_CALL.fullmatch(text):
        return Mapping(_whole_frame_function(*call.groups()))
    from matfuse.ops.library.frames import mapper
    from matfuse.ops.library.frames.java.parser import parse_lambda

    try:
        arity, body = parse_lambda(text, "String[]" if margin else "String")
        if not margin:
            return Mapping(mapper.of_pairs(body), True) if arity == 2 else Mapping(mapper.of_cells(body))
        if arity == 2:
            raise ArgumentError("a lambda with two parameters compares pairs of cells, and takes no `margin`")
        return Mapping(mapper.of_lines(body, by_rows=margin == 1))
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> ArgumentError:
    return ArgumentError("the lambda is nested too deeply", hint="split it into several calls of `map`")


def _whole_frame_function(name: str, arguments: str) -> Callable[[Frame], Frame]:
    from matfuse.ops.library.frames.disguised import replace_disguised
    from matfuse.ops.library.frames.smoothing import Smoothing

    try:
        if name == "syntacticalPatternDiscovery":
            form = "threshold,replacement"
            threshold, replacement = arguments.split(",", 1)
            return partial(replace_disguised, threshold=float(threshold), replacement=replacement)
        form = "trials;mode;period;alpha;beta;gamma"
        trials, mode, period, alpha, beta, gamma = arguments.split(";")
        return Smoothing(
            mode.strip(), int(period), float(alpha), float(beta), float(gamma), int(trials)
        ).of_frame
    except ValueError:
        raise ArgumentError(f"`{name}` takes ({form}), not ({arguments})") from None
