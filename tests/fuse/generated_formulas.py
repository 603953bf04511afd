"""Random matrix formulas, on operands in every layout, with views, updates and loops among them."""

import random

PRELUDE = """\
import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from numpy.linalg import inv, solve

def shifted(M, by=2.0):
    return M @ M.T + by * np.eye(len(M))

def make():
    rng = np.random.default_rng({seed})
    def array(shape, how):
        a = rng.uniform(-1, 1, [2 * size for size in shape]) / shape[-1] ** 0.5
        a = a[(slice(None, None, 2),) * a.ndim]
        if how == "holed":
            a.flat[rng.integers(a.size)] = rng.choice([np.nan, np.inf])
        if how in ("csr", "csc"):
            return sp.csr_array(a * (a > a.std())).asformat(how)
        return a if how == "gapped" else np.array(a, order="F" if how == "F" else "C")
    return {arguments}

def run({names}):
    n, m, k = {sizes}
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.given, self.own, self.sparse = random.Random(seed), {}, {}, {}

    def operand(self, shape):
        names = [name for name, (sizes, _) in self.given.items() if sizes == shape]
        names += [name for name, sizes in self.own.items() if sizes == shape]
        if names and self.rng.random() < 0.7:
            return self.rng.choice(names)
        (how,) = self.rng.choices(["C", "F", "gapped", "holed"], [50, 25, 10, 1])
        self.given[name := f"a{len(self.given)}"] = shape, how
        return name

    def sparse_operand(self, shape):
        self.sparse[name := f"s{len(self.sparse)}"] = shape, self.rng.choice(["csr", "csr", "csc"])
        return name

    def expression(self, shape, depth):
        """`shape` is a word of sizes. In a form, `<nm>` stands for an operand, and `{nm}` a sparse one."""
        if depth == 0:
            return self.operand(shape) if shape else self.rng.choice(["0.5", "-1.5", "2"])
        r, c, j = shape[:1], shape[1:], self.rng.choice("nmk")
        forms = [f"(<{shape}> {op} <{shape}>)" for op in "+-*"] + [f"(<> * <{shape}>)", f"np.tanh(<{shape}>)"]
        forms += [f"(<{shape}> / (1 + <{shape}> ** 2))"]
        forms += [f"np.log(<{shape}> + 0.4)"] * (self.rng.random() < 0.2)
        if not shape:
            forms += [
                f"<{j}n>.sum()",
                f"np.trace(<{j}{j}>)",
                f"(<{j}> @ <{j}>)",
                f"<n{j}>.var()",
                "<nm>[1, 2]",
            ]
            forms += [
                f"np.linalg.slogdet(shifted(<{j}{j}>))[1]",
                f"np.linalg.norm(<{j}m>)",
                "float(<m>.mean())",
            ]
            forms += ["{nm}.multiply(<nm>).sum()"]
        else:
            forms += [f"(<{r}{j}> @ <{j}{c}>)"] * 3 + [
                f"np.dot(<{r}{j}>, <{j}{c}>)",
                f"({{{r}{j}}} @ <{j}{c}>)",
            ]
            forms += [f"solve(shifted(<{r}{r}>), <{shape}>)", f"(inv(shifted(<{r}{j}>)) @ <{shape}>)"]
            forms += [f"la.solve(shifted(<{r}{j}>), <{shape}>)", f"(np.diag(<{r}>) @ <{shape}>)"]
            forms += [f"la.cho_solve(la.cho_factor(shifted(<{r}{j}>)), <{shape}>)", f"<{shape}>[::-1]"]
            forms += [f"np.ones(({', '.join(shape)},))", f"<{shape}>.copy()", f"np.asarray(<{shape}>)"]
        if len(shape) == 1:
            forms += [f"np.diag(<{r}{r}>)", f"<{r}{j}>.sum(1)", f"<{j}{r}>.mean(axis=0)", f"<{r}{j}>[:, 1]"]
            forms += [f"np.einsum('ij,ji->i', <{r}{j}>, <{j}{r}>)", f"(<{j}> @ <{j}{r}>)"]
            forms += [f"<{r}n>[np.arange({r}), np.arange({r})[::-1]]"]
        if len(shape) == 2:
            forms += [f"<{c}{r}>.T"] * 2 + [f"np.outer(<{r}>, <{c}>)", f"(<{shape}> - <{c}>)"]
            forms += [f"(<{r}>[:, None] * <{shape}>)", f"np.einsum('ji,jk->ik', <{j}{r}>, <{j}{c}>)"]
            forms += [f"<{c}{r}>.reshape({r}, {c})", f"(<{r}{j}> @ {{{j}{c}}})", f"<nn>[:{r}, :{c}]"]
            forms += [
                f"np.linalg.multi_dot([<{r}{j}>, <{j}n>, <n{c}>])",
                f"({{{shape}}} * <{shape}>).toarray()",
            ]
            forms += [f"np.eye({r})", f"np.diag(<{r}>)", f"np.tril(<{shape}>)"] * (r == c)
        return self.filled(self.rng.choice(forms), depth - 1)

    def filled(self, form, depth):
        text, shape = "", None
        for letter in form.replace("->", "\0"):
            if letter in "<{":
                shape = ""
            elif letter in ">}":
                text += (
                    self.sparse_operand(shape)
                    if letter == "}"
                    else self.expression(shape, self.rng.randint(0, depth))
                )
                shape = None
            elif shape is None:
                text += letter
            else:
                shape += letter
        return text.replace("\0", "->")

    def statement(self, in_loop=False):
        targets = [*self.own.items(), *[(name, shape) for name, (shape, _) in self.given.items()][:1]]
        if targets and (in_loop or self.rng.random() < 0.3):
            name, shape = self.rng.choice(targets)
            forms = [f"{name} -= np.tanh(<{shape}>)", f"{name} = np.tanh(<{shape}>)", f"{name}[1] *= 0.5"]
            forms += [f"{name}[...] = np.tanh(<{shape}>)", f"print(<{shape}>.shape)"]
            return self.filled(self.rng.choice(forms), 3)
        shape = "".join(self.rng.choices("nmk", k=self.rng.choice([1, 2, 2])))
        text = f"{(name := f'v{len(self.own)}')} = {self.expression(shape, 3)}"
        self.own[name] = shape
        return text


def program(seed, sizes=(7, 4, 3)):
    writer = Writer(seed)
    lines = [writer.statement() for _ in range(writer.rng.randint(1, 3))]
    if writer.rng.random() < 0.4:
        lines += [
            "for _ in range(5):",
            *["    " + writer.statement(True) for _ in range(writer.rng.randint(1, 3))],
        ]
    kept = writer.rng.sample([*writer.own], writer.rng.randint(1, len(writer.own)))
    lines.append(f"return {', '.join(kept)}, {writer.expression('', 3)}")
    given = writer.given | writer.sparse
    arguments = "".join(
        f"array({[sizes['nmk'.index(size)] for size in shape]}, {how!r}), " for shape, how in given.values()
    )
    head = PRELUDE.format(seed=seed, sizes=sizes, arguments=f"({arguments})", names=", ".join(given))
    return head + "".join(f"    {line}\n" for line in lines)
