"""Timing a loop while it runs in Python.

`itertools` hands out the items in runs of growing length, and we read the clock only between two runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Protocol

from matfuse.compiler.python.cursors import remaining_in
from matfuse.frontends.python.snippets import iterator_of
from matfuse.fusing.payback import ASSUMED_TURNS, CLOCK, Account

FOREVER = repeat(None)  # the items of a `while` loop
SAMPLE = 5e-4  # seconds from which the speed of a loop is known
SHORT = 2e-4  # a loop that takes less is not worth watching, unless machine code is ready for it
LEAST_HANDED = 6e-5  # seconds that a loop must still take, to repay entering machine code
MOST_STRIKES = 8  # short runs in a row, after which a loop loses its watch
SLOW_TURN = 5e-5  # a faster turn cannot repay leaving machine code for its next item
TIGHT_TURN = 1e-7  # `islice` would slow a faster one by over 5%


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

    def runs(self, items: Iterable[Any], hot: list[Any]) -> Iterator[Iterator[Any]]:
        """The items in runs. If they end early, the loop is to be handed over with the iterator in `hot`."""
        return self._runs(iterator_of(items), hot)

    def _runs(self, iterator: Iterator[Any], hot: list[Any]) -> Iterator[Iterator[Any]]:
        account, owner, length = self.account, self.owner, remaining_in(iterator)
        if self._call != owner.calls:
            self._call, account.earlier, account.recent = owner.calls, account.earlier + account.recent, 0.0
        if owner.is_eager() or self._is_due(length):
            yield from self._hand_over(iterator, hot)
            return
        start = before = CLOCK.now()
        turns, remaining, ended = 0, length, list[bool]()
        count = int(2 * SAMPLE / account.per_turn) + 1 if account.per_turn else 1
        items = iterator
        if length is None and iterator is not FOREVER:  # this gives no more items, but tells when they end
            items = chain(iterator, iter(partial(ended.append, True), None))
        try:
            while remaining != 0 and not self._will_stay_plain(iterator, remaining):
                yield islice(items, count := min(count, remaining or count))
                if ended:
                    return
                seconds, before = (now := CLOCK.now()) - before, now
                turns, account.recent = turns + count, account.recent + seconds
                remaining = None if length is None else remaining_in(iterator)
                if seconds > SAMPLE and (turns > 1 or seconds > 0.5):  # the first turn is often slow
                    account.per_turn = seconds / count
                    if remaining != 0 and self._is_due(remaining):
                        del items
                        yield from self._hand_over(iterator, hot)
                        return
                wanted = max(2 * SAMPLE, (now - start) / 4)
                count = max(1, min(16 * count, int(count * wanted / (seconds + 1e-9))))
            yield iterator
        finally:
            account.recent += (now := CLOCK.now()) - before
            if not hot:
                self._note_end(
                    now - start, turns if length is None else length - (remaining_in(iterator) or 0)
                )

    def _note_end(self, seconds: float, turns: int) -> None:
        self.turns = turns or self.turns
        if seconds > SHORT and turns > 1 and not self.account.per_turn:
            self.account.per_turn = seconds / turns
        self.strikes = self.strikes + 1 if seconds < SHORT else 0
        if self.strikes > MOST_STRIKES:
            self.owner.watches[self.key] = None

    def _is_due(self, remaining: int | None) -> bool:
        account = self.account
        expected = (self.turns if remaining is None else remaining) * account.per_turn
        account.ahead = 0 if remaining is None or self.ends_early else expected
        return account.is_due() and (expected > LEAST_HANDED or (remaining is None and account.per_turn > 0))

    def _will_stay_plain(self, iterator: Iterator[Any], remaining: int | None) -> bool:
        """Whether to give the rest as one run, which costs the loop nothing."""
        account = self.account
        if not 0 < account.per_turn < SLOW_TURN or iterator is FOREVER:
            return False
        if remaining is None or account.per_turn < TIGHT_TURN:
            return True
        return account.total + remaining * account.per_turn < account.patience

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
