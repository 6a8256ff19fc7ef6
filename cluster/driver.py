"""The driver: it starts the workers, and is the only one that writes the run's folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from ..core import kept_code
from ..core.checkpoints import LEARNER, POLICY, Checkpoint, checkpoint_paths, damaged, write_atomically
from ..core.cores import usable_cores
from ..core.errors import RunError, UserError, notice
from ..core.settings import PREFERENCES, RunSettings
from ..core.snapshots import Snapshot
from ..learner.algorithms import find_algorithm
from . import config, runs, segments, sources, warm_start
from .callbacks import Callbacks
from .config import Job
from .crew import SLICE, Crew, InlineCrew
from .faults import Abandoned, LearnerLost, Ledger
from .launcher import Launched, joined_ray, private_ray
from .placement import actors_for_cores
from .recorder import Recorder
from .scaling import Listener
from .stores import Entry, InProcess, Service
from .workers import Origin

if TYPE_CHECKING:
    from ..learner.rewards.labels import Answers

_REFILL_BYTES = 16 << 20
_STATUS_SECONDS = 1.0


@dataclass(frozen=True)
class Status:
    """What a progress display needs. `metrics` is empty until the first step."""

    run: Path
    settings: RunSettings
    device: str
    resumed: dict[str, Any] | None  # the metrics of the checkpoint that it began from
    ray: Launched
    actors_for_cores: int  # how many would keep this machine busy
    metrics: dict[str, Any]


class Driver:
    def __init__(
        self,
        job: Job,
        path: Path,
        callbacks: Callbacks,
        progress: Callable[[Status], None],
        interrupted: Callable[[], bool],
    ) -> None:
        self._job, self._path, self._callbacks = job, path, callbacks
        self._progress, self._interrupted = progress, interrupted
        self._summary: dict[str, Any] | None = None
        self._shown: dict[str, Any] = {}
        self._show_gauges: Callable[[dict[str, Any]], None] = lambda row: None

    def drive(self) -> bool:
        """Trains, from the run's newest checkpoint if it has one. Returns whether the run came to its end."""
        job, path, fresh = self._job, self._path, Origin()
        if job.settings.actors != 0:
            _check_sendable(job)
        if not checkpoint_paths(path):
            fresh = Origin(weights=_first_weights(job), inputs=_inputs(job))
        with ExitStack() as stack:
            service: Service | None = None
            if job.redis is not None:
                from .redis_store import open_redis

                # A job may well start before its Redis does.
                service = stack.enter_context(open_redis(job.redis, patient=job.cluster is not None))
            launched = Launched()
            if job.cluster is not None:
                launched = stack.enter_context(joined_ray(job.cluster))
                self._job = job = config.settle(job, launched.resources)
            self._check_owner = stack.enter_context(runs.locked(path))
            self._listener = stack.enter_context(closing(Listener(path, job.cluster is not None)))
            if (last := _newest(path)) is not None:
                _check_restorable(job, path, last)
            runs.tidy(path)
            self._write_config()
            self._code = kept_code.keep(path, job.code)
            facts: dict[str, Any] = {"metrics": {}, "incarnation": -1} if last is None else last.manifest
            resumed = None if last is None else facts["metrics"]
            room = actors_for_cores(job.task, usable_cores())
            self._status = Status(path, job.settings, str(job.device), resumed, launched, room, {})
            self._progress(self._status)
            if _is_finished(job.settings, path, facts["metrics"]):
                return True

            self._ending = stack.enter_context(ExitStack())  # callbacks hear of the end once the simulators are closed
            self._ledger = Ledger(job.settings.faults, facts["metrics"])
            self._crew = self._hire(stack, service, launched, facts["incarnation"] + 1)
            self._begun = False
            while True:
                try:
                    return self._train(fresh)
                except LearnerLost:
                    self._gauge(self._shown, stalled=True)
                    if self._interrupted():
                        return False
                except Abandoned:
                    return False

    def _hire(self, stack: ExitStack, service: Service | None, launched: Launched, incarnation: int) -> Crew:
        job = self._job
        if job.architecture.coding:
            from .tabular import TabularCrew

            return TabularCrew(job, stack)
        if job.settings.actors == 0:
            return InlineCrew(job, service or InProcess(), self._ledger, incarnation, stack)
        if job.cluster is None:
            launched = stack.enter_context(private_ray(job.settings.dashboard))
        from .gauges import Gauges
        from .members import Site
        from .ray_crew import RayCrew

        name = self._path.resolve().name
        self._status, self._show_gauges = replace(self._status, ray=launched), Gauges(name).show
        crew = RayCrew(Site(job, name, launched), service, self._ledger, incarnation, self._meanwhile)
        return stack.enter_context(closing(crew))

    def _meanwhile(self) -> None:
        """While a learner is being started, which may mean a long wait for its node."""
        if self._interrupted():
            raise Abandoned
        self._listener.serve(self._scale)

    def _write_config(self) -> None:
        write_atomically(self._path / runs.CONFIG, sources.to_yaml(config.stored_form(self._job.settings)))

    def _scale(self, actors: int) -> str:
        job = self._job
        config.check_actors(actors, job.plan, job.task)
        self._crew.scale(actors)
        self._job = replace(job, settings=job.settings.model_copy(update={"actors": actors}))
        self._status = replace(self._status, settings=self._job.settings)
        self._write_config()
        notice(said := f"Scaling from {job.settings.actors} to {actors} actor{'s' * (actors > 1)}.")
        return said

    def _train(self, fresh: Origin) -> bool:
        """With one learner, from the newest checkpoint."""
        crew, path, callbacks, last = self._crew, self._path, self._callbacks, _newest(self._path)
        if last is None:
            crew.restore(fresh, ([entry] for entry in self._job.given.log))
        else:
            crew.restore(Origin(state=last.read(LEARNER)), _saved_replay(path, last))
        recorder = Recorder(self._job, path, crew, callbacks, self._ledger, last, self._code, self._check_owner)
        with closing(recorder):
            recorder.keep(self._job.given.log if last is None else [])
            if self._begun:
                recorder.checkpoint_soon()
            else:
                self._begun = True
                self._ending.callback(lambda: callbacks.tell("on_end", self._summary))
                callbacks.tell("on_start", runs.Run(path), self._job.settings)
            if last is None and self._job.settings.asks_a_person:
                recorder.checkpoint()  # `offbook label` films its policy
            try:
                self._follow(recorder)
            except RunError:
                with suppress(Exception):  # the first fault is the one to report
                    recorder.checkpoint()
                raise
            self._summary = recorder.finish(self._interrupted)
            self._show(recorder.latest)
        return self._summary is not None

    def _follow(self, recorder: Recorder) -> None:
        report, shown_at, answers = None, 0.0, _answers(self._job.settings, self._path)
        while not (self._interrupted() or self._callbacks.stopped or (report and report.limit_reached)):
            try:
                if answers and (labels := answers.news()):
                    self._crew.hear(labels)
            except UserError as error:  # so that the work so far is saved
                raise RunError(str(error)) from None
            if (report := self._crew.advance(SLICE, recorder.evaluations.next_steps)) is not None:
                recorder.follow(report)
            self._listener.serve(self._scale)
            if time.monotonic() - shown_at >= _STATUS_SECONDS and recorder.latest:
                shown_at = time.monotonic()
                self._show(recorder.latest)

    def _gauge(self, row: dict[str, Any], stalled: bool) -> None:
        """The last row would make a run that is waiting look well."""
        self._shown, now = row, {f"restarts/{role}": count for role, count in self._ledger.restarts.items()}
        idle = {name: 0 for name in row if stalled and name.endswith("_per_second")}
        self._show_gauges(row | idle | now | {"actors": self._crew.actors})

    def _show(self, row: dict[str, Any]) -> None:
        if row:
            self._gauge(row, self._crew.stalled)
            self._progress(replace(self._status, metrics=row))


def _first_weights(job: Job) -> dict[str, Any]:
    """Those that come from other runs."""
    run = job.settings.start_from
    weights = {} if run is None else warm_start.weights(run, job.architecture, job.shapes)
    if job.architecture.followed:
        theirs = warm_start.followed(vars(job.settings)["policy"], job.task.spaces).weights
        weights |= {warm_start.FOLLOWED + name: weight for name, weight in theirs.items()}
    return weights


def _answers(settings: RunSettings, path: Path) -> "Answers | None":
    if settings.reward != PREFERENCES:
        return None
    from ..learner.rewards.labels import Answers, copy_labels

    if settings.preferences.labels_from:
        copy_labels(Path(settings.preferences.labels_from), path)
    return Answers(path)


def _inputs(job: Job) -> dict[str, Any] | None:
    read = None if job.architecture.coding else getattr(find_algorithm(job.settings.algorithm), "inputs", None)
    return read and read(job.settings)


def _newest(run: Path) -> Checkpoint | None:
    return Checkpoint.open(paths[-1]) if (paths := checkpoint_paths(run)) else None


def _is_finished(settings: RunSettings, path: Path, metrics: dict[str, Any]) -> bool:
    """As when a job that has ended is run again. A tracker or an evaluation may still have something to catch up on."""
    spent = settings.stop.progress(*(metrics.get(name, 0) for name in ("seconds", "env_steps", "episodes"))) == 1
    unevaluated = settings.evaluation.wanted and not runs.Run(path).evaluations
    return spent and (path / runs.SUMMARY).exists() and not (settings.callbacks or unevaluated)


def _check_sendable(job: Job) -> None:
    for reference, held in [*job.code.objects.items(), (job.settings.env, job.task)]:
        try:
            cloudpickle.dumps(held)
        except Exception as error:
            raise UserError(
                f"{reference} cannot be sent to Ray actors ({error}). Open such things inside it, or use actors=0."
            ) from None


def _check_restorable(job: Job, path: Path, last: Checkpoint) -> None:
    """All of the checkpoint is checked before anything is started or written."""
    last.read(LEARNER)
    config.check_resumable(job, last.manifest["fixed"], Snapshot.decode(last.read(POLICY)))
    for _entries in _saved_replay(path, last):
        pass
    if changed := kept_code.changed_files(kept_code.of_checkpoint(last)):
        notice(f"Changed since the run's last checkpoint, and used from here on: {', '.join(changed)}")


def _saved_replay(run: Path, checkpoint: Checkpoint) -> Iterator[list[Entry]]:
    entries, size = [], 0
    try:
        for entry in segments.read_span(
            run / runs.REPLAY, checkpoint.manifest["replayed"], checkpoint.manifest["segments"]
        ):
            entries.append(entry)
            if (size := size + len(entry[1])) >= _REFILL_BYTES:
                yield entries
                entries, size = [], 0
    except segments.SegmentError as error:
        raise damaged(checkpoint.path, str(error)) from None
    yield entries
