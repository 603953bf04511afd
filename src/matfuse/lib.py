"""The machine-learning library, as Python functions. `help` on any of them says what it takes and gives.

Matrices go in as arrays, of which vectors become columns. Several results come back as a tuple.
"""

from __future__ import annotations

from matfuse import library
from matfuse.api.scripts import Function, Runtimes
from matfuse.frontends.dml import translate
from matfuse.support.errors import did_you_mean


def __getattr__(name: str) -> Function:
    names = library.names()
    if name not in names:
        hint = did_you_mean(name, names) or "dir(matfuse.lib) lists them"
        raise AttributeError(f"the library has no function `{name}`; {hint}")
    program = translate("", path=[str(library.FOLDER)])  # ahead of any namesake in MATFUSE_PATH
    assert program.find is not None
    runtimes, entry = Runtimes(program), program.find("", name)
    # Where DML calls `f_NAME`, which takes frames too, `NAME` still makes tables of numbers matrices.
    plain = program.find(entry.rpartition("::")[0], name)
    for_text = Function(runtimes, entry) if entry != plain else None
    function = Function(runtimes, plain, library.help_text(name), for_text)
    function.__module__ = __name__
    kept: Function = globals().setdefault(name, function)
    return kept


def __dir__() -> list[str]:
    return library.names()
