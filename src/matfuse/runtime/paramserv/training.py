"""One call of `paramserv`: from its arguments to a server and its workers, here or on an engine."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from matfuse.backends.distributed import choice
from matfuse.ir import Evaluate
from matfuse.ops.library.nn.training import is_true
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.runtime.functions import Functions
from matfuse.runtime.paramserv.learner import ARGUMENTS, Learner, Recipe, check_signature
from matfuse.runtime.paramserv.partitions import Step, cut, partitions
from matfuse.runtime.paramserv.server import Server
from matfuse.runtime.paramserv.team import LocalTeam, Team
from matfuse.runtime.remote import wants_tasks
from matfuse.support import output, settings
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Value
from matfuse.values.lists import DmlList


class Training:
    def __init__(self, functions: Functions, statement: Evaluate, arguments: Value, depth: int) -> None:
        """`arguments` is the list that the operator `paramserv` has checked and gathered."""
        assert isinstance(arguments, DmlList) and arguments.names
        self.given = given = SimpleNamespace(**dict(zip(arguments.names, arguments)))
        self.functions, self.statement, self.settings = functions, statement, settings.current()
        self.k: int = given.k or settings.machine_cores()  # not the thread budget, which changes no result
        self.rows: int = given.features.shape[0]
        if not self.rows:
            raise ShapeError("`features` has no rows to train on")
        self.backups: int = given.num_backup_workers if given.utype == "SBP" else 0
        if self.backups >= self.k:
            raise ArgumentError(f"`num_backup_workers` is {self.backups}, and must be below `k`, {self.k}")
        self.partitions = partitions(given.scheme, self.rows, self.k, given.seed)
        averages = is_true(given.modelAvg)
        self.recipe = Recipe(
            keys=self._function_keys(),
            hyperparams=_here(given.hyperparams or DmlList()),
            averages=averages,
            applies_last=averages or given.freq == "NBATCHES",
            span=statement.span,
            depth=depth,
        )

    def run(self) -> DmlList:
        given, runtime = self.given, self.functions.runtime
        here, functions = self.settings, self.functions
        if placement.is_forced(here):  # the steps are the tasks, so the operators inside them need not be
            here, make_runtime = replace(here, mode="singlenode"), runtime.for_workers()
            functions = Functions.of(make_runtime(here, runtime.observer, runtime.ledger))
        learner, remote = Learner(functions, self.recipe), self._remote_team()
        with settings.use(here):
            team = remote or self._local_team(learner)
            server = Server(team, learner, _here(given.model), self._after_update)
            with team.at_work():
                if given.utype == "ASP":
                    server.run_asynchronously(self._epoch, given.epochs)
                elif self.backups:
                    quorum = max(len(self.partitions) - self.backups, 1)
                    server.run_with_backups(self._epoch, given.epochs, quorum)
                else:
                    server.run_synchronously(self._epoch, given.epochs)
        if runtime.observer.watches_loops:
            runtime.observer.loop_ended(self.statement.span)
        return server.model

    def _function_keys(self) -> dict[str, str]:
        given, functions = self.given, self.functions
        names = {role: name for role in ARGUMENTS if (name := getattr(given, role)) is not None}
        if "val" in names and (given.val_features is None or given.val_labels is None):
            output.write(output.Notice("`paramserv` calls `val` only with `val_features` and `val_labels`"))
            del names["val"]
        keys = {role: functions.key_of(self.statement.scope, name) for role, name in names.items()}
        for role, key in keys.items():
            check_signature(role, functions.runtime.program.functions[key])
        return keys

    def _local_team(self, learner: Learner) -> Team:
        given = self.given
        data = (_here(given.features), _here(given.labels))
        return LocalTeam(learner, data, self.partitions, given.batchsize, given.epochs)

    def _remote_team(self) -> Team | None:
        """If one is asked for, or the data is partitioned and would not fit here."""
        given = self.given
        data = (given.features, given.labels)
        to_collect = sum([placement.bytes_of(facts) for facts in map(facts_of, data) if facts.remote])
        is_needed = wants_tasks(given.mode or "") or to_collect > choice.room_here()
        if self.settings.mode == "singlenode" or not is_needed:
            return None
        from matfuse.runtime.paramserv.remote import RemoteTeam

        runtime, threads = (
            self.functions.runtime,
            len(self.partitions) if given.utype == "ASP" or self.backups else 0,
        )
        return RemoteTeam(runtime, self.recipe, data, self.partitions, given.batchsize, threads)

    @cached_property
    def _epoch(self) -> list[list[Step]]:
        given = self.given
        length = given.batchsize * {"BATCH": 1, "NBATCHES": given.nbatches, "EPOCH": self.rows}[given.freq]
        return [
            [Step(worker, positions) for positions in cut(range(len(rows)), length)]
            for worker, rows in enumerate(self.partitions)
        ]

    @cached_property
    def _updates_between_validations(self) -> int | None:
        """As SystemDS counts: an epoch is one pass over the data, however the partitions overlap."""
        given = self.given
        if "val" not in self.recipe.keys:
            return None
        if given.freq == "NBATCHES":
            return None if self.recipe.averages else 1
        rounds = 1 if given.freq == "EPOCH" else -(-self.rows // (self.k * given.batchsize))
        return int(rounds * (len(self.partitions) if given.utype == "ASP" else 1))

    def _after_update(self, updates: int, model: DmlList) -> None:
        given, observer = self.given, self.functions.runtime.observer
        if (period := self._updates_between_validations) and updates % period == 0:
            with settings.use(self.settings):
                Learner(self.functions, self.recipe).validate(model, given.val_features, given.val_labels)
        if observer.watches_loops:
            steps = [*map(len, self._epoch)]
            total = given.epochs * (sum(steps) if given.utype == "ASP" else max(steps))
            observer.iterated(self.statement.span, updates, total)


def _here(value: Value) -> Any:
    if not choice.is_remote(value):
        return value
    from matfuse.backends.distributed.dispatch import collected

    return collected(value)
