"""Random formulas of matrix algebra as NumPy code, with operands of every structure."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
import precise
import scipy.sparse as sp

from matfuse.compiler import structures
from matfuse.transforms import block
from matfuse.transforms.algebra import forms
from matfuse.transforms.algebra.forms import Forms
from matfuse.transforms.algebra.search import Everything, Search
from matfuse.transforms.estimate import Estimator

KINDS = ("full", "full", "sparse", "positive")
SQUARE_KINDS = ("symmetric", "lower", "diagonal", "centring")


class Formulas:
    """`sizes` are those of the axes. Each operand that a formula names is made in `operands`."""

    def __init__(self, chance, sizes):
        self.chance, self.sizes, self.operands = chance, sizes, {}
        self.numbers = np.random.default_rng(chance.randrange(2**32))
        self._made = {}

    def operand(self, kind, rows, cols):
        name = f"{kind}_{rows}_{cols}_{self.chance.choice('ab')}"
        if name not in self.operands:
            self.operands[name] = self.cells(kind, rows, cols)
        return name

    def cells(self, kind, rows, cols):
        noise = self.numbers.normal(size=(rows, cols))
        match kind:
            case "positive":
                return self.numbers.uniform(1, 2, (rows, cols))
            case "sparse" if min(rows, cols) > 1:
                return sp.csr_array(noise * (self.numbers.random((rows, cols)) < 0.03))
            case "gappy":
                return noise * (self.numbers.random((rows, cols)) < 0.6)
            case "symmetric":
                return (noise + noise.T) / rows**0.5 / 4 + 2 * np.eye(rows)
            case "lower" | "root":
                return np.tril(noise) / rows**0.5 / 4 + 2 * np.eye(rows)
            case "diagonal":
                return np.diag(self.numbers.uniform(1, 2, rows))
            case "centring":
                return np.eye(rows) - 1 / (rows + 1)
        return noise / max(rows, cols) ** 0.25

    def regular(self, n, depth):
        """A well-conditioned matrix."""
        chance = self.chance
        base = self.operand(chance.choice(SQUARE_KINDS[:3]), n, n)
        base = chance.choice([base, f"{base}.T", f"np.diag({self.operand('positive', n, 1)}[:, 0])"])
        if depth <= 0 or chance.random() < 0.4:
            return base
        U = self.operand("full", n, chance.choice(self.sizes))
        L, d = self.operand("root", n, n), self.operand("positive", n, 1)
        ways = [
            lambda: f"{base} + {U} @ {U}.T / 3",
            lambda: f"{U} @ {U}.T + 2 * np.eye({n})",
            lambda: f"np.linalg.inv({self.regular(n, depth - 1)}) + {U} @ {U}.T / 9",
            lambda: f"{U} @ np.linalg.inv({self.regular(self.operands[U].shape[1], 0)}) @ {U}.T + {base}",
            lambda: f"np.diag({d}[:, 0]) + np.full_like({L}, 0.3)",
            lambda: chance.choice(["-3 * {}", "{} / {}.sum()"]).format(self.regular(n, depth - 1), d),
            lambda: chance.choice(["{0} @ {0}.T", "({0} * {1}.T) @ {0}.T", "2 * {0}.T @ ({0} * {1})"]).format(
                L, d
            ),
        ]
        return f"({chance.choice(ways)()})"

    def matrix(self, rows, cols, depth):
        chance, made = self.chance, self._made.setdefault((rows, cols), [])
        if made and chance.random() < 0.2:
            return chance.choice(made)
        if depth <= 0:
            kinds = KINDS + SQUARE_KINDS * (rows == cols > 1)
            return self.operand(chance.choice(kinds), rows, cols)
        made.append(text := f"({self._compound(rows, cols, depth)})")
        return text

    def _compound(self, rows, cols, depth):
        chance, k = self.chance, self.chance.choice(self.sizes)

        def M(rows=rows, cols=cols):
            return self.matrix(rows, cols, depth - 1 - (chance.random() < 0.3))

        def spread():
            return chance.choice(
                [M, M, lambda: M(rows, 1), lambda: M(1, cols), lambda: self.scalar(depth - 2)]
            )()

        def sandwich():
            B = M(k, rows)
            middle = chance.choice(["", f"np.linalg.inv({self.regular(k, 1)}) @ ", f"{M(k, k)} @ "])
            return f"{B}.T @ {middle}{B}"

        def masked():
            X = self.operand(chance.choice(["sparse", "gappy"]), rows, cols)
            level = self.operand("level", *chance.choice([(rows, 1), (1, cols), (1, 1)]))
            return f"({X} != 0) * ({X} - {level})"

        def outer():
            r, c = self.operand("positive", rows, 1), self.operand("positive", 1, cols)
            forms = ["({0} @ {1})", "np.sqrt({0} * {1} / 3)", "(2 / ({1}.T @ {0}.T)).T"]
            forms += ["({0} @ {1} @ {2})", "({0} @ {1} * 2 + {0} @ {1})"]  # only once they are rewritten
            return chance.choice(forms).format(r, c, self.operand("positive", cols, cols))

        ways = [
            *[lambda: f"{M(rows, k)} @ {M(k, cols)}"] * 6,
            *[lambda: f"{M()} {chance.choice('+-')} {spread()}"] * 3,
            lambda: f"{spread()} - {M()}",
            lambda: "{0} @ {1} - {0} @ {2}".format(M(rows, k), M(k, cols), M(k, cols)),
            *[lambda: f"{M()} * {spread()}"] * 2,
            masked,
            lambda: f"{M()} / {self.operand('positive', *chance.choice([(rows, 1), (1, cols), (1, 1)]))}",
            lambda: f"{M()} / 3",
            lambda: f"{M()} / {outer()}",
            lambda: f"-{M()}",
            lambda: f"{M()} ** 2",
            lambda: f"np.tanh({M()})",
            lambda: f"{M(cols, rows)}.T",
            lambda: f"np.linalg.inv({self.regular(rows, depth)}) @ {M()}",
            lambda: f"{M()} @ np.linalg.inv({self.regular(cols, depth)})",
            lambda: f"np.linalg.solve({self.regular(rows, depth)}, {M()})",
            lambda: f"np.diag({M(rows, 1)}[:, 0]) @ {M()}",
            lambda: f"np.full_like({self.operand('full', rows, k)}, 0.5) @ {M(k, cols)}",
        ]
        if rows == cols:
            ways += [
                sandwich,
                sandwich,
                lambda: f"np.eye({rows}) - {M()}",
                lambda: f"np.diag({M(rows, 1)}[:, 0])",
            ]
            ways += [lambda: f"np.linalg.inv({self.regular(rows, depth)})"]
        if cols == 1:
            ways += [
                lambda: f"{M(rows, k)}.sum(1, keepdims=True)",
                lambda: f"np.diag({M(rows, rows)})[:, None]",
            ] * 3
        if rows == 1:
            ways += [lambda: f"{M(k, cols)}.mean(0, keepdims=True)"] * 4
        return chance.choice(ways)()

    def scalar(self, depth):
        chance = self.chance
        rows, cols = chance.choice(self.sizes), chance.choice(self.sizes)
        if depth < 0:
            return chance.choice(["2", "0.3", "1"])
        ways = [
            lambda: f"{self.matrix(rows, cols, depth)}.mean()",
            lambda: f"({self.matrix(rows, cols, depth)} ** 2).mean()",
            lambda: f"{self.matrix(rows, cols, depth)}.var()",
            lambda: f"np.trace({self.matrix(rows, rows, depth)}) / {rows}",
            lambda: f"np.trace(np.linalg.inv({self.regular(rows, depth)})) / {rows}",
            lambda: f"np.linalg.slogdet({self.regular(rows, depth)})[1] / {rows}",
        ]
        return f"({chance.choice(ways)()})"

    def formula(self, depth):
        """A function of the operands, and its text."""
        rows, cols = self.chance.choice(self.sizes), self.chance.choice(self.sizes)
        text = self.scalar(depth) if self.chance.random() < 0.25 else self.matrix(rows, cols, depth)
        self.operands = {name: cells for name, cells in self.operands.items() if name in text}
        return eval(f"lambda {', '.join(self.operands)}: {text}", {"np": np}), text


def dense(operands):
    return {name: cells.toarray() if sp.issparse(cells) else cells for name, cells in operands.items()}


@contextlib.contextmanager
def arbitrary_choices(chance):
    """The search takes any variant, in any order and with any factoring, to try all that it can build."""
    priced, saving = Forms._priced, Estimator.saving

    def any_price(forms, form):
        priced(forms, form).price *= 100 ** chance.uniform(-1, 1)
        return form

    def any_variant(search):
        everything = search._variant(Everything())
        choices = list(everything.expansion.choices) if everything else []
        variant = search._variant({node for node in choices if chance.random() < 0.8})
        return [variant] if variant else []

    def any_saving(estimator, old, new, is_nested, built):
        found = saving(estimator, old, new, is_nested, built)
        return found._replace(seconds=1e9) if not is_nested and chance.random() < 0.8 else found

    with (
        mock.patch.object(Forms, "_priced", any_price),
        mock.patch.object(Search, "best_variants", any_variant),
        mock.patch.object(Estimator, "saving", any_saving),
        mock.patch.object(block, "_is_worth_pricing", lambda graph, trips: False),
        mock.patch.object(block, "PASSES_TO_TEST", -1e9),
        mock.patch.object(structures, "LEAST_PASSES", 0),
        mock.patch.multiple(forms, SMALLEST_FACTORISED=4, SMALLEST_HALVED=2, FEWEST_COLUMNS_FOR_HALVES=2),
    ):
        yield


class HardFormulas(Formulas):
    """Its operands have large means, condition numbers up to 1e12, or nearly equal one another."""

    def __init__(self, chance, sizes):
        super().__init__(chance, sizes)
        self.mean, self.condition = 10.0 ** chance.choice([1, 2, 4, 8]), 10.0 ** chance.choice([2, 4, 8, 12])
        self._last, self._last_sparse = {}, {}

    def cells(self, kind, rows, cols):
        cells, trouble, numbers = super().cells(kind, rows, cols), self.chance.random(), self.numbers
        if kind == "symmetric":
            make = self.chance.choice([precise.symmetric, precise.indefinite, precise.nearly_symmetric])
            return make(numbers, rows, self.condition) if trouble < 0.7 else cells
        if kind in ("lower", "root"):  # a root is multiplied by itself
            condition = self.condition ** (0.5 if kind == "root" else 1)
            return precise.lower(numbers, rows, condition) if trouble < 0.5 else cells
        if kind == "diagonal":
            return cells / precise.scales(numbers, rows, self.condition) if trouble < 0.5 else cells
        if kind in ("gappy", "level"):
            return cells + self.mean * (cells != 0)
        if sp.issparse(cells):
            return self._sparse_cells(cells, trouble)
        if kind != "full":
            return cells
        if trouble < 0.4:
            cells = cells + self.mean
        elif trouble < 0.6 and (rows, cols) in self._last:
            cells = self._last[rows, cols] + cells / self.mean
        elif trouble < 0.8:
            left, values, right = np.linalg.svd(cells, full_matrices=False)
            cells = left * np.geomspace(1, 1 / self.condition, len(values)) @ right
        elif trouble < 0.9 and (rows, cols) in self._last_sparse:
            cells = cells + self._last_sparse[rows, cols]
        self._last[rows, cols] = cells
        return cells

    def _sparse_cells(self, cells, trouble):
        if trouble < 0.5 and cells.shape in self._last_sparse:
            return self._last_sparse[cells.shape] + cells / self.mean
        if trouble > 0.7:
            cells.data[:2] *= self.mean
        elif trouble > 0.3:
            cells.data += self.mean
        self._last_sparse[cells.shape] = cells
        return cells


class _LongLinalg:
    @staticmethod
    def solve(A, B):
        return precise.eliminated(A, B)[0]

    def inv(self, A):
        return self.solve(A, np.eye(len(A)))

    @staticmethod
    def slogdet(A):
        pivots = precise.eliminated(A, A[:, :0])[1]
        return np.sign(pivots).prod(), np.log(abs(pivots)).sum()


def in_long_doubles(text, operands):
    library = SimpleNamespace(**vars(np) | {"linalg": _LongLinalg()})
    return eval(text, {"np": library}, {name: a.astype(np.longdouble) for name, a in dense(operands).items()})
