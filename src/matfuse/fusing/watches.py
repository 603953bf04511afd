"""Timing a loop while it runs in Python.

`itertools` hands out the items in runs of growing length, and we read the clock only between two runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Protocol

from matfuse.compiler.python.cursors import remaining_in
from matfuse.fusing.payback import ASSUMED_TURNS, CLOCK, Account

FOREVER = repeat(None)  # the items of a `while` loop
SAMPLE = 5e-4  # seconds from which the speed of a loop is known
SHORT = 2e-4  # a loop that takes less is not worth watching, unless machine code is ready for it
LEAST_HANDED = 6e-5
MOST_STRIKES = 8
SLOW_TURN = 5e-5  # a faster turn cannot repay leaving machine code for its next item


class Owner(Protocol):
    calls: int
    watches: Watches

    def is_eager(self) -> bool: ...
    def may_take_over(self) -> bool: ...
    def turns_of(self, loop: Any) -> float: ...


class Watch:
    def __init__(self, owner: Owner, key: int, ends_early: bool) -> None:
        """A loop `ends_early` if it has a `break` or a `return`, so that its items promise nothing."""
        self.owner, self.key, self.ends_early = owner, key, ends_early
        self.account = Account(owner.turns_of)
        self.turns: float = ASSUMED_TURNS  # of the last run
        self.strikes = 0
        self._call = 0

    def watch(self, items: Iterable[Any], hot: list[Any]) -> Iterator[Any]:
        """The same items. If they end early, the loop is to be handed over with the iterator in `hot`."""
        account, owner, iterator = self.account, self.owner, iter(items)
        if self._call != owner.calls:
            self._call, account.earlier, account.recent = owner.calls, account.earlier + account.recent, 0.0
        length = remaining_in(iterator)
        expected = (length or 0) * account.per_turn
        is_timed = (
            account.per_turn < SLOW_TURN and expected > SHORT and not (self.ends_early or owner.is_eager())
        )
        if is_timed and self._will_stay_plain(iterator, length):
            account.recent += expected
            return iterator
        return chain.from_iterable(self._runs(iterator, length, hot))

    def _runs(self, iterator: Iterator[Any], length: int | None, hot: list[Any]) -> Iterator[Iterator[Any]]:
        account, owner, ended = self.account, self.owner, list[bool]()
        if owner.is_eager() or self._is_due(length):
            yield from self._hand_over(iterator, hot)
            return
        # The second iterator gives no items, but tells that the first is exhausted.
        items = iterator if iterator is FOREVER else chain(iterator, iter(partial(ended.append, True), None))
        start = before = CLOCK.now()
        turns, count = 0, 1
        try:
            while True:
                yield islice(items, count)
                if ended:
                    return
                seconds, before = (now := CLOCK.now()) - before, now
                turns, account.recent = turns + count, account.recent + seconds
                if seconds > SAMPLE and (turns > 1 or seconds > 0.5):  # the first turn is often slow
                    account.per_turn = seconds / count
                    remaining = None if length is None else length - turns
                    if self._is_due(remaining):
                        del items
                        yield from self._hand_over(iterator, hot)
                        return
                    if account.per_turn < SLOW_TURN and self._will_stay_plain(iterator, remaining):
                        yield iterator
                        return
                count = max(
                    1, min(16 * count, int(count * max(2 * SAMPLE, (now - start) / 4) / (seconds + 1e-9)))
                )
        finally:
            account.recent += (now := CLOCK.now()) - before
            self.turns = max(turns, 1) if length is None or self.ends_early else length
            self.strikes = self.strikes + 1 if now - start < SHORT else 0
            if self.strikes > MOST_STRIKES:
                owner.watches[self.key] = None

    def _is_due(self, remaining: int | None) -> bool:
        account = self.account
        expected = (self.turns if remaining is None else remaining) * account.per_turn
        account.ahead = 0 if remaining is None or self.ends_early else expected
        return account.is_due() and (expected > LEAST_HANDED or (remaining is None and account.per_turn > 0))

    def _will_stay_plain(self, iterator: Iterator[Any], remaining: int | None) -> bool:
        if remaining is None:
            return iterator is not FOREVER
        return self.account.total + remaining * self.account.per_turn < self.account.patience

    def _hand_over(self, iterator: Iterator[Any], hot: list[Any]) -> Iterator[Iterator[Any]]:
        if self.owner.may_take_over():
            hot.append(iterator)
        else:
            yield iterator


class Watches(dict[int, Watch | None]):
    """By the keys of the loops. A loop that is always short has None, and then costs nothing."""

    def __init__(self, new: Callable[[int], Watch]) -> None:
        self.new, self.all = new, dict[int, Watch]()

    def __missing__(self, key: int) -> Watch | None:
        if key not in self.all:
            self.all[key] = self.new(key)
        return self.setdefault(key, self.all[key])
