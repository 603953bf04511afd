"""Where algorithms and layers are found, with no settings if SystemDS is installed."""

from __future__ import annotations

import os
import sys
from functools import lru_cache

from matfuse.frontends.dml.modules import Modules
from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.search_path import APACHE_JAR, PATH_VARIABLE
from matfuse.support.errors import Source

SCRIPT_NAME = "<script>"
OWN_LAYERS = os.path.join(os.path.dirname(__file__), "scripts")


def library_path() -> tuple[str, ...]:
    """The user's own path, a SystemDS checkout, the installed package's jar, and then our layers."""
    root = os.environ.get("SYSTEMDS_ROOT")
    checkout = root if root and os.path.isdir(os.path.join(root, "scripts")) else None
    places = os.environ.get(PATH_VARIABLE), checkout, installed_jar(), OWN_LAYERS
    return tuple(place for place in places if place)


def installed_jar() -> str | None:
    """Found without importing the package, which is slow and needs more than matfuse does."""
    return _first_jar(tuple(sys.path))


@lru_cache(maxsize=1)
def _first_jar(folders: tuple[str, ...]) -> str | None:
    jars = (os.path.abspath(os.path.join(folder, "systemds", APACHE_JAR)) for folder in folders)
    return next(filter(os.path.isfile, jars), None)


def modules_of(text: str, path: tuple[str, ...]) -> Modules:
    """A script with the files that it imports, parsed but not translated."""
    return Modules(parse(Source(SCRIPT_NAME, text)), path)
