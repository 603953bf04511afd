"""`--help`, `--version` and `matfuse help NAME`."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from matfuse.cli.options import FLAGS, Options
from matfuse.support.version import VERSION

if TYPE_CHECKING:
    from matfuse.ops.definition import Builtin
    from matfuse.support.errors import Span

WIDTH = 100
USAGE = """\
usage: matfuse [FLAGS] SCRIPT.dml [-args VALUE... | -nvargs NAME=VALUE...]
       matfuse check SCRIPT.dml     report errors without running
       matfuse help [NAME]          describe a function, or list them all
       matfuse                      type DML at a prompt
"""
SPECIAL_FORMS = {
    "eval": "eval(name, ...)\n\nCalls the function of that name, and gives its first result as a matrix.",
    "evalList": "evalList(name, ...)\n\nCalls the function of that name, and gives its results as a list.",
    "exists": 'exists(X), exists("X")\n\nWhether the variable has a value now.',
    "ifdef": "ifdef($name, default)\n\nThe script argument if it is given, or else the default.",
    "grad": 'grad(f(W, X), "W", ...)\n\nThe gradient of the double that `f` gives, by each parameter named.',
    "valueAndGrad": 'valueAndGrad(f(W, X), "W", ...)\n\nThat double, and then the same gradients.',
    "hvp": 'hvp(f(W, X), "W", V, ...)\n\nThe Hessian of the double that `f` gives, times the vector `V`.',
}


def help_text(options: Options) -> str:
    if options.command == "--version":
        return f"matfuse {VERSION}"
    if options.command == "--help":
        return _usage()
    return help_on(options.file, options.path)


def help_on(name: str | None, path: Sequence[str]) -> str:
    """A function's description, or with no name a list of them all."""
    return _function_help(name, path) if name else _function_list()


def _usage() -> str:
    described = [f"  {f'{name} {flag.value}':<24}{flag.help}" for name, flag in FLAGS.items() if flag.help]
    ignored = " ".join(name for name, flag in FLAGS.items() if not flag.help)
    return "\n".join([USAGE, *described, "", _filled(f"Accepted from SystemDS, with no effect: {ignored}")])


def _function_list() -> str:
    from matfuse import library

    return (
        f"Builtins:\n{_filled(' '.join(_builtin_names()))}\n\nLibrary:\n{_filled(' '.join(library.names()))}"
    )


def _function_help(name: str, path: Sequence[str]) -> str:
    """The help for the definition that a script would get by this name."""
    from matfuse import library
    from matfuse.frontends.dml.catalogue import BUILTINS
    from matfuse.frontends.dml.modules import Modules
    from matfuse.frontends.dml.parser import parse
    from matfuse.support.errors import Source

    if name in SPECIAL_FORMS:
        return SPECIAL_FORMS[name]
    if name in BUILTINS:
        return "\n\n".join(dict.fromkeys(_builtin_help(name, builtin) for builtin in BUILTINS[name]))
    modules = Modules(parse(Source("<help>", "")), path)
    found = modules.from_library(modules.main, name)
    if found is None:
        raise modules.unknown(modules.main, name)
    is_ours = found.module.home is not None and found.module.home.path == str(library.FOLDER)
    return library.help_text(name) if is_ours else _own_words(found.function.span)


def _own_words(definition: Span) -> str:
    """A function's signature, and the comments above it but for a licence."""
    lines = definition.source.text.split("\n")
    above, rest = "\n".join(lines[: definition.line - 1]), "\n".join(lines[definition.line - 1 :])
    comments = [
        re.sub(r"(?m)^# ?", "", comment).strip()
        for comment in re.findall(r"(?m)(?:^#.*\n?)+", above)
        if not re.search(r"(?i)\blicen[cs]ed?\b", comment)
    ]
    return "\n\n".join([rest.partition("{")[0].strip(), *comments, f"From {definition.source.name}"])


def _builtin_names() -> list[str]:
    from matfuse.frontends.dml.catalogue import BUILTINS

    spellable = [name for name in BUILTINS if name.replace(".", "_").isidentifier()]
    return sorted([*spellable, *SPECIAL_FORMS], key=str.lower)


def _builtin_help(name: str, builtin: Builtin) -> str:
    import inspect

    from matfuse.ops.signature import REQUIRED
    from matfuse.values.text import format_scalar

    def shown(default: object) -> str:
        if isinstance(default, str):
            return '="' + default.encode("unicode_escape").decode() + '"'
        return (
            f"={format_scalar(default)}"
            if isinstance(default, int | float)
            else "=..." * (default is not REQUIRED)
        )

    parameters = [f"{p.name}..." if p.repeats else p.name + shown(p.default) for p in builtin.parameters]
    return f"{name}({', '.join(parameters)})\n{textwrap.indent(inspect.cleandoc(builtin.doc), '    ')}"


def _filled(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)
