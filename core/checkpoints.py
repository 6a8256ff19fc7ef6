"""A checkpoint on disk: a numbered folder with a policy, the learner's state, and a manifest that vouches for both."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import UserError

FORMAT = 1
MANIFEST = "checkpoint.json"
POLICY = "policy.safetensors"
LEARNER = "learner.safetensors"
REWARD = "reward.safetensors"  # only where one was learned, or trained on
EVALUATIONS = "evaluations.jsonl"
BEST = "best"  # RUN/best names a run's best checkpoint


def write_atomically(path: Path, data: bytes) -> None:
    """Afterwards, even after a power cut, the file holds either all of `data` or what it held before."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes its list of names last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # not every file system can
        os.fsync(descriptor)
    os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file or folder that the user has asked for. It takes its real name only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _canonical(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, indent=2, sort_keys=True).encode()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: dict[str, Any]

    @property
    def run(self) -> Path:
        return self.path.resolve().parent.parent

    @staticmethod
    def write(path: Path, files: dict[str, bytes], facts: dict[str, Any]) -> "Checkpoint":
        manifest = facts | {"format": FORMAT, "files": {name: digest(data) for name, data in files.items()}}
        partial = path.with_name(f".{path.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        signed = _canonical(manifest | {"sha256": digest(_canonical(manifest))})
        try:
            for name, data in (files | {MANIFEST: signed}).items():
                write_atomically(partial / name, data)
            sync_folder(partial)
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)  # on a full disk, it would stand in the way of the next try
        sync_folder(path.parent)  # before any older one is deleted
        return Checkpoint(path, manifest)

    @staticmethod
    def open(path: Path) -> "Checkpoint":
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise UserError(f"{path} has format {manifest['format']}, from a newer offbook. Upgrade to open it.")
            intact = manifest.pop("sha256") == digest(_canonical(manifest))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged(path, f"{MANIFEST} cannot be read ({error})") from None
        if not intact:
            raise damaged(path, f"{MANIFEST} does not match its checksum")
        return Checkpoint(path, manifest)

    def read(self, name: str) -> bytes:
        try:
            data = (self.path / name).read_bytes()
        except OSError as error:
            raise damaged(self.path, f"{name} cannot be read ({error.strerror})") from None
        if digest(data) != self.manifest["files"][name]:
            raise damaged(self.path, f"{name} does not match its checksum")
        return data


def damaged(checkpoint: Path, cause: str) -> UserError:
    earlier = any(path.name < checkpoint.name for path in checkpoint_paths(checkpoint.parent.parent))
    advice = (
        "move its folder out of the run to fall back on the one before" if earlier else "train anew: it is the first"
    )
    return UserError(f"The checkpoint {checkpoint} is damaged: {cause}. Restore it, or {advice}.")


def checkpoint_paths(run: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in run.glob("checkpoints/*") if path.name.isdecimal()), key=lambda p: int(p.name))


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """A run's JSON lines, but for a last one that is still being written."""
    try:
        with path.open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.endswith(b"\n") and line.strip())
    except FileNotFoundError:
        return
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {error}.") from None


def best_of(run: Path, checkpoints: list[Checkpoint]) -> Checkpoint:
    """By evaluation if any has had one, or else by the score in training. The later of equals."""
    evaluated = {row["checkpoint"]: row["eval_return"] for row in read_rows(run / EVALUATIONS)}
    scores = [evaluated.get(checkpoint.path.name) for checkpoint in checkpoints]
    if all(score is None for score in scores):
        scores = [checkpoint.manifest["score"] for checkpoint in checkpoints]
    return checkpoints[
        max(((score, index) for index, score in enumerate(scores) if score is not None), default=(0, -1))[1]
    ]


def find_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """The checkpoint that a path names: itself, a run's newest, or as RUN/best its best."""
    path = Path(path)
    if path.name == BEST and not path.exists() and (paths := checkpoint_paths(path.parent)):
        return best_of(path.parent, [Checkpoint.open(path) for path in paths])
    if (path / MANIFEST).exists() or (path / POLICY).exists():
        return Checkpoint.open(path)
    if paths := checkpoint_paths(path):
        return Checkpoint.open(paths[-1])
    if (path / "config.yaml").exists():
        raise UserError(f"The run {path} has no checkpoint yet.")
    raise UserError(f"{path} is not a run or a checkpoint" + ("." if path.exists() else ": there is no such folder."))
