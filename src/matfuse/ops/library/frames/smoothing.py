"""Exponential smoothing, which fills a series' gaps: simple, Holt's, and Holt and Winters' additive form."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from matfuse.ops.checks import require_choice
from matfuse.ops.library.frames.shared import frame_cells
from matfuse.support.errors import ArgumentError
from matfuse.values.frame import Column, Frame, default_names


@dataclass(frozen=True)
class Smoothing:
    mode: str
    period: int
    # The weight of news for the level, the trend and the season. Those that are NaN are searched for.
    alpha: float
    beta: float
    gamma: float
    trials: int

    def __post_init__(self) -> None:
        require_choice("ema", "mode", self.mode, ("single", "double", "triple"))
        if self.mode == "triple" and self.period < 2:
            raise ArgumentError(f"triple smoothing needs a season of at least 2 rows, not {self.period}")

    def of_frame(self, frame: Frame) -> Frame:
        needed = {"single": 1, "double": 2, "triple": 2 * self.period}[self.mode]
        if frame.shape[0] < needed:
            raise ArgumentError(
                f"{self.mode} smoothing needs {needed} rows to start from, not {frame.shape[0]}"
            )
        series = (frame_cells.as_doubles(column).tolist() for column in frame.columns)
        names = default_names(frame.shape[1])
        return Frame(
            (Column.of(name, "FP64", self._best(x)) for name, x in zip(names, series)), frame.shape[0]
        )

    def _best(self, x: list[float]) -> list[float]:
        """With the weights that forecast the known values best. They are drawn from a fixed seed."""
        given = np.array([self.alpha, self.beta, self.gamma])
        draws = np.random.default_rng(0).random((max(self.trials, 1) if np.isnan(given).any() else 1, 3))
        runs = (self._smooth(x, *weights) for weights in np.where(np.isnan(given), draws, given).tolist())
        return min(runs, key=lambda run: run[1])[0]

    def _smooth(self, x: list[float], alpha: float, beta: float, gamma: float) -> tuple[list[float], float]:
        """The smoothed series, and the squared error of its forecasts."""
        level, trend, seasons = x[0], 0.0, [0.0]
        if self.mode == "triple":
            level, trend, seasons = _seasonal_start(x[: 2 * self.period], self.period)
        elif self.mode == "double":
            trend, gamma = x[1] - x[0], 0.0
        else:
            beta = gamma = 0.0
        smoothed, error = x[: len(seasons)], 0.0
        for t in range(len(seasons), len(x)):
            season = seasons[t % len(seasons)]
            forecast = level + trend + season
            value = forecast if math.isnan(x[t]) else x[t]
            error += (value - forecast) * (value - forecast)
            previous, level = level, alpha * (value - season) + (1 - alpha) * (level + trend)
            trend = beta * (level - previous) + (1 - beta) * trend
            seasons[t % len(seasons)] = gamma * (value - level) + (1 - gamma) * season
            # SystemDS gives the forecast for this row with seasons, and for the next one without.
            smoothed.append(forecast if self.mode == "triple" else level + trend)
        return smoothed, error


def _seasonal_start(x: list[float], period: int) -> tuple[float, float, list[float]]:
    """The classical decomposition of two seasons: a line through their moving average, and what is left."""
    weights = np.ones(period) if period % 2 else np.convolve(np.ones(period), [0.5, 0.5])
    average = np.convolve(x, weights / period, "valid")
    rows = period // 2 + np.arange(len(average))
    seasons = np.bincount(rows % period, np.array(x)[rows] - average) / np.bincount(rows % period)
    steps = np.arange(1, len(average) + 1)
    slope = (steps - steps.mean()) @ average / np.square(steps - steps.mean()).sum()
    return float(average.mean() - slope * steps.mean()), float(slope), (seasons - seasons.mean()).tolist()
