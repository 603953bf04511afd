"""Finding a value's files, and replacing them so that a read sees all of the old value or all of the new.

A write to NAME works in the hidden folder `.NAME.writing`, and takes effect when one rename puts the new
data at NAME. The .mtd cannot move in the same instant, so it waits in that folder under a name made from
the new data's inode and time. A read that finds a waiting .mtd with the name for the data in place uses
it. A folder cannot be renamed over, so it first steps aside to `old`, where a read looks if NAME is gone.
The next write finishes whatever a killed one left.

A read opens its files several times, so afterwards it checks that NAME is still the same file. If not, it
reads again, and this time takes a turn among the writers.
"""

from __future__ import annotations

import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from matfuse.support.errors import FileError, did_you_mean

PART_FILE = re.compile(r"(part-(\w-)?\d+|\d+-[mr]-\d+)([-.][-.\w]*)?")
ELEMENT = re.compile(r"([0-9]{1,9})_(.*)", re.DOTALL)  # in a list's folder: its position and its name
IS_LIST = re.compile(rb'"data_type"\s*:\s*"list"')
BESIDE_PARTS = re.compile(r"_SUCCESS|\..+\.crc")
DICTIONARIES = re.compile(rb"SEQ\x06.*sysds[\w.]+(DictWritable|ArrayWrapper)")
LARGEST_BACKLOG = 1 << 26


def locate(path: str) -> tuple[Path, bytes | None]:
    """The file or folder that holds the value at `path`, and the content of its .mtd."""
    place = _Place(path)
    data = place.current()
    if not data.exists():
        neighbours = os.listdir(data.parent) if data.parent.is_dir() else []
        hint = did_you_mean(data.name, [name for name in neighbours[:10_000] if not name.endswith(".mtd")])
        raise FileError(f"{path}: there is no such file", hint=hint)
    return data, place.recorded_for(data)


def files_in(data: Path, path: str) -> tuple[str, ...]:
    """The file itself, or a folder's parts in order. Messages call it `path`."""
    if not data.is_dir():
        return (str(data),)
    parts = [part for part in data.iterdir() if part.name[0] not in "._" and part.suffix != ".mtd"]
    if not parts or any(part.is_dir() for part in parts):
        raise FileError(f"{path}: this folder holds {'other folders' if parts else 'no part files'}")
    return tuple(str(part) for part in sorted(parts, key=_name_order))


@contextmanager
def watching(path: str, bars_writes: bool) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether a write has replaced the value at `path` since the block began."""
    place = _Place(path)

    def identity() -> tuple[Path, int, int] | None:
        try:
            status = (data := place.current()).stat()
        except OSError:
            return None
        return data, status.st_dev, status.st_ino

    with ExitStack() as stack:
        with suppress(OSError):  # a reader may not be allowed to write here
            if bars_writes:
                stack.enter_context(_locked(place.work))
                stack.callback(_remove_if_empty, place.work)
        before = identity()
        with suppress(OSError):  # while a file is open, no new one can be given its inode
            stack.callback(os.close, held := os.open(place.current(), os.O_RDONLY))
            before = before and (before[0], os.fstat(held).st_dev, os.fstat(held).st_ino)
        # A folder that steps aside between two looks seems absent; its work folder then tells.
        yield (
            lambda: (
                identity() != before or (before is None and not bars_writes and os.path.exists(place.work))
            )
        )


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, which can be neither replaced nor read twice."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    return os.path.exists(path) and (is_descriptor or not (os.path.isfile(path) or os.path.isdir(path)))


class DurableFile(io.BufferedWriter):
    """A new file that goes to the disk as it grows, since Ctrl-C cannot stop the wait for a large backlog."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(io.FileIO(path, "wb"))
        self._backlog = 0

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        self._backlog += count
        if self._backlog > LARGEST_BACKLOG:
            self.sync()
        return count

    def sync(self) -> None:
        self.flush()
        os.fsync(self.fileno())
        self._backlog = 0


class Replacement:
    """A write under way: make a file or folder at `new`, and set `metadata` if it has a .mtd."""

    def __init__(self, new: Path) -> None:
        self.new = new
        self.metadata = b""


@contextmanager
def replacing(path: str) -> Iterator[Replacement]:
    """Put the new data in place if the body ends without an error."""
    place = _Place(path)
    _check_replaceable(path, place)
    place.data.parent.mkdir(parents=True, exist_ok=True)
    with _locked(place.work):
        try:
            place.settle()
            replacement = Replacement(place.work / "new")
            yield replacement
            _check_replaceable(path, place)
            place.commit(replacement)
        finally:
            place.settle()
            place.work.rmdir()


class _Place:
    def __init__(self, path: str) -> None:
        self.data = Path(os.path.realpath(path))
        beside_link = f"{os.path.abspath(path)}.mtd"
        self.metadata = Path(
            os.path.realpath(beside_link) if os.path.exists(beside_link) else f"{self.data}.mtd"
        )
        self.work = self.data.parent / f".{self.data.name}.writing"
        self.old = self.work / "old"

    def current(self) -> Path:
        return self.old if not self.data.exists() and os.path.exists(self.old) else self.data

    def waiting_for(self, data: Path) -> Path:
        status = data.stat()
        return self.work / f"{status.st_ino}-{status.st_mtime_ns}.mtd"

    def recorded_for(self, data: Path) -> bytes | None:
        try:
            return self.waiting_for(data).read_bytes() or None
        except OSError:  # it has moved into place, if it ever was there
            return self.metadata.read_bytes() if self.metadata.exists() else None

    def commit(self, replacement: Replacement) -> None:
        new = replacement.new
        if new.is_file() and self.data.is_file():
            shutil.copymode(self.data, new)
        with DurableFile(self.waiting_for(new)) as file:
            file.write(replacement.metadata)
            file.sync()
        if self.data.is_dir() or (new.is_dir() and self.data.exists()):
            os.rename(self.data, self.old)
        os.replace(new, self.data)

    def settle(self) -> None:
        """Complete a write that took effect, or undo one that did not, and empty the work folder."""
        if not self.data.exists() and self.old.exists():
            os.rename(self.old, self.data)
        if self.data.exists() and (waiting := self.waiting_for(self.data)).exists():
            _remove_dictionaries(self.data.with_name(f"{self.data.name}.dict"))
            if waiting.stat().st_size:
                shutil.move(waiting, self.metadata)
            else:
                self.metadata.unlink(missing_ok=True)
            # Hadoop refuses a file whose checksum, left by an earlier write of its own, no longer fits.
            for stale in (self.data, self.metadata):
                stale.with_name(f".{stale.name}.crc").unlink(missing_ok=True)
        for leftover in self.work.iterdir():
            _remove(leftover)


def _remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry)
    else:
        entry.unlink()


def _remove_dictionaries(entry: Path) -> None:
    """SystemDS would apply those of its own earlier, compressed file to the new data."""
    with suppress(OSError, FileError):
        with open(files_in(entry, entry.name)[0], "rb") as file:
            is_dictionary = DICTIONARIES.match(file.read(256))
        if is_dictionary and not any(_strangers_in(_Place(str(entry)))):
            _remove(entry)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make the folder and hold it, so that writers of one path take turns."""
    if os.name != "posix":
        folder.mkdir(exist_ok=True)
        yield
        return
    import fcntl

    while True:
        with suppress(FileExistsError):
            folder.mkdir()
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            if folder.is_symlink():
                raise
            continue
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_still(descriptor, folder):  # the writer before us removes it
                yield
                return
        finally:
            os.close(descriptor)


def _is_still(descriptor: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    except FileNotFoundError:
        return False


def _check_replaceable(path: str, place: _Place) -> None:
    if not path or place.data == Path.cwd() or place.metadata.is_dir():
        raise FileError(f'cannot write to "{path}": it or its .mtd is a folder in use')
    if place.data.exists() and not os.access(place.data, os.W_OK):
        raise FileError(f"cannot write {path}: it is read-only")
    if stranger := next(_strangers_in(place), None):
        raise FileError(
            f"cannot replace the folder {path}: it holds {stranger}, which is not a part file",
            hint="write to another path, or remove the folder yourself",
        )


def _strangers_in(place: _Place) -> Iterator[str]:
    """What a folder holds that no write put there."""
    if not place.data.is_dir():
        return
    is_list = IS_LIST.search(place.recorded_for(place.data) or b"")
    for entry in place.data.iterdir():
        element = entry.name.removesuffix(".mtd").removesuffix(".dict")
        if is_list and ELEMENT.fullmatch(element) and entry.with_name(f"{element}.mtd").exists():
            inside = () if entry.is_symlink() else _strangers_in(_Place(str(entry)))
            yield from (os.path.join(entry.name, name) for name in inside)
        elif entry.is_dir() or not (PART_FILE.fullmatch(entry.name) or BESIDE_PARTS.fullmatch(entry.name)):
            yield entry.name


def _name_order(part: Path) -> list[str | int]:
    """Name order, with runs of digits as numbers: part-9 comes before part-10."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", part.name))]
