"""The random generators of `streams` and `values` in `ops.library.random`, as generated code."""

from __future__ import annotations

import math
from collections.abc import Callable

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I32, I64
from matfuse.loops.values import Value
from matfuse.ops.library.random.streams import INCREMENT, MULTIPLIER

WORD = 2**32 - 1

Stream = Callable[[], Value]  # each call emits the drawing of one number


class Congruence:
    """The 48-bit state is kept in the top of 64 bits."""

    def __init__(self, k: Kernel, state: Value) -> None:
        self.k, self.state = k, k.variable(state)

    @staticmethod
    def seeded(k: Kernel, seed: Value) -> Congruence:
        return Congruence(k, (seed ^ MULTIPLIER) << 16)

    def bits(self, count: int) -> Value:
        self.state.value = state = self.state.value * MULTIPLIER + (INCREMENT << 16)
        return state >> 64 - count

    def unit(self) -> Value:
        """Two steps, both from the old state so that neither waits for the other."""
        old = self.state.value
        high = old * MULTIPLIER + (INCREMENT << 16)
        self.state.value = low = old * MULTIPLIER**2 + (INCREMENT * (MULTIPLIER + 1) << 16)
        return (high >> 38 << 27 | low >> 37).to(F64) * 2.0**-53

    def below(self, n: Value) -> Value:
        k = self.k
        drawn = k.variable(0)
        is_power_of_two = (n & n - 1) == 0
        with k.loop() as go_on_while:
            r = self.bits(31)
            rest = (r.to(I32) % n.to(I32)).to(I64)
            drawn.value = k.where(is_power_of_two, n * r >> 31, rest)
            go_on_while(~is_power_of_two & (r - rest + n > 2**31))
        return drawn.value


class Well:
    """WELL1024a. The caller fills `words`."""

    def __init__(self, k: Kernel) -> None:
        self.words, self.position = k.local_array(32, I64), k.variable(0)

    def step(self) -> Value:
        i = self.position.value
        w = {offset: self.words[i + offset & 31] for offset in (0, 3, 10, 24, 31)}
        a = w[0] ^ w[3] ^ w[3] >> 8
        b = (w[24] ^ w[24] << 19 ^ w[10] ^ w[10] << 14) & WORD
        out = (w[31] ^ w[31] << 11 ^ a ^ a << 7 ^ b ^ b << 13) & WORD
        self.position.value = i + 31 & 31
        self.words[i], self.words[self.position.value] = a ^ b, out
        return out


def normal_stream(k: Kernel, seed: Value) -> Stream:
    source, spare = Congruence.seeded(k, seed), k.variable(math.nan)

    def draw() -> Value:
        drawn = k.variable(spare.value)
        spare.value = math.nan
        with k.when(drawn.value != drawn.value):
            radius = k.intrinsic("sqrt", k.call("log", source.unit()) * -2.0)
            angle = source.unit() * (2 * math.pi)
            drawn.value, spare.value = radius * k.call("cos", angle), radius * k.call("sin", angle)
        return drawn.value

    return draw


def poisson_stream(k: Kernel, seed: Value, threshold: Value) -> Stream:
    """`threshold` is exp(-lambda)."""
    well = Well(k)
    well.words[0], well.words[1] = seed >> 32, seed & WORD
    with k.range(2, 32) as at:
        signed = well.words[at - 2].to(I32).to(I64)
        well.words[at] = (signed ^ signed >> 30) * 1812433253 + at & WORD

    def draw() -> Value:
        product, count = k.variable(1.0), k.variable(0.0)
        with k.loop() as go_on_while:
            product.value *= (well.step() >> 6 << 26 | well.step() >> 6).to(F64) * 2.0**-52
            go_on_while(product.value >= threshold)
            count.value += 1.0
        return count.value

    return draw
