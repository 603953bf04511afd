"""Many turns of a Python loop at once. Independent ones are *lifted* to formulas, with an axis for each loop.

turns       walks a nest's steps once for many turns, with masks in place of branches
numbers     what its variables then hold, and arithmetic on that
regions     the cells that it reads and writes, and the tests that no turn needs another's
sweeps      one whose turns are stencils on large arrays goes through them once for several turns
workers     a loop that cannot be lifted may still run its ordinary code on threads

So a lifted loop gets vectors, threads and BLAS as any formula does. All its tests come before its first
write. If one fails, the loop is compiled again, turn by turn.
"""
