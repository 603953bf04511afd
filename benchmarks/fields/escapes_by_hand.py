"""Physics: how long each orbit of a map stays near, one point at a time."""

import numpy as np


def make(rng):
    return np.linspace(-2, 0.6, 240), np.linspace(-1.2, 1.2, 240)


def lifetime(c):
    z, steps = c, 0
    while steps < 100 and z.real * z.real + z.imag * z.imag < 4:
        z, steps = z * z + c, steps + 1
    return steps


def run(across, down):
    lasted, total = np.zeros((len(down), len(across)), dtype=np.int32), 0
    for row in range(len(down)):
        for column in range(len(across)):
            steps = lifetime(complex(across[column], down[row]))
            lasted[row, column] = steps
            total += steps
    return lasted, total
