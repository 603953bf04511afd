"""The derivatives of the ufuncs that NumPy and SciPy compute themselves, as `Cellwise` states them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import scipy.special

from matfuse.ops.core.arithmetic import EXP, LOG
from matfuse.ops.core.elementary import EXPIT
from matfuse.ops.core.map import Cellwise, Ufunc, flat
from matfuse.transforms.gradients.rules import REFUSED
from matfuse.transforms.gradients.terms import Term

ROOT_PI, ROOT_TWO_PI, LOG_2 = math.sqrt(math.pi), math.sqrt(2 * math.pi), math.log(2)

ZETA: Cellwise = Cellwise(
    "zeta",
    lambda m, a, power: scipy.special.zeta(power, a),
    "The sum of `(a + k) ^ -power` for `k` from 0, of which the derivatives of `psi` are multiples.",
    fusable="",
    cost=100,
    derivative=lambda y, a, power: (-power * ZETA(a, power + 1), REFUSED),
)


def psi(a: Term) -> Any:
    return Ufunc(scipy.special.psi, a.dtype)(a)


DERIVATIVES: dict[str, Callable[..., Any]] = {
    "cbrt": lambda y, a: 1 / (3 * y**2),
    "exp2": lambda y, a: LOG_2 * y,
    "exp10": lambda y, a: math.log(10) * y,
    "logaddexp2": lambda y, a, b: (EXPIT(LOG_2 * (a - b)), EXPIT(LOG_2 * (b - a))),
    "logit": lambda y, a: 1 / (a * (1 - a)),
    "erf": lambda y, a: (2 / ROOT_PI) * EXP(-(a**2)),
    "erfc": lambda y, a: (-2 / ROOT_PI) * EXP(-(a**2)),
    "erfcx": lambda y, a: 2 * a * y - 2 / ROOT_PI,
    "erfinv": lambda y, a: (ROOT_PI / 2) * EXP(y**2),
    "erfcinv": lambda y, a: (-ROOT_PI / 2) * EXP(y**2),
    "ndtr": lambda y, a: EXP(-0.5 * a**2) / ROOT_TWO_PI,
    "log_ndtr": lambda y, a: EXP(-0.5 * a**2 - y) / ROOT_TWO_PI,
    "ndtri": lambda y, a: ROOT_TWO_PI * EXP(0.5 * y**2),
    "gamma": lambda y, a: y * psi(a),
    "gammaln": lambda y, a: psi(a),
    "loggamma": lambda y, a: psi(a),
    "gammasgn": flat,
    "psi": lambda y, a: ZETA(a, 2),
    "beta": lambda y, a, b: (y * (psi(a) - psi(a + b)), y * (psi(b) - psi(a + b))),
    "betaln": lambda y, a, b: (psi(a) - psi(a + b), psi(b) - psi(a + b)),
    "entr": lambda y, a: -1 - LOG(a),
    "rel_entr": lambda y, a, b: (1 + LOG(a / b), a.exact * (-1 / b)),
    "kl_div": lambda y, a, b: (LOG(a / b), 1 + a.exact * (-1 / b)),
}
