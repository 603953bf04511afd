"""The classes that a lambda may name. Importing a module declares its methods."""

from matfuse.ops.library.frames.java.library import (  # noqa: F401
    arrays,
    characters,
    formatting,
    helpers,
    mathematics,
    numbers,
    strings,
)
from matfuse.ops.library.frames.java.members import METHODS

CLASSES = frozenset(
    owner
    for owner, methods in METHODS.items()
    if any(each.is_static for all in methods.values() for each in all)
)
PACKAGES = ("java.lang", "java.util", "java.util.regex", "org.apache.sysds.runtime.util")
