"""The parameter server: when the workers' answers change the model, and which model each works from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat, zip_longest

from matfuse.runtime.paramserv.learner import Learner, averaged, summed
from matfuse.runtime.paramserv.partitions import Step
from matfuse.runtime.paramserv.team import Answer, Team, first_of
from matfuse.values.lists import DmlList

Epoch = Sequence[Sequence[Step]]  # each worker's steps


class Server:
    def __init__(
        self, team: Team, learner: Learner, model: DmlList, after_update: Callable[[int, DmlList], None]
    ) -> None:
        """`after_update` is given the number of updates so far, and the model."""
        self.team, self.learner, self.model, self.after_update = team, learner, model, after_update
        self.updates = 0

    def run_synchronously(self, epoch: Epoch, epochs: int) -> None:
        """BSP: a round of steps starts from one model, and all their answers make the next."""
        for steps, fewest in _rounds(epoch, epochs, quorum=len(epoch)):
            if len(answers := self.team.answers_to(steps, self.model)) >= fewest:
                self._update(answers)

    def run_with_backups(self, epoch: Epoch, epochs: int, quorum: int) -> None:
        """SBP: likewise, but only the first `quorum` answers of a round are waited for, and used."""
        running: list[Answer] = []
        for number, (steps, fewest) in enumerate(_rounds(epoch, epochs, quorum)):
            first = number % len(steps)  # or, with few threads, the same worker would always be too late
            started = [self.team.start(step, self.model) for step in (*steps[first:], *steps[:first])]
            running += started
            answers: dict[int, DmlList] = {}
            while len(answers) < min(quorum, len(steps)):
                running.remove(answer := first_of(running))
                result = answer.result()  # a late step's error counts too
                if answer in started:
                    answers[answer.step.worker] = result
            if len(answers) >= fewest:
                self._update([answers[worker] for worker in sorted(answers)])
        for answer in running:
            first_of([answer]).result()

    def run_asynchronously(self, epoch: Epoch, epochs: int) -> None:
        """ASP: each answer changes the model as it comes, and its worker goes on from that model."""
        ahead = [chain.from_iterable(repeat(steps, epochs)) for steps in epoch]
        running = [self.team.start(next(steps), self.model) for steps in ahead]
        while running:
            running.remove(answer := first_of(running))
            self._update([answer.result()])
            if step := next(ahead[answer.step.worker], None):
                running.append(self.team.start(step, self.model))

    def _update(self, answers: Sequence[DmlList]) -> None:
        averages = self.learner.recipe.averages
        self.model = averaged(answers) if averages else self.learner.updated(self.model, summed(answers))
        self.updates += 1
        self.team.note_update()
        self.after_update(self.updates, self.model)


def _rounds(epoch: Epoch, epochs: int, quorum: int) -> Iterator[tuple[list[Step], int]]:
    """Each round's steps, and the fewest answers that make an update.

    A worker with fewer steps sits out the end of each epoch. As in SystemDS, the last round needs a quorum.
    """
    rounds = [[step for step in steps if step] for steps in zip_longest(*epoch)]
    for number, steps in enumerate(chain.from_iterable(repeat(rounds, epochs)), 1):
        yield steps, quorum if number == epochs * len(rounds) else 1
