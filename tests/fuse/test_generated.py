"""A sample of what `tools/fuzz_fuse.py` runs."""

import pytest
from fuse.agreement import difference
from fuse.generated import program

BATCH = 25


@pytest.mark.parametrize("is_hurried", [False, True], ids=["compiled at once", "in the middle of a loop"])
@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_generated_programs_agree_with_python(first, is_hurried, native_runs):
    for seed in range(first, first + BATCH):
        text = program(seed + 1000 * is_hurried)
        assert difference(text, is_hurried) is None, text
    assert len(native_runs) >= BATCH // 2
