"""What the driver needs of a run's workers, and the form of them that lives in its own process."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from ..core.devices import threads
from ..core.plans import Assignment
from .config import Job
from .placement import Placement
from .stores import Entry, MemoryStore, Store
from .workers import ActorWorker, LearnerWorker, Report, Saved


class Crew(Protocol):
    store: Store
    dashboard: str | None  # its address
    token: str | None  # the file that holds what the dashboard asks for

    def refill(self, entries: list[Entry]) -> None: ...

    def start(self) -> None: ...

    def advance(self, seconds: float) -> Report:
        """Lets the run go on for about this long."""

    def save(self) -> Saved: ...


class InlineCrew:
    """One actor and the learner, in strict turns, so that a step budget and a seed fix every bit."""

    dashboard: str | None = None
    token: str | None = None

    def __init__(self, actor: ActorWorker, learner: LearnerWorker, store: Store) -> None:
        self._actor, self._learner, self.store = actor, learner, store

    def refill(self, entries: list[Entry]) -> None:
        self._learner.refill(entries)

    def start(self) -> None:
        self._learner.start()

    def advance(self, seconds: float) -> Report:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self._learner.learner.limit_reached:
            if not self._learner.step():
                self._learner.publish()
                self._actor.step()
        return self._learner.report()

    def save(self) -> Saved:
        return self._learner.save()


@contextmanager
def inline_crew(
    job: Job, roster: list[Assignment], placement: Placement, store: Store | None, state: bytes | None
) -> Iterator[Crew]:
    store = store or MemoryStore()
    with threads(placement.learner_threads), closing(ActorWorker(job, roster[0], placement, store)) as actor:
        yield InlineCrew(actor, LearnerWorker(job, roster, store, state), store)
