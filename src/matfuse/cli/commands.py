"""What the command does once its arguments are parsed. Each part imports only what it needs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from matfuse.cli.failures import FAILED, complain
from matfuse.cli.options import Options, UsageError

if TYPE_CHECKING:
    from matfuse.support.errors import Source


def perform(options: Options) -> int:
    for flag in dict.fromkeys(options.ignored):
        complain(f"notice: {flag} has no effect in matfuse")
    if options.command in ("help", "--help", "--version"):
        from matfuse.cli.help import help_text

        print(help_text(options))
    elif options.command == "check":
        return _check(options)
    elif wants_prompt(options):
        from matfuse.cli.repl import Session

        Session(options).converse()
    else:
        from matfuse.cli.running import run_script

        run_script(_script(options), options)
    return 0


def wants_prompt(options: Options) -> bool:
    return options.file is None and options.text is None and sys.stdin.isatty()


def _script(options: Options) -> Source:
    from matfuse.frontends.dml.search_path import LARGEST_SCRIPT, decode_script, read_script
    from matfuse.support.errors import Source

    if options.text is not None:
        return Source("<script>", options.text)
    if options.file not in (None, "-"):
        return read_script(options.file)
    content = (
        b"" if options.file is None and sys.stdin.isatty() else sys.stdin.buffer.read(LARGEST_SCRIPT + 1)
    )
    if options.file is None and not content:
        raise UsageError("no script is given", "name a file, or give the text after -s; see matfuse --help")
    return decode_script("<stdin>", content)


def _check(options: Options) -> int:
    from matfuse.frontends.dml.check import certain_errors
    from matfuse.frontends.dml.parser import parse
    from matfuse.frontends.dml.program import Translation

    source = _script(options)
    translation = Translation(parse(source), options.arguments, options.path)
    errors = certain_errors(translation.program(), translation.users_functions())
    for error in errors:
        complain(str(error))
    if not errors:
        print(f"{source.name}: no errors found")
    return FAILED if errors else 0
