"""Random graphs of primitives, at every rank and dtype, compiled between guard pages and checked against -O0.

Cells are small whole numbers, so that every order of adding gives the same bits.
"""

import os
import random

import numpy as np
import pytest
from guarded import guard_pages

from matfuse.backends.cpu.fused.launch import Launcher
from matfuse.ir import Block, Builder, Program
from matfuse.ops.core import arithmetic as maps
from matfuse.ops.core import elementary
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.view import BROADCAST, COMPACT, TRANSPOSE, Slice, Transpose
from matfuse.ops.signature import facts_of
from matfuse.runtime import Observer, Runtime
from matfuse.support.settings import Settings
from matfuse.values import Sparse, as_dense

EXAMPLES, SEED = int(os.environ.get("MATFUSE_EXAMPLES", 110)), int(os.environ.get("MATFUSE_SEED", 0))
DTYPES = [*map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])]
STEPS = ["map"] * 4 + ["reduce", "reduce", "cast", "slice", "transpose", "reshape", "spread", "product"]
MAPS = [
    *(maps.ADD, maps.SUBTRACT, maps.MULTIPLY, maps.MULTIPLY, maps.NEGATE, maps.SQUARE, maps.ABS, maps.SIGN),
    *(maps.MINIMUM, maps.MAXIMUM, maps.LESS, maps.AT_LEAST, maps.UNEQUAL, maps.AND, maps.XOR, maps.NOT),
    *(maps.IF_ELSE, maps.KEEP, elementary.BIT_AND, elementary.BIT_XOR, elementary.BIT_NOT),
    *(elementary.MODULUS, elementary.FLOOR_DIVIDE, elementary.LIBM["fmod"]),
]


class Generator:
    def __init__(self, seed, dtype):
        self.choose, self.rng, self.dtype = random.Random(seed), np.random.default_rng(seed), dtype
        self.build, self.inputs, self.values = Builder(), {}, {}

    def tensor(self, shape, dtype):
        cells = self.rng.integers(-3, 4, shape).astype(dtype)
        kind = self.choose.choice(["plain", "plain", "strided", "sparse", "sparse"])
        if not shape:
            cells = cells.item() if dtype == np.float64 else cells[()]
        elif kind == "sparse" and len(shape) == 2 and min(shape) > 1:
            cells = Sparse.from_dense(cells * (self.rng.random(shape) < 0.1))
        elif kind == "strided":
            cells = np.repeat(cells, 2, self.choose.randrange(len(shape)))[tuple(map(slice, shape))][::-1]
        name = f"x{len(self.inputs)}"
        node = self.build.variable(name, facts_of(cells)._replace(value=None))
        self.inputs[name] = self.values[node] = cells
        return self.add(COMPACT, node) if kind == "strided" and shape else node

    def add(self, op, *operands):
        nodes = [each if hasattr(each, "facts") else self.build.literal(each) for each in operands]
        node = self.build.add(op, *nodes)
        self.values[node] = op.reference(*[self.values.get(each, each.value) for each in nodes])
        return node

    def beside(self, node):
        """Another operand for a map."""
        same = [other for other in self.values if other.inputs and other.facts[:3] == node.facts[:3]]
        if same and self.choose.random() < 0.3:
            return self.choose.choice(same)
        shape = tuple(size if self.choose.random() < 0.75 else 1 for size in node.facts.sizes)
        return self.tensor(shape if self.choose.random() < 0.85 else (), node.facts.dtype)

    def step(self, X):
        choose, shape, dtype = self.choose, X.shape, X.facts.dtype
        match choose.choice(STEPS):
            case "map":
                op = choose.choice([op for op in MAPS if dtype.kind in op.kinds])
                operands = [X, *[self.beside(X) for _ in op.parameters[1:]]]
                return self.add(op, *choose.sample(operands, len(operands)))
            case "cast":  # a negative float has no defined value as an unsigned int
                return self.add(
                    Cast(choose.choice(DTYPES)), self.add(maps.ABS, X) if dtype.kind == "f" else X
                )
            case "reduce":
                fold = choose.choice([maps.MINIMUM, maps.MAXIMUM, *[maps.ADD] * 3 * (dtype.kind != "b")])
                axes = tuple(sorted(choose.sample(range(len(shape)), choose.choice([1, 1, 1, 2]))))
                return self.add(Reduce(fold, axes if choose.random() < 0.8 else None), X)
            case "slice":
                runs = [range(size)[choose.randrange(size) :: choose.choice([1, 1, 2, -1])] for size in shape]
                runs = [run if choose.random() < 0.5 else range(size) for run, size in zip(runs, shape)]
                window = [number for run in runs for number in (run.start, len(run))]
                return self.add(Slice(tuple(run.step for run in runs)), X, *window)
            case "transpose":
                return self.add(Transpose(tuple(choose.sample(range(len(shape)), len(shape)))), X)
            case "reshape" if len(shape) == 4 or (len(shape) == 3 and choose.random() < 0.5):
                return self.add(RESHAPE, X, *shape[:-2], shape[-2] * shape[-1])
            case "reshape":
                at = choose.randrange(len(shape) + 1)
                return self.add(RESHAPE, X, *shape[:at], 1, *shape[at:])
            case "spread":
                return self.add(
                    BROADCAST, X, *[choose.choice([2, 9]) if size == 1 else size for size in shape]
                )
            case "product" if len(shape) == 2 and dtype.kind != "b":
                rank = choose.choice([1, 3, 10])
                U, V = (self.tensor((size, rank), dtype) for size in shape)
                if choose.random() < 0.4:
                    return self.add(maps.MULTIPLY, X, self.add(MATMUL, U, self.add(TRANSPOSE, V)))
                return self.add(MATMUL, *choose.choice([(X, V), (self.add(TRANSPOSE, U), X)]))
        return X

    def graph(self):
        sizes = self.choose.choice([[1, 2, 37, 150], [1, 2, 37, 150], [1, 3, 8, 19], [1, 2, 3, 9]])
        rank = {150: 2, 19: 3, 9: 4}[sizes[-1]]
        shape = (self.choose.choice([1, 53, 53, 301]), *self.choose.choices(sizes, k=rank - 1))
        chain = [self.tensor(shape, self.dtype)]
        while len(chain) < 9 and chain[-1].facts.is_tensor:
            node = self.step(chain[-1])
            cells = np.asarray(as_dense(self.values[node]))
            if cells.dtype.kind != "f" or np.abs(cells).sum() < 2**20:  # and so not NaN
                chain.append(node)
            elif self.choose.random() < 0.2:
                break
        return self.build.finish({"last": chain[-1], "other": self.choose.choice(chain[1:] or chain)})


class FactsChecker(Observer):
    times_steps = True

    def ran(self, step, span, seconds, results):
        for node, result in zip(step.outputs, results):
            assert facts_of(result)[:3] == node.facts[:3]
            if isinstance(result, np.ndarray) and not getattr(step, "is_strided", False):
                assert result.flags.c_contiguous


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kernels_agree_with_the_references(dtype, monkeypatch):
    launched, run = [], Launcher._run
    monkeypatch.setattr(Launcher, "_run", lambda self, *rest: launched.append(self) or run(self, *rest))
    for example in range(EXAMPLES // len(DTYPES)):
        generator = Generator(SEED * 10**6 + example * 100 + DTYPES.index(dtype), dtype)
        graph = generator.graph()
        with guard_pages():
            runtime = Runtime(Program((Block(graph),)), Settings(level=3), FactsChecker())
            got = runtime.run(generator.inputs, list(graph.outputs))
        for name, node in graph.outputs.items():
            want = generator.values[node]
            assert facts_of(got[name])[:3] == facts_of(want)[:3], example
            np.testing.assert_array_equal(as_dense(got[name]), as_dense(want), err_msg=f"example {example}")
    assert any(each.dtype == dtype for launcher in launched for each in launcher.lowered.program)
