"""The workers, as the server sees them: each step that it starts is a future."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, nullcontext
from queue import SimpleQueue

from matfuse.backends.cpu.blas import MOST_CALLERS
from matfuse.runtime.paramserv.learner import Batch, Learner
from matfuse.runtime.paramserv.partitions import Rows, Step, cut, taken
from matfuse.runtime.paramserv.race import Race
from matfuse.runtime.threads import SECONDS_BETWEEN_LOOKS, on_threads, share_of_budgets
from matfuse.support import output, settings
from matfuse.values.lists import DmlList


class Answer(Future[DmlList]):
    """A step that has been started. What it prints waits here for the server."""

    def __init__(self, step: Step, model: DmlList) -> None:
        super().__init__()
        self.step, self.model = step, model
        self.printed: deque[str | output.Notice] = deque()

    def show_printed(self) -> None:
        while self.printed:
            output.write(self.printed.popleft())


class Team(ABC):
    def __init__(self, threads: int) -> None:
        """The threads take the steps that `start` is given. A team that has none must not need that."""
        self.threads = threads
        self.is_dismissed = False
        self._waiting: SimpleQueue[Answer | None] = SimpleQueue()

    @abstractmethod
    def perform(self, step: Step, model: DmlList) -> DmlList:
        """The worker's answer, found on this thread."""

    def note_update(self) -> None:  # noqa: B027
        """The server has changed its model."""

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """After an error, the threads end by themselves: only an interrupt may strike them anywhere."""
        failure = None
        with on_threads([self._work] * self.threads, self._dismiss) if self.threads else nullcontext():
            try:
                yield
            except Exception as problem:
                failure = problem
            self._dismiss()
        if failure:
            raise failure

    def start(self, step: Step, model: DmlList) -> Answer:
        self._waiting.put(answer := Answer(step, model))
        return answer

    @abstractmethod
    def answers_to(self, steps: Sequence[Step], model: DmlList) -> list[DmlList]:
        """The steps may run at once, but print and fail as if they ran in turn."""

    def _work(self) -> None:
        while (answer := self._waiting.get()) and not self.is_dismissed:
            try:
                with output.sent_to(answer.printed.append):
                    result = self.perform(answer.step, answer.model)
            except BaseException as problem:
                answer.set_exception(problem)
            else:
                answer.set_result(result)

    def _dismiss(self) -> None:
        self.is_dismissed = True
        for _ in range(self.threads):
            self._waiting.put(None)


class LocalTeam(Team):
    """Workers in this process. They read their batches from the whole data, so no partition is stored."""

    def __init__(
        self, learner: Learner, data: Batch, partitions: Sequence[Rows], batchsize: int, epochs: int
    ) -> None:
        threads = min(len(partitions), settings.current().threads, MOST_CALLERS)
        super().__init__(threads if threads > 1 else 0)
        self.learner, self.data, self.partitions, self.batchsize = learner, data, partitions, batchsize
        self.race = Race(threads, epochs * sum(map(len, partitions)))
        self.share = share_of_budgets(threads)  # in turn too, or the race could change how products round

    def start(self, step: Step, model: DmlList) -> Answer:
        if self.threads and self.race.on_threads:
            self.race.count(len(step.positions))
            return super().start(step, model)
        answer = Answer(step, model)
        answer.set_result(self._in_turn(step, model))
        return answer

    def answers_to(self, steps: Sequence[Step], model: DmlList) -> list[DmlList]:
        if self.threads and self.race.on_threads:
            return [first_of([answer]).result() for answer in [self.start(step, model) for step in steps]]
        return [self._in_turn(step, model) for step in steps]

    def note_update(self) -> None:
        self.race.review()

    def _in_turn(self, step: Step, model: DmlList) -> DmlList:
        self.race.count(len(step.positions))
        with settings.use(self.share):
            return self.perform(step, model)

    def perform(self, step: Step, model: DmlList) -> DmlList:
        return self.learner.step(model, self._batches(step))

    def _batches(self, step: Step) -> Iterator[Batch]:
        features, labels = self.data
        for batch in cut(step.positions, self.batchsize):
            if self.is_dismissed:
                raise CancelledError
            rows = self.partitions[step.worker][batch.start : batch.stop]
            yield taken(rows, features), taken(rows, labels)


def first_of(answers: Sequence[Answer]) -> Answer:
    """Wait for one to end, and show what they print meanwhile. Of several, the first in this order."""
    while True:
        ended = wait(answers, SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done
        for answer in answers:
            answer.show_printed()
        if ended:
            return next(answer for answer in answers if answer in ended)
