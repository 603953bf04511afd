"""Where scripts are kept: folders, SystemDS checkouts and jars."""

from __future__ import annotations

import codecs
import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache

from matfuse.support.errors import FileError, Source, did_you_mean

PATH_VARIABLE = "MATFUSE_PATH"
APACHE_JAR = "SystemDS.jar"
LARGEST_SCRIPT = 64 << 20


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def describe(self, member: str) -> str:
        """The name that messages give a file here."""
        return os.path.normpath(os.path.join(self.path, member))

    def holds(self, member: str) -> bool:
        return os.path.isfile(self.describe(member))

    def list(self, folder: str) -> Sequence[str]:
        return os.listdir(self.describe(folder)) if os.path.isdir(self.describe(folder)) else ()

    def read(self, member: str) -> Source:
        return read_script(self.describe(member))


class Jar(Folder):
    def __init__(self, path: str) -> None:
        import zipfile

        super().__init__(path)
        try:
            with zipfile.ZipFile(path) as archive:
                self._scripts = {
                    name: archive.read(name) for name in archive.namelist() if name.endswith(".dml")
                }
        except Exception as problem:  # each decompressor has an exception of its own
            raise FileError(f"{path}, on the search path, is no folder or readable jar: {problem}") from None

    def describe(self, member: str) -> str:
        return f"{os.path.basename(self.path)}/{posixpath.normpath(member)}"

    def holds(self, member: str) -> bool:
        return posixpath.normpath(member) in self._scripts

    def list(self, folder: str) -> Sequence[str]:
        return [posixpath.basename(name) for name in self._scripts if posixpath.dirname(name) == folder]

    def read(self, member: str) -> Source:
        return decode_script(self.describe(member), self._scripts[posixpath.normpath(member)])


def search_path(given: Sequence[str]) -> list[Folder]:
    """The places given, and then those in the environment."""
    entries = [*map(os.fspath, given), os.environ.get(PATH_VARIABLE, "")]
    places = []
    for path in [path for entry in entries for path in entry.split(os.pathsep) if path]:
        places.append(_open(path))
        if os.path.isfile(jar := os.path.join(path, APACHE_JAR)):
            places.append(_open(jar))
    return places


def _open(path: str) -> Folder:
    if os.path.isdir(path):
        return Folder(path)
    if not os.path.exists(path):
        raise FileError(f"{path}, on the search path, does not exist", hint=f"see --path and {PATH_VARIABLE}")
    return _jar(os.path.abspath(path), os.path.getmtime(path))


@lru_cache(maxsize=4)
def _jar(path: str, modified: float) -> Jar:
    return Jar(path)


def read_script(path: str) -> Source:
    try:
        with open(path, "rb") as file:
            return decode_script(path, file.read(LARGEST_SCRIPT + 1))
    except (OSError, ValueError) as problem:
        message = f"cannot read the script {path}: {getattr(problem, 'strerror', problem)}"
        raise FileError(message, hint=_similar_script(path)) from None


def _similar_script(path: str) -> str | None:
    folder = os.path.dirname(path)
    try:
        names = os.listdir(folder or os.curdir)
    except (OSError, ValueError):
        return None
    scripts = [os.path.join(folder, name) for name in names if name.endswith(".dml")]
    return did_you_mean(path if path.endswith(".dml") else f"{path}.dml", set(scripts) - {path})


def decode_script(name: str, content: bytes) -> Source:
    """UTF-8, UTF-16 with its byte order mark, or failing those Latin-1."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    if "\0" in text:
        raise FileError(f"{name} is not a text file, so it cannot be a DML script")
    if len(content) > LARGEST_SCRIPT:
        raise FileError(f"{name} is larger than the limit of {LARGEST_SCRIPT >> 20} MB for a script")
    return Source(name, text.replace("\r\n", "\n").replace("\r", "\n"))
