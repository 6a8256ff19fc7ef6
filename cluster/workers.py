"""Joins the actor loop and the learner loop to a store. The same classes run inline and as Ray actors.

The learner posts snapshots on one board. Each actor has another, for its orders: its allowance and the newest version.
"""

import json
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ..actors.evaluation import Evaluator, Result
from ..actors.loop import Actor
from ..actors.saved import SavedPolicy
from ..core import chunks
from ..core.checkpoints import LEARNER, POLICY, REWARD
from ..core.clock import working_seconds
from ..core.code import explain, short
from ..core.devices import set_threads
from ..core.errors import ActorCrash, ActorError, StoreLost, notice, trace_of
from ..core.packing import pack, unpack
from ..core.plans import Assignment
from ..core.snapshots import Snapshot
from ..learner.loop import Learner
from .config import Job
from .placement import Placement
from .stores import Entry, Store

_WAIT = 0.1  # the longest that the learner blocks on the store, in seconds
_READ_AT_ONCE = 32


class Report(NamedTuple):
    metrics: dict[str, Any]
    position: int  # in the log, of the newest chunk taken
    limit_reached: str | None
    owes_updates: bool
    # The chunks that have entered the replay since the last report. They reach the disk this way and not from the
    # store, so that a checkpoint never depends on that.
    entries: list[Entry]
    store_lost: str | None


class Saved(NamedTuple):
    report: Report
    files: dict[str, bytes]
    replayed: tuple[int, int]


@dataclass(frozen=True)
class Origin:
    """What a learner begins with."""

    state: bytes | None = None  # from a checkpoint of this run
    weights: dict[str, Any] | None = None  # from another run
    least_version: int = 0
    inputs: dict[str, Any] | None = None  # from a staged algorithm's files


@contextmanager
def _blamed(who: str, job: Job) -> Iterator[None]:
    try:
        yield
    except ActorError:
        raise
    except Exception as error:
        raise ActorCrash(f"{who} in {short(job.settings.env)}", trace_of(error)) from error


class Follower:
    """An actor's end of the store."""

    def __init__(self, store: Store, share: Assignment) -> None:
        self.store, self._share, self._seen = store, share, 0

    def orders(self, version: int, wait: float) -> tuple[int, Entry | None] | None:
        """If there are new ones: the allowance, and the weights if they are newer than `version`."""
        if (posted := self.store.fetch(f"orders:{self._share.actor}", self._seen, wait)) is None:
            return None
        self._seen, (incarnation, allowance, newest) = posted[0], json.loads(posted[1])
        if incarnation != self._share.incarnation:
            return None
        return allowance, self.store.fetch("weights", version) if newest > version else None


class ActorWorker:
    def __init__(self, job: Job) -> None:
        self._job, self._blamed = job, partial(_blamed, "The actor", job)
        self._actor: Actor | None = None
        self._follower: Follower | None = None
        self._fault: ActorError | None = None
        self._steps = self._chunks = 0

    def seat(self, share: Assignment, placement: Placement, store: Store) -> None:
        job = self._job
        if job.settings.actors:
            set_threads(placement.actor_threads)
        with self._guarded():
            if self._actor is None:
                self._actor = Actor(
                    job.settings, job.task, job.plan, share, placement.actor_device, placement.env_threads
                )
            self._actor.reseat(share)
        self._follower = Follower(store, share)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        if self._fault is not None:  # a call that was queued behind the one that failed
            raise self._fault
        try:
            with self._blamed():
                yield
        except ActorError as fault:
            self._fault = fault
            raise

    def copy_from(self, learner: Learner) -> None:
        """Within one process, weights need not be packed."""
        assert self._actor is not None
        if self._actor.version < learner.version and not self._actor.midway:
            self._actor.load(learner.snapshot())

    def step(self, wait: float = 0) -> None:
        actor, follower = self._actor, self._follower
        assert actor is not None and follower is not None
        if not actor.midway and (orders := follower.orders(actor.version, 0 if actor.may_play else wait)):
            actor.allowance, weights = orders
            if weights is not None:
                actor.load(Snapshot.decode(weights[1]))
        with self._guarded():
            chunk = actor.step()
        if chunk is not None:
            follower.store.append(chunks.encode(chunk))
            self._steps, self._chunks = self._steps + chunk.steps, self._chunks + 1

    def work(self, seconds: float) -> bool:
        """Returns whether it has sent a chunk."""
        end, before = time.monotonic() + seconds, self._chunks
        if self._fault is not None:
            raise self._fault
        try:
            while self._follower is not None and (left := end - time.monotonic()) > 0:
                self.step(left)
        except StoreLost:
            self._follower = None  # until it is seated again
            time.sleep(max(0, end - time.monotonic()))
            raise
        return self._chunks > before

    def progress(self) -> str:
        if self._actor is None:
            return "waiting for a seat"
        return f"{len(self._actor.share.copies)} copies, {self._steps:,} steps sent, weights {self._actor.version}"

    def close(self) -> None:
        actor, self._actor, self._follower = self._actor, None, None
        if actor is not None:
            with _noted("Closing the environment"):
                actor.close()


@contextmanager
def _noted(doing: str) -> Iterator[None]:
    """For a fault that comes when the run's work is safe."""
    try:
        yield
    except Exception as error:
        notice(f"{doing} failed: {explain(error)}")


class EvaluationWorker:
    def __init__(self, job: Job) -> None:
        self._blamed = partial(_blamed, "The evaluation", job)
        self._seed = 2**64 + job.settings.seed  # none that `offbook eval` is given, so that it can check the best
        self._playing: Iterator[Result | None] = iter(())
        self._begun = 0
        if job.settings.actors:
            set_threads(1)
        with self._blamed():
            self._evaluator = Evaluator(
                job.task, job.settings.evaluation.episodes, job.plan.copies, job.plan.copies + 1
            )

    def work(self, seconds: float, policy: bytes | None) -> Result | None:
        """Begins with a policy, if one is given. Every evaluation has the same seeds, which makes them comparable."""
        end = time.monotonic() + seconds
        with self._blamed():
            if policy is not None:
                self._begun += 1
                self._playing = self._evaluator.play(SavedPolicy(Snapshot.decode(policy)), self._seed)
            while (result := next(self._playing)) is None and time.monotonic() < end:
                pass
        return result

    def progress(self) -> str:
        return f"evaluation {self._begun}"

    def close(self) -> None:
        with _noted("Closing the environment"):
            self._evaluator.close()


class LearnerWorker:
    def __init__(self, job: Job, origin: Origin) -> None:
        self.learner = Learner(job.settings, job.architecture, job.device, origin.weights, job.given.reward)
        if self.learner.staged and origin.inputs is not None:
            self.learner.staged.begin(origin.inputs)
        pack(self.learner.algorithm.state())  # if a user's algorithm cannot be saved, it is best known before it trains
        self._state = None if origin.state is None else unpack(origin.state)
        if self._state is not None:
            self.learner.prepare_refill(self._state)
        self._least_version = origin.least_version
        self._store: Store
        self._lost: str | None = None
        self._packed: deque[Entry] = deque()
        self._unreported: deque[Entry] = deque()
        self._cursor = self._orders = self._posted_version = 0
        self._began = 0.0

    def refill(self, entries: list[Entry]) -> None:
        for position, data in entries:
            self.learner.add(position, chunks.decode(data))

    def hear(self, labels: dict[str, Any]) -> None:
        assert self.learner.preferences
        self.learner.preferences.hear(labels)

    def start(self) -> Report:
        if self._state is not None:
            self.learner.load(self._state)
            self._state = None
        self.learner.version = max(self.learner.version, self._least_version)
        return self.report()

    def join(self, store: Store | None, roster: list[Assignment], threads: int) -> None:
        """With a new store, whose log goes on from the last position reported, or with the same one."""
        set_threads(threads)
        if store is not None:
            self._store, self._cursor, self._posted_version = store, self.learner.position, 0
            self.learner.intake.forget()
            self._packed.clear()
            self._unreported.clear()
        self.learner.intake.seat(roster)

    def publish(self, weights: bool = True) -> None:
        """Weights go first, so that an actor never has a raised allowance and stale weights."""
        learner, intake, posts = self.learner, self.learner.intake, {}
        if weights and learner.version != self._posted_version:
            posts["weights"] = learner.version, learner.snapshot().encode()
        self._orders += 1
        for actor in intake.raised:
            orders = intake.roster[actor].incarnation, intake.allowances[actor], learner.version
            posts[f"orders:{actor}"] = self._orders, json.dumps(orders).encode()
        if posts:
            self._store.post(posts)
        self._posted_version, intake.raised = learner.version, set()

    def step(self, wait: float = 0) -> bool:
        """Returns whether there was anything to do."""
        learner = self.learner
        if learner.step():
            return True
        if not self._packed:
            began = time.perf_counter()
            self._packed += self._store.read(self._cursor, _READ_AT_ONCE, wait)
            learner.tally.spend("waiting", time.perf_counter() - began)
            if not self._packed:
                return False
            self._cursor = self._packed[-1][0]
        position, data = self._packed.popleft()  # one at a time, so that it is still in the cache when it is stored
        if learner.intake.receive(position, chunks.decode(data)) and learner.replays:
            self._unreported.append((position, data))
        return True

    @contextmanager
    def working(self, after_a_pause: bool) -> Iterator[None]:
        """Around a spell of work. The run's clock does not count a pause."""
        if after_a_pause:
            self._began = working_seconds() - self.learner.tally.seconds
        try:
            yield
            self._store.trim(self._cursor)
        except StoreLost as error:
            self._lost = str(error)

    def may_go_on(self, end: float, steps: float) -> bool:
        """Until a time on the monotonic clock, or until it has learned from a number of steps."""
        learner = self.learner
        learner.tally.seconds = working_seconds() - self._began
        return (
            time.monotonic() < end
            and not learner.limit_reached
            and (learner.tally.env_steps < steps or learner.owes_updates)
        )

    def work(self, seconds: float, steps: float, after_a_pause: bool) -> Report:
        learner, end = self.learner, time.monotonic() + seconds
        with self.working(after_a_pause):
            while self.may_go_on(end, steps):
                # Chunks that are in hand are answered together.
                if learner.owes_updates or not (learner.intake.ready or self._packed):
                    self.publish()
                self.step(_WAIT)
            self.publish()
        return self.report()

    def report(self) -> Report:
        learner, entries, lost, self._lost = self.learner, [], self._lost, None
        while self._unreported and self._unreported[0][0] <= learner.position:
            entries.append(self._unreported.popleft())
        return Report(learner.metrics(), learner.position, learner.limit_reached, learner.owes_updates, entries, lost)

    def progress(self) -> str:
        shown = {name: value for name, value in self.learner.metrics().items() if value is not None and "/" not in name}
        return ", ".join(
            f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.4g}" for name, value in shown.items()
        )

    def save(self) -> Saved:
        learner = self.learner
        files = {POLICY: learner.snapshot().encode(), LEARNER: pack(learner.state())}
        files |= {REWARD: pack(reward)} if (reward := learner.reward()) else {}
        return Saved(self.report(), files, learner.replayed)
