"""A run's workers as Ray actors, under supervision. Import this only once Ray is connected."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ..actors.evaluation import Result
from ..core.cores import usable_cores
from ..core.errors import notice
from ..core.plans import Assignment
from . import hosts
from .crew import SLICE, Supply
from .faults import Fault, LearnerLost, Ledger, Wait
from .members import Member, Site
from .placement import Placement, actors_in_memory, place, place_on_cluster
from .ray_evaluator import RayEvaluator
from .ray_store import RayService
from .stores import Entry, Service, Store
from .troupe import ARRIVAL, Troupe
from .workers import LearnerWorker, Origin, Report, Saved

_SLOW_START = 30.0
_PROOF = 15.0  # seconds within which the learner would find that a new store fails it too
_SPARE_CALLERS = 16
_VERSION_GAP = 10_000  # more than a learner can have made since its last report


class RayCrew:
    def __init__(
        self, site: Site, service: Service | None, ledger: Ledger, incarnation: int, meanwhile: Callable[[], None]
    ) -> None:
        self._site, self._job, self._ledger, self._meanwhile = site, site.job, ledger, meanwhile
        self.launched = site.launched
        self._troupe, self._wait = Troupe(site, ledger, incarnation), Wait(site.job.settings.faults)
        self._room = actors_in_memory() if self.launched.private else math.inf
        self._troupe.wanted = self._fitting(self._troupe.wanted)
        weight_bytes = 4 * sum(map(math.prod, site.job.shapes.values()))
        self._memory = None if service else RayService(site, self._troupe.wanted + _SPARE_CALLERS, weight_bytes)
        self._supply = Supply(service or self._memory, ledger)  # type: ignore[arg-type]
        self._placement = self._place()
        self._store: Store | None = None
        self._learner: Member | None = None
        self._started = self._paused = self._short_told = self._checkpointed = False
        self._told: tuple[Store, list[Assignment]] | None = None
        self._position = self._version = 0  # as the learner last reported them
        self._report: Report | None = None
        self._saved: Saved | None = None
        self._evaluator = RayEvaluator(site, ledger, self._placement.evaluator_resources)
        self._spared: int | None = None  # the actors that may stay, while the evaluator waits for what one of them has
        self._scaled_at = self._ready_at = self._renewed_at = time.monotonic()

    @property
    def incarnation(self) -> int:
        return self._troupe.incarnation

    @property
    def actors(self) -> int:
        return self._troupe.playing

    @property
    def stalled(self) -> bool:
        return self._paused

    def _place(self) -> Placement:
        job = self._job
        settings = job.settings.model_copy(update={"actors": self._troupe.wanted})
        if self.launched.private:
            return place(settings, job.plan, job.task.spaces, job.device, usable_cores())
        return place_on_cluster(settings, job.device)

    def _fitting(self, actors: int) -> int:
        if actors > self._room:
            notice(f"Training with {self._room} of {actors} actors: this machine's memory holds no more.")
        return int(min(actors, self._room))

    def scale(self, actors: int) -> None:
        self._troupe.wanted, self._scaled_at, self._short_told = self._fitting(actors), time.monotonic(), False
        self._placement = self._place()
        self._use(self._store)  # seats everyone again, with their new share of the cores
        if self._memory is not None and not self._memory.holds(actors + _SPARE_CALLERS // 2):
            self._memory.widen(2 * actors + _SPARE_CALLERS)
            self._use(None)

    def _use(self, store: Store | None) -> None:
        self._store = store
        self._troupe.use(store)

    def restore(self, origin: Origin, replay: Iterable[list[Entry]]) -> None:
        self._use(None)
        self._started, self._paused, self._told, self._report = False, True, None, None
        self._checkpointed = origin.state is not None
        self._evaluator.begin(None)
        resources, self._ready_at = self._placement.learner_resources, time.monotonic()
        # Unless it needs something, it stays on the one node whose loss would end the run anyway.
        options = {} if any(resources.values()) else self._site.beside_the_driver()
        self._learner = learner = Member(self._site, hosts.Learner, "learner", resources, **options)
        learner.build(LearnerWorker, replace(origin, least_version=self._version and self._version + _VERSION_GAP))
        for entries in replay:
            learner.send("refill", entries)
            self._until(lambda: learner.pending("refill") < 2)
        learner.send("start")
        self._until(lambda: self._started)
        self._ready_at = time.monotonic()

    def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._meanwhile()
            self._tend(SLICE)

    def _tend(self, seconds: float) -> None:
        """Waits up to this long for something to happen, and then looks at every worker."""
        self._site.pause(seconds)
        self._hear_learner()
        self._evaluator.tend()
        assert self._learner is not None
        if self._store is None and self._started and not self._learner.pending("work"):
            self._use(self._supply.renew(self._position))
            self._renewed_at = time.monotonic()
        self._troupe.tend(self._placement, self._most_actors(self._learner))
        self._wait.check(self._lack())

    def _most_actors(self, learner: Member) -> int | None:
        """Actors must not take what the learner or the evaluator is waiting for, nor keep it."""
        placement, evaluator, placed = self._placement, self._evaluator, self._troupe.placed
        needs = [name for name, amount in placement.learner_resources.items() if amount]
        if learner.where is None and any(map(placement.actor_resources.get, needs)):
            return 0 if time.monotonic() - learner.spawned_at > ARRIVAL else placed
        if not (evaluator.unplaced_seconds > ARRIVAL and any(evaluator.resources.values())):
            self._spared = None
        elif self._spared is None and placed > 1:
            self._spared, lack = placed - 1, self._site.describe_lack(evaluator.resources)
            notice(f"One actor makes way for the evaluation, which waits for {lack}.")
        return self._spared

    def _hear_learner(self) -> None:
        assert self._learner is not None
        try:
            for method, result in self._learner.receive(self._ledger.leniency("learner")):
                self._started |= method == "start"
                if method in ("start", "work", "save"):
                    self._take(result.report if method == "save" else result)
                if method == "work":
                    self._judge_store(result.store_lost)
                self._saved = result if method == "save" else self._saved
        except Fault as fault:
            self._learner.kill()
            self._learner = None
            origin = "its last checkpoint" if self._checkpointed else "the beginning"
            # Only a new checkpoint shows that the run gets anywhere, however long each learner lasts.
            self._ledger.enter("learner", replace(fault, worked=0), f"The run goes back to {origin}")
            raise LearnerLost from None

    def _take(self, report: Report) -> None:
        earlier = self._report.entries if self._report else []
        self._report = report._replace(entries=earlier + report.entries)
        self._position, self._version = report.position, report.metrics["version"]

    def _judge_store(self, lost: str | None) -> None:
        self._troupe.store_answers += not lost
        if self._store is not None:
            if lost:
                self._use(None)
            self._supply.hear(lost)

    def _lack(self) -> Callable[[], str] | None:
        """What the run cannot go on without, if it is more than a moment away."""
        site, troupe, placement, learner = self._site, self._troupe, self._placement, self._learner
        settled = time.monotonic() - self._scaled_at > 3 * ARRIVAL and troupe.ready and not self.launched.private
        if settled and troupe.placed < troupe.wanted and not self._short_told:
            self._short_told = True
            lack = site.describe_lack(placement.actor_resources)
            notice(f"Training with {troupe.placed} of {troupe.wanted} actors. Each of the rest waits for {lack}.")
        if (
            self._supply.outage
            and self._started
            and (self._store is None or time.monotonic() - self._renewed_at < _PROOF)
        ):
            return lambda: str(self._supply.outage)
        self._ready_at = time.monotonic() if troupe.ready and self._started else self._ready_at
        stalled = time.monotonic() - self._ready_at
        if not self.launched.private and stalled > ARRIVAL:
            if learner is not None and learner.where is None:
                return lambda: f"a node for the learner, with {site.describe_lack(placement.learner_resources)}"
            if self._started and not troupe.placed:
                return lambda: f"a node for an actor, with {site.describe_lack(placement.actor_resources)}"
        if stalled > _SLOW_START and (self._started or (learner is not None and learner.where is None)):
            return lambda: "workers to start, and to make their environments"
        return None

    def advance(self, seconds: float, steps: float) -> Report | None:
        end = time.monotonic() + 2 * seconds
        while True:
            self._keep_learning(seconds, steps)  # also while the driver deals with the report
            if self._report is not None or time.monotonic() > end:
                report, self._report = self._report, None
                return report
            self._tend(seconds)

    def _keep_learning(self, seconds: float, steps: float) -> None:
        learner, roster = self._learner, list(self._troupe.roster.values())
        assert learner is not None
        if self._store is None or not self._troupe.ready:
            self._paused = True
        elif not learner.pending("work") and not (self._report and self._report.limit_reached):
            if self._told != (self._store, roster):
                renewed = self._told is None or self._told[0] is not self._store
                learner.send("join", self._store if renewed else None, roster, self._placement.learner_threads)
                self._told = self._store, roster
            learner.send("work", seconds, steps, self._paused)
            self._paused = False

    def save(self) -> Saved:
        """The actors are not looked at meanwhile, so that a fault of theirs cannot stand in its way."""
        if self._learner is None:
            raise LearnerLost
        self._learner.send("save")
        while self._saved is None:
            self._site.pause(SLICE)
            self._hear_learner()
        assert self._report is not None
        saved, self._saved, self._report = self._saved._replace(report=self._report), None, None
        self._checkpointed = True
        self._ledger.clear("learner")
        return saved

    def hear(self, labels: dict[str, Any]) -> None:
        assert self._learner is not None
        self._learner.send("hear", labels)

    def evaluate(self, policy: bytes) -> None:
        self._evaluator.begin(policy)
        self._evaluator.tend()

    def evaluation(self, wait: bool) -> Result | None:
        evaluator = self._evaluator
        if wait:  # the run is over but for this, so the others are of no more use
            self._troupe.dismiss()
            self._site.pause(SLICE)
            self._troupe.see_off()
            evaluator.tend()
            lack = partial(self._site.describe_lack, evaluator.resources)
            unplaced = evaluator.unplaced_seconds > ARRIVAL
            self._wait.check((lambda: f"a node for the evaluation, with {lack()}") if unplaced else None)
        return evaluator.take_result()

    def close(self) -> None:
        """Gives the actors a while to close their environments."""
        if self.launched.lost():  # there is nobody to tell, and the janitor ends them
            return
        self._troupe.dismiss()
        if self._evaluator.member is not None:
            self._troupe.let_go(self._evaluator.member)
        if self._learner is not None:
            self._learner.kill()
        while not self._troupe.see_off():
            self._site.pause(SLICE)
        if self._memory is not None:
            self._memory.close()
