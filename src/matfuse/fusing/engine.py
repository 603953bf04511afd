"""All that is kept for one function's source. It decides how each call runs, and takes hot loops over."""

from __future__ import annotations

import ast
import builtins
import linecache
import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from matfuse.frontends.python import helpers, trees
from matfuse.frontends.python.lowering import Program, is_variable, program_of
from matfuse.frontends.python.snippets import BROKE, BUILTINS, HOOKS, Outcome, function_like, twin_code
from matfuse.frontends.python.source import NoSource, Source, lines_of, source_of
from matfuse.frontends.python.steps import Block, Loop, Step, key_of
from matfuse.fusing.activation import Activation, Scope, scope_of, without_our_frames
from matfuse.fusing.algebra.mentions import algebra_steps
from matfuse.fusing.algebra.survey import LEAST_TURN, Survey
from matfuse.fusing.calls import Call, Calls, Plain
from matfuse.fusing.mode import Mode, is_traced
from matfuse.fusing.payback import ASSUMED_TURNS, TOLERATED, Account
from matfuse.fusing.variants import Site, Variant, compiling
from matfuse.fusing.watches import FOREVER, Watch, Watches
from matfuse.support.settings import Settings

MOST_OPEN = 6  # activations of one function on one thread
FREE_PREPARATION = 0.004  # seconds that a first call may spend on the twins of its helpers
SECONDS_PER_LINE, SECONDS_TO_PARSE = 3e-4, 0.03  # of a helper; and its file, if that is another


class Engines:
    """Those of one mode."""

    def __init__(self, mode: Mode) -> None:
        self.mode, self._by_source = mode, dict[Source, Engine]()
        self._helpers: dict[tuple[CodeType, str], Engine | None] = {}

    def of(self, source: Source) -> Engine:
        return self._by_source.get(source) or self._by_source.setdefault(source, Engine(self, source))

    def twin(self, function: FunctionType) -> FunctionType:
        """It shares the function's globals, cells and defaults. Raises `NoSource`."""
        return self.of(source_of(function.__code__)).twin(function)

    def has_tried(self, helper: FunctionType) -> bool:
        return (helper.__code__, helper.__code__.co_filename) in self._helpers

    def for_helper(self, helper: FunctionType) -> Engine | None:
        """None if it can have no twin."""
        if (key := (helper.__code__, helper.__code__.co_filename)) not in self._helpers:
            self._helpers[key] = None
            try:
                (engine := self.of(source_of(helper.__code__))).twin(helper)
                self._helpers[key] = engine
            except NoSource:
                pass
            except Exception as error:
                self.mode.fault(helper.__code__, error)
        return self._helpers[key]

    def prepare_helpers(self, function: FunctionType) -> None:
        """Its steps, and the twins of the helpers that it names. A short first call could not afford them."""
        program_of(source_of(function.__code__))
        named: list[Any] = [*map(function.__globals__.get, function.__code__.co_names)]
        for helper in named:
            is_near = type(helper) is FunctionType and helper.__globals__ is function.__globals__
            is_new = is_near and helpers.plain(helper) is helper and not self.has_tried(helper)
            if is_new and self.for_helper(helper):
                self.prepare_helpers(helper)


class Hooks:
    """What a twin or a snippet knows as `_mf_hooks`."""

    locals, forever, builtins, Unbound = builtins.locals, FOREVER, BUILTINS, NameError

    def __init__(self, engine: Engine, plain: FunctionType | None = None) -> None:
        self.engine, self.plain, self.watches = engine, plain, engine.watches
        self.begin, self.helper, self.take_over = engine.begin, engine.helper, engine.take_over
        self.variables_in = engine.variables_in

    def __reduce__(self) -> tuple[Any, ...]:
        """When cloudpickle sends a twin to a worker, the source goes with it."""
        mode, lines = self.engine.mode, lines_of(self.engine.source.code)
        return _hooks_again, (mode.settings, mode.is_strict, self.plain, lines)


@cache
def shared_engines(settings: Callable[[], Settings], is_strict: bool) -> Engines:
    return Engines(Mode(settings, is_strict))


def _hooks_again(
    settings: Callable[[], Settings], is_strict: bool, plain: FunctionType, lines: list[str]
) -> Any:
    if not linecache.getlines(filename := plain.__code__.co_filename):
        linecache.cache[filename] = 0, None, lines, filename
    try:
        return Hooks(shared_engines(settings, is_strict).of(source_of(plain.__code__)), plain)
    except NoSource:  # the worker has another version of the file
        return SimpleNamespace(
            plain=plain, begin=lambda *_: Plain, watches=defaultdict(type(None)), forever=FOREVER
        )


@cache
def _stepping() -> Callable[..., Activation]:
    """The tensor IR is imported only now, which takes longer than most calls."""
    with compiling(None):
        from matfuse.fusing.algebra.stepping import Stepping
    return Stepping


class Engine:
    def __init__(self, engines: Engines, source: Source) -> None:
        self.engines, self.mode, self.source = engines, engines.mode, source
        self.calls = 0
        self.watches = Watches(self._new_watch)
        self.hooks = CellType(Hooks(self))
        self._sizes: dict[int, Calls] = {}
        self._sites: dict[tuple[Step, Step], Site] = {}
        self.regions: dict[Any, tuple[Any, ...]] = {}
        self._surveys: dict[int | Step, Survey] = defaultdict(Survey)  # by the size of a call, or by a loop
        self._preparation = 0.0
        self._is_broken = False

    @cached_property
    def program(self) -> Program:
        return program_of(self.source)

    @cached_property
    def _twin_code(self) -> Any:
        """A prologue would slow every call of a recursion, and add a frame where frames are counted."""
        is_bare = self.source.calls_itself or self.source.counts_frames
        return twin_code(self.source, self.mode.is_strict or bool(self.mode.report) or not is_bare)

    def twin(self, function: FunctionType) -> FunctionType:
        return function_like(function, self._twin_code, {HOOKS: CellType(Hooks(self, function))})

    def site(self, first: Step, end: Step) -> Site:
        sites = self._sites
        return sites.get((first, end)) or sites.setdefault(
            (first, end), Site(self.mode, self.program, first, end)
        )

    def sibling(self, source: Source) -> Engine:
        return self.engines.of(source)

    # Calls

    def begin(self, *arguments: Any) -> Call | type[Plain] | None:
        """None lets the twin's own statements run."""
        level = self.mode.level()
        if not level or is_traced():
            return Plain
        size = 0
        for argument in arguments:
            if type(argument) is np.ndarray:
                size += argument.size
            elif type(argument) is int:
                size += abs(argument)
        magnitude = size.bit_length() // 2
        if level == 3:
            survey = self._surveys[magnitude]
            return Call(self, None, True, survey, survey.is_due(True)) if self.may_take_over(0) else None
        if (account := self._sizes.get(magnitude)) is None:
            account = self._sizes[magnitude] = Calls(self.turns_of, self.source, magnitude)
            self.watches.clear()  # a loop that was short may now be long
        if account.untimed:
            account.untimed -= 1
            return None
        survey, running = self._surveys[magnitude], self.mode.running.activations
        # A caller that is being searched has asked for this call to be.
        wants_code, is_due = account.wants_code(size), survey.is_due(bool(running and running[-1].survey))
        if (wants_code or is_due) and not self.may_take_over(0):
            wants_code = is_due = False
        return Call(self, account, wants_code, survey, is_due)

    def helper(self, function: Any) -> Any:
        """What to call in its place, so that its loops are watched too."""
        if issubclass(type(function), helpers.Transparent):
            return self.helper(function.func)
        if type(function) is MethodType:
            twin = self.helper(function.__func__)
            return function if twin is function.__func__ else MethodType(twin, function.__self__)
        if type(function) is not FunctionType or not helpers.is_helper(function):
            return function
        plain = helpers.plain(function)
        if plain is not function and not (self.mode.is_strict or self.mode.report):
            return function
        if not self.engines.has_tried(plain):
            if not (self.is_eager() or self._may_prepare(plain.__code__)):
                return function
            start = time.perf_counter()
            self.engines.for_helper(plain)
            self._preparation += time.perf_counter() - start
        found = self.engines.for_helper(plain)
        return found.twin(plain) if found else function

    def _may_prepare(self, code: CodeType) -> bool:
        seconds = sum(account.total for account in self._sizes.values())
        lines = {line for _, _, line in code.co_lines()}
        is_elsewhere = code.co_filename != self.source.code.co_filename
        price = SECONDS_PER_LINE * len(lines) + SECONDS_TO_PARSE * is_elsewhere
        return self._preparation + price < FREE_PREPARATION + TOLERATED * seconds / 2

    # Loops

    def _new_watch(self, key: int) -> Watch:
        """A comprehension's loop is not in the tree, and is taken to run to its end."""
        loops = [
            each
            for each in trees.own_nodes(self.source.body)
            if isinstance(each, ast.For) and key_of(each, True) == key
        ]
        watch = Watch(self, key, any(map(trees.may_end_early, loops)))
        # A look at this first call has used up some of what the loop may lose.
        watch.account.spent = sum(account.spent for account in self._sizes.values() if not account.timed)
        return watch

    def _watch_of(self, loop: Step) -> Watch | None:
        is_own = loop.number < len(steps := self.program.steps) and steps[loop.number] is loop
        return self.watches.all.get(key_of(loop.node, True)) if is_own else None

    def turns_of(self, loop: Step) -> float:
        return watch.turns if (watch := self._watch_of(loop)) else ASSUMED_TURNS

    def seconds_per_turn(self, loop: Step) -> float:
        """In plain Python, or 0 if that is not known."""
        return watch.account.per_turn if (watch := self._watch_of(loop)) else 0.0

    def is_eager(self) -> bool:
        return self.mode.level() == 3

    def may_take_over(self, most_open: int = MOST_OPEN) -> bool:
        """Deep in a recursion nothing is, so that it can go as deep as the plain function does."""
        depth = sum(activation.function is self for activation in self.mode.running.activations)
        if self._is_broken or depth > most_open or not self.mode.level() or is_traced():
            return False
        try:
            return bool(self.program)
        except Exception as error:
            self.mode.fault(self.source.code, error)
            self._is_broken = True
            return False

    def variables_in(self, frame: dict[str, Any]) -> dict[str, Any]:
        """Python keeps what `locals()` gives, and would keep the arrays alive with it."""
        variables = {name: value for name, value in frame.items() if is_variable(self.source, name)}
        frame.clear()
        return variables

    def take_over(
        self, key: int, hot: list[Any] | None, variables: dict[str, Any], closure: FunctionType
    ) -> Outcome:
        """Runs the rest of a loop, whose iterator is in `hot`; or the body of a `with` or a `try`."""
        block = self.program.blocks[key]
        loop = block.first if hot and isinstance(block.first, Loop) else None
        if loop and hot:
            variables |= {loop.iterator: hot.pop()} if loop.iterator else {}
            variables |= {loop.completed: False} if loop.completed else {}
            watch = self.watches.all[key]
            if account := None if self.is_eager() else watch.account:
                account.loop = loop
            survey = self._survey_of_loop(block, scope_of(variables, closure), account) if account else None
        else:
            around = self.mode.running.activations[-1]
            account, survey = around.account, around.survey
        regions = self.mode.running.regions
        try:
            outcome = self.run(block, variables, closure, account, survey)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        if loop and survey:
            survey.add_stepped(0.0, self.mode.running.regions > regions, 0.0, is_eager=False)
        was_broken = loop and loop.completed and outcome is None and not variables.pop(loop.completed)
        return BROKE if was_broken else outcome

    def variant_for(
        self, block: Block, variables: dict[str, Any], closure: FunctionType, account: Account
    ) -> Variant | None:
        found = not self.mode.obstacle() and self.site(block.first, block.end).find(
            scope_of(variables, closure), account
        )
        return found[0] if found else None

    def run(
        self,
        block: Block,
        variables: dict[str, Any],
        closure: FunctionType,
        account: Account | None,
        survey: Survey | None,
    ) -> Outcome:
        """With a survey, it looks for regions."""
        if survey is None:
            return Activation(self, block, scope_of(variables, closure), account).run()
        return _stepping()(self, block, scope_of(variables, closure), account, survey).run()

    # Matrix algebra

    def _mentions_algebra(self, survey: Survey, block: Block, scope: Scope) -> bool:
        if not survey.steps:
            with compiling(None):
                survey.steps = algebra_steps(self.program, scope)
        return any(block.first.number <= step.number < block.end.number for step in survey.steps)

    def is_worth_searching(self, survey: Survey, block: Block, scope: Scope) -> bool:
        """Not if machine code that was written for this size has found all the products small."""
        if self.mode.obstacle():
            return False
        is_worth = self._mentions_algebra(survey, block, scope)
        if is_worth and not survey.searches and len(self._surveys_of_calls()) == 1:
            site = self.site(block.first, block.end)
            found = site.find(scope, None) if self.is_eager() else site.matching(scope)
            is_worth = not (found and found[0].machine_code and survey.is_answered_by(found[0].unit, block))
        if not is_worth:
            survey.give_up(survey.rival)
        return is_worth

    def _survey_of_loop(self, block: Block, scope: Scope, account: Account) -> Survey | None:
        """If a loop that is handed over in a long first call is to look for regions, or has found some."""
        survey = self._surveys[block.first]
        is_stepping = any(each.survey and each.function is self for each in self.mode.running.activations)
        if survey.is_fruitful and not is_stepping:
            return survey
        is_searched = survey.searches or any(each.searches for each in self._surveys_of_calls())
        if is_stepping or is_searched or account.per_turn < LEAST_TURN or self.mode.obstacle():
            return None
        if not survey.repays(account.total):
            # A loop of unknown length is then handed over again before long.
            account.is_waiting |= not account.ahead and self._mentions_algebra(survey, block, scope)
            return None
        if not self._mentions_algebra(survey, block, scope):
            return None
        found = self.site(block.first, block.end).find(scope, account)
        is_native = found and found[0].machine_code and survey.is_answered_by(found[0].unit, block, math.inf)
        return None if is_native else survey

    def _surveys_of_calls(self) -> list[Survey]:
        return [survey for key, survey in [*self._surveys.items()] if type(key) is int]
