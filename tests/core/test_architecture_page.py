"""docs/architecture.md shows what each stage really prints."""

import re
from pathlib import Path

from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.stages import Compilation, Job
from matfuse.frontends.dml import translate
from matfuse.ir import Facts
from matfuse.support import settings
from matfuse.transforms import Loop

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
FACTS = {
    "X": Facts.matrix(100_000, 20_000, True, 0.001),
    "U": Facts.matrix(100_000, 30),
    "V": Facts.matrix(20_000, 30),
    "eps": Facts.scalar(float),
}


def printed_forms():
    (block,) = translate(re.search(r"^    (loss = .*)$", PAGE, re.M)[1], inputs=FACTS).body
    with settings.use(settings.Settings(memory=8 << 30)) as chosen:
        job = Job(Context(chosen, Observer(), Ledger()), FACTS, loop=Loop(frozenset(["X", "eps"]), 20))
        printed = Compilation(block.graph, job).printed()
    return {stage: re.sub(r"cut\d+", "cut0", text) for stage, text in printed.items()}


def test_the_printed_forms_are_true():
    shown = re.findall(r"^### `(\w+)`\n.*?```text\n(.*?)\n```", PAGE, re.M | re.S)
    assert shown == list(printed_forms().items())


def test_every_file_that_it_names_exists():
    named = set(re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", PAGE))
    assert len(named) > 20 and [name for name in named if not (ROOT / "src/matfuse" / name).exists()] == []
