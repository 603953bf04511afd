import textwrap
from pathlib import Path

import pytest
from fuse.agreement import difference

ARGUMENTS = "n, x, A, B, T, z, small, picks, S, M, rng, model, pair, square, groups"
MODULE = f"""\
import math
import numpy as np
import scipy.sparse as sp
from scipy import linalg, special

def scaled(a, by=2):
    return a * by

class Model:
    rate = 1.0
    def __init__(self):
        self.w, self.__steps = np.zeros(6), 0
    def step(self, x):
        self.__steps += 1
        self.w += (x - self.w) / self.__steps
    @property
    def norm(self):
        return np.sqrt(self.w @ self.w)

class Countdown:
    # A second call of `iter` would start it again.
    def __init__(self, start):
        self.start = start
    def __iter__(self):
        self.left = self.start
        return self
    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left

def make():
    rng, model = np.random.default_rng(0), Model()
    n, x, picks, small = 5, 3 * rng.random(6), np.array([0, 2, 2, 5]), np.array([3, 100, 200], np.uint8)
    A, B, T, z = rng.random((6, 4)), rng.random((4, 4)) + 3 * np.eye(4), rng.random((2, 3, 4)), x + 1j
    S = sp.csr_array(np.triu(rng.random((6, 6)), 2))
    M = sp.csr_matrix(S.T)
    pair, square, groups = [0, 2], [[1.0, 2], [3, 4]], ([], [x])
    return {ARGUMENTS}

def run({ARGUMENTS}):
"""


def bodies_in(name):
    paragraphs = Path(__file__).with_name(name).read_text().split("\n\n")
    bodies = [text for text in paragraphs if not text.startswith("#")]
    return pytest.mark.parametrize("body", bodies, ids=lambda text: text[:40])


@bodies_in("compiles.txt")
def test_it_compiles_whole_and_agrees_with_python(body, compiled):
    assert difference(MODULE + textwrap.indent(body, "    "), strict=True) is None


@bodies_in("agrees.txt")
def test_it_compiles_in_part_and_agrees_with_python(body, compiled):
    for is_hurried in (False, True):
        assert difference(MODULE + textwrap.indent(body, "    "), is_hurried) is None
