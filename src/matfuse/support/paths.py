"""What a program may name as a file."""

import re

from matfuse.support.errors import FileError

URL = re.compile(r"([A-Za-z][-+.A-Za-z0-9]+):/")  # a single letter is a drive; `Path` drops the second slash


def require_local(path: str) -> None:
    if "\0" in path:
        raise FileError(f"{path!r} is not a file name")
    if url := URL.match(path):
        way = "leave out `file://`" if url[1].lower() == "file" else "copy the data, or mount its file system"
        raise FileError(
            f"{path} is a URL, and matfuse works only with local paths",
            hint=f"{way}; ./{path} names a local folder `{url[1]}:`",
        )
