"""Which function a name stands for: the file's own, an imported one, or one from a library."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.overloads import dispatcher
from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.refusals import REFUSED
from matfuse.frontends.dml.search_path import PATH_VARIABLE, Folder, search_path
from matfuse.ops.lookup import builtin_names, builtins_named
from matfuse.support.errors import FileError, ParseError, did_you_mean

ENTRY_PREFIXES = ("m_", "s_", "f_", "")  # Apache's NAME.dml defines m_NAME, s_NAME or f_NAME; ours, NAME
FUNCTION_FOLDERS = ("scripts/builtin", "builtin", "")
SOURCE_FOLDERS = ("scripts", "")
WORKING_DIRECTORY = Folder("")
MAIN_NAMESPACE = ".defaultNS"  # what SystemDS calls the main script


class Module(NamedTuple):
    """A parsed file."""

    key: str  # empty for the main script
    script: syntax.Script
    home: Folder | None  # the library that it belongs to

    @property
    def is_apaches(self) -> bool:
        return self.home is not None and os.path.basename(os.path.dirname(self.key)) == "builtin"

    @property
    def is_apaches_layer(self) -> bool:
        return self.key.replace(os.sep, "/").split("/")[-3:-1] == ["nn", "layers"]


class Callee(NamedTuple):
    module: Module
    function: syntax.Function
    name: str  # as its callers know it

    @property
    def key(self) -> str:
        return f"{self.module.key}::{self.function.name}" if self.module.key else self.function.name


class Modules:
    """The main script and the files that it needs, each parsed at its first use."""

    def __init__(self, main: syntax.Script, path: Sequence[str]) -> None:
        self.main = Module("", main, None)
        self.by_key = {"": self.main}
        self._given_path = path
        self._import_all(self.main)

    @cached_property
    def _own_library(self) -> Folder:
        from matfuse import library

        return Folder(str(library.FOLDER))

    @cached_property
    def _path(self) -> list[Folder]:
        return search_path(self._given_path)

    def local(self, module: Module, name: str) -> Callee | None:
        """A function of the file itself, or of one that it imports."""
        namespace, _, plain = name.rpartition("::")
        if namespace:
            if namespace not in module.script.imports:
                return None
            module = self.imported(module, module.script.imports[namespace])
        function = module.script.functions.get(plain)
        return function and Callee(module, function, name)

    def by_full_name(self, module: Module, name: str) -> Callee | None:
        """In a string, a function may follow its file's path, as in "./layers/dense.dml::forward"."""
        path, _, plain = name.rpartition("::")
        if path != MAIN_NAMESPACE and not path.endswith(".dml"):
            return None
        owner = self.main if path == MAIN_NAMESPACE else self._sourced(module, path)
        if owner is None:
            raise FileError(f"cannot find the file {path}", hint=_where_to_find(path))
        if plain not in owner.script.functions:
            message = f"{owner.key or 'the script'} has no function `{plain}`"
            raise ParseError(message, hint=did_you_mean(plain, owner.script.functions))
        return Callee(owner, owner.script.functions[plain], plain)

    def from_library(self, module: Module, name: str) -> Callee | None:
        if not name.isidentifier():
            return None
        # Apache's files share one namespace, so the `m_normalize` of `executePipeline` hides `normalize.dml`.
        if module.is_apaches and (own := _entry_point(module.script, name)):
            return Callee(module, own, name)
        for home in self._libraries(module):
            for folder in FUNCTION_FOLDERS:
                if home.holds(member := os.path.join(folder, f"{name}.dml")):
                    found = self._load(home, member, home)
                    if function := _entry_point(found.script, name):
                        return Callee(found, function, name)
        return None

    def from_neighbour(self, module: Module, name: str) -> Callee | None:
        """A helper from another of Apache's files. `apply_pipeline` calls `executePipeline`'s by name."""
        if not (module.home and module.is_apaches):
            return None
        home, definition = module.home, re.compile(rf"^\s*{re.escape(name)}\s*=\s*function\b", re.MULTILINE)
        for folder in FUNCTION_FOLDERS:
            for file in sorted(home.list(folder)):
                if file.endswith(".dml") and definition.search(home.read(os.path.join(folder, file)).text):
                    return self.local(self._load(home, os.path.join(folder, file), home), name)
        return None

    def imported(self, module: Module, wanted: syntax.Import) -> Module:
        if found := self._sourced(module, wanted.path):
            return found
        hint = _where_to_find(wanted.path)
        if os.path.isfile(os.path.join(os.path.dirname(wanted.span.source.name), wanted.path)):
            hint = "paths start from the working directory, not from the file that imports"
        raise FileError(f"cannot find the file {wanted.path}", hint=hint, span=wanted.span)

    def unknown(self, module: Module, name: str) -> ParseError:
        """The error for a name that no function has."""
        namespace, _, plain = name.rpartition("::")
        if builtins_named(name):  # only `eval` looks for one of these among the functions
            message = f"`eval` calls functions that are written in DML, and `{name}` is a native operator"
            return ParseError(message, hint="define a function that calls it")
        if not namespace:
            known = [*module.script.functions, *builtin_names(), *self._library_names(module)]
            apache = f"for Apache's library, give SystemDS.jar with --path or {PATH_VARIABLE}"
            hints = filter(None, [did_you_mean(name, known), None if self._path else apache])
            message = f"there is no function `{name}`"
            return refusal(name) or ParseError(message, hint=" Or, ".join(hints) or None)
        if wanted := module.script.imports.get(namespace):
            hint = did_you_mean(plain, self.imported(module, wanted).script.functions)
            return ParseError(f"{wanted.path} has no function `{plain}`", hint=hint)
        hint = (
            did_you_mean(namespace, module.script.imports) or f'import it: source("file.dml") as {namespace}'
        )
        return ParseError(f"there is no namespace `{namespace}`", hint=hint)

    def _libraries(self, module: Module) -> Iterator[Folder]:
        # A library's functions are written against one another, so its own come first.
        if module.home:
            yield module.home
        yield from self._path
        yield self._own_library

    def _library_names(self, module: Module) -> list[str]:
        files = [
            file for home in self._libraries(module) for at in FUNCTION_FOLDERS for file in home.list(at)
        ]
        return [file.removesuffix(".dml") for file in files if file.endswith(".dml")]

    def _sourced(self, module: Module, path: str) -> Module | None:
        for place, member in self._places(module, path):
            if place.holds(member):
                return self._load(place, member, place if place.path else None)
        return None

    def _places(self, module: Module, path: str) -> Iterator[tuple[Folder, str]]:
        if not module.home:
            yield WORKING_DIRECTORY, path
        for home in self._libraries(module):
            for folder in SOURCE_FOLDERS:
                yield home, os.path.join(folder, path)
        yield WORKING_DIRECTORY, path

    def _load(self, place: Folder, member: str, home: Folder | None) -> Module:
        key = place.describe(member)
        if key not in self.by_key:
            self.by_key[key] = Module(key, parse(place.read(member), forgiving=home is not None), home)
            if home is None:
                self._import_all(self.by_key[key])
        return self.by_key[key]

    def _import_all(self, module: Module) -> None:
        """A user's imports are checked before anything runs, whether used or not."""
        for wanted in module.script.imports.values():
            try:
                self.imported(module, wanted)
            except FileError as error:
                raise error.at(wanted.span) from None


def refusal(name: str) -> ParseError | None:
    if name not in REFUSED:
        return None
    return ParseError(f"matfuse does not have SystemDS's `{name}`", hint=REFUSED[name])


def _where_to_find(path: str) -> str | None:
    is_apaches = path.removeprefix("./").startswith(("nn/", "scripts/"))
    return f"for Apache's scripts, give SystemDS.jar with --path or {PATH_VARIABLE}" if is_apaches else None


def _entry_point(script: syntax.Script, name: str) -> syntax.Function | None:
    forms = {
        prefix: script.functions[prefix + name]
        for prefix in ENTRY_PREFIXES
        if prefix + name in script.functions
    }
    if "s_" in forms and "m_" in forms and forms["m_"].parameters:
        return dispatcher(f"%{name}", forms["s_"], forms["m_"])
    return next(iter(forms.values()), None)
