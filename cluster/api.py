"""`train` and `resume`."""

import errno
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.errors import RunError, UserError
from . import config, runs
from .driver import Status, drive
from .runs import Run

PathLike = str | os.PathLike[str]
Progress = Callable[[Status], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run, which has a checkpoint to resume from."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__(f"Interrupted. The run in {run.path} is saved, and can be resumed.")
        self.run, self.signal_number = run, signal_number


def train(
    source: PathLike | None = None,
    /,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Trains from a preset or a YAML file, or from `env=` and `algorithm=` alone, and returns the finished run.

    Other keywords are settings: `train("cartpole-ppo", seed=1, stop={"env_steps": 50_000})`. `out` defaults to a new
    folder under `runs/`. With `resume`, a run that is already there is continued. `progress` is called about once a
    second.
    """
    overrides = config.flatten(settings.items(), "The call")
    return launch(source, overrides, out, resume, progress)


def resume(run: PathLike, /, *, progress: Progress | None = None, **settings: Any) -> Run:
    """Continues a run from its newest checkpoint. Other keywords change its settings."""
    return relaunch(run, config.flatten(settings.items(), "The call"), progress)


def launch(
    source: PathLike | None, overrides: config.Flat, out: PathLike | None, resume: bool, progress: Progress | None
) -> Run:
    """`train`, with the settings kept apart from the other arguments."""
    job = config.resolve(config.override({} if source is None else config.read_source(source), overrides))
    if out is None and resume:
        raise UserError("--resume needs --out, to say which run.")
    path = _new_path(source, job) if out is None else Path(out)
    if not (resume and (path / runs.CONFIG).exists()):
        runs.check_unused(path)
    return _run(job, path, progress)


def relaunch(run: PathLike, overrides: config.Flat, progress: Progress | None) -> Run:
    """`resume`, with the settings kept apart from the other arguments."""
    path = Path(run)
    if not (path / runs.CONFIG).is_file():
        raise UserError(f"{path} is not a run: it has no {runs.CONFIG}.")
    stored = config.read_source(path / runs.CONFIG)
    for key in ("env", "algorithm"):  # with another of these, the stored settings would make no sense
        config.check_unchanged(key, stored.get(key), overrides.get(key, stored.get(key)))
    return _run(config.resolve(config.override(stored, overrides)), path, progress)


def _new_path(source: PathLike | None, job: config.Job) -> Path:
    env = job.settings.env.rpartition(":")[2].rpartition("/")[2]
    name = f"{env}-{job.settings.algorithm}".lower() if source is None else Path(source).stem
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(stem if copy == 1 else f"{stem}-{copy}") for copy in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _run(job: config.Job, path: Path, progress: Progress | None) -> Run:
    try:
        with _catching_signals() as caught:
            finished = drive(job, path, progress or (lambda status: None), lambda: bool(caught))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        raise RunError(f"The run in {path} cannot be written: {error}. Its checkpoints so far are whole.") from error
    if not finished:
        raise Interrupted(Run(path), caught[0])
    return Run(path)


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM is only noted, so that the run can stop at a sound point. A later one is raised."""
    caught: list[int] = []
    first_at = 0.0

    def note(number: int, frame: object) -> None:
        nonlocal first_at
        if caught and time.monotonic() - first_at > 1:  # a wrapper such as `make` or `uv run` passes on the same one
            raise KeyboardInterrupt
        if not caught:
            first_at = time.monotonic()
            with suppress(OSError):  # written directly, since a signal may arrive in the middle of a print
                os.write(2, b" Stopping, with a checkpoint. Ctrl-C again stops without one.\n")
        caught.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
