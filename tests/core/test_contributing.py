"""The examples in CONTRIBUTING.md work as it says, in a process of their own since they register things."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = """
import numpy as np
from matfuse.cli import main
main(["-O3", "-s", 'print(toString(softsign(mirror(matrix("1 -3", 1, 2)))))'])
from matfuse.transforms.rule import RULES
print(RULES[-1].name)
"""


def test_the_examples_add_two_operators_and_a_rule(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)
    (tmp_path / "added.py").write_text("\n".join([*examples, USE]))
    printed = subprocess.run([sys.executable, "added.py"], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout.split() == ["-0.750", "0.500", "column_sums_the_long_way"], printed.stderr
