"""A run's folder: who may write it, and which checkpoints it keeps."""

import fcntl
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..core.checkpoints import BEST, EVALUATIONS, Checkpoint, best_of, checkpoint_paths, find_checkpoint, read_rows
from ..core.errors import RunError, UserError
from . import metrics, segments

CONFIG = "config.yaml"
SUMMARY = "summary.json"
REPLAY = "replay"
LOCK = ".lock"
_NO_CONTENT = ("lost+found", LOCK, f".{CONFIG}.partial")
KEPT_CHECKPOINTS = 3  # the newest; and the best


@dataclass(frozen=True)
class Run:
    """It can be given wherever a path to a run is wanted."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.path / SUMMARY).read_bytes())

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return list(read_rows(self.path / metrics.FILE))

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        return list(read_rows(self.path / EVALUATIONS))

    @property
    def best(self) -> Path:
        """The best checkpoint's folder."""
        return find_checkpoint(self.path / BEST).path


def config_of(run: Path) -> Path:
    if not (run / CONFIG).is_file():
        raise UserError(f"{run} is not a run: it has no {CONFIG}.")
    return run / CONFIG


def check_unused(path: Path) -> None:
    if (path / CONFIG).exists():
        raise UserError(
            f"{path} already holds a run. Continue it with `offbook resume {path}`, or choose another --out."
        )
    if path.exists() and (not path.is_dir() or any(entry.name not in _NO_CONTENT for entry in path.iterdir())):
        raise UserError(f"{path} exists and is not an empty folder. Choose another --out.")


def _try_lock(file: IO[bytes]) -> bool | None:
    """Whether the lock was had, or None where the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def is_live(run: Path) -> bool:
    try:
        with (run / LOCK).open("r+b") as file:
            return not _try_lock(file)
    except FileNotFoundError:
        return False
    except OSError:
        return True


@contextmanager
def locked(path: Path) -> Iterator[Callable[[], None]]:
    """Makes the folder if need be. The lock ends with the process, however that ends.

    It gives a function to call before each write. Where locks do not work, as between some nodes' mounts, that stops
    the earlier of two drivers.
    """
    try:
        path.mkdir(parents=True, exist_ok=True)
        file = (path / LOCK).open("a+b", buffering=0)
    except OSError as error:
        raise UserError(f"The run's folder {path} cannot be made: {error.strerror}.") from None
    with file:
        if _try_lock(file) is False:
            raise UserError(f"{path} is being trained by another process.")
        token = uuid.uuid4().hex.encode()
        file.truncate(0)
        file.write(token)

        def check_owner() -> None:
            with suppress(FileNotFoundError):
                if (path / LOCK).read_bytes() == token:
                    return
            raise RunError(f"Another process has taken {path} over, or removed it. This one has stopped writing to it.")

        try:
            yield check_owner
        finally:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # a simulator that was forked from this process shares the lock


def tidy(run: Path) -> None:
    """Removes what a driver that was killed had half written, or half deleted."""
    for leftover in (*run.glob("checkpoints/.*.partial"), *run.glob("checkpoints/.*.dropped")):
        shutil.rmtree(leftover)
    for leftover in run.glob(f"{REPLAY}/.*.partial"):
        leftover.unlink()


def prune(run: Path, spared: str | None = None) -> Path:
    """Deletes the checkpoints that are not kept, then the segments that no checkpoint needs. Returns the best."""
    checkpoints, unreadable = [], False
    for path in checkpoint_paths(run):
        try:
            checkpoints.append(Checkpoint.open(path))
        except UserError:
            unreadable = True  # it is left for the user to mend, with whatever replay it may need
    best = best_of(run, checkpoints)
    kept = [best, *checkpoints[-KEPT_CHECKPOINTS:], *(held for held in checkpoints if held.path.name == spared)]
    for checkpoint in checkpoints:
        if checkpoint not in kept:  # renamed first, so that a kill never leaves half of one
            shutil.rmtree(checkpoint.path.rename(checkpoint.path.with_name(f".{checkpoint.path.name}.dropped")))
    if not unreadable:
        segments.keep_only(run / REPLAY, {name for checkpoint in kept for name in checkpoint.manifest["segments"]})
    return best.path
