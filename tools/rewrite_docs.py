"""Write docs/rewrites.md from the optimiser's rules: python tools/rewrite_docs.py"""
# ruff: noqa: E501  (rows of a Markdown table)

import inspect
import itertools
import sys
from pathlib import Path

from matfuse.ir.text import INFIX
from matfuse.transforms import rules  # noqa: F401  (importing them registers them)
from matfuse.transforms.patterns import Apply, Computed, Constant, Unknown
from matfuse.transforms.rule import RULES

PAGE = Path(__file__).parent.parent / "docs" / "rewrites.md"

OPENING = """\
<!-- Written by tools/rewrite_docs.py from src/matfuse/transforms. Edit those, then run it. -->
# Rewrites

The optimiser rewrites each block by the rules on this page. One of them is the [search for sums of products](algebra.md), which does
most of the algebra. `-explain` shows each block before and after, the rules that fired with their source lines, and the estimated
savings. `-explain dot` draws the plans for Graphviz. `-O0` turns everything on this page off.

## How a rule is chosen

A block is rewritten once its sizes and densities are known. Some rules always apply. The others are tried:
the replacement is itself rewritten, and then both forms are costed as the planner would run them, with
cellwise work fused and products sampled at a sparse operand's non-zeros. "If it costs less" means by a tenth
of the work that the rule touches. The readers of a shared value bypass it only if all of them can. Trials are
rationed in proportion to the size of the block and the work at stake, so optimising takes linear time. A
heavy block is then planned as rewritten, without hoisting, and as written, and the cheapest of these is run.

No rule changes a value's type or shape, makes a sparse matrix dense, loses a shape or index error, or reorders
an effect. A rule may change rounding, where overflow happens, and which non-finite value comes out; a zero
that multiplies NaN or an infinity may give 0.

## Loops

Work on variables that a loop never assigns counts as done once per run of that loop. In a nest, its cost is
spread over all the loops that leave it unchanged, and it is hoisted out of all of them, `parfor` included. It
is hoisted if keeping it costs less than repeating it. It is computed when the block first runs, so a loop that
never runs computes nothing.

| Limit | Detail |
|---|---|
| memory | what one block hoists fits in 40% of the memory budget. So does all that a nest keeps for inner loops that have ended; what exceeds that is dropped, and computed again |
| `time()` | nothing leaves a loop that reads the clock, itself or in a function that it calls |
| functions | nothing leaves a function that has a loop, since such a function is not inlined |
| assignments | a variable that a loop assigns counts as changed by it, even if it always gets the same value |

The same costs give algebra across iterations. In a long loop over a tall `X`:

| Written | Each iteration computes | Computed once |
|---|---|---|
| `t(X) %*% (X %*% p)` | `G %*% p` | `G = t(X) %*% X` |
| `t(X) %*% (X %*% w - y)` | `G %*% w - b` | `G`, and `b = t(X) %*% y` |
| `t(X) %*% (w * (X %*% p))` | `H %*% p` | `H = t(X * w) %*% X` |
| `sum((X %*% w - y) ^ 2)` | the expanded square | `G`, `b`, `sum(y ^ 2)` |
| `X %*% (w + step * d)` | `a + step * b` | `a = X %*% w`, `b = X %*% d` |
| `solve(A, r)` | two triangular solves | the factors of `A` |

Each of these is [checked for accuracy](algebra.md#accuracy). If the residual `X %*% w - y` is under 1/30 of
`y`, an iteration reads `X` as it was written. For a badly conditioned `X`, see
[Gram matrices](algebra.md#gram-matrices-in-loops).

## Whole programs

These passes run on the main script, and on each function when it is first called, before any size is known.

| Pass | What it does | Limits |
|---|---|---|
| Inlining | copies a function into its caller; errors still show the calls | up to 400 nodes a function and 4,000 a caller, a branch counting as 50; no loops, recursion or variables that may be unset; a call with no result only inside a loop |
| Constants | propagates scalars; removes constant branches, and loops that run once or never | |
| Merging | joins neighbouring blocks, so that rules and fusion see them together | up to 1,000 nodes; never across `time()` |
| Sinking | moves a product, an `outer`, a `diag` or a centred matrix to the block that reads it: into both branches of an `if`, past them, or into a loop, from which it is hoisted again if it is worth storing | not `t(A) %*% B`; not across a call or `time()`; into a loop only if one block alone reads it |
| Vectorising | turns a loop over rows, columns or cells, or a nest of two over cells, into whole-matrix operations | see below |

A loop is vectorised if its body has no branch or effect, its indices are the counter plus a constant, and each
variable that it hands on is either written only in the counter's own row or column, or accumulated by `+`, `-`,
`min` or `max`. A check at run time falls back on the loop itself if it has under 16 iterations, does not count
up by one, would end in an error, or may compute an int beyond 2^53. A loop over single cells inside another loop
is left to the loop compiler. Vectorised sums are added up in another order.
A `parfor` is treated alike, unless it has options or accumulators.

## The rules

Upper-case letters are matrices, `v` is a column, `r` a row and `s` a number; other lower-case letters may be
scalars or matrices. `+` and `*` match with their operands in either order. In the examples
`A`, `B` and `C` are square and dense, `S` is square and sparse, `x` and `y` are columns, and `U` and `V` are thin.
An example that names `np` or `scipy` is for `mf.jit`.
"""


def text(term, nested=False):
    if isinstance(term, Unknown):
        return term.name
    if isinstance(term, Constant):
        return (
            ""
            if term.value is None
            else f'"{term.value}"'
            if isinstance(term.value, str)
            else f"{term.value:g}"
        )
    if isinstance(term, Computed):
        written = term.text.format(*map(text, term.operands))
        return f"({written})" if nested and "%*%" in written else written
    assert isinstance(term, Apply)
    name, operands = term.op.name, [text(operand, nested=True) for operand in term.operands]
    if name in ("negate", "!"):
        written = name.replace("negate", "-") + operands[0]
    elif name == "slice":
        return f"{operands[0]}[{operands[2]} rows after {operands[1]}, ]"
    elif name == "square":
        written = f"{operands[0]} ^ 2"
    elif name in INFIX:
        written = f" {name} ".join(operands)
    else:
        return f"{name.replace('broadcast', 'matrix')}({', '.join(map(text, term.operands))})"
    return f"({written})" if nested else written


def entry(rule):
    lines = [f"#### `{rule.name}`", "", inspect.cleandoc(rule.doc), ""]
    if rule.equations:
        lines += ["| This | Becomes | When |", "|---|---|---|"]
        lines += [
            f"| `{text(pattern)}` | `{text(becomes)}` | {'; '.join(map(text, when))} |"
            for pattern, becomes, when in rule.equations
        ]
        lines.append("")
    return "\n".join([*lines, f"Applies {rule.policy.value}. Example: `{rule.example}`", ""])


def page() -> str:
    sections = [OPENING]
    for module, family in itertools.groupby(RULES, key=lambda rule: rule.module):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        sections += [f"### {title}\n\n{inspect.cleandoc(sys.modules[module].__doc__)}\n", *map(entry, family)]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
