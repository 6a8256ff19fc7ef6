"""What the driver needs of a run's workers, and the form of them that lives in its own process."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any, Protocol

from ..actors.evaluation import Result
from ..core.cores import usable_cores
from ..core.devices import restoring_generators, threads
from ..core.errors import StoreLost, UserError, notice
from ..core.plans import assign
from .config import Job
from .faults import Fault, Ledger, Wait, watchdog
from .launcher import Launched
from .placement import place
from .stores import Entry, Service, Store
from .workers import ActorWorker, EvaluationWorker, LearnerWorker, Origin, Report, Saved

SLICE = 0.25  # seconds between the driver's looks at the run


class Crew(Protocol):
    """`advance` and `save` may raise `LearnerLost`, after which it must be restored again."""

    launched: Launched

    @property
    def incarnation(self) -> int:
        """The newest that an actor has had."""

    @property
    def actors(self) -> int:
        """Those that are playing."""

    @property
    def stalled(self) -> bool:
        """Whether the learner has to wait for a store or for actors."""

    def restore(self, origin: Origin, replay: Iterable[list[Entry]]) -> None: ...

    def advance(self, seconds: float, steps: float) -> Report | None:
        """Lets the run go on for about this long, but not past this number of steps. None if there is no news."""

    def save(self) -> Saved: ...

    def scale(self, actors: int) -> None: ...

    def hear(self, labels: dict[str, Any]) -> None:
        """Passes a person's answers on to the learner."""

    def evaluate(self, policy: bytes) -> None:
        """Begins an evaluation."""

    def evaluation(self, wait: bool) -> Result | None:
        """Its result, once it has one. Ask again and again, to keep it going. `wait` spends a moment on it."""


class Supply:
    """Asks a service for a store until it gives one that the learner can work with."""

    def __init__(self, service: Service, ledger: Ledger) -> None:
        self._service, self._ledger = service, ledger
        self._since = self._tried_at = float("-inf")
        self.outage: str | None = None  # what is being waited for, and why

    def hear(self, lost: str | None) -> None:
        """How a spell of the learner's work has gone."""
        if lost and self.outage is None:  # or else it is still the same fault
            fault = Fault("the replay service", "failed", lost, time.monotonic() - self._since)
            self._ledger.enter("store", fault, "It is being waited for")
        elif lost:
            self._tried_at = time.monotonic()
        elif self.outage:
            notice("The replay service is back.")
        self._note(lost)

    def _note(self, cause: str | None) -> None:
        self.outage = cause and f"the replay service ({cause.rstrip('.')})"

    def renew(self, position: int) -> Store | None:
        if time.monotonic() - self._tried_at < 1:
            return None
        try:
            store = self._service.renew(position)
        except StoreLost as error:
            self._tried_at = time.monotonic()
            self._note(str(error))
            return None
        self._since = time.monotonic()
        return store


class OneProcess:
    """What a crew needs that lives in the driver's process."""

    launched, actors, stalled = Launched(), 0, False
    _learner: LearnerWorker

    def __init__(self, job: Job, stack: ExitStack) -> None:
        self._job = job
        self._feed = stack.enter_context(watchdog(job.settings.faults.hang_seconds))
        self._evaluator = (
            stack.enter_context(closing(EvaluationWorker(job))) if job.settings.evaluation.wanted else None
        )
        self._policy: bytes | None = None
        self._evaluating = False

    def scale(self, actors: int) -> None:
        if "actors" in self._job.settings.unused:
            raise UserError("Tables and linear features are learned in one process, so the run has no actors to scale.")
        raise UserError(
            "The run is inline (actors=0), so it has no actors to scale. Stop it, and resume with actors=N."
        )

    def hear(self, labels: dict[str, Any]) -> None:
        self._learner.hear(labels)

    def evaluate(self, policy: bytes) -> None:
        self._policy, self._evaluating = policy, True

    def evaluation(self, wait: bool) -> Result | None:
        assert self._evaluator is not None
        self._feed()
        result, self._policy = self._evaluator.work(SLICE, self._policy), None
        self._evaluating = result is None
        return result


class InlineCrew(OneProcess):
    """One actor and the learner, in strict turns, so that a step budget and a seed fix every bit."""

    def __init__(self, job: Job, service: Service, ledger: Ledger, incarnation: int, stack: ExitStack) -> None:
        self._supply, self._wait = Supply(service, ledger), Wait(job.settings.faults)
        self.incarnation, self._joined = incarnation - 1, False
        self._placement = place(job.settings, job.plan, job.task.spaces, job.device, usable_cores())
        stack.enter_context(threads(self._placement.learner_threads))
        stack.enter_context(restoring_generators())
        super().__init__(job, stack)
        self._actor = stack.enter_context(closing(ActorWorker(job)))

    def restore(self, origin: Origin, replay: Iterable[list[Entry]]) -> None:
        self._learner = LearnerWorker(self._job, origin)
        for entries in replay:
            self._learner.refill(entries)
            self._feed()
        self._learner.start()

    def advance(self, seconds: float, steps: float) -> Report | None:
        self._feed()
        self._wait.check(self._supply.outage)
        learner, paused = self._learner, not self._joined
        if paused and not self._join():
            time.sleep(seconds)
            return None
        end = time.monotonic() + (0 if self._evaluating else seconds)
        with learner.working(paused):
            while learner.may_go_on(end, steps):
                if not learner.step():
                    learner.publish(weights=False)
                    self._actor.copy_from(learner.learner)
                    self._actor.step()
        report = learner.report()
        self._joined = not report.store_lost
        self._supply.hear(report.store_lost)
        return report

    def _join(self) -> bool:
        store = self._supply.renew(self._learner.learner.position)
        if store is not None:
            self.incarnation += 1
            roster = assign(self._job.plan, [0], self.incarnation, self._job.task.spaces.game)
            if not self._job.plan.offline:
                self._actor.seat(roster[0], self._placement, store)
            self._learner.join(store, roster, self._placement.learner_threads)
            self._joined = True
        return self._joined

    def save(self) -> Saved:
        return self._learner.save()
