"""Random losses, as NumPy source. They stay small and smooth, so finite differences can judge them."""

import numpy as np
import scipy.sparse as sp

UNARY = [
    "np.tanh({})", "np.sin({})", "-{}", "{} ** 2 / 2", "np.sqrt(1 + {} ** 2)", "np.log(2 + np.cos({}))",
    "0.7 * {}", "np.exp(-({} ** 2))", "1 / (2 + {} ** 2)", "np.logaddexp(0, {})", "{} * s", "np.tanh({}) + s",
]  # fmt: skip
BINARY = ["{} + {}", "{} - {}", "{} * np.tanh({})", "{} / (2 + {} ** 2)", "np.logaddexp({}, {})"]
PARAMETERS = "A, B, C, T, x, s, S"


class Writer:
    """Each value is named, and later ones read earlier ones at random, so that adjoints meet."""

    def __init__(self, seed, rows):
        self.rng, self.lines = np.random.default_rng(seed), []
        self.shapes = {
            "A": (rows, 3),
            "B": (3, 5),
            "C": (rows, 5),
            "T": (rows, 3, 5),
            "x": (5,),
            "S": (rows, 5),
        }

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def recent(self, fits=lambda shape: True):
        names = [name for name, shape in self.shapes.items() if fits(shape)]
        return self.pick(names[-3:] if self.rng.random() < 0.6 else names) if names else None

    def window(self, shape):
        def part(size):
            start = self.rng.integers(size // 4 + 1)
            return self.pick([":", f"{start}:", f":{size - start}", f"{start}::2", "::-1"])

        return ", ".join(map(part, shape))

    def step(self):
        """Statements that assign `new`."""
        a = self.recent(len)
        shape, kind = self.shapes[a], self.rng.integers(13)
        axis = self.rng.integers(len(shape))
        b = self.recent(lambda other: all(p == q or 1 in (p, q) for p, q in zip(shape[::-1], other[::-1])))
        picks = self.rng.integers(shape[axis], size=4).tolist()
        inner = self.recent(lambda other: len(other) in (1, 2) and other[0] == shape[-1])
        outer = self.recent(lambda other: len(other) == 2 and other[0] == shape[0])
        if kind <= 1:
            return [f"new = {self.pick(UNARY).format(a)}"]
        if kind <= 3:
            return [f"new = {self.pick(BINARY).format(a, b)}"]
        if kind == 4 and inner:
            return [f"new = {a} @ {inner} / {shape[-1]}"]
        if kind == 5 and outer and len(shape) <= 2:
            return [f"new = {outer}.T @ {a} / {shape[0]}"]
        if kind == 6:
            fold = self.pick(["np.mean", "np.var", "np.logaddexp.reduce"])
            return [f"new = {fold}({a}, {axis}, keepdims={self.pick([True, False])})"]
        if kind == 7:
            return [f"new = {a}[{self.window(shape)}]"]
        if kind == 8:
            return [f"new = np.take({a}, {picks}, {axis})"]
        if kind == 9:
            key = self.pick([self.window(shape), ":, " * axis + str(picks)])
            return [f"new = {a} + 0.1", f"new[{key}] {self.pick(['=', '+=', '*='])} np.cos({a}[{key}])"]
        if kind == 10:
            mask = f"np.indices({shape}).sum(0) % 3 > 0"
            return [f"new = np.where({mask}, {self.pick(UNARY).format(a)}, {self.pick([b, '0', 's'])})"]
        if kind == 11:
            return [f"new = {a}", "for _ in range(3):", f"    new = np.tanh(new + {b})"]
        moves = [
            "{0}.T",
            "np.cumsum({0}, {1}) / {2}",
            "np.concatenate([{0}, {0} * s], {1})",
            "np.roll({0}, 1, {1})",
        ]
        return [f"new = {self.pick(moves).format(a, axis, shape[axis])}"]

    def source(self, steps):
        values = {name: np.ones(shape) for name, shape in self.shapes.items()} | {"np": np, "s": 1.0}
        for number in range(steps):
            lines = [line.replace("new", f"v{number}") for line in self.step()]
            exec("\n".join(lines), values)
            self.shapes[f"v{number}"] = np.shape(values[f"v{number}"])
            self.lines += lines
        ends = ["np.mean({})", "np.mean({} ** 2)", "np.sqrt(1 + np.mean({} ** 2))", "np.mean(np.sin({}))"]
        total = " + ".join(self.pick(ends).format(name) for name in list(self.shapes)[-1:-7:-2])
        return "\n    ".join([f"def loss({PARAMETERS}):", *self.lines, f"return {total}"])


def random_loss(seed, rows=4, steps=9):
    """Its source, the function, and a point."""
    writer = Writer(seed, rows)
    point = {name: writer.rng.uniform(-1, 1, shape) for name, shape in writer.shapes.items()}
    point["S"] = sp.csr_array(point["S"] * (writer.rng.random((rows, 5)) < 0.2))
    source, names = writer.source(steps), {"np": np}
    exec(source, names)
    return source, names["loss"], [point.get(name, 0.6) for name in PARAMETERS.split(", ")]
