"""Whatever stops a write, the next read gives the whole old value or the whole new one."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cases import run_command
from file_samples import frame, plain

import matfuse as mf
from matfuse import io
from matfuse.io import reading
from matfuse.io.formats import all_formats
from matfuse.support.errors import FileError, LimitError

OLD, NEW, NEWER = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(2, 4), np.eye(5)
FORMS = {"file": {"format": "csv", "sep": ";"}, "mm": {"format": "mm"}, "folder": {"format": "text"}}
EVERY_FORMAT = [*((format, "x") for format in all_formats()), ("csv", "x.gz")]

# For n = 1, 2, ... a child process writes in a copy of the folder, and is killed before its nth system call
# that changes a file, until one lives to the end.
KILLER = """
import itertools, os, shutil, signal, sys
import numpy as np
sys.path[:0] = {path!r}
from test_safe_writes import NEW, put

def die_at(fatal):
    calls = itertools.count(1)
    def watch(frame, event, function):
        names = ("open", "write", "flush", "fsync", "rename", "replace", "mkdir", "rmdir", "unlink", "chmod")
        if event == "c_call" and function.__name__ in names and next(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(watch)

for old, new in {pairs!r}:
    put(NEW, new, "warm")
    for n in itertools.count(1):
        folder = shutil.copytree(old, f"{{old}}-{{new}}/{{n}}")
        if os.fork() == 0:
            die_at(n)
            put(NEW, new, f"{{folder}}/x")
            os._exit(0)
        if os.wait()[1] != signal.SIGKILL:
            break
"""


def put(matrix, form, path="x"):
    (put_parts if form == "folder" else io.write)(matrix, path, FORMS[form])


def put_parts(matrix, path, parameters):
    target = io.plan_write(path, parameters, matrix.shape, nonzeros=int(np.count_nonzero(matrix)))
    cut = io.part_rows_multiple(target)
    with io.writing_parts(target) as folder:
        io.write_part(matrix[:cut], folder, target, 0, 0)
        io.write_part(matrix[cut:], folder, target, 1, cut)


def test_a_kill_at_every_point_of_a_write(monkeypatch):
    pairs = [("file", "file"), ("file", "mm"), ("mm", "folder"), ("folder", "file"), ("folder", "folder")]
    for form in FORMS:
        put(OLD, form, f"{form}/x")
    path = [str(Path(__file__).parent), str(Path(__file__).parent.parent)]
    subprocess.run([sys.executable, "-c", KILLER.format(path=path, pairs=pairs)], check=True, timeout=300)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for old, new in pairs:
        folders = sorted(Path(f"{old}-{new}").iterdir(), key=lambda folder: int(folder.name))
        found = [plain(io.read(f"{folder}/x")) for folder in folders]
        olds, news = found.count(plain(OLD)), found.count(plain(NEW))
        assert found == [plain(OLD)] * olds + [plain(NEW)] * news
        assert olds > 5 and news > 1
        for folder, before in zip(folders, found):
            # A write that fails keeps what the killed one left, and the next one clears up after both.
            with pytest.raises(FileError):
                io.write(frame(a=["line\nend"]), f"{folder}/x")
            assert plain(io.read(f"{folder}/x")) == before
            put(NEWER, "file", f"{folder}/x")
            assert plain(io.read(f"{folder}/x")) == plain(NEWER)
            assert sorted(os.listdir(folder)) == ["x", "x.mtd"]


@pytest.mark.parametrize("path", ["x.csv", "x.csv.gz", "x.mtx", "x.svm", "x.parquet", "x.npy", "x.npz"])
def test_running_out_of_room_leaves_the_old_file(path):
    io.write(OLD, path)
    before, limits = sorted(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = np.random.default_rng(0).random((600, 500))
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(LimitError, match=f"cannot write {path}"):
            io.write(large, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert plain(io.read(path)) == plain(OLD)
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("syncs", [0, 1], ids=["data", "metadata"])
def test_a_disk_that_fills_at_the_last_moment(syncs, monkeypatch):
    put(OLD, "folder")
    allowed = iter(range(syncs))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(LimitError, match="No space left"):
        put(NEW, "file")
    assert plain(io.read("x")) == plain(OLD)
    assert sorted(os.listdir()) == ["x", "x.mtd"]


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    monkeypatch.chdir(tmp_path)
    yield
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize(("format", "path"), EVERY_FORMAT)
def test_a_disk_that_fills_at_each_page_of_a_write(format, path, small_disk):
    new = np.random.default_rng(0).random((1001, 1))
    for write in (io.write, put_parts)[: 1 if format == "npz" else 2]:
        put(OLD, "file", path)
        Path("filler").write_bytes(bytes(shutil.disk_usage(".").free))
        before = sorted(Path().rglob("*"))
        for _ in range(30):
            with suppress(LimitError):
                write(new, path, {"format": format})
                break
            assert plain(io.read(path)) == plain(OLD)
            assert sorted(Path().rglob("*")) == before
            os.truncate("filler", os.path.getsize("filler") - resource.getpagesize())
        assert plain(io.read(path)) == plain(new)
        os.unlink("filler")


@pytest.mark.parametrize(("format", "path"), EVERY_FORMAT)
def test_what_cannot_fit_on_the_disk_is_refused_at_once(format, path):
    cells = 1000 * shutil.disk_usage(".").free
    target = io.plan_write(path, {"format": format}, (1000, cells // 1000), nonzeros=cells)
    with pytest.raises(LimitError, match=r"needs at least .* of disk"), io.writing_parts(target):
        pass
    assert os.listdir() == []


@pytest.mark.parametrize(("format", "path"), EVERY_FORMAT)
def test_what_just_fits_on_the_disk_is_written(format, path, monkeypatch):
    usage = shutil.disk_usage(".")
    for matrix in (np.zeros((3000, 9)), np.ones((3000, 1)), np.ones((9, 9))):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        io.write(matrix, path, {"format": format, "sparse": True})
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=os.path.getsize(path)))
        io.write(matrix, path, {"format": format, "sparse": True})
        assert plain(io.read(path)) == plain(matrix)


@pytest.mark.parametrize("format", ["csv", "binary", "parquet", "npy"])
def test_a_large_file_goes_to_the_disk_as_it_grows(format, short_stretches, monkeypatch):
    sizes = [0]
    monkeypatch.setattr("matfuse.io.storage.LARGEST_BACKLOG", 10_000)
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    io.write(np.random.default_rng(0).random((5000, 5)), "x", {"format": format})
    assert np.diff(sizes).max() < os.path.getsize("x") / 3


def test_ctrl_c_in_a_long_write_leaves_the_old_file():
    put(OLD, "file", "x.csv.gz")
    with subprocess.Popen(
        [sys.executable, "-m", "matfuse", "-s", 'write(matrix(0, 1e5, 1e5), "x.csv.gz")'],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(new.stat().st_size for new in Path().glob(".x*/new")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert plain(io.read("x.csv.gz")) == plain(OLD)
    assert sorted(os.listdir()) == ["x.csv.gz", "x.csv.gz.mtd"]


@pytest.mark.parametrize("other", ["notes.txt", ".git/config", "part-00000.d/kept", "2024-report.csv"])
def test_a_folder_with_anything_but_parts_is_left_alone(other):
    put(OLD, "folder")
    Path("x", other).parent.mkdir(exist_ok=True)
    Path("x", other).write_text("mine")
    with pytest.raises(FileError, match="not a part file"):
        put(NEW, "file")
    assert Path("x", other).read_text() == "mine"
    assert Path("x/part-00000").exists()


def test_the_parts_and_checksums_of_other_writers_are_replaced():
    os.mkdir("x")
    for name in ("x/0-m-00000", "x/.0-m-00000.crc", "x/part-00001-ab12-c000.csv", "x/_SUCCESS", ".x.mtd.crc"):
        Path(name).write_text("1")
    put(NEW, "file")
    assert sorted(os.listdir()) == ["x", "x.mtd"]


def test_a_link_and_a_file_s_mode_survive():
    put(OLD, "file", "real/x")
    os.chmod("real/x", 0o640)
    os.symlink("real/x", "link")
    put(NEW, "file", "link")
    assert os.path.islink("link")
    assert os.stat("real/x").st_mode & 0o777 == 0o640
    assert plain(io.read("link")) == plain(io.read("real/x")) == plain(NEW)


def test_writers_of_one_path_take_turns():
    matrices = [np.ones((size, size)) for size in range(1, 25)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda matrix: put(matrix, "file"), matrices))
    assert plain(io.read("x")) in map(plain, matrices)
    assert sorted(os.listdir()) == ["x", "x.mtd"]


@pytest.mark.parametrize("forms", [("text",), ("csv",), ("binary", "npy"), ("folder", "parquet", "mm")])
def test_a_read_during_writes_gives_one_whole_value(forms, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    matrices = np.ones((3, 2)), np.full((9, 2), 2.0)
    found, enough = [], threading.Event()

    def keep_writing():
        for matrix, form in zip(itertools.cycle(matrices), itertools.cycle(forms)):
            put(matrix, form) if form == "folder" else io.write(matrix, "x", {"format": form})
            if enough.is_set():
                return

    io.write(matrices[0], "x")
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            while (len(found) < 150 or len(set(found)) < 2) and not writer.done():
                found.append(plain(io.read("x")))
        finally:
            enough.set()
    writer.result()
    assert set(found) == set(map(plain, matrices))
    assert ".x.writing" not in os.listdir()


@pytest.mark.parametrize("form", FORMS)
def test_a_write_between_finding_the_size_and_reading_the_cells(form, monkeypatch):
    put(NEW, form)
    waiting, read_described = [OLD], reading.read_described

    def overtaken(source):
        while waiting:
            put(waiting.pop(), form)
        return read_described(source)

    monkeypatch.setattr(reading, "read_described", overtaken)
    assert plain(io.read("x")) == plain(OLD)


def test_a_file_that_another_program_never_stops_replacing(monkeypatch):
    def overtaken(source):
        Path("new").write_text("1,2\n")
        os.replace("new", "x.csv")

    Path("x.csv").write_text("1,2\n")
    monkeypatch.setattr(reading, "read_described", overtaken)
    with pytest.raises(FileError, match="was replaced during each"):
        io.read("x.csv")


@pytest.mark.parametrize("url", ["s3://data/X.parquet", "hdfs:/data/X", "file:///data/X.csv", "gs://b/X"])
def test_a_url_is_refused_and_makes_no_folder(url):
    for words in (
        ["-s", f'print("started"); X = matrix(1, 2, 2); write(X, "{url}")'],
        ["-s", f'for (i in 1:2) write(matrix(1, 2, 2), "{url}" + i)'],
        ["-s", f'print(sum(read("{url}")))'],
        ["--report", url, "-s", "print(1)"],
        ["--scratch", url, "-s", "print(1)"],
    ):
        status, printed, complaint = run_command(*words)
        assert (status, printed, "is a URL" in complaint) == (1, "", True), words
    with pytest.raises(FileError, match="is a URL"):
        mf.configure(scratch=url)
    assert os.listdir() == []
    io.write(OLD, f"./{url}")
    assert plain(io.read(f"./{url}")) == plain(OLD)
