"""`Math`. Its `min` and `max` are with those of the boxes, in `numbers`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ops.library.frames.java.conversions import numeric_conversion
from matfuse.ops.library.frames.java.members import FIELDS, method
from matfuse.ops.library.frames.java.operators import nonzero
from matfuse.ops.library.frames.java.tree import Constant
from matfuse.ops.library.frames.java.values import wrapper

FIELDS["Math"] = {"PI": Constant("double", math.pi), "E": Constant("double", math.e)}


def _total(function: Callable[..., float], ufunc: Any) -> Callable[..., float]:
    """The C library's function, with NaN or an infinity where Python would raise."""

    def run(*numbers: float) -> float:
        try:
            return function(*numbers)
        except (ValueError, OverflowError):
            with np.errstate(all="ignore"):
                return float(ufunc(*numbers))

    return run


for _name in "sqrt exp expm1 log log10 log1p sin cos tan asin acos atan sinh cosh tanh".split():  # noqa: SIM905
    method(f"static double Math.{_name}(double)")(_total(getattr(math, _name), getattr(np, _name)))
for _name in ("atan2", "hypot"):
    method(f"static double Math.{_name}(double, double)")(_total(getattr(math, _name), getattr(np, _name)))
method("static double Math.toRadians(double)")(math.radians)
method("static double Math.toDegrees(double)")(math.degrees)
method("static float Math.abs(float)", "static double Math.abs(double)")(abs)

_power = _total(math.pow, np.power)


@method("static double Math.pow(double, double)")
def power(base: float, exponent: float) -> float:
    return math.nan if abs(base) == 1 and not math.isfinite(exponent) else _power(base, exponent)


@method("static double Math.cbrt(double)")
def cube_root(number: float) -> float:
    root = math.cbrt(number)
    whole = float(round(root)) if 1 <= abs(root) < 2**17 else root  # the C library can miss an exact root
    return whole if whole * whole * whole == number else root


@method("static float Math.signum(float)", "static double Math.signum(double)")
def signum(number: float) -> float:
    return math.copysign(1.0, number) if abs(number) > 0 else number


def _declare_rounding(name: str, to_integer: Callable[[float], int]) -> None:
    @method(f"static double Math.{name}(double)")
    def rounded(number: float) -> float:
        return math.copysign(to_integer(number), number) if math.isfinite(number) else number


def _declare_integers(type: str, floating: str) -> None:
    wrap, saturate = wrapper(type), numeric_conversion(floating, type)
    method(f"static {type} Math.abs({type})")(lambda number: wrap(abs(number)))
    method(f"static {type} Math.floorDiv({type}, {type})")(lambda a, b: wrap(a // nonzero(b)))
    method(f"static {type} Math.floorMod({type}, {type})")(lambda a, b: a % nonzero(b))

    @method(f"static {type} Math.round({floating})")
    def half_up(number: float) -> Any:
        # Adding 0.5 first would round 0.49999999999999994 up.
        below = math.floor(number) if math.isfinite(number) else number
        return saturate(below + (number - below >= 0.5))


_declare_rounding("floor", math.floor)
_declare_rounding("ceil", math.ceil)
_declare_rounding("rint", round)
_declare_integers("int", "float")
_declare_integers("long", "double")
method("static int Math.floorMod(long, int)")(lambda a, b: a % nonzero(b))
