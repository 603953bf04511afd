"""Discrete Fourier transforms, of any size. Each gives the real and the imaginary parts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import dense_like, require_at_least, require_one_shape, times
from matfuse.ops.definition import operator
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense
from matfuse.values.memory import require_dense


def _facts(real: Facts, *imaginary: Facts) -> Facts:
    require_one_shape("ifft", real, *imaginary)
    return Facts.several(dense_like(real), dense_like(real))


def _work(result: Facts, real: Facts, *_: Facts) -> float:
    return 5 * real.cells * math.log2(real.cells + 1)


def _transform(routine: Callable[[Any], Any], real: Dense, imaginary: Dense | None) -> tuple[Dense, Dense]:
    if real.size == 0:
        return real, real
    with np.errstate(all="ignore"):
        result = routine(real if imaginary is None else real + 1j * imaginary)
    return np.add(result.real, 0.0, order="C"), np.add(result.imag, 0.0, order="C")


@operator("fft", facts=_facts, work=_work)
def FFT(X: Dense) -> tuple[Dense, Dense]:
    """The two-dimensional Fourier transform of a real matrix."""
    return _transform(np.fft.fft2, X, None)


@operator("ifft", facts=_facts, work=_work)
def IFFT(real: Dense, imaginary: Dense | None = None) -> tuple[Dense, Dense]:
    """The inverse of `fft`, which divides by the number of cells."""
    return _transform(np.fft.ifft2, real, imaginary)


@operator("fft_linearized", facts=_facts, work=_work)
def ROW_FFT(X: Dense) -> tuple[Dense, Dense]:
    """The Fourier transform of each row."""
    return _transform(np.fft.fft, X, None)


@operator("ifft_linearized", facts=_facts, work=_work)
def ROW_IFFT(real: Dense, imaginary: Dense | None = None) -> tuple[Dense, Dense]:
    """The inverse of `fft_linearized`."""
    return _transform(np.fft.ifft, real, imaginary)


def _frame_count(length: int, window: int, overlap: int) -> int:
    return max(-(-(length - overlap) // (window - overlap)), 0)


def _stft_facts(real: Facts, *rest: Facts) -> Facts:
    *imaginary, window, overlap = rest
    require_one_shape("stft", real, *imaginary)
    require_at_least("stft", 1, windowSize=window)
    require_at_least("stft", 0, overlap=overlap)
    frames = None
    if window.value is not None and overlap.value is not None:
        if overlap.value >= window.value:
            raise ArgumentError(f"windows of {window.value} cells cannot overlap by {overlap.value}")
        frames = None if real.cols is None else _frame_count(real.cols, window.value, overlap.value)
    return Facts.several(*[Facts.matrix(real.rows, times(frames, window.value))] * 2)


def _short_time(real: Dense, imaginary: Dense | None, window: int, overlap: int) -> tuple[Dense, Dense]:
    (rows, length), step = real.shape, window - overlap
    frames = _frame_count(length, window, overlap)
    require_dense(4 * rows, frames * window)
    if rows * frames == 0:
        return np.zeros((rows, frames * window)), np.zeros((rows, frames * window))

    def of_each_window(signals: Any) -> Any:
        padded = np.pad(signals, ((0, 0), (0, frames * step + overlap - length)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, window, axis=1)[:, ::step]
        return np.fft.fft(windows).reshape(rows, -1)

    return _transform(of_each_window, real, imaginary)


@operator("stft", facts=_stft_facts, work=_work)
def STFT(X: Dense, windowSize: int, overlap: int) -> tuple[Dense, Dense]:
    """For each row, the transforms of its windows side by side. The last window is padded with zeros."""
    return _short_time(X, None, windowSize, overlap)


@operator("stft", facts=_stft_facts, work=_work)
def COMPLEX_STFT(real: Dense, imaginary: Dense, windowSize: int, overlap: int) -> tuple[Dense, Dense]:
    """The same for complex signals."""
    return _short_time(real, imaginary, windowSize, overlap)
