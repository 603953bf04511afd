"""A sample of what `tools/fuzz_fuse.py` runs."""

import pytest
from fuse import generated, generated_loops
from fuse.agreement import difference, magnified

BATCH = 25


@pytest.mark.parametrize("is_hurried", [False, True], ids=["compiled at once", "in the middle of a loop"])
@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_generated_programs_agree_with_python(first, is_hurried, native_runs):
    for seed in range(first, first + BATCH):
        text = generated.program(seed + 1000 * is_hurried)
        assert difference(text, is_hurried) is None, text
    assert len(native_runs) >= BATCH // 2


@pytest.mark.last_digits  # which also runs it on narrow vectors with no masks
@pytest.mark.parametrize("writer", [generated, generated_loops], ids=["arrays", "loops"])
@pytest.mark.parametrize("first", [0, BATCH])
def test_the_code_for_large_arrays_agrees_with_python(writer, first, native_runs):
    with magnified():
        for seed in range(2000 + first, 2000 + first + BATCH):
            assert difference(text := writer.program(seed)) is None, text
    assert sum(run.unit.work.uses_threads for run in native_runs) >= BATCH // 2
