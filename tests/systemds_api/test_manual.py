"""The examples of docs/systemds-python.md run in order, and print what the page shows."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/systemds-python.md").read_text("utf-8")


def test_examples_print_what_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", PAGE, re.S)
    assert len(examples) == PAGE.count("```python") > 0
    namespace = {"__name__": "example"}
    for example, shown in examples:
        exec(example, namespace)
        assert capsys.readouterr().out == shown
