"""Random fused steps, cut into random tiles, chunks and calls, between guard pages.

`MATFUSE_EXAMPLES=3000 MATFUSE_SEED=7` makes it a long run on other examples.
"""

import os
import random

import numpy as np
import pytest
from guarded import guard_pages
from support import dml_values

from matfuse.backends.cpu.fused import compiled
from matfuse.compiler import fused
from matfuse.loops.fused import tiling
from matfuse.values import Sparse, as_dense

EXAMPLES, SEED = int(os.environ.get("MATFUSE_EXAMPLES", "25")), int(os.environ.get("MATFUSE_SEED", "1"))
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 23, 33, 64, 67, 131)


class Scan:
    """Expressions over the same rows. Only inputs are compared or divided by, so rounding stays small."""

    def __init__(self, chooser):
        self.pick, self.cells = chooser.choice, np.random.default_rng(chooser.randrange(2**32))
        self.rows = self.pick((1, 2, 7, 24, 25, 97, 310))
        self.widths = [1, *[self.pick(WIDTHS) for _ in range(2)] * 2]
        self.inputs = {}

    def given(self, rows, cols, sparse_share=0.5):
        is_sparse = cols > 1 and self.cells.random() < sparse_share
        name = f"{'S' if is_sparse else 'D'}{self.pick('abc')}{rows}x{cols}"
        if name not in self.inputs:
            cells = self.cells.uniform(-1, 1, (rows, cols))
            # Some rows are empty and a few are full.
            densities = self.cells.choice([0, 0.05, 0.1, 1], (rows, 1), p=[0.3, 0.4, 0.28, 0.02])
            stored = self.cells.random(cells.shape) < densities * self.pick((0, 1, 1, 1, 1, 1))
            self.inputs[name] = Sparse.from_dense(cells * stored) if is_sparse else cells
        return name

    def tile(self, cols, depth):
        rows, pick, inner = self.rows, self.pick, self.pick(self.widths)
        if depth == 0:
            return self.given(rows, cols)

        def sub(cols=cols):
            return self.tile(cols, pick((0, depth - 1, depth - 1)))

        def other():
            return pick([sub, sub, sub, lambda: sub(1), lambda: self.given(1, cols), lambda: "0.5"])()

        def columns():
            first = pick(range(max(self.widths) - cols + 1)) + 1
            return f"{self.given(rows, max(self.widths))}[, {first}:{first + cols - 1}]"

        forms = [
            *[lambda: f"({sub()} {pick('+-**')} {other()})"] * 6,
            lambda: f"{pick(('min', 'max'))}({sub()}, {other()})",
            lambda: f"{pick(('abs', 'tanh', 'sin', 'cos', '-'))}({sub()})",
            lambda: f"({sub()} / (abs({other()}) + 1))",
            lambda: f"({self.given(rows, cols)} {pick(('>', '!=', '<='))} {pick(('0', 'x', '-x'))})",
            lambda: f"({sub(inner)} %*% {self.given(inner, cols, 0.1)})",
            lambda: f"({sub(inner)} %*% t({self.given(cols, inner, 0.1)}))",
            lambda: f"({self.given(rows, cols, 1)} * ({sub(inner)} %*% {self.given(inner, cols, 0)}))",
            columns,
        ]
        folds = [lambda: f"{pick(('rowSums', 'rowMins', 'rowMaxs'))}({sub(inner)})"] * 5
        return pick(forms + folds * (cols == 1))()

    def result(self):
        def tile():
            return self.tile(self.pick(self.widths), self.pick((1, 2, 3)))

        fold = self.pick(("sum", "min", "max", "colSums", "colMins", "colMaxs"))
        forms = ("{0}", "{0}", fold + "({0})", fold + "({0})", "t({0}) %*% {1}", "t({0}) %*% {0}")
        return self.pick(forms).format(tile(), tile())


@pytest.mark.parametrize("example", range(EXAMPLES))
def test_kernel_agrees_with_the_reference(example, monkeypatch):
    chooser = random.Random(f"{SEED} {example}")
    scan, names = Scan(chooser), "PQR"[: chooser.randint(1, 3)]
    results = "\n".join(f"{name} = {scan.result()}" for name in names)
    # Copies die in the step, so that its results may take their place.
    copies = "".join(f"{name} = {name} * 2; " for name in scan.inputs if chooser.random() < 0.3)
    script, inputs = f"{copies}while (time() < 0) {{}}\n{results}", scan.inputs | {"x": 0.25}
    monkeypatch.setattr(tiling, "TILE_BYTES", chooser.choice((64, 4096, tiling.TILE_BYTES)))
    monkeypatch.setattr(tiling, "SECONDS_PER_CHUNK", chooser.choice((1e-6, 1)))
    monkeypatch.setattr(tiling, "SECONDS_PER_CALL", chooser.choice((1e-9, 1)))
    monkeypatch.setattr(compiled, "WIDEST_CONSTANT", chooser.choice((1, 128)))
    monkeypatch.setattr(fused, "SMALLEST_REUSED_BYTES", 1)
    options = {"target": chooser.choice(("host", "128", "512")), "threads": chooser.choice((1, 3))}

    expected = dml_values(script, inputs, names, level=0)
    with guard_pages():
        got = dml_values(script, inputs, names, level=3, **options)
    for name in names:
        np.testing.assert_allclose(as_dense(got[name]), as_dense(expected[name]), 1e-9, 1e-9, err_msg=script)
