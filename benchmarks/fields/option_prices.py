"""Finance: Black and Scholes's formula, which is all logarithms and error functions."""

import numpy as np
from scipy.special import erf


def make(rng):
    return rng.uniform(10, 50, 4_000_000), rng.uniform(10, 50, 4_000_000), rng.uniform(1, 2, 4_000_000)


def normal(x):
    return 0.5 + 0.5 * erf(x / np.sqrt(2))


def run(price, strike, years, rate=0.1, volatility=0.2):
    spread = volatility * np.sqrt(years)
    high = (np.log(price / strike) + rate * years) / spread + spread / 2
    return price * normal(high) - strike * np.exp(-rate * years) * normal(high - spread)
