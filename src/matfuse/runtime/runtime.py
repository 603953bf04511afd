"""A program, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from matfuse import transforms
from matfuse.backends.cpu.blas import blas_threads
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.blocks import LoopScope, block_runner
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.reuse.history import History
from matfuse.compiler.workers import Workers
from matfuse.ir import Block, Body, Call, Evaluate, For, Free, Function, If, Program, Statement, While
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.program import walk, with_callees
from matfuse.plan import placement
from matfuse.runtime import loops
from matfuse.runtime.conditions import holds
from matfuse.runtime.functions import Callee, FunctionRunner, Functions, compile_call
from matfuse.runtime.reused_calls import ReusingCallee
from matfuse.support.settings import Settings, current, is_chosen, machine_cores, use
from matfuse.values import Value
from matfuse.values.encoded import decoded


class Runtime:
    """It keeps its compiled blocks between runs, and several threads may use it at once."""

    def __init__(
        self,
        program: Program,
        settings: Settings | None = None,
        observer: Observer | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self.program = program
        self.settings = settings or current()
        self.observer = observer or Observer()
        self.ledger = ledger or Ledger()
        self.workers = Workers()
        encodes = placement.uses_encodings(self.settings)
        self.context = Context(self.settings, self.observer, self.ledger, self.workers.offload, encodes)
        self._mains: dict[tuple[str, ...], Runner] = {}
        self._functions = Functions(self, self._runner_for)
        self._limits_blas = self.settings.threads != machine_cores()

    def run(self, inputs: Mapping[str, Value] | None = None, outputs: Sequence[str] = ()) -> Variables:
        """Run the main body, and return those of `outputs` that it leaves set."""
        outputs = tuple(outputs)
        variables = dict(inputs or ())
        with use(self.settings), self._blas_budget(), History(self.settings.memory):
            main = self._mains.get(outputs)
            if main is None:
                main = self._mains[outputs] = self.compile_routine(self.program.body, outputs)
            try:
                main(variables)
            finally:
                self.workers.drop_copies()
        return {name: decoded(variables[name]) for name in outputs if name in variables}

    def call(self, key: str, arguments: Variables) -> list[Value]:
        """All the results of one of the program's functions, under the settings already in force, if any."""
        outermost = not is_chosen()
        chosen = self.settings if outermost else current()
        with use(chosen), self._blas_budget(outermost), History(chosen.memory):
            function = self._functions[key]
            try:
                return [*map(decoded, function.call(dict(arguments), len(function.function.results)))]
            finally:
                self.workers.drop_copies()

    def for_workers(self) -> Callable[..., Runtime]:
        return partial(Runtime, Program((), self.program.functions, self.program.find))

    def compile_routine(self, body: Body, results: Iterable[str]) -> Runner:
        """A whole main body or function, of which only `results` are needed afterwards."""
        if self.settings.level > 0:
            body = transforms.optimise_body(body, self.program.functions)
        return self.compile_body(mark_last_uses(body, results))

    def compile_body(self, body: Body, loop: LoopScope | None = None) -> Runner:
        if loop is not None and not loop.is_timed:
            loop.is_timed = self._reads_clock(body)
        runners = [self._statement(statement, loop) for statement in body]
        if len(runners) == 1:
            return runners[0]

        def run(variables: Variables) -> None:
            for runner in runners:
                runner(variables)

        return run

    def _runner_for(self, function: Function) -> Callee:
        if function.derivative is None:
            runner = FunctionRunner(self, function)
            return ReusingCallee(self, runner) if self.context.encodes else runner
        from matfuse.runtime.gradients.calls import DerivativeRunner

        return DerivativeRunner(self, function)

    def _reads_clock(self, body: Body) -> bool:
        """Itself, or in a function that it calls."""
        statements = [each for part in with_callees(body, self.program.functions) for each in walk(part)]
        return any(isinstance(each, Block) and each.graph.has_barrier for each in statements)

    def _statement(self, statement: Statement, loop: LoopScope | None) -> Runner:
        match statement:
            case Block():
                return block_runner(self.context, statement.graph, statement.last_uses, loop)
            case If():
                return self._branch(statement, loop)
            case For(parallel=None):
                return loops.compile_for(self, statement, loop)
            case For():
                from matfuse.runtime.parfor.loop import ParallelLoop

                return ParallelLoop(self, statement, loop).run
            case While():
                return loops.compile_while(self, statement, loop)
            case Call():
                return compile_call(self._functions, statement)
            case Evaluate():
                from matfuse.runtime.evaluate import compile_evaluate

                return compile_evaluate(self._functions, statement)
            case Free():
                return _forget(statement.variables)

    def _branch(self, branch: If, loop: LoopScope | None) -> Runner:
        then, otherwise = self.compile_body(branch.then, loop), self.compile_body(branch.otherwise, loop)

        def run(variables: Variables) -> None:
            (then if holds(variables, branch.condition, branch.span) else otherwise)(variables)

        return run

    def _blas_budget(self, outermost: bool = True) -> AbstractContextManager[object]:
        return blas_threads(self.settings.threads) if outermost and self._limits_blas else nullcontext()


def _forget(names: frozenset[str]) -> Runner:
    def run(variables: Variables) -> None:
        for name in names:
            variables.pop(name, None)

    return run
