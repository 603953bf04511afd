"""Write the index of which modules define each builtin's name: `python tools/builtin_index.py`."""

import importlib
import json
import sys
import textwrap
import traceback
from pathlib import Path
from unittest import mock

from matfuse.ops.definition import Builtin

INDEX = Path(__file__).parent.parent / "src" / "matfuse" / "ops" / "index.py"
HEADING = '''"""The names that importing each module registers. Written by `python tools/builtin_index.py`."""

NAMES_BY_MODULE = {'''


def names_by_module() -> dict[str, set[str]]:
    """It watches the modules as they are imported, so it needs a process in which none has been."""
    found: dict[str, set[str]] = {}
    register = Builtin.register

    def watched(builtin: Builtin, names: list[str]) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        module = next(frame.f_globals["__name__"] for frame in frames if frame.f_code.co_name == "<module>")
        found.setdefault(module.removeprefix("matfuse."), set()).update(names)
        register(builtin, names)

    with mock.patch.object(Builtin, "register", watched), mock.patch("matfuse.ops.lookup._load"):
        importlib.import_module("matfuse.frontends.dml.catalogue")
    return found


def text() -> str:
    lines = [HEADING]
    for module, names in sorted(names_by_module().items()):
        listed = " ".join(f"{json.dumps(name)},".replace(" ", "\0") for name in sorted(names))
        wrapped = textwrap.wrap(
            f'"{module}": [{listed[:-1]}],', 106, subsequent_indent="    ", break_on_hyphens=False
        )
        lines += [f"    {line}".replace("\0", " ") for line in wrapped if names]
    return "\n".join([*lines, "}  # fmt: skip", ""])


if __name__ == "__main__":
    if sys.argv[1:] == ["--check"]:
        sys.exit(INDEX.read_text() != text() and "run: python tools/builtin_index.py")
    INDEX.write_text(text())
