"""The prompt: DML a statement at a time, with variables, functions and imports that last."""

from __future__ import annotations

import re
from contextlib import suppress

from matfuse.cli.failures import report_failure
from matfuse.cli.help import help_on
from matfuse.cli.options import Options
from matfuse.cli.running import observed
from matfuse.compiler.payback import Ledger
from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.expression_parser import ExpressionParser
from matfuse.frontends.dml.lexer import END, IncompleteError
from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.ir import Program
from matfuse.ir.program import all_writes
from matfuse.runtime import Runtime, Variables
from matfuse.support.errors import ParseError, Source
from matfuse.support.settings import Settings

PROMPT, CONTINUATION = "dml> ", "...> "
GREETING = (
    "matfuse: type DML, or an expression for its value. `help NAME` describes a function; Ctrl-D leaves."
)
HELP = re.compile(r'\s*help\b[\s("]*(?P<name>[A-Za-z][\w.]*)?[\s")]*')
FAREWELLS = ("quit", "quit()", "exit", "exit()", "q()")


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.variables: Variables = {}
        self.definitions = syntax.Script((), {}, {})
        self.entries = 0
        self.ledger = Ledger()

    def converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` editing and history)
        print(GREETING)
        text = ""
        while True:
            try:
                line = input(CONTINUATION if text else PROMPT)
                if not text and line.strip() in FAREWELLS and line.strip() not in self.variables:
                    return
                if not text and (asked := HELP.fullmatch(line)) and "help" not in self._defined:
                    print(help_on(asked["name"], self.options.path))
                else:
                    self.enter(text := text + line + "\n")
            except IncompleteError as unfinished:
                if unfinished.span and unfinished.span.source.text == text:  # not a file that it imports
                    continue
                report_failure(unfinished)
            except EOFError:
                print()
                return
            except (Exception, KeyboardInterrupt) as problem:
                report_failure(problem)
            text = ""

    @property
    def _defined(self) -> set[str]:
        return {*self.variables, *self.definitions.functions}

    def enter(self, text: str) -> None:
        """Run one entry. If it fails, it changes no variable and defines nothing."""
        source = Source(f"<entry {self.entries + 1}>", text)
        script, program = self._translated(source)
        self.entries += 1
        names = [name for name in {*self.variables, *all_writes(program.body)} if not name.startswith("%")]
        with observed(source, self.options) as observer:
            runtime = Runtime(program, Settings(**self.options.settings), observer, self.ledger)
            self.variables = runtime.run(self.variables, names)
        self.definitions = script

    def _translated(self, source: Source) -> tuple[syntax.Script, Program]:
        expression = _as_expression(source)
        if expression is not None:
            shown = syntax.Apply("print", (expression,), (None,), expression.span)
            try:
                return self._with_definitions(syntax.Script((syntax.Unpack((), shown, shown.span),), {}, {}))
            except ParseError:
                if not isinstance(expression, syntax.Apply) or not expression.function[0].isalpha():
                    raise  # whereas a call that has no result is still a statement
        return self._with_definitions(parse(source))

    def _with_definitions(self, new: syntax.Script) -> tuple[syntax.Script, Program]:
        old = self.definitions
        script = syntax.Script(new.body, old.functions | new.functions, old.imports | new.imports)
        return script, Translation(script, self.options.arguments, self.options.path).program(self.variables)


def _as_expression(source: Source) -> syntax.Expression | None:
    parser = ExpressionParser(source)
    if parser.token.kind == END:
        return None
    try:
        expression = parser.expression()
    except IncompleteError:
        raise
    except ParseError:
        return None
    parser.accept(";")
    return expression if parser.token.kind == END else None
