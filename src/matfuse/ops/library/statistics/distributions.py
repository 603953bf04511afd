"""Cumulative distribution functions and their inverses. Degrees of freedom are truncated, as in SystemDS."""

import math

from matfuse.ops.checks import require_choice
from matfuse.ops.definition import Definition, operator
from matfuse.support.errors import ArgumentError
from matfuse.values.text import format_scalar


def _require_positive(**parameters: float) -> None:
    for name, value in parameters.items():
        if not value > 0:
            raise ArgumentError(f"`{name}` of a distribution must be positive, not {format_scalar(value)}")


def _require_probability(target: float) -> None:
    if target < 0 or target > 1:
        raise ArgumentError(f"`target` must be a probability from 0 to 1, not {format_scalar(target)}")


def _special(name: str, *arguments: float) -> float:
    import scipy.special

    return float(getattr(scipy.special, name)(*map(float, arguments)))


@operator("pnorm")
def PNORM(target: float, mean: float = 0.0, sd: float = 1.0, lower__tail: bool = True) -> float:
    """The probability that a normal variable is at most `target`, or above it with `lower.tail=FALSE`."""
    _require_positive(sd=sd)
    z = (target - mean) / sd / math.sqrt(2)
    return math.erfc(-z if lower__tail else z) / 2


@operator("pexp")
def PEXP(target: float, rate: float = 1.0, lower__tail: bool = True) -> float:
    """The same for an exponential variable."""
    _require_positive(rate=rate)
    exponent = -rate * max(target, 0.0)
    return 0.0 - math.expm1(exponent) if lower__tail else math.exp(exponent)


@operator("pchisq")
def PCHISQ(target: float, df: int, lower__tail: bool = True) -> float:
    """The same for a chi-squared variable."""
    _require_positive(df=df)
    return _special("chdtr" if lower__tail else "chdtrc", df, max(target, 0.0))


@operator("pf")
def PF(target: float, df1: int, df2: int, lower__tail: bool = True) -> float:
    """The same for an F variable."""
    _require_positive(df1=df1, df2=df2)
    if target == math.inf:
        return float(lower__tail)
    return _special("fdtr" if lower__tail else "fdtrc", df1, df2, max(target, 0.0))


@operator("pt")
def PT(target: float, df: int, lower__tail: bool = True) -> float:
    """The same for Student's t."""
    _require_positive(df=df)
    return _special("stdtr", df, target if lower__tail else -target)


@operator("qnorm")
def QNORM(target: float, mean: float = 0.0, sd: float = 1.0) -> float:
    """The inverse of `pnorm`."""
    _require_positive(sd=sd)
    _require_probability(target)
    return mean + sd * _special("ndtri", target)


@operator("qexp")
def QEXP(target: float, rate: float = 1.0) -> float:
    """The inverse of `pexp`."""
    _require_positive(rate=rate)
    _require_probability(target)
    return math.inf if target == 1 else -math.log1p(-target) / rate


@operator("qchisq")
def QCHISQ(target: float, df: int) -> float:
    """The inverse of `pchisq`."""
    _require_positive(df=df)
    _require_probability(target)
    return 2 * _special("gammaincinv", df / 2, target)


@operator("qf")
def QF(target: float, df1: int, df2: int) -> float:
    """The inverse of `pf`."""
    _require_positive(df1=df1, df2=df2)
    _require_probability(target)
    return {0.0: 0.0, 1.0: math.inf}.get(target, _special("fdtri", df1, df2, target))


@operator("qt")
def QT(target: float, df: int) -> float:
    """The inverse of `pt`."""
    _require_positive(df=df)
    _require_probability(target)
    return {0.0: -math.inf, 0.5: 0.0, 1.0: math.inf}.get(target, _special("stdtrit", df, target))


FORWARD = {"normal": PNORM, "exp": PEXP, "chisq": PCHISQ, "f": PF, "t": PT}
INVERSE = {"normal": QNORM, "exp": QEXP, "chisq": QCHISQ, "f": QF, "t": QT}


def _by_name(name: str, functions: dict[str, Definition], dist: str, **given: float | None) -> float:
    require_choice(name, "dist", dist.lower(), functions)
    function = functions[dist.lower()]
    wanted = [parameter.name.replace(".", "__") for parameter in function.parameters]
    for parameter in wanted:
        if given[parameter] is None:
            raise ArgumentError(f'`{name}` with dist="{dist}" needs the argument `{parameter}`')
    return float(function(*[given[parameter] for parameter in wanted]))


@operator("cdf")
def CDF(
    target: float,
    dist: str,
    mean: float = 0.0,
    sd: float = 1.0,
    rate: float = 1.0,
    df: int | None = None,
    df1: int | None = None,
    df2: int | None = None,
    lower__tail: bool = True,
) -> float:
    """The distribution function for a `dist` of `"normal"`, `"exp"`, `"chisq"`, `"f"` or `"t"`."""
    shape = {"mean": mean, "sd": sd, "rate": rate, "df": df, "df1": df1, "df2": df2}
    return _by_name("cdf", FORWARD, dist, target=target, lower__tail=lower__tail, **shape)


@operator("icdf")
def ICDF(
    target: float,
    dist: str,
    mean: float = 0.0,
    sd: float = 1.0,
    rate: float = 1.0,
    df: int | None = None,
    df1: int | None = None,
    df2: int | None = None,
) -> float:
    """The inverse of `cdf`."""
    return _by_name(
        "icdf", INVERSE, dist, target=target, mean=mean, sd=sd, rate=rate, df=df, df1=df1, df2=df2
    )
