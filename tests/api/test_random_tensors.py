"""Random programs on arrays of every rank, dtype and layout give what NumPy gives, at every level.

`MATFUSE_EXAMPLES=3000 MATFUSE_SEED=7` makes it a long run on other examples.
"""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf

EXAMPLES, SEED = int(os.environ.get("MATFUSE_EXAMPLES", "120")), int(os.environ.get("MATFUSE_SEED", "1"))
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "f8", "f8", "c8", "c16"]
WIDEST = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
LARGEST = 1e4  # with six binary places, single precision holds such a float and the sums that gave it

MOVING = [
    "{a}.T", "{a}.transpose({order})", "np.moveaxis({a}, {axis}, {axis})", "{a}.swapaxes({axis}, {axis})",
    "{a}[{key}]", "{a}[{key}]", "{a}[{key}]", "{a}.reshape({shape})", "{a}.ravel()", "{a}.squeeze()",
    "np.expand_dims({a}, {axis})", "np.concatenate([{a}, {b}], {axis})", "np.stack([{a}, {b}], {axis})",
    "np.flip({a}, {axes})", "np.roll({a}, 2, {axis})", "np.repeat({a}, 2, {axis})", "np.triu({a})",
    "{a}.diagonal(0, {axis}, {axis})", "np.broadcast_to({a}, (2, *np.shape({a})))", "np.sort({a}, {axis})",
    "assigned({a}, np.s_[{key}], {b})", "assigned({a}, np.s_[{key}], {number})", "{a}.real", "{a}.imag",
    "assigned({a}, np.s_[{key}], {a}[{key}])", "negated_through({a}, np.s_[{key}], {order})",
]  # fmt: skip
ADDING = [
    "{a} + {b}", "{a} - {b}", "-{a}", "{a} + {number}", "{number} - {a}", "{a}.sum({axes})", "{a}.conj()",
    "{a}.sum({axes}, keepdims=True)", "{a}.cumsum({axis})", "added_at({a}, np.s_[{key}], {b})",
    "np.maximum({a}, {b})", "np.minimum({a}, {number})", "{a}.max({axes})", "{a}.min({axes}, keepdims=True)",
    "np.nansum({a}, {axes})", "np.diff({a}, axis={axis})", "np.clip({a}, -1, 2)",
]  # fmt: skip
# A zero that multiplies NaN or an infinity may give 0, so these take finite operands.
MULTIPLYING = [
    "{a} * {b}", "{a} * {b}", "{a} * {number}", "{a} ** 2", "{a} ** 3", "{a} @ {b}", "{a} @ {b}.mT",
    "np.dot({a}, {b})", "np.inner({a}, {b})", "np.tensordot({a}, {b}, ({axis}, {axis}))", "{a}.prod({axes})",
    "np.einsum({subscripts}, {a})", "np.einsum({subscripts}, {a}, {b})", "np.einsum('...i,...i', {a}, {b})",
    "np.einsum({subscripts}, {a}, {b}, {a})", "np.vecdot({a}, {b})", "{a}.cumprod({axis})",
]  # fmt: skip
JUMPING = [
    "{a} > {b}", "{a} != 0", "{a} <= {number}", "{a} == {b}", "np.where({a} > 0, {b}, {number})",
    "np.where({a}, {b}, 0)", "np.where({a} == 0, 0, {b})", "{a} // {number}", "{a} % {number}", "{a} & {b}",
    "np.round({a})", "np.floor({a})", "np.sign({a})", "{a}.argmax({axis})", "{a}.argmin({axis})", "~{a}",
    "{a}.argmax()", "{a} | {number}", "{a} ^ {b}", "{a} << 3", "{a} >> 1", "{a}.any({axes})",
    "{a}.all({axes})", "np.isnan({a})", "np.isfinite({a})", "np.count_nonzero({a}, {axes})",
    "as_type(abs({a}), {dtype})", "as_type({a}, {dtype})", "assigned({a}, {b} > 0, {number})",
    "assigned({a}, np.s_[..., {b} > 0], 1)", "np.logical_or({a}, {b})", "{a}[{b}.argmin() % 2]",
    "np.take_along_axis({a}, {b}.argmax(-1, keepdims=True), -1)",
]  # fmt: skip
ROUNDING = [
    "{a} / (abs({b}) + 0.3)", "{a}.mean({axes})", "{a}.var({axes})", "np.tanh({a} * 0.25)", "abs({a})",
    "np.sqrt(abs({a}) + 1)", "np.exp(-1.0 * abs({a}))", "np.median({a}, {axes})",
]  # fmt: skip
NUMBERS = ["0", "1", "-1", "2", "3", "200", "0.5", "-1.5", "True", "1j", "t", "n", "(n + 1)", "np.int8(2)"]
INDICES = [
    "0", "-1", "n", ":", ":", "1:", ":-1", "n:", "::2", "::-1", "None", "...", "[0, -1, 0]", "[[0], [-1]]",
    "[True, False]", "[]",
]  # fmt: skip


def require_cells(a, key):
    """NumPy does not check the shapes of a write to nothing."""
    assert not isinstance(a, np.ndarray) or a[key].size


def assigned(a, key, value):
    require_cells(a, key)
    a = a.copy()
    a[key] = value
    return a


def added_at(a, key, value):
    require_cells(a, key)
    a = a.copy()
    np.add.at(a, key, np.broadcast_to(value, np.shape(a[key])))  # NumPy's crashes on some that do not fit
    return a


def negated_through(a, key, order):
    a = a.copy()
    require_cells(a.transpose(order), key)
    part = a.transpose(order)[key]
    part *= -1
    return a


def widened(x):
    return x.astype(WIDEST[x.dtype.kind])


def strided(x):
    return np.repeat(x, 2, -1)[..., ::2]


LAYOUTS = [
    np.copy, np.copy, np.asfortranarray, strided, lambda x: x[::-1].copy()[::-1],
    lambda x: x.swapaxes(0, -1).copy().swapaxes(0, -1), lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: sp.csr_array(x) if x.ndim == 2 else x, lambda x: sp.csc_array(x) if x.ndim == 2 else x,
]  # fmt: skip


class Program:
    def __init__(self, seed, widens):
        self.rng, self.widens = np.random.default_rng([SEED, seed]), widens
        self.sizes = [self.pick([0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 5, 5, 9, 17]) for _ in range(4)]
        self.values, self.arguments, self.rounded, self.lines = {"t": 1.5, "n": 1}, [1.5, 1], set(), []
        dtypes = [self.pick(DTYPES) for _ in range(2)]
        for name in "ABCD":
            x = self.array(np.dtype(self.pick(dtypes)))
            self.values[name] = (widened(x) if widens else x)[()]
            self.arguments.append(self.pick(LAYOUTS)(x) if x.ndim else x)
        for _ in range(self.rng.integers(2, 9)):
            self.add(self.pick([*MOVING, *ADDING, *MULTIPLYING, *JUMPING, *ROUNDING]))
        self.results = list(self.values)[-self.rng.integers(1, 4) :]
        self.source = f"def f(t, n, A, B, C, D):\n{''.join(self.lines)}    return {', '.join(self.results)},"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def array(self, dtype):
        rng, rank = self.rng, self.rng.integers(5)
        shape = [1 if rng.random() < 0.15 else size for size in self.sizes[4 - rank :]]
        x = np.array(rng.integers(-4, 5, shape) * (rng.random(shape) < self.pick([0.3, 1])))
        if dtype.kind in "fc":
            x = np.array(x / 2 + (1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else 0))
            if dtype.kind == "f" and rng.random() < 0.3:
                x = np.where(rng.random(shape) < 0.2, rng.choice([np.nan, np.inf, -np.inf], shape), x)
        elif dtype.kind in "iu" and rng.random() < 0.3 and (rank or dtype.itemsize == 8):
            limits = np.iinfo(dtype)
            return rng.integers(
                limits.min, min(limits.max, 2**63 - 1) if self.widens else limits.max, shape, dtype
            )
        return np.array(abs(x) if dtype.kind == "u" else x).astype(dtype)

    def add(self, form):
        for _ in range(12):  # until the operands fit
            names = list(self.values)[2:]
            a, b = (names[-min(self.rng.geometric(0.3), len(names))] for _ in "ab")
            used = [a, b] if "{b}" in form else [a]
            is_rounded = not self.rounded.isdisjoint(used)
            is_finite = all(np.isfinite(self.values[name]).all() for name in used)
            if is_rounded and (form in JUMPING or "assigned" in form or "added" in form or "sort" in form):
                continue
            if not is_finite and (form in MULTIPLYING or "negated" in form or "/" in form):
                continue
            text = self.filled(form.replace("{a}", a).replace("{b}", b), self.values[a], self.values[b])
            if (value := self.value_of(text)) is not None:
                name = f"v{len(self.lines)}"
                self.values[name] = value
                self.lines.append(f"    {name} = {text}\n")
                if value.dtype.kind in "fc" and (is_rounded or form in ROUNDING or not is_exact(value)):
                    self.rounded.add(name)
                return

    def filled(self, text, a, b):
        rng, operands = self.rng, text.count(",")
        choices = {
            "{axis}": lambda: rng.integers(-a.ndim, a.ndim) if a.ndim else 0,
            "{axes}": lambda: self.pick(
                [None, *[tuple(rng.permutation(a.ndim)[:k].tolist()) for k in (1, 2, 3)]]
            ),
            "{order}": lambda: rng.permutation(a.ndim).tolist(),
            "{shape}": lambda: self.pick([(-1, *a.shape[2:]), (*a.shape[:1], -1), a.shape[::-1], (2, 1, -1)]),
            "{key}": lambda: ", ".join(self.pick(INDICES) for _ in range(rng.integers(1, a.ndim + 2))),
            "{number}": lambda: self.pick(NUMBERS),
            "{dtype}": lambda: repr(self.pick(DTYPES)),
            "{subscripts}": lambda: repr(self.subscripts([a, b, a][:operands])),
        }
        for field, choose in choices.items():
            while field in text:
                text = text.replace(field, str(choose()), 1)
        return text

    def subscripts(self, operands):
        """Axes of one size often share a letter."""
        words = ["".join(chr(97 + size + self.pick([0, 0, -32])) for size in x.shape) for x in operands]
        letters = self.rng.permutation(sorted(set("".join(words))))
        return f"{','.join(words)}->{''.join(letters[: self.rng.integers(5)])}"

    def scope(self, as_type):
        helpers = (assigned, added_at, negated_through)
        return {"np": np, "as_type": as_type} | {helper.__name__: helper for helper in helpers}

    def value_of(self, text):
        def as_type(x, dtype):
            if x.dtype.kind in "fc" and np.dtype(dtype).kind in "iu":  # beyond the range C leaves it open
                assert ((x >= 0) & (x < 128)).all()
            assert not (self.widens and dtype == "u8" and (x < 0).any())
            return widened(x.astype(dtype)) if self.widens else x.astype(dtype)

        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                value = eval(text, self.scope(as_type), self.values)
                value = np.asarray(value)[()]
                assert "assigned" not in text or value.dtype.kind in "bfc" or self.fits_ints(text, value)
        except (ValueError, TypeError, LookupError, OverflowError, AttributeError, AssertionError, Warning):
            return None
        if value.ndim > 4 or value.size > 20_000 or value.dtype == np.float16:
            return None
        if self.widens and value.dtype != WIDEST[value.dtype.kind]:
            return None
        return (
            None if value.dtype.kind in "fc" and (abs(value[np.isfinite(value)]) > LARGEST).any() else value
        )

    def fits_ints(self, text, result):
        """Whether what is assigned to an array of ints is surely within its range."""
        source = np.asarray(
            eval(f"(lambda a, key, value: value){text.removeprefix('assigned')}", {"np": np}, self.values)
        )
        return source.dtype.kind == "b" or bool(((source >= 0) & (source < 128)).all())

    def check(self, level):
        scope = self.scope(lambda x, dtype: x.astype(dtype))
        exec(self.source, scope)
        with mf.configure(level=level):
            runs = [mf.jit(scope["f"], dtypes="widened" if self.widens else "numpy")(*self.arguments)]
            if self.widens:
                runs.append(mf.compute(scope["f"](*self.arguments[:2], *map(mf.matrix, self.arguments[2:]))))
        is_single = any(np.result_type(value) in (np.float32, np.complex64) for value in self.values.values())
        for results in runs:
            for name, ours in zip(self.results, results, strict=True):
                expected, ours = self.values[name], ours.toarray() if sp.issparse(ours) else ours
                assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype.newbyteorder("=")), name
                if name in self.rounded:
                    tolerance = 2e-4 if is_single else 1e-9
                    np.testing.assert_allclose(ours, expected, tolerance, tolerance * 10, err_msg=name)
                else:
                    np.testing.assert_array_equal(ours, expected, err_msg=name)

    def __str__(self):
        inputs = [
            f"{name}: {type(x).__name__} {x.shape} {x.dtype}" for name, x in zip("ABCD", self.arguments[2:])
        ]
        return "\n".join([*inputs, self.source])


def is_exact(value):
    finite = value[np.isfinite(value)]
    return bool((np.round(finite * 64) == finite * 64).all())


@pytest.mark.filterwarnings("ignore:.*changed in place")
@pytest.mark.parametrize("widens", [True, False], ids=["widened", "numpy"])
@pytest.mark.parametrize(("level", "share"), [(0, 2), (2, 1), (3, 0.5)])
def test_random_programs_agree_with_numpy(level, share, widens, launches):
    for seed in range(int(EXAMPLES * share)):
        program = Program(seed, widens)
        try:
            program.check(level)
        except Exception as failure:
            failure.add_note(f"program {seed}:\n{program}")
            raise
    assert level < 3 or len(launches) > EXAMPLES * share / 4


def test_the_programs_cover_ranks_dtypes_and_awkward_values():
    values = [value for seed in range(200) for value in list(Program(seed, False).values.values())[6:]]
    assert {value.ndim for value in values} == set(range(5))
    assert {value.dtype for value in values} >= set(map(np.dtype, DTYPES))
    assert any(value.size == 0 for value in values)
    assert any(np.isnan(value).any() for value in values) and any(np.isinf(value).any() for value in values)
