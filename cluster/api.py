"""`train` and `resume`."""

import errno
import itertools
import os
import re
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core import code, kept_code
from ..core.checkpoints import checkpoint_paths, find_checkpoint
from ..core.errors import RunError, UserError
from . import config, given, references, runs, sources
from .callbacks import Callbacks
from .driver import Driver, Status
from .runs import Run
from .sources import Flat

PathLike = str | os.PathLike[str]
Progress = Callable[[Status], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal ended a run, which has a checkpoint to resume from."""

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

    Other keywords are settings: `train("cartpole-ppo", seed=1, stop={"env_steps": 50_000})`. Where a setting names
    code, it may be the class or function itself. `out` defaults to a new folder under `runs/`. With `resume`, a run
    that is already there is continued. `progress` is called about once a second.
    """
    return launch(source, sources.flatten(settings.items(), "The call"), out, resume, progress)


def resume(run: PathLike, /, *, progress: Progress | None = None, **settings: Any) -> Run:
    """Continues a run from its newest checkpoint. Other keywords change its settings."""
    return relaunch(run, sources.flatten(settings.items(), "The call"), progress)


def launch(
    source: PathLike | None,
    overrides: Flat,
    out: PathLike | None,
    resume: bool,
    progress: Progress | None,
) -> Run:
    """`train`, with the settings kept apart from the other arguments."""
    if out is None and resume:
        raise UserError("--resume needs --out, to say which run.")
    base = {} if source is None else sources.read_source(source)
    # A run's own copy of the code stands in for files that are gone, also when its config.yaml is repeated.
    earlier = Path(source).parent if source is not None and Path(source).name == runs.CONFIG else None
    resuming = False
    if out is not None and resume and Path(out, runs.CONFIG).exists():
        earlier, resuming = Path(out), True
    elif out is not None:
        runs.check_unused(Path(out))
    try:
        job, objects = _prepare(base, overrides, earlier, resuming)
    except UserError as error:
        key = re.split("['=]", str(error).lstrip("'"))[0]  # a message about a setting begins with KEY= or 'KEY'
        if key in base and key not in overrides:
            raise UserError(f"{error} {key} comes from {source}.") from None
        raise
    return run_job(job, objects, _new_path(source, job) if out is None else Path(out), progress)


def relaunch(run: PathLike, overrides: Flat, progress: Progress | None) -> Run:
    """`resume`, with the settings kept apart from the other arguments."""
    path = Path(run)
    stored = sources.read_source(runs.config_of(path))
    for key in ("env", "algorithm"):  # with another of these, the stored settings would make no sense
        old, new = stored.get(key), overrides.get(key)
        if isinstance(old, str) and isinstance(new, str) and not code.is_object(old):
            config.check_unchanged(key, code.short(old), code.short(new))
    return run_job(*_prepare(stored, overrides, path, True), path, progress)


def _prepare(base: Flat, overrides: Flat, earlier: Path | None, resuming: bool) -> tuple[config.Job, list[Any]]:
    """The job, and the callbacks that are Python objects: those belong to this call, and are no settings of the run."""
    overrides = references.anchor(overrides, [Path()])
    objects = [held for held in overrides.get("callbacks", ()) if not isinstance(held, str | dict)]
    if objects:
        named = [held for held in overrides.pop("callbacks") if isinstance(held, str | dict)]
        overrides |= {"callbacks": named} if named else {}
    kept = None if earlier is None else kept_code.read(earlier, kept_code.newest(earlier))
    flat, resumed = sources.override(base, overrides), None
    if earlier is not None and resuming and checkpoint_paths(earlier):
        resumed = find_checkpoint(earlier)
        suggested, forced = given.followed_from_files(sources.read_source(earlier / runs.CONFIG))
        flat = sources.override(sources.override(suggested, base), overrides) | forced
    return config.resolve(flat, kept, resumed), objects


def _new_path(source: PathLike | None, job: config.Job) -> Path:
    env, algorithm = (
        re.split("[:/ ]", name)[-1].removesuffix(".py") for name in (job.settings.env, job.settings.algorithm)
    )
    name = re.sub(r"[^\w.-]", "", f"{env}-{algorithm}").lower() if source is None else Path(source).stem
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(stem if copy == 1 else f"{stem}-{copy}") for copy in itertools.count(1))
    return next(path for path in paths if not path.exists())


def run_job(
    job: config.Job,
    objects: list[Any],
    path: Path,
    progress: Progress | None,
    interrupted: Callable[[], bool] = lambda: False,
) -> Run:
    """Starts the run, or continues it. `objects` are callbacks."""
    try:
        with job.code.active(), catching_signals() as caught:
            callbacks = Callbacks(job.settings, objects)
            stop = lambda: bool(caught) or interrupted()  # noqa: E731
            finished = Driver(job, path, callbacks, progress or (lambda status: None), stop).drive()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        raise RunError(f"The run in {path} cannot be written: {error}. Its checkpoints so far are whole.") from error
    if not finished:
        raise Interrupted(Run(path), caught[0] if caught else signal.SIGINT)
    return Run(path)


@contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Ctrl-C, SIGTERM and SIGHUP are only noted, so that the run stops at a sound point. A later Ctrl-C is raised."""
    caught: list[int] = []
    first_at = 0.0

    def note(number: int, frame: object) -> None:
        nonlocal first_at
        # A wrapper such as `make` or `uv run` passes on the same one.
        if caught and number == signal.SIGINT and time.monotonic() - first_at > 1:
            raise KeyboardInterrupt
        for descriptor in (1, 2) if number == signal.SIGHUP else ():
            if stat.S_ISCHR(os.fstat(descriptor).st_mode):  # the terminal has gone, and writing to it would raise
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        if not caught:
            first_at, again = time.monotonic(), b" Ctrl-C again stops without one." * (number == signal.SIGINT)
            with suppress(OSError):  # written directly, since a signal may arrive in the middle of a print
                os.write(2, b" Stopping, with a checkpoint." + again + b"\n")
        caught.append(number)

    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not nohup))
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if in_main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
