import subprocess
import sys

import pytest

from matfuse.backends.cpu import jit

# Linux 6.3's memory-deny-write-execute, which is what systemd's MemoryDenyWriteExecute= sets.
FORBIDDING = """
import ctypes, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))) != 0:
    sys.exit(77)
from matfuse.cli import main
sys.exit(main(sys.argv[1:]))
"""
SCRIPT = """
X = rand(rows=300, cols=300, min=2, max=2, seed=1); s = 0.0
for (i in 1:3000) s = s + i %% 7
print(sum(X * X) + s)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forbids executable memory in Linux's way")
def test_it_runs_on_the_reference_path_and_says_so():
    done = subprocess.run(
        [sys.executable, "-c", FORBIDDING, "-O3", "-s", SCRIPT], capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip("this kernel cannot forbid executable memory")
    assert float(done.stdout) == 4 * 300 * 300 + sum(i % 7 for i in range(1, 3001))
    assert done.stderr.count("executable memory is forbidden") == 1


@pytest.mark.parametrize(
    ("differences", "notice"),
    [
        ({"TESTED_SYSTEMS": ()}, ""),
        ({"TESTED_SYSTEMS": (), "PROBE": "absent"}, "LLVM cannot link"),
        ({"PAYLOAD_OFFSET": jit.PAYLOAD_OFFSET - 8}, "lays out its objects"),
    ],
)
def test_another_system_is_tried_before_it_is_trusted(differences, notice, monkeypatch, capsys):
    for name, value in differences.items():
        monkeypatch.setattr(jit, name, value)
    assert jit.is_available.__wrapped__() == (not notice)
    assert notice in capsys.readouterr().err
