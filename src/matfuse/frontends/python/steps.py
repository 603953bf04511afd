"""A function as steps. Each does one thing, so that Python and machine code can take turns between any two.

Do       a statement with one operator, whose operands are variables or constants: `t3 = t1[i]`
Opaque   any other statement, such as `try` or `import`
Branch   on a Python bool
Next     on whether an iterator has another item
Loop     the top of a loop, which repeats until a `Jump` leaves it
Jump     `break` or `continue`
Return
End      where the arms of a branch meet, or a loop or a block ends
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

TEMPORARY, ITERATOR = "_mf_t", "_mf_ti"  # the names of variables that the user did not write begin so
NOTHING: frozenset[str] = frozenset()


class Step:
    """`live` has the variables that it or a later step may read before they are assigned."""

    next: Step
    number = 0  # in the order of the text
    reads = writes = live = always_live = NOTHING

    def __init__(self, node: ast.AST) -> None:
        self.node, self.line = node, getattr(node, "lineno", 0)

    def successors(self) -> Sequence[Step]:
        return (self.next,)


class Do(Step):
    node: ast.stmt


class Opaque(Step):
    """`what` says why it is left to Python. It is empty for a definition or a `raise`, which cost nothing."""

    node: ast.stmt
    loop: Loop | None = None  # the one that a `break` in it would leave

    def __init__(self, node: ast.stmt, what: str) -> None:
        super().__init__(node)
        self.what = what

    def successors(self) -> Sequence[Step]:
        return (self.next, self.loop, self.loop.end) if self.loop else (self.next,)


class Branch(Step):
    """`next` is where its arms meet."""

    then: Step
    otherwise: Step

    def __init__(self, node: ast.AST, test: str) -> None:
        super().__init__(node)
        self.test, self.reads = test, frozenset({test})

    def successors(self) -> Sequence[Step]:
        return self.then, self.otherwise


class Next(Branch):
    """`test` names the iterator. If that has an item, it goes to `item` and the first arm is taken."""

    item: str


class Loop(Step):
    """`completed` names a bool that tells an `else` clause that no `break` was taken."""

    node: ast.For | ast.While
    body: Step
    iterator: str | None = None
    completed: str | None = None
    is_comprehension = False
    assigned = NOTHING

    def __init__(self, node: ast.For | ast.While) -> None:
        super().__init__(node)
        self.end = End(node)

    def successors(self) -> Sequence[Step]:
        return (self.body,)


class Jump(Step):
    def __init__(self, node: ast.AST, loop: Loop, leaves: bool) -> None:
        super().__init__(node)
        self.loop, self.leaves = loop, leaves

    def successors(self) -> Sequence[Step]:
        return (self.loop.end if self.leaves else self.loop,)


class Return(Step):
    def __init__(self, node: ast.AST, result: str) -> None:
        super().__init__(node)
        self.result, self.reads = result, frozenset({result})

    def successors(self) -> Sequence[Step]:
        return ()


class End(Step):
    def successors(self) -> Sequence[Step]:
        return (self.next,) if hasattr(self, "next") else ()


class Block:
    """Steps that are entered only at `first`, and that are done at `end`."""

    def __init__(self, first: Step, end: Step) -> None:
        self.first, self.end = first, end


def key_of(node: ast.AST, is_loop: bool) -> int:
    """What a loop, or the block that begins with this statement, is known by."""
    return (getattr(node, "lineno", 0) << 16 | getattr(node, "col_offset", 0)) * 2 + is_loop


def find_live(steps: Sequence[Step], always: Iterable[str]) -> None:
    """Backwards until nothing changes. An exception may leave a block at any step, for whatever follows."""
    always, has_changed = frozenset(always), True
    while has_changed:
        has_changed = False
        for step in reversed(steps):
            later = NOTHING.union(*[each.live for each in step.successors()])
            live = (later - step.writes) | step.reads | always | step.always_live
            if live != step.live:
                step.live, has_changed = live, True
