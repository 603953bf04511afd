"""Fit a softmax classifier to handwritten digits with scipy.optimize, from nothing but its loss.

From the repository root:  python examples/classify_digits.py
"""

from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.sparse as sp

import matfuse as mf

CLASSES, PENALTY, TRAINING_ROWS = 10, 1e-3, 1400


def scores(parameters, pixels):
    weights, biases = parameters[:-CLASSES].reshape(-1, CLASSES), parameters[-CLASSES:]
    return pixels @ weights + biases


def loss(parameters, pixels, digits):
    """The mean cross-entropy, and a penalty on the weights."""
    Z = scores(parameters, pixels)
    surprise = np.logaddexp.reduce(Z, axis=1) - Z[np.arange(len(digits)), digits]
    return surprise.mean() + PENALTY / 2 * (parameters[:-CLASSES] ** 2).sum()


def main():
    table = np.loadtxt(Path(__file__).parent / "data/digits.csv", delimiter=",")
    pixels, digits = (
        sp.csr_array(table[:, :-1] / 16),
        table[:, -1].astype(int),
    )  # half of the pixels are blank
    training, held_out = np.s_[:TRAINING_ROWS], np.s_[TRAINING_ROWS:]

    fit = scipy.optimize.minimize(
        mf.value_and_grad(loss),
        np.zeros((pixels.shape[1] + 1) * CLASSES),
        args=(pixels[training], digits[training]),
        method="trust-ncg",
        jac=True,
        hessp=mf.hvp(loss),
        options={"gtol": 1e-7},
    )
    print(f"loss {fit.fun:.8f} after {fit.nit} Newton steps, with {fit.nhev} products with the Hessian")
    is_right = scores(fit.x, pixels[held_out]).argmax(axis=1) == digits[held_out]
    print(f"{is_right.mean():.1%} of {len(is_right)} held-out digits are read rightly")


if __name__ == "__main__":
    main()
