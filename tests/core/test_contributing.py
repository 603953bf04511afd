"""The examples in CONTRIBUTING.md work as it says, in a process of their own since they register things."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)
USE = """
import numpy as np
from matfuse.cli import main
main(["-O3", "-s", 'print(toString(softsign(mirror(matrix("1 -3", 1, 2)))))'])
from matfuse.transforms.rule import RULES
print(RULES[-1].name)
"""


def test_the_examples_add_two_operators_and_a_rule(tmp_path):
    (tmp_path / "added.py").write_text("\n".join([*EXAMPLES, USE]))
    printed = subprocess.run([sys.executable, "added.py"], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout.split() == ["-0.750", "0.500", "column_sums_the_long_way"], printed.stderr


NEW_MAP_AT_WORK = """
import numpy as np, scipy.sparse
import softsign
from support import dml_values
from matfuse.backends.distributed import connection
from matfuse.backends.distributed.partitioned import Partitioned
from matfuse.runtime import Observer
from matfuse.values import Sparse

class Watcher(Observer):
    def planned(self, before, optimised, plan):
        print([([node.op.name for node in step.nodes], step.title) for step in plan.steps])

    def compiled(self, what, seconds):
        print("compiled", what)

if __name__ == "__main__":
    S = Sparse.from_scipy(scipy.sparse.random_array((2000, 1000), density=0.1, random_state=1))
    want = 2 * S.to_dense() / (1 + S.to_dense())
    R = dml_values("R = 2 * softsign(S)", {"S": S}, "R", level=3, observer=Watcher())["R"]
    print(R.has_pattern_of(S), np.allclose(R.to_dense(), want))
    R = dml_values("R = 2 * softsign(S)", {"S": S}, "R", mode="dask", threads=2)["R"]
    print(isinstance(R, Partitioned), R.is_sparse, np.allclose(R.collect().to_dense(), want))
    connection.disconnect_all()
"""


def test_a_new_cellwise_operator_fuses_keeps_sparsity_and_distributes(tmp_path):
    [example] = [text for text in EXAMPLES if "softsign" in text]
    (tmp_path / "softsign.py").write_text(example)
    (tmp_path / "use.py").write_text(NEW_MAP_AT_WORK)
    path = os.pathsep.join([str(tmp_path), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    printed = subprocess.run(
        [sys.executable, "use.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert printed.stdout.splitlines() == [
        "[(['softsign', '*'], 'fused non-zeros')]",
        "compiled fused non-zeros",
        "True True",
        "True True True",
    ], printed.stderr
