"""The driver: it starts the workers, and is the only one that writes the run's folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..core.checkpoints import LEARNER, POLICY, Checkpoint, checkpoint_paths, damaged, write_atomically
from ..core.devices import usable_cores
from ..core.errors import ActorError
from ..core.plans import assign
from ..core.settings import RunSettings
from . import runs, segments
from .config import Job, check_resumable, to_yaml
from .crew import inline_crew
from .launcher import private_ray
from .placement import place
from .recorder import Recorder
from .stores import Entry, Store

_SLICE = 0.25  # seconds between looks at the run
_REFILL_BYTES = 16 << 20


@dataclass(frozen=True)
class Status:
    """What a progress display needs. `metrics` is empty until the first step."""

    run: Path
    settings: RunSettings
    device: str
    resumed_at: int | None  # the steps in the checkpoint that it began from
    dashboard: str | None
    token: str | None
    metrics: dict[str, Any]


def drive(job: Job, path: Path, progress: Callable[[Status], None], interrupted: Callable[[], bool]) -> bool:
    """Trains in `path`, from its newest checkpoint if it has one. Returns whether a limit was reached."""
    settings = job.settings
    with ExitStack() as stack:
        store: Store | None = None
        if settings.redis is not None:
            from .redis_store import open_redis

            store = stack.enter_context(open_redis(settings.redis))
        stack.enter_context(runs.locked(path))
        last = Checkpoint.open(paths[-1]) if (paths := checkpoint_paths(path)) else None
        state = None
        if last is not None:  # all of it is checked before anything is started or written
            check_resumable(last.manifest["fixed"], settings)
            state, _ = last.read(LEARNER), last.read(POLICY)
            for _entries in _saved_replay(path, last):
                pass
        write_atomically(path / runs.CONFIG, to_yaml(settings))
        resumed_at = None if last is None else last.manifest["metrics"]["env_steps"]
        status = partial(Status, path, settings, str(job.device), resumed_at)
        progress(status(None, None, {}))

        incarnation = 0 if last is None else last.manifest["incarnation"] + 1
        roster = assign(job.plan, settings.actors or 1, incarnation, job.task.spaces.game)
        placement = place(settings, job.plan, job.task.spaces, job.device, usable_cores())
        if settings.actors:
            launched = stack.enter_context(private_ray(settings.dashboard, interrupted))
            from .ray_crew import ray_crew

            crew = stack.enter_context(ray_crew(launched, job, roster, placement, store, state))
        else:
            crew = stack.enter_context(inline_crew(job, roster, placement, store, state))
        for entries in () if last is None else _saved_replay(path, last):
            crew.refill(entries)
        recorder = stack.enter_context(closing(Recorder(job, path, crew, last, incarnation)))
        crew.start()
        report, shown = None, recorder.row
        try:
            while not (interrupted() or (report and report.limit_reached)):
                report = crew.advance(_SLICE)
                recorder.follow(report)
                if recorder.row is not shown:
                    shown = recorder.row
                    progress(status(crew.dashboard, crew.token, recorder.row))
        except ActorError:
            with suppress(Exception):  # the first fault is the one to report
                recorder.checkpoint()
            raise
        finished = recorder.finish()
        progress(status(crew.dashboard, crew.token, recorder.row))
        return finished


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
