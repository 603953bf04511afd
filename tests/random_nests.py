"""Random loop nests over matrices, whose windows overlap, move, shrink and at times leave their bounds.

    python tests/random_nests.py 1000 5000    # compares those seeds with level 0

Cells are small whole numbers, and every assignment keeps them so. Any order of arithmetic then gives the very
same result, and a branch cannot be decided by rounding.
"""

import random
import sys

import numpy as np
from nests import assert_agree, natively, outcome

from matfuse.values import Sparse

OUTPUTS = ("A", "B", "C", "G", "W", "v", "r", "a", "b")
RANGES = ("1:2", "i:1", "seq(i, min(n, 4), 2)", "seq(2, i, 1)")
CELLWISE = ("+", "-", "*", "+", "-", "<", ">=", "==", "&", "|")


class Writer:
    """A size is the text of an int. `n` is the side of A, B, C and the sparse S; `i` and `j` lie in 1:n."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.n = self.pick(3, 4, 5, 7, 9, 13, 36)
        self.mistakes = self.pick(0, 0, 0.02, 0.05)

    def pick(self, *choices):
        return self.random.choice(choices)

    def errs(self):
        return self.random.random() < self.mistakes

    def size(self):
        return self.pick("1", "1", "2", "3", "n", "n", "i", "j", "(n - i + 1)", "nrow(A)")

    def range(self, size):
        if size.isdigit() and self.random.random() < 0.1:  # a constant that the compiler cannot know
            return f"1:min({size}, {size} * i)"
        if self.errs():
            return self.pick("i:j", "(i + 1):n", "(i - 1)", "2:i")
        if size in ("n", "nrow(A)"):
            return self.pick("", "", "1:n")
        if size == "1":
            return self.pick("i", "j", "1", "n", "(abs(as.scalar(v[i, 1])) %% n + 1)", "(n + 1 - j)")
        start = self.pick("1", f"(n - {size} + 1)", f"min(j, n - {size} + 1)")
        return f"{start}:({start} + {size} - 1)"

    def matrix(self, rows, cols, depth):
        def inner(rows=rows, cols=cols):
            return self.matrix(self.size() if self.errs() else rows, cols, depth - 1)

        if depth <= 0:
            if (rows, cols) in (("n", "n"), ("n", "1"), ("1", "n")) and self.pick(0, 1):
                return self.pick("A", "B", "C") if rows == cols else "v" if cols == "1" else "r"
            return f"{self.pick('A', 'A', 'B', 'C', 'S')}[{self.range(rows)}, {self.range(cols)}]"
        other = self.size()
        forms = [
            lambda: f"({inner()} {self.pick(*CELLWISE)} {inner()})",
            lambda: f"({inner()} {self.pick(*CELLWISE)} {inner()})",
            lambda: f"({inner()} {self.pick(*CELLWISE)} {self.pick(inner(rows='1'), inner(cols='1'))})",
            lambda: f"({inner()} {self.pick('+', '*', '>')} {self.number(depth - 1)})",
            lambda: f"{self.pick('abs', 'sign', '-', 'rev', 'cumsum', 'cummax', 'round')}({inner()})",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()})",
            lambda: f"ifelse({inner()} > 0, {inner()}, {self.number(0)})",
            lambda: f"({inner()} ^ 2)",
            lambda: f"t({inner(cols, rows)})",
            lambda: f"({inner(cols=other)} %*% {inner(rows=other)})",
            lambda: f"({inner(cols=other)} %*% {inner(rows=other)})",
            lambda: f"matrix({self.number(0)}, {rows}, {cols})",
            lambda: f"matrix({inner(cols, rows)}, {rows}, {cols})",
            lambda: f"part({inner('n', 'n')}, n - {rows} + 1, {rows}, 1, {cols})",
            lambda: f"part(rbind({inner()}, {inner(rows='1')}), 2, {rows}, 1, {cols})",
            lambda: f"part(cbind({inner(cols='1')}, {inner()}), 1, {rows}, 1, {cols})",
            lambda: f"({inner()} + round(rand(rows={rows}, cols={cols}, max=3, seed=i)))",
            lambda: f"(table(seq(1, {rows}), {self.places(rows)}, {rows}, n) %*% {inner(rows='n')})",
            lambda: f"table({self.places(other)} * 0 + {rows}, 1, {inner(other, '1')}, {rows}, {cols})",
            lambda: self.matrix(rows, cols, 0),
        ]
        if cols == "1":
            forms += [lambda: f"{self.pick('rowSums', 'rowMins', 'rowIndexMax')}({inner(cols=other)})"] * 3
            forms += [lambda: f"diag({inner(cols=rows)})", lambda: f"seq(1, {rows})"]
        if rows == "1":
            forms += [lambda: f"{self.pick('colSums', 'colMaxs')}({inner(rows=other)})"] * 3
        if rows == cols:
            forms += [lambda: f"diag({inner(cols='1')})"]
        return self.pick(*forms)()

    def places(self, count):
        return f"(abs({self.matrix(count, '1', 0)}) %% n + {0 if self.errs() else 1})"

    def number(self, depth):
        if depth <= 0:
            return self.pick("a", "b", "i", "j", "2", "nrow(G)", "as.scalar(A[i, j])", "as.scalar(S[j, i])")
        size = self.size()
        return self.pick(
            lambda: f"{self.pick('sum', 'sum', 'min', 'max')}({self.matrix(size, self.size(), depth - 1)})",
            lambda: f"trace({self.matrix(size, size, depth - 1)})",
            lambda: f"({self.number(depth - 1)} {self.pick('+', '-', '*')} {self.number(depth - 1)})",
            lambda: self.pick("sum(G)", "sum(W * 2)", "as.scalar(G[nrow(G), j])", "as.scalar(W[i, ncol(W)])"),
            lambda: f"spread({self.matrix(size, 'n', depth - 1)})",
        )()

    def small(self, rows, cols):
        depth = self.pick(0, 1, 1, 2, 2, 3)
        return f"{self.matrix(rows, cols, depth)}" + " %% 5" * (depth > 0)

    def statement(self, depth):
        rows, cols, name = self.size(), self.size(), self.pick("A", "A", "B", "C")
        simple = [
            lambda: f"{name}[{self.range(rows)}, {self.range(cols)}] = {self.small(rows, cols)}",
            lambda: f"{name}[{self.range(rows)}, {self.range(cols)}] = {self.small(rows, cols)}",
            lambda: (
                f"{name}[{(at := f'{self.range(rows)}, {self.range(cols)}')}] = "
                f"({name}[{at}] - {self.matrix(rows, cols, 1)}) %% 5"
            ),
            lambda: f"{name}[{self.range('1')}, {self.range('1')}] = {self.number(1)} %% 5",
            lambda: f"{name} = {self.small('n', 'n')}",
            lambda: self.pick(
                "B = A", "C = B", "T = A; A = B; B = T", "r = S[i, ]", "r = S[j, ] * 2", "C = S"
            ),
            lambda: f"v = {self.small('n', '1')}",
            lambda: f"r = {self.small('1', 'n')}",
            lambda: self.pick("v = v + t(S[i, ])", "r = r - S[j, ] * sign(a)", "A = A - S"),
            lambda: f"{self.pick('a', 'b')} = {self.number(self.pick(1, 2, 3))} %% 7",
            lambda: f"G = rbind(G, {self.small(self.pick('1', rows), 'n')})",
            lambda: f"W = cbind(W, {self.small('n', self.pick('1', cols))})",
            lambda: self.pick(
                "G[nrow(G), ] = r", "W[i, ] = W[j, ] %% 2", "G = G[1:min(nrow(G), 2), ]", "W = v"
            ),
            lambda: f'print("at " + i + ": " + ({self.number(1)} + 0.5))',
            lambda: f"{name} = marked({name}, i, j)",
        ]
        nested = [
            lambda: f"if ({self.number(1)} > 1) {self.body(depth - 1)} else {self.body(depth - 1)}",
            lambda: f"if (i == {self.pick(2, 3)}) {self.body(depth - 1)}",
            lambda: f"for (j in {self.pick(*RANGES)}) {self.body(depth - 1)}",
            lambda: f"while (w < 3 * i) {{\nw = w + 2\n{self.body(depth - 1)[1:]}",
        ]
        return self.pick(*simple, *nested * (depth > 0))()

    def body(self, depth):
        return "{\n" + "\n".join(self.statement(depth) for _ in range(self.pick(1, 2, 2, 3, 4))) + "\n}"


PRELUDE = """
spread = function(matrix[double] X) return (double d) {
  d = 0
  for (q in 1:nrow(X)) d = d + max(X[q, ]) - min(X[q, ])
}
part = function(matrix[double] X, int top, int rows, int left, int cols) return (matrix[double] Y) {
  Y = X[top:(top + rows - 1), left:(left + cols - 1)]
}
marked = function(matrix[double] X, int i, int j) return (matrix[double] X) {
  for (q in 1:2) X[i, j] = X[j, q] - 1
}
n = nrow(A); j = 2; w = 0; a = 1; b = 2.0; B = B + 0; v = A[, 1]; r = A[2, ]; G = matrix(1, 1, n); W = v
"""


def random_nest(seed):
    """Its text, and its inputs."""
    writer, rng = Writer(seed), np.random.default_rng(seed)
    A, B, C, S = rng.integers(-3, 4, (4, writer.n, writer.n)).astype(float)
    inputs = {"A": A, "B": B, "C": C, "S": Sparse.from_dense(S * (rng.random(S.shape) < 0.2))}
    return f"{PRELUDE}for (i in 1:min(n, 5)) {writer.body(2)}", inputs


def compare_nest(seed, **options):
    text, inputs = random_nest(seed)
    found, seen = natively(text, inputs, OUTPUTS, **options)
    expected = outcome(text, inputs, OUTPUTS, level=0)
    if (
        expected.error and found.error != expected.error
    ):  # of two mistakes in a block, one of shape comes first
        expected = outcome(text, inputs, OUTPUTS, level=2)
    assert_agree(found, expected, 0)
    return found, seen


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            compare_nest(seed, target=("host", "128", "512")[seed % 3])
        except Exception as problem:
            print(seed, type(problem).__name__, " ".join(str(problem).split())[:200], flush=True)
