"""SystemDS's compressed files. It wrote those in `data`, and `groups.csv` has the cells that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from file_samples import assert_sound, frame, plain, read_in_pieces

from matfuse import io
from matfuse.support.errors import Error, FileError

DATA = Path(__file__).parent / "data"
ROW = np.arange(1.0, 2101)
TALL = np.column_stack([ROW % 2, 7 * (ROW % 300 == 0), 5 + (ROW < 900) * (ROW % 40 == 0) * (ROW % 3)])


@pytest.fixture(autouse=True)
def samples(in_scratch_folder):
    shutil.copytree(DATA, ".", dirs_exist_ok=True)


def test_every_kind_of_group_dictionary_code_and_column_list():
    assert plain(io.read("groups.cla")) == plain(np.loadtxt("groups.csv", delimiter=","))


def test_a_kind_of_group_that_is_not_known_is_named():
    with pytest.raises(FileError, match="column groups of kind LINEAR are not supported"):
        io.read("linear.cla")


def test_a_matrix_with_its_dictionaries_apart():
    assert plain(io.read("tall.cla")) == plain(read_in_pieces("tall.cla", 100)) == plain(TALL)
    Path("tall.cla.mtd").unlink()
    assert plain(io.read("tall.cla")) == plain(TALL)


def test_a_frame_with_its_dictionaries_apart():
    words = [("even", "odd")[n % 2] if n % 7 else None for n in range(1100)]
    expected = plain(frame(size=[n % 2 + 0.5 for n in range(1100)], word=words))
    assert [(name, cells) for name, _, cells in plain(io.read("frame.cla"))] == [
        (name, cells) for name, _, cells in expected
    ]


@pytest.mark.parametrize("name", ["tall.cla", "frame.cla"])
def test_dictionaries_that_are_missing_or_of_another_file(name):
    Path(f"{name}.dict").rename("aside")
    with pytest.raises(FileError, match=f"its dictionaries are in {name}.dict"):
        io.read(name)
    Path("frame.cla.dict" if name == "tall.cla" else "tall.cla.dict").rename(f"{name}.dict")
    with pytest.raises(FileError, match="does not hold the dictionaries of a"):
        io.read(name)


def test_a_guessed_count_of_non_zeros_is_ignored_unless_blocks_are_missing():
    recorded = Path("tall.cla.mtd")
    recorded.write_text(json.dumps(json.loads(recorded.read_text()) | {"nnz": TALL.size}))
    assert plain(io.read("tall.cla")) == plain(TALL)
    Path("tall.cla/0-m-00001").unlink()
    with pytest.raises(FileError, match="non-zeros"):
        io.read("tall.cla")


def test_a_write_removes_old_dictionaries_and_nothing_else():
    Path("groups.cla.dict").write_text("someone's words")
    for name in ("tall.cla", "frame.cla", "groups.cla"):
        io.write(np.eye(2), name, {"format": "compressed"})
    assert [path.name for path in Path().glob("*.dict")] == ["groups.cla.dict"]


def test_a_small_file_is_not_taken_for_a_small_matrix():
    assert io.memory_for("groups.cla", {}, room=float("inf")) == 2 * 8 * 24 * 38


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["groups.cla", "tall.cla/0-m-00001", "frame.cla", "frame.cla.dict"])
def test_a_changed_byte_gives_a_sound_value_or_a_message(name, monkeypatch):
    monkeypatch.setattr("matfuse.values.memory.machine_memory", lambda: 1 << 27)
    content, random, refused = Path(name).read_bytes(), np.random.default_rng(0), 0
    for at in random.integers(120, len(content), 60):
        Path(name).write_bytes(content[:at] + bytes([random.choice([1, 5, 127, 255])]) + content[at + 1 :])
        try:
            assert_sound(io.read(name.partition("/")[0].removesuffix(".dict")))
        except Error:
            refused += 1
    assert refused > 5
