"""Machine code, and notes on when it pays, kept on disk between runs.

`MATFUSE_CACHE` names the folder, or is `off`. The cache is an optimisation only: whatever is wrong with it,
the code is compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import threading
from collections.abc import Callable
from functools import cache

MOST_ENTRIES = 4096
CHECKSUM_BYTES = 32


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, or gives now. The key must hold all that the code depends on."""
    if (code := load(key)) is None:
        save(key, code := make())
    return code


def load(key: str) -> bytes | None:
    if path := _path(key):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            checksum, contents = file.read(CHECKSUM_BYTES), file.read()
            return contents if checksum == _checksum(path, contents) else None
    return None


def save(key: str, contents: bytes) -> None:
    if path := _path(key):
        temporary = f"{path.removesuffix('.o')}.{os.getpid()}.{threading.get_ident()}.o"
        with contextlib.suppress(OSError):
            with open(temporary, "wb") as file:
                file.write(_checksum(path, contents) + contents)
            os.replace(temporary, path)
            if os.path.basename(path).startswith("00"):  # now and then
                _forget_oldest(os.path.dirname(path))


def _path(key: str) -> str | None:
    folder = _private_folder(os.environ.get("MATFUSE_CACHE") or _default_folder())
    return folder and os.path.join(folder, f"{hashlib.sha256(key.encode()).hexdigest()}.o")


def _checksum(path: str, contents: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).removesuffix(".o").encode() + contents).digest()


def _default_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "matfuse")


@cache
def _private_folder(setting: str) -> str | None:
    """Its entries will be executed, so nobody else may be able to write them."""
    if setting == "off" or not hasattr(os, "getuid"):
        return None
    folder = os.path.abspath(os.path.join(setting, "kernels"))
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private else None


def _forget_oldest(folder: str) -> None:
    entries = [entry for entry in os.scandir(folder) if entry.name.endswith(".o")]
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[:-MOST_ENTRIES]:
        os.unlink(entry.path)
