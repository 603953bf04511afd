"""What only a process of its own shows: signals, pipes, terminals and imports."""

import os
import select
import shlex
import signal
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty")

MATFUSE = [sys.executable, "-u", "-m", "matfuse"]
ENDLESS = "X = rand(rows=500, cols=500); print('started')\n"
PATIENCE = 60

# An operator that, like LAPACK, frees Python's lock and does not come back for many minutes.
STALLING = """
import hashlib, sys, threading
from matfuse.cli import main
from matfuse.ops.definition import operator

@operator("stall", effect=True)
def stall() -> None:
    threading.Timer(0.2, print, ["stalled"]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

sys.exit(main())
"""


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], PATIENCE)[0], seen
        seen += os.read(terminal, 4096)
    return seen


@pytest.fixture
def start():
    started = []

    def start(*words, env=(), program=None, **streams):
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **dict(env)}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [sys.executable, "-u", "-c", program] if program else MATFUSE
        started.append(subprocess.Popen([*command, *words], env=environment, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def terminal():
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    "loop",
    [
        "while (TRUE) X = exp(-X) + sum(X) * 1e-9",
        "x = 0; while (x >= 0) { x = x + 1; if (x == 3e5) print('hot') }",
        "parfor (i in 1:2) { Y = X; print('hot'); while (sum(Y) > 0) Y = exp(-Y) }",
    ],
)
def test_interrupt(start, loop):
    process = start("--threads", "2", "-s", ENDLESS + loop)
    read_until(process.stdout.fileno(), b"hot" if "hot" in loop else b"started")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert process.stderr.read() == b"interrupted\n"


def test_interrupt_in_a_native_call_that_never_looks(start, tmp_path):
    process = start(
        "-s", "print(sum(seq(1, 9))); stall()", "--report", tmp_path / "out.html", program=STALLING
    )
    read_until(process.stdout.fileno(), b"stalled")
    process.send_signal(signal.SIGINT)
    assert (process.wait(PATIENCE), process.stderr.read()) == (130, b"interrupted\n")
    assert "interrupted" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("threads", "status", "printed"), [("1", 0, b"4000000.0"), ("2", 1, b"allows no more threads")]
)
def test_a_system_that_allows_no_threads(start, threads, status, printed):
    # No thread can have a stack of this size.
    program = "import sys, threading, matfuse.cli as cli; threading.stack_size(1 << 60); sys.exit(cli.main())"
    script = "print(sum(rand(rows=2000, cols=2000, min=1, max=2, seed=1) > 0))"
    process = start("-O3", "--threads", threads, "-s", script, program=program)
    assert printed in b"".join(process.communicate(timeout=PATIENCE)) and process.returncode == status


def test_a_closed_pipe_ends_quietly(start):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("-s", "while (TRUE) print(1)", stdout=writer)
    os.close(writer)
    assert (process.wait(PATIENCE), process.stderr.read()) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_output(start):
    with open("/dev/full", "w") as full:
        process = start("-s", "print(1)", stdout=full)
    assert process.wait(PATIENCE) == 1
    assert process.stderr.read().endswith(b"No space left on device\n")


def test_progress_shows_on_a_terminal_and_never_in_a_pipe(start, terminal):
    script = "X = rand(rows=99, cols=99)\nfor (i in 1:1e9) X = cumsum(X) / 99\nprint(sum(X))"
    piped = start("-s", script)
    start("-s", script, stderr=terminal[1])
    assert b"\r\x1b[K" in read_until(terminal[0], b" of 1,000,000,000, <script>:2")
    piped.send_signal(signal.SIGINT)
    assert piped.communicate(timeout=PATIENCE) == (b"", b"interrupted\n")


def test_a_warning_erases_the_progress_line_first(start, terminal):
    process = start(
        "-s",
        'x = read("/dev/stdin", format="csv"); warning("late")',
        stdin=subprocess.PIPE,
        stderr=terminal[1],
    )
    read_until(terminal[0], b" s  ")
    process.communicate(b"1,2\n", timeout=PATIENCE)
    assert b"\r\x1b[K\rwarning: late" in read_until(terminal[0], b"late")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour(start, terminal, no_color):
    start("-s", "a = true", stderr=terminal[1], env={"NO_COLOR": no_color})
    assert (b"\x1b[" in read_until(terminal[0], b"`TRUE`")) == (not no_color)


def test_a_terminal_gets_the_prompt(start, terminal):
    process = start(stdin=terminal[1], stdout=terminal[1])
    read_until(terminal[0], b"dml> ")
    os.write(terminal[0], b"6 * 7\nquit\n")
    read_until(terminal[0], b"42")
    assert process.wait(PATIENCE) == 0


def test_a_short_script_imports_nothing_slow(start):
    process = start("-s", "print(sum(matrix(1, 3, 3) %*% seq(1, 3)))", env={"PYTHONPROFILEIMPORTTIME": "1"})
    out, imports = process.communicate(timeout=PATIENCE)
    assert out == b"18.0\n"
    assert b"numpy" in imports
    assert [name for name in (b"scipy", b"llvmlite", b"pyarrow", b"pandas", b"dask") if name in imports] == []


@pytest.mark.parametrize("when", ["before", "during"])
def test_exit_handlers_run_however_early_the_process_ends(start, when):
    handler = "atexit.register(lambda: print('handled', gc.isenabled()))"
    during = f"import matfuse.cli as cli; main = cli.main; cli.main = lambda: {handler} and main()"
    program = f"import atexit, gc; {handler if when == 'before' else during}\n"
    process = start("-s", "print(1)", program=program + "from matfuse.__main__ import command; command()")
    assert process.communicate(timeout=PATIENCE) == (b"1\nhandled True\n", b"")
    assert process.returncode == 0


@pytest.mark.parametrize(("words", "status"), [("-s 'print(1)' >&-", 0), ("<&-", 1), ("-s 'stop()' 2>&-", 1)])
def test_a_closed_stream(words, status):
    done = subprocess.run(f"{shlex.join(MATFUSE)} {words}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "")
    assert "Traceback" not in done.stderr


def test_a_report_that_cannot_be_finished_leaves_the_old_one(tmp_path):
    (report := tmp_path / "out.html").write_text("old")
    command = f"ulimit -f 1; {shlex.join(MATFUSE)} -s 'print(1)' --report out.html"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "cannot write the report" in done.stderr
    assert list(tmp_path.iterdir()) == [report]
    assert report.read_text() == "old"
