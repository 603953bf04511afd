"""Random NumPy programs. Each statement is tried as it is drawn, so that most of a program runs."""

import contextlib
import io
import random
import re
import textwrap
import warnings

import numpy as np

PRELUDE = """\
import math, types
import numpy as np
RATE = 2
def blend(p, q=1):
    return p + q * RATE
def bump(p):
    p += 1
    return p
def chatty(p):
    q = p * 2
    print(np.shape(q))
    return q - p
def masked(p, q, where):
    p[where] = q[where] * 2 - p[where]
def pick(p, q, test):
    if test:
        return p
    return q
"""
DTYPES = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 complex64 complex128
    float64 float64 float64 int64 int64 float32 float16""".split()  # noqa: SIM905

# In a form, A is an array, S a scalar, I an int, X any of those, B a truth value, K a key and D a dtype.
# A letter that is followed by 0 is a variable. NumPy's `bincount` may crash on the largest int64.
ARRAYS = """A OP X; X OP A; A OP A; A OP S; A CMP X; -A; ~A; abs(A); A ** 2; A / 2; A[K]; A[K]; A[K]; A[K];
    A.T; A.copy(); A.astype(D); np.UNARY(A); np.BINARY(A, X); np.BINARY(X, A); np.where(A CMP X, X, X);
    A.FOLD(AXIS); np.FOLD(A, AXIS); A.FOLD(AXIS, keepdims=True); A.argmax(AXIS); A.cumsum(AXIS); A @ A;
    np.dot(A, A); np.outer(A, A); A.reshape(-1); A.reshape(SHAPE); A.ravel(); A.flatten(); np.zeros(SHAPE, D);
    np.ones(SHAPE); np.full(SHAPE, S); np.zeros_like(A); np.full_like(A, S); np.arange(I);
    np.arange(I, I, STEP); np.eye(I, k=I); np.linspace(S, S, 5); np.asarray(A); np.asarray(A, D); np.array(A);
    np.array([X, X]); np.array(S); np.concatenate([A, A], AXIS); np.stack([A, A], AXIS); np.hstack((A, A));
    np.vstack([A, A]); np.column_stack((A, A)); np.roll(A, I, AXIS); np.flip(A, AXIS); np.pad(A, I);
    np.pad(A, (1, 2), mode="edge"); np.diff(A, axis=AXIS); np.clip(A, S, S); np.triu(A, I); np.diagonal(A);
    A.real; A.imag; A.conj(); np.moveaxis(A, AXIS, AXIS); A.swapaxes(AXIS, AXIS); np.expand_dims(A, AXIS);
    np.broadcast_to(A, SHAPE); np.sort(A); np.nonzero(A)[0]; np.take(A, PICKS);
    np.bincount(np.minimum(A, 99)); np.tensordot(A, A, 1); np.convolve(A, A, MODE); np.gradient(A, axis=AXIS);
    np.lib.stride_tricks.sliding_window_view(A, I); np.meshgrid(A, A)[I]; np.mgrid[I:I, :I];
    np.add.outer(A, A); np.round(A); np.histogram(A, 4)[0]; np.squeeze(A); np.atleast_2d(A);
    np.ascontiguousarray(A); blend(A); blend(A, q=X); bump(A); chatty(A); pick(A, A, B); (A if B else A);
    held[I]; table["x"]; box.x; (lambda p: p OP A)(A); np.array([p OP S for p in A]); sum(p for p in (A, A));
    rng.integers(0, 4, SHAPE); (A OP X)[K]; (A OP X)[K] OP (A OP X).T[K]; np.roll(A OP X, I, AXIS) OP X;
    np.roll(A, (I, I), (0, -1)); A[PICKS] OP X; (lambda p, q: p[q] OP p[q])(A, A CMP S); A0[A0 CMP S] OP S;
    np.einsum(ONE, A); np.einsum(TWO, A, A); np.einsum(TWO, A, A); np.einsum(THREE, A, A, A); A @ A.T;
    (A[..., None] * A).sum(AXIS); (A[:, None] * A[None] * A).sum((AXIS, AXIS));
    np.tensordot(A, A, (AXIS, AXIS)); (A OP X).FOLD((0, -1))"""
SCALARS = """S OP S; S OP S; S OP I; -S; abs(S); S / 4; S ** 2; A[I]; A[I]; A[I, I]; A[I, I]; A.FOLD();
    A.argmin(); A @ A; A[A CMP S].FOLD(); (A0[A0 CMP S] OP S).FOLD();
    float(S); int(S); round(S); min(S, S); max(S, S, S); np.UNARY(S); np.BINARY(S, S);
    D(S); math.floor(S); math.sqrt(S); math.copysign(S, S); A.item(); S.item(); S.real; complex(S, S);
    np.trace(A); (S if B else S); (S or S); (S and S); blend(S, S); pick(S, S, B); box.count; RATE;
    sum(p for p in A); divmod(S, S)[I]; B; I"""
INTS = """len(A); A.size; A.ndim; A.shape[I]; I + I; I - I; I * I; I // I; I % 3; I << I; int(B); len(held);
    I ** I"""
TRUTHS = """S CMP S; S CMP S; I CMP I; I % 2; S CMP S CMP S; not B; (B and B); (B or B); (A CMP X).any();
    A.all(); S; A; A0 is A0; A.shape == A.shape; I in (1, 2); isinstance(X, np.ndarray);
    any(p CMP S for p in A); A.dtype == D"""
# Their last digits may differ, so nothing else reads them.
ROUNDED = """np.exp(X); np.log(X); np.tanh(X); np.sin(X); A.mean(AXIS); A.var(); np.std(A, AXIS);
    np.linalg.norm(A); X ** X; math.exp(S); np.arctan2(X, X); np.hypot(X, X); np.log1p(X); X / X;
    np.linalg.inv(A); np.fft.fft(A); abs(X); np.linalg.solve(A, A); np.linalg.det(A); np.cos(X);
    np.arctan(X); np.log2(X); A0[A0 CMP S].mean()"""
# NumPy itself may crash on `np.less` of a large int under `where`, and on `add.at` with broadcast values.
STATEMENTS = """NEW = A; NEW = A; NEW = A; NEW = A; NEW = S; NEW = I; A0 = A; A0 = A0 OP X; S0 = S;
    S0 = S0 OP S; NEW = A0[K]; A0 OP= X; A0 OP= X; S0 OP= S; I0 OP= I; A0[K] = X; A0[K] = X; A0[K] = S;
    A0[K] OP= X; A0[K] OP= X; A0[K] = A0[K]; A0[I] = S; A0[I] OP= S; A0[I, I] = S; A0, A0 = A, A;
    S0, S0 = S, S; NEW, NEW = A; np.BINARY(A, X, out=A0); np.UNARY(A, out=A0[K]);
    np.BINARY(A, A, out=A0, where=A CMP X);
    np.add(A, S, out=A0, where=A CMP X); np.add.at(A0, PICKS, S);
    np.add.at(A0, [I, I], A); np.copyto(A0, A); A0.fill(S); A0.sort();
    bump(A0[K]); print(S, A0); print(f"{I}"); held.append(X); held[I] = A; held[I] OP= X; table["x"] = A;
    table["y"] = X; box.x = A; box.x OP= X; box.count OP= I; RATE = I; assert B; results.append(ROUNDED);
    results.append(ROUNDED); NEW = [A, S]; NEW = A OP X; NEW = (A OP X)[K]; A0[A0 CMP S] OP= S;
    masked(A0, A, A CMP S); np.maximum.at(A0, PICKS, S)"""
COMPOUND = [
    *["if B:\nBODY", "if B:\nBODY\nelse:\nBODY", "for NEW in range(COUNT):\nLOOP"] * 2,
    "for NEW in range(COUNT, COUNT, STEP):\nLOOP\nelse:\nBODY",
    "for NEW in A:\nLOOP",
    "for NEW, NEW in enumerate(A, I):\nLOOP",
    "for NEW, NEW in zip(A, reversed(A)):\nLOOP",
    "for NEW in (X, X):\nLOOP",
    "while (fuel := fuel - 1) > 0 and B:\nLOOP",
    "try:\nBODY\nexcept Exception as error:\n    print(type(error))",
    "try:\nBODY\nfinally:\nBODY",
    "with np.errstate(divide='raise'):\nBODY",
]
WORDS = {
    "OP": "+ + + - - * * // % & | ^ >>",
    "CMP": "< <= > >= == !=",
    "UNARY": "abs sign floor ceil rint square negative isnan isfinite logical_not conjugate",
    "BINARY": "add subtract multiply maximum minimum fmax logical_and less remainder copysign",
    "FOLD": "sum sum max min any all",
    "AXIS": "0 0 1 -1 -1 2 None",
    "STEP": "1 2 -1 -2",
    "ONE": "'ij->j' 'ijk->ki' '...i->...' 'i->'",
    "TWO": "'ij,jk' 'ij,kj->ki' 'ij,ij->i' 'i,j' '...i,...i' 'ijk,k->ji' 'bij,bjk->bik' 'ijk,jl->lki' 'ij,j'",
    "THREE": "'ij,jk,kl' 'i,ij,j' 'ijk,jr,kr->ri' 'ij,ij,j->i' 'ij,kj,k->ik' '...i,ij,...j'",
    "MODE": "'full' 'same' 'valid'",
    "D": " ".join(f"np.{name}" for name in DTYPES),
}
HOLE = re.compile(r"\b(?:[AXSIBKD]0?|[A-Z]{2,})\b(?<!RATE)(?<!\.T)")
MOST_CELLS = 5000
# Older NumPy may crash as it compares ints with a Python int that their type cannot hold.
COMPARISONS_MAY_CRASH = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def forms(text):
    return [" ".join(form.split()) for form in text.split(";")]


FORMS = {
    "A": forms(ARRAYS),
    "S": forms(SCALARS),
    "I": forms(INTS),
    "B": forms(TRUTHS),
    "ROUNDED": forms(ROUNDED),
}


def program(seed):
    """The text of a module that has `make()`, which gives the arguments, and `run`."""
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return Writer(random.Random(seed)).module()


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


class Writer:
    def __init__(self, draw):
        self.draw, self.scope, self.names = draw, {}, []
        self.sizes = [draw.choice([1, 2, 3, 3, 4, 5, 9, 21, 37]), draw.choice([0, 1, 2, 3, 3, 4, 4, 6, 17])]
        exec(PRELUDE, self.scope)

    def module(self):
        draw, made = self.draw, ["rng = np.random.default_rng(1)"]
        for _ in range(draw.randint(1, 3)):
            made.append(f"{self.new()} = {self.data()}")
        self.run("\n".join(made))
        forms = [
            "NEW = A0[K]",
            "NEW = A0.T",
            "NEW = A0",
            "NEW = A0[::-1]",
            "NEW = D(3)",
            "NEW = 0.5",
            "NEW = 2",
        ]
        made += [self.statement([draw.choice(forms)], 0) for _ in range(draw.randint(1, 3))]
        made.append(
            "held, table, box, results = [v0, 1], {'x': v0}, types.SimpleNamespace(x=v0, count=0), []"
        )
        self.run(made[-1])
        self.scope["fuel"], given = 5, ", ".join([*self.bound(), "held, table, box, results, rng"])
        body = [self.any_statement(2, False) for _ in range(draw.choice([1, 1, 2, 2, 3, 3, 5]))]
        kept = [name for name in self.bound() if draw.random() < 0.7]
        body = ["global RATE", "fuel = 5", *body, f"return ({''.join(name + ', ' for name in kept)})"]
        made.append(f"return {given}")
        return f"{PRELUDE}def make():\n{indented(made)}\ndef run({given}):\n{indented(body)}\n"

    def data(self):
        draw, dtype = self.draw, self.draw.choice(DTYPES)
        shape = tuple(draw.choice(self.sizes) for _ in range(draw.choice([1, 1, 1, 2, 2, 2, 3])))
        cells = f"rng.integers({draw.choice([0, -4, -4, -128])}, {draw.choice([3, 9, 9, 128])}, {shape})"
        cells += " / 2" * ("float" in dtype) + f" + 1j * {cells}" * ("complex" in dtype)
        if "float" in dtype and draw.random() < 0.2:
            extremes = f"rng.choice([np.nan, np.inf, -np.inf], {shape})"
            cells = f"np.where(rng.random({shape}) < 0.2, {extremes}, {cells})"
        return f"({cells}).astype(np.{dtype}, order={draw.choice('CCCF')!r})"

    def new(self):
        self.names.append(f"v{len(self.names)}")
        return self.names[-1]

    def bound(self):
        return [name for name in self.names if name in self.scope]

    def run(self, text):
        try:
            exec(text, self.scope)
        except Exception:
            return False
        return True

    def any_statement(self, depth, is_in_loop):
        draw = self.draw
        if draw.random() < 0.12 and (is_in_loop or depth < 2):
            jump = draw.choice(["break", "continue"] * 2 * is_in_loop + ["return X,", "raise KeyError(I)"])
            return self.filled(f"if B:\n    {jump}", 1)
        if not depth or draw.random() < 0.7:
            return self.statement(forms(STATEMENTS), 2)
        head, *rest = draw.choice(COMPOUND).split("\n")
        for _ in range(8):
            if self.run(
                (line := self.filled(head, 1))
                + " break" * line.startswith(("for", "while"))
                + " pass" * line.startswith("if")
            ):
                break
        for at, part in enumerate(rest):
            if part in ("BODY", "LOOP"):
                inner = is_in_loop or part == "LOOP"
                rest[at] = indented(
                    self.any_statement(depth - 1, inner) for _ in range(draw.choice([1, 1, 2, 3]))
                )
        return "\n".join([line, *rest])

    def statement(self, choices, depth):
        """One in thirty is kept although it fails."""
        for attempt in range(30):
            form = self.draw.choice(choices) if attempt % 5 == 0 else form  # noqa: F821
            if self.run(text := self.filled(form, depth)) or (depth and self.draw.random() < 0.015):
                return text
        return "pass"

    def filled(self, form, depth):
        if COMPARISONS_MAY_CRASH:
            form = form.replace("CMP X", "CMP A").replace("A0 CMP S", "A0 CMP 0.5").replace("BINARY", "fmax")
        return HOLE.sub(lambda hole: self.part(hole[0], depth), form)

    def part(self, hole, depth):
        draw = self.draw
        if hole in WORDS:
            return draw.choice(WORDS[hole].split())
        match hole:
            case "NEW":
                return self.new()
            case "X":
                return self.part(draw.choice("AAS"), depth)
            case "COUNT":
                return self.filled(draw.choice(["0", "1", "2", "3", "3", "4", "len(A0)", "I % 5"]), 0)
            case "SHAPE":
                return self.filled(
                    draw.choice(["A0.shape", "I", "(I, I)", "(I, -1)", str(tuple(self.sizes))]), 0
                )
            case "PICKS":
                return self.filled(draw.choice(["[I, I]", "np.array([I, 0, I])", "np.arange(I)", "A0"]), 0)
            case "K":
                items = "I;I;:;:;I:;:I;I:I;1:;:-1;::STEP;I::STEP;I:I:I;None;...;PICKS;A0 CMP S".split(";")  # noqa: SIM905
                return self.filled(", ".join(draw.choices(items, k=draw.choice([1, 1, 1, 2, 2, 3]))), 0)
        if hole in ("B", "ROUNDED") or (
            depth and hole in FORMS and draw.random() < (0.2 if hole == "I" else 0.4 * depth)
        ):
            return self.expression(hole, depth)
        return self.leaf(hole)

    def expression(self, hole, depth):
        choices = FORMS[hole] if depth or hole != "B" else FORMS[hole][:4]
        for attempt in range(12):
            form = self.draw.choice(choices) if attempt % 4 == 0 else form  # noqa: F821
            text = f"({self.filled(form, max(depth - 1, 0))})"
            if (
                self.run(f"tried = {text}{' or 0' * (hole == 'B')}")
                and np.size(self.scope["tried"]) < MOST_CELLS
            ):
                return text
        return self.leaf("S" if hole == "B" else "A" if hole == "ROUNDED" else hole)

    def leaf(self, hole):
        draw = self.draw
        kinds = {"A": np.ndarray, "S": int | float | complex | np.generic, "I": int | np.integer}[hole[0]]
        names = [name for name in self.names if isinstance(self.scope.get(name), kinds)]
        if hole[0] == "A" or hole[1:] or (names and draw.random() < 0.5):
            return draw.choice(names or ["v0"])
        numbers = ["0", "0", "1", "1", "2", "2", "3", "(-1)", "(-2)"]
        return draw.choice(
            numbers if hole == "I" else [*numbers, "0.5", "(-1.5)", "2.0", "300", "True", "1j", "(2**62)"]
        )
