"""Joins the actor loop and the learner loop to a store. The same two classes run inline and as Ray actors.

The learner posts snapshots on one board. On another it posts orders: the newest version, and every actor's allowance.
"""

import json
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..actors.loop import Actor
from ..core import chunks
from ..core.checkpoints import LEARNER, POLICY
from ..core.errors import ActorError
from ..core.packing import pack, unpack
from ..core.plans import Assignment
from ..core.snapshots import Snapshot
from ..learner.loop import Learner
from .config import Job
from .placement import Placement
from .stores import Entry, Store

_WAIT = 0.1  # the longest that a worker blocks on the store, in seconds
_READ_AT_ONCE = 16


class Report(NamedTuple):
    metrics: dict[str, Any]
    position: int  # the learner needs nothing more from the log up to here
    limit_reached: str | None


class Saved(NamedTuple):
    report: Report
    files: dict[str, bytes]
    replayed: tuple[int, int]


class ActorWorker:
    def __init__(self, job: Job, share: Assignment, placement: Placement, store: Store) -> None:
        self._store, self._orders = store, 0
        self._name = f"actor {share.actor}"
        self._env = job.settings.env
        with self._blamed():
            self.actor = Actor(job.settings, job.task, job.plan, share, placement.actor_device, placement.env_threads)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except ActorError:
            raise
        except Exception as error:
            raise ActorError(f"{self._name.capitalize()} failed in {self._env}:\n{traceback.format_exc()}") from error

    def step(self, wait: float = 0) -> None:
        actor = self.actor
        if posted := self._store.fetch("orders", self._orders, 0 if actor.may_play else wait):
            self._orders, orders = posted[0], json.loads(posted[1])
            actor.allowance = orders["allowances"][actor.share.actor]
            if orders["version"] > actor.version and (weights := self._store.fetch("weights", actor.version)):
                actor.load(Snapshot.decode(weights[1]))
        with self._blamed():
            chunk = actor.step()
        if chunk is not None:
            self._store.append(chunks.encode(chunk))

    def work(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.step(_WAIT)

    def close(self) -> None:
        self.actor.close()


class LearnerWorker:
    def __init__(self, job: Job, roster: list[Assignment], store: Store, state: bytes | None) -> None:
        self.learner = Learner(job.settings, job.task.spaces, roster, job.device)
        self._store = store
        self._state = None if state is None else unpack(state)
        if self._state is not None:
            self.learner.prepare_refill(self._state)
        self._cursor = self._orders = self._posted_version = 0
        self._posted_allowances: list[int] = []
        self._began = 0.0

    def refill(self, entries: list[Entry]) -> None:
        for position, data in entries:
            self.learner.add(position, chunks.decode(data))

    def start(self) -> None:
        """Starts the clock and lets the actors play."""
        if self._state is not None:
            self.learner.load(self._state)
            self._state = None
        self._cursor = self.learner.position
        self._store.reset(self._cursor)
        self._began = time.monotonic() - self.learner.tally.seconds
        self.publish()

    def publish(self) -> None:
        """Weights go first, so that an actor never has a raised allowance and stale weights."""
        learner, allowances = self.learner, self.learner.intake.allowances
        if learner.version == self._posted_version and allowances == self._posted_allowances:
            return
        if learner.version != self._posted_version:
            self._store.post("weights", learner.version, learner.snapshot().encode())
        self._orders += 1
        self._posted_version, self._posted_allowances = learner.version, list(allowances)
        orders = {"version": learner.version, "allowances": allowances}
        self._store.post("orders", self._orders, json.dumps(orders).encode())

    def step(self, wait: float = 0) -> bool:
        """Returns whether there was anything to do."""
        learner = self.learner
        busy = learner.step()
        if not busy:
            for self._cursor, data in self._store.read(self._cursor, _READ_AT_ONCE, wait):  # noqa: B020
                learner.intake.receive(self._cursor, chunks.decode(data))
                busy = True
        learner.tally.seconds = time.monotonic() - self._began
        return busy

    def work(self, seconds: float) -> Report:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self.learner.limit_reached:
            self.step(_WAIT)
            self.publish()
        return self.report()

    def report(self) -> Report:
        return Report(self.learner.metrics(), self.learner.position, self.learner.limit_reached)

    def save(self) -> Saved:
        learner = self.learner
        return Saved(
            self.report(), {POLICY: learner.snapshot().encode(), LEARNER: pack(learner.state())}, learner.replayed
        )
