"""Weather: fourth-order smoothing with limited fluxes, as stencils of stencils."""

import numpy as np


def make(rng):
    return rng.random((80, 260, 260)), rng.random((80, 256, 256)) / 30


def limited(flux, slope):
    return np.where(flux * slope > 0, 0.0, flux)


def run(t, strength):
    for _ in range(3):
        bend = 4 * t[:, 1:-1, 1:-1] - t[:, 2:, 1:-1] - t[:, :-2, 1:-1] - t[:, 1:-1, 2:] - t[:, 1:-1, :-2]
        north = limited(bend[:, 1:, 1:-1] - bend[:, :-1, 1:-1], t[:, 2:-1, 2:-2] - t[:, 1:-2, 2:-2])
        east = limited(bend[:, 1:-1, 1:] - bend[:, 1:-1, :-1], t[:, 2:-2, 2:-1] - t[:, 2:-2, 1:-2])
        t[:, 2:-2, 2:-2] -= strength * (north[:, 1:] - north[:, :-1] + east[:, :, 1:] - east[:, :, :-1])
