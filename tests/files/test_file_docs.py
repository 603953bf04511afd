"""The examples on the pages about files and frames do what those say."""

import re
from pathlib import Path

import pytest
from support import run_dml

from matfuse.support.errors import Error

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["files.md", "frames.md"])
def test_examples(page):
    blocks = re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", (DOCS / page).read_text("utf-8"))
    assert any(language == "dml" for language, _, _ in blocks)
    for at, (language, name, text) in enumerate(blocks):
        if language in ("csv", "jsonl"):
            Path(name).write_text(text, "utf-8")
        elif language == "dml" and blocks[at + 1][0] == "error":
            with pytest.raises(Error) as raised:
                run_dml(text)
            assert all(line in str(raised.value) for line in blocks[at + 1][2].splitlines())
        elif language == "dml":
            assert run_dml(text).rstrip() == blocks[at + 1][2].rstrip()
