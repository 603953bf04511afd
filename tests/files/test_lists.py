"""Lists, which are stored as folders."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from file_samples import frame, plain
from support import run_dml

from matfuse import io
from matfuse.io.formats import all_formats
from matfuse.support.errors import ArgumentError, FileError
from matfuse.values.lists import DmlList

X = np.array([[1, 0, 2.5], [0, 4, 0]])
MODEL = DmlList([X, 7, DmlList([0.5, "a b", True, DmlList()])], ["w_1", "", "null"])

pytestmark = pytest.mark.usefixtures("short_stretches")


@pytest.mark.parametrize("format", all_formats())
def test_in_each_format(format):
    has_frame = all_formats()[format].holds_frames
    items = MODEL + DmlList([frame(C1=["x", "y"], C2=[1, 2])] * has_frame, ["table"] * has_frame)
    io.write(items, "L", {"format": format})
    assert plain(io.read("L")) == plain(items)
    assert io.describe("L/0_w_1").format == format


def test_a_script_reads_what_it_wrote():
    script = """
    L = list()
    for (i in 1:12) L = append(L, matrix(i, 2, 2))
    write(L, "L.csv", sep=";")
    M = read("L.csv")
    N = read("L.csv", data_type="list")
    print(length(M) + " " + sum(as.matrix(M[10])) + " " + sum(as.matrix(N[2])))"""
    assert run_dml(script) == "12 40.0 8.0\n"
    assert Path("L.csv/1_null").read_text() == "2.0;2.0\n2.0;2.0\n"


def test_a_list_is_known_without_its_metadata_and_numbered_parts_stay_parts():
    io.write(MODEL, "L")
    Path("L.mtd").unlink()
    assert plain(io.read("L")) == plain(MODEL)
    for name in ("0_train.csv", "1_test.csv"):
        io.write(X, f"parts/{name}")
    assert plain(io.read("parts")) == plain(np.vstack([X, X]))
    with pytest.raises(FileError, match="not a part file"):
        io.write(MODEL, "parts")


def test_a_list_replaces_and_is_replaced_whole():
    for value in (X, MODEL, DmlList([3]), DmlList(), MODEL, X):
        io.write(value, "L")
        assert plain(io.read("L")) == plain(value)
        assert sorted(os.listdir()) == ["L", "L.mtd"]


def test_a_failed_write_leaves_the_old_list():
    io.write(MODEL, "L")
    with pytest.raises(FileError, match=r'^error: L/1_null: format "text" cannot hold line ends'):
        io.write(DmlList([X, frame(a=["line\nend"])]), "L")
    assert plain(io.read("L")) == plain(MODEL)
    assert sorted(os.listdir()) == ["L", "L.mtd"]


@pytest.mark.parametrize("stranger", ["notes.txt", "9_notes.txt", "2_null/notes.txt"])
def test_a_list_with_another_file_in_it_is_not_replaced(stranger):
    io.write(MODEL, "L")
    Path("L", stranger).write_text("keep")
    with pytest.raises(FileError, match=f"it holds {stranger}"):
        io.write(X, "L")


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("0_null", "L: expected a file whose name starts with 0_, not 1_null"),
        ("1_null", "L: the list has 1 elements, but L.mtd says 2"),
        ("1_null.mtd", "L/1_null: without its .mtd, it may be a scalar, a matrix or a frame"),
    ],
)
def test_a_lost_file(lost, message):
    io.write(DmlList([X, 7]), "L")
    Path("L", lost).unlink()
    with pytest.raises(FileError, match=re.escape(message)):
        io.read("L")


@pytest.mark.parametrize("name", ["../x", "x.mtd", "null"])
def test_a_name_that_no_file_can_carry(name):
    with pytest.raises(ArgumentError, match="cannot be written"):
        io.write(DmlList([1], [name]), "L")
    assert not os.listdir()
