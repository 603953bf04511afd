"""A script, with every function that it can reach, to a `Program`."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matfuse import ir
from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.modules import Callee, Modules
from matfuse.frontends.dml.statements import StatementTranslator
from matfuse.support.errors import CallSite, Error, Span
from matfuse.values import Scalar


class Translation:
    def __init__(self, script: syntax.Script, arguments: Mapping[str, Scalar], path: Sequence[str]) -> None:
        self.modules = Modules(script, path)
        self.arguments = arguments
        self.temporaries = itertools.count(1)
        self.functions: dict[str, ir.Function] = {}
        self._waiting: list[tuple[Callee, tuple[CallSite, ...]]] = []
        self._derived: dict[str, ir.Function] = {}
        self._route: tuple[CallSite, ...] = ()  # the calls that lead to the function in hand
        self._lock = threading.Lock()  # `eval` may ask for a function from several threads

    def __getstate__(self) -> dict[str, object]:
        """A worker that runs iterations of a `parfor` gets `find`, and with it all of this."""
        return {**vars(self), "temporaries": next(self.temporaries), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, temporaries=itertools.count(state["temporaries"]), _lock=threading.Lock())

    def program(self, inputs: Iterable[str] = ()) -> ir.Program:
        main = self.modules.main
        body = StatementTranslator(self, main, inputs).body(main.script.body)
        self._waiting += [(Callee(main, f, f.name), ()) for f in reversed(main.script.functions.values())]
        self._translate_waiting()
        return ir.Program(body, self.functions, self.find)

    def users_functions(self) -> list[ir.Function]:
        """Every function of the script and of the files that it imports, called or not. Libraries aside."""
        own = [module for module in self.modules.by_key.values() if module.home is None]
        callees = [Callee(module, f, f.name) for module in own for f in module.script.functions.values()]
        self._waiting += [(callee, ()) for callee in reversed(callees)]
        self._translate_waiting()
        return [self.functions[callee.key] for callee in callees]

    def require(self, callee: Callee, span: Span | None) -> str:
        """The key that the function will have among the program's."""
        route = (CallSite(callee.name, span), *self._route) if span and callee.module.key else ()
        self._waiting.append((callee, route))
        return callee.key

    def require_derived(self, function: ir.Function) -> str:
        key = f"::{function.derivative}"
        self._derived[key] = function
        return key

    def find(self, scope: str, name: str) -> str:
        """`Program.find`. A library function that is handed a name also sees the main script's functions."""
        with self._lock:
            modules = self.modules
            module = modules.by_key[scope]
            callee = modules.local(module, name) or modules.local(modules.main, name)
            callee = callee or modules.by_full_name(module, name)
            callee = callee or modules.from_library(module, name)
            if not (callee := callee or modules.from_neighbour(module, name)):
                raise modules.unknown(modules.main, name)
            key = self.require(callee, None)
            self._translate_waiting()
            return key

    def _translate_waiting(self) -> None:
        """Add the functions all together or not at all, so that none calls one that is absent."""
        new = {}
        try:
            while self._waiting:
                callee, self._route = self._waiting.pop()
                if callee.key not in self.functions and callee.key not in new:
                    new[callee.key] = StatementTranslator(self, callee.module, ()).function(callee)
        except Error as error:
            error.calls += self._route
            raise
        finally:
            self._waiting, self._route = [], ()
        self.functions.update(new | self._derived)
