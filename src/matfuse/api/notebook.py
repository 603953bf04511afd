"""The `%%dml` cell magic, which `%load_ext matfuse` installs."""

from __future__ import annotations

import re
import sys
from typing import Any

from matfuse.api.scripts import run
from matfuse.support.errors import ArgumentError, Error


def load_ipython_extension(shell: Any) -> None:
    def dml(line: str, cell: str) -> None:
        """Run the cell as DML: `%%dml -i X y -o B`.

        -i NAME...   Python variables that the script reads
        -o NAME...   variables of the script that become Python's
        """
        names = _options(line)
        for missing in [name for name in names["-i"] if name not in shell.user_ns]:
            raise ArgumentError(f"Python has no variable `{missing}`")
        shell.user_ns.update(run(cell, {name: shell.user_ns[name] for name in names["-i"]}, names["-o"]))
        sys.stdout.flush()

    shell.register_magic_function(dml, "cell")
    # The message shows the user's line; the frames of the compiler would only bury it.
    Error._render_traceback_ = lambda error: str(error).splitlines()  # type: ignore[attr-defined]


def _options(line: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"-i": [], "-o": []}
    current = None
    for word in re.findall(r"[^\s,]+", line):
        if word in names:
            current = names[word]
        elif current is None or word.startswith("-"):
            raise ArgumentError(f"`%%dml` does not understand `{word}`", hint="write %%dml -i X y -o B")
        else:
            current.append(word)
    return names
