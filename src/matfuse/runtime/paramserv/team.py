"""The workers, as the server sees them: each step that it starts is a future."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, nullcontext
from queue import SimpleQueue

from matfuse.runtime.paramserv.learner import Batch, Learner
from matfuse.runtime.paramserv.partitions import Rows, Step, cut, taken
from matfuse.runtime.threads import SECONDS_BETWEEN_LOOKS, on_threads
from matfuse.support import output
from matfuse.values import Matrix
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


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.is_dismissed = False
        self._waiting: SimpleQueue[Answer | None] = SimpleQueue()

    def perform(self, step: Step, model: DmlList) -> DmlList:
        raise NotImplementedError

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """After an error, the threads end by themselves: only an interrupt may strike them anywhere."""
        failure = None
        with on_threads([self._work] * self.threads, self._dismiss) if self.threads > 1 else nullcontext():
            try:
                yield
            except Exception as problem:
                failure = problem
            self._dismiss()
        if failure:
            raise failure

    def start(self, step: Step, model: DmlList) -> Answer:
        answer = Answer(step, model)
        if self.threads > 1:
            self._waiting.put(answer)
        else:
            answer.set_result(self.perform(step, model))
        return answer

    def answers_to(self, steps: Sequence[Step], model: DmlList) -> list[DmlList]:
        """The steps run at once, but print and fail as if they ran in turn."""
        return [first_of([answer]).result() for answer in [self.start(step, model) for step in steps]]

    def _work(self) -> None:
        while (answer := self._waiting.get()) and not self.is_dismissed:
            try:
                with output.sent_to(answer.printed.append):
                    answer.set_result(self.perform(answer.step, answer.model))
            except Exception as problem:
                answer.set_exception(problem)

    def _dismiss(self) -> None:
        self.is_dismissed = True
        for _ in range(self.threads):
            self._waiting.put(None)


class LocalTeam(Team):
    """Workers in this process. They read their batches from the whole data, so no partition is stored."""

    def __init__(
        self, learner: Learner, data: Batch, partitions: Sequence[Rows], batchsize: int, threads: int
    ) -> None:
        super().__init__(threads)
        self.learner, self.data, self.partitions, self.batchsize = learner, data, partitions, batchsize

    def perform(self, step: Step, model: DmlList) -> DmlList:
        return self.learner.step(model, self._batches(step))

    def _batches(self, step: Step) -> Iterator[tuple[Matrix, Matrix]]:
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
