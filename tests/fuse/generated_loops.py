"""Random nests of loops. Many have independent turns, and the rest only look as if they had."""

import random
import re

from fuse.generated import forms, indented

PRELUDE = """\
import math
import numpy as np
def halved(p):
    return p / 2 if p > 0 else p
"""
DTYPES = "float64 float64 float64 float64 int64 int64 float32 int32 int8 uint8 complex128 bool".split()  # noqa: SIM905
# V and M are a vector and a matrix that are mostly read, and W and N ones that are written. I is an index,
# C a counter, S a number, R a row, B a truth value, T a total and L a turn's own variable.
INDICES = """C; C; C; C; C; C; C; C; C; C; C + 1; C + 1; C + C; 2 * C; n - 1 - C; 0; -1; n;
    picks[C]; 2 * C + C; C - 1"""
NUMBERS = (
    """V[I]; V[I]; V[I]; M[I, I]; M[I, I]; M[I, I]; M[I][I]; W[I]; N[I, I]; L; L; C; 2; 0.5; -1; n; rate; T"""
)
FORMULAS = """S + S; S - S; S * S; S * S; S / 2; S / C; S // 2; S % 3; -S; abs(S); S ** 2; max(S, S);
    min(S, S); (S if B else S); (S if B else 0.0); float(S); math.sqrt(S * S); np.maximum(S, S);
    np.sign(S); R @ R;
    R.sum(); np.dot(R, R); np.max(R); B; halved(S); M[C : C + 2, I : I + 2].sum(); V[: C + 1].sum(); len(R);
    V[picks[C] : 9].sum(); V[picks[:C]].sum()"""
ROWS = """M[I]; M[I]; M[:, I]; M[:, I]; N[I]; V; R * S; R + R; R - S; M.T[I]; M @ R; np.abs(R); R.copy();
    (M * R).sum(axis=0); (R[:, None] * R).max(1)"""
TRUTHS = """S < S; S > 0; S == S; S >= 1; C % 2; (B and B); (B or B); not B; 0 < S < 3"""
STATEMENTS = """NEW = S; NEW = S; NEW = S; L += S; L = S; W[I] = S; W[I] = S; W[I] += S; W[I] += S; W[I] *= S;
    N[I, I] = S; N[I, I] = S; N[I, I] += S; N[I, I] -= S * S; T += S; T += S; T -= S; T = T + S * S;
    T = max(T, S); T = min(T, S); T = S; T += 1; N[I] = R; N[I] += R; N[:, I] -= R * S; N[I, 2:5] = S; W += R;
    W[C] = max(W[C], S); W[C], V[C] = V[C], W[C]; N[C, C] += M[C, C] * M[C, C]; W[2 * C : 2 * C + 2] = S"""
HEADS = [
    *["for NEXT in range(n):"] * 6,
    *["for NEXT in range(1, n):", "for NEXT in range(n - 1, -1, -1):", "for NEXT in range(0, n, 2):"],
    *["for NEXT in range(3):", "for NEXT in range(C):", "for NEXT in range(picks[C]):"],
    *["for NEXT, NEW in enumerate(V[:n]):", "for NEXT, NEW in zip(range(n), reversed(V)):"],
]
FORMS = {"I": forms(INDICES), "R": forms(ROWS), "B": forms(TRUTHS)}
WORDS = {"V": "a a b b b w", "M": "A A A E E P", "W": "w w w z z a", "N": "P P P Q Q A", "T": "s t"}
HOLE = re.compile(r"\b(?:NEW|NEXT|[VMWNICSRBTL])\b(?<!\.T)")
ARGUMENTS = "a, b, w, z, A, E, P, Q, picks, n, rate"


def program(seed):
    """The text of a module that has `make()`, which gives the arguments, and `run`."""
    draw = random.Random(seed)
    return stencils(draw) if draw.random() < 0.2 else Writer(draw).module()


def stencils(draw):
    """A time loop of sweeps with boundaries, on arrays that may trade names."""
    rank, names = draw.choice([1, 2, 2, 3]), ["p", "q", "r"]
    shape = (draw.choice([9, 40, 77, 130]), *draw.choices([6, 7, 19], k=rank - 1))

    def window(reach, margin=2):
        shifts = [draw.randint(-reach, reach) for _ in range(rank)]
        return ", ".join(f"{margin + shift}:{shift - margin or ''}" for shift in shifts)

    def statement():
        target, *others = draw.sample(names, 3)
        sources = [draw.choice(others * 12 + [target]) for _ in range(3)]
        terms = " + ".join(f"{name}[{window(draw.choice([0, 1, 1, 2]))}]" for name in sources)
        return draw.choice(
            [
                *[f"{target}[{window(0)}] {draw.choice(['=', '-='])} ({terms}) / 4"] * 6,
                f"{target}[{window(1)}] = (2 * {others[0]})[{window(1)}] / 4",
                f"{target}[0] = {sources[0]}[1]",
                f"{target}[-1] = {sources[0]}[{draw.choice([-2, -2, 0])}]",
                f"{target}[..., :1] = 1",
                f"{target}[{others[0]} > 1] = 0.5",
                f"{target} += {others[0]} / 8",
            ]
        )

    body = [statement() for _ in range(draw.randint(1, 3))]
    body += draw.choice([[], [], ["p, q = q, p"], ["p, q, r = q, r, p"]])
    made = [f"p, q, r = [np.random.default_rng(seed).integers(0, 4, {shape}) / 1 for seed in range(3)]"]
    made += draw.choice([[]] * 12 + [["r = q"], ["r = p[::-1]"], ["q = np.asfortranarray(q)"]])
    loop = f"for _ in range(steps):\n{indented(body)}\nreturn p, q, r"
    made.append(f"return p, q, r, {draw.randint(0, 7)}")
    return f"{PRELUDE}def make():\n{indented(made)}\ndef run(p, q, r, steps):\n{indented([loop])}\n"


class Writer:
    def __init__(self, draw):
        self.draw, self.counters, self.own, self.count = draw, [], [], 0
        self.is_tidy = draw.random() < 0.65  # it keeps to the bounds, and seldom reads what it writes

    def module(self):
        draw, count = self.draw, self.draw.choice([2, 5, 5, 6, 9])
        side, usual = (
            max(3 * count if self.is_tidy else draw.choice([2 * count + 2, count]), 11),
            draw.choice(DTYPES[:8]),
        )
        made = ["rng = np.random.default_rng(1)"]
        for name in "abwzAEPQ":
            dtype, shape = (
                usual if draw.random() < 0.8 else draw.choice(DTYPES),
                (side,) * (1 + name.isupper()),
            )
            cells = f"rng.integers(-3, 4, {shape})" + " / 2" * ("float" in dtype)
            if "float" in dtype and draw.random() < 0.05:
                cells = f"np.where(rng.random({shape}) < 0.1, {draw.choice(['np.nan', 'np.inf'])}, {cells})"
            made.append(f"{name} = ({cells}).astype(np.{dtype}, order={draw.choice('CCCF')!r})")
        made += draw.choice(
            [[]] * 10 + [["z = b"], ["w = a[::-1]"], ["Q = E.T"], ["z = A[1]"], ["b = P[:, 2]"]]
        )
        made += [f"picks, n, rate = rng.integers({draw.choice([0, 0, -2])}, 9, {side}), {count}, 1.5"]
        starts = ", ".join(draw.choices(["0", "0.0", "0.0", "a[0]", "-math.inf", "n"], k=2))
        body = [f"s, t = {starts}", self.loop(draw.choice([0, 0, 1, 1, 2])), "return s, t"]
        made.append(f"return {ARGUMENTS}")
        return f"{PRELUDE}def make():\n{indented(made)}\ndef run({ARGUMENTS}):\n{indented(body)}\n"

    def loop(self, depth):
        counters, own = [*self.counters], [*self.own]
        head = self.filled(
            self.draw.choice(HEADS[: 10 if self.is_tidy and self.draw.random() < 0.8 else None]), 0
        )
        body = [self.statement() for _ in range(self.draw.choice([0, 0, 1] if depth else [1, 1, 1, 2, 3]))]
        if depth:
            body += [f"{self.new(self.own)} = 0.0"] * (self.draw.random() < 0.5)
            body += [self.loop(depth - 1), *[self.statement() for _ in range(self.draw.choice([0, 1]))]]
        self.counters, self.own = counters, own
        return f"{head}\n{indented(body)}"

    def statement(self):
        draw, own = self.draw, [*self.own]
        if draw.random() < 0.8:
            return self.filled(draw.choice(forms(STATEMENTS)), draw.choice([0, 1, 1, 2]))
        if draw.random() < 0.2:
            name, start = f"u{self.count}", self.filled("S", 0)
            self.count, self.own = self.count + 1, [*own, name]
            return f"{name} = {start}\nwhile 0 < {name} < 20:\n    {name} = {name} * 2"
        lines = []
        for head in [f"if {self.filled('B', 1)}:", "else:"][: draw.choice([1, 1, 2])]:
            lines += [head, indented([self.statement()])]
            self.own = [*own]
        return "\n".join(lines)

    def new(self, names):
        self.count += 1
        names.append(f"v{self.count}")
        return names[-1]

    def filled(self, form, depth):
        """New names are given last, so that a statement does not read its own."""
        if self.is_tidy and self.counters and self.draw.random() < 0.9:
            outer, inner = self.counters[0], self.counters[:2][-1]
            form = form.replace("W[I]", f"W[{outer}]").replace("N[I, I]", f"N[{outer}, {inner}]")
            form = form.replace("N[I", f"N[{outer}").replace("N[:, I", f"N[:, {outer}")
        text = HOLE.sub(lambda hole: self.part(hole[0], depth), form)
        return re.sub(
            "NEW|NEXT", lambda hole: self.new(self.own if hole[0] == "NEW" else self.counters), text
        )

    def part(self, hole, depth):
        draw = self.draw
        if hole in WORDS:
            return draw.choice(WORDS[hole].split()[: 5 if self.is_tidy else None])
        if hole in "CL":
            return draw.choice((self.counters or ["n"]) if hole == "C" else (self.own or ["rate"]))
        if hole == "S":
            choices = forms(FORMULAS if depth and draw.random() < 0.7 else NUMBERS)
            choices = choices[:-1] if self.is_tidy else choices
        elif hole in FORMS:
            choices = FORMS[hole] if depth or hole == "I" else FORMS[hole][:5]
        else:
            return hole
        return f"({self.filled(draw.choice(choices), max(depth - 1, 0))})"
