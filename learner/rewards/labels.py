"""A person's answers, in a run's `labels/`: a file for each pair of clips, and a log that is only ever appended to."""

import fcntl
import json
import os
import shutil
import time
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, Field
from safetensors import SafetensorError

from ...core.checkpoints import sync_folder, write_atomically
from ...core.errors import UserError
from ...core.packing import pack, unpack
from .clips import Clip
from .preferences import Label

FOLDER, ANSWERS, FORMAT = "labels", "answers.jsonl", 1
Choice = Literal["left", "right", "equal", "unsure", "undone"]
_PREFERENCE = dict(zip(get_args(Choice), (1.0, 0.0, 0.5, None, None), strict=True))


class Answer(BaseModel):
    """A line of the log. The last for a pair is the one that counts."""

    pair: str = Field(pattern=r"^[0-9a-f]{32}$")
    answer: Choice


def write_answer(run: Path, answer: Answer, clips: tuple[Clip, Clip]) -> None:
    """When it returns, the answer would outlast a power cut."""
    (folder := run / FOLDER).mkdir(exist_ok=True)
    if not (file := folder / f"{answer.pair}.safetensors").exists():
        write_atomically(file, pack({"format": FORMAT, "clips": [clip._asdict() for clip in clips]}))
    with (folder / ANSWERS).open("a+b") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # several people may be labelling
        last = os.pread(log.fileno(), 1, max(0, log.seek(0, os.SEEK_END) - 1))
        line = json.dumps(answer.model_dump() | {"time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())})
        log.write(b"\n" * (last not in b"\n") + line.encode() + b"\n")
        log.flush()
        os.fsync(log.fileno())
    sync_folder(folder)
    sync_folder(run)


class Answers:
    """Follows the log as it grows."""

    def __init__(self, run: Path) -> None:
        self._folder, self._read = run / FOLDER, 0
        self.latest: dict[str, Choice] = {}

    def refresh(self) -> list[str]:
        """Returns the pairs that have been answered since the last call."""
        try:
            with (self._folder / ANSWERS).open("rb") as log:
                log.seek(self._read)
                lines = log.readlines()
        except FileNotFoundError:
            return []
        changed = {}
        for line in lines:
            self._read += len(line) * line.endswith(b"\n")  # one that is being written is read again
            if line.rstrip().endswith(b"}"):  # or it was cut short, and the page was never told that it was kept
                try:
                    answer = Answer.model_validate_json(line.decode("utf-8-sig"))
                except ValueError:
                    raise UserError(f"{log.name} has a line that is no answer: {line[:200]!r}.") from None
                if self.latest.get(answer.pair) != answer.answer:
                    changed[answer.pair] = self.latest[answer.pair] = answer.answer
        return list(changed)

    def count(self) -> int:
        """Of the answers that can be learned from."""
        self.refresh()
        return sum(_PREFERENCE[answer] is not None for answer in self.latest.values())

    def news(self) -> dict[str, Label | None]:
        return {pair: self._label(pair) for pair in self.refresh()}

    def _label(self, pair: str) -> Label | None:
        if (preference := _PREFERENCE[self.latest[pair]]) is None:
            return None
        file = self._folder / f"{pair}.safetensors"
        try:
            held = unpack(file.read_bytes())
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{file} cannot be read ({error}). Restore it, or take its lines out of {ANSWERS}."
            ) from None
        if held["format"] > FORMAT:
            raise UserError(f"{file} has format {held['format']}, from a newer offbook. Upgrade to open it.")
        left, right = (Clip(**clip) for clip in held["clips"])
        return Label(left, right, preference)


def copy_labels(source: Path, run: Path) -> None:
    if not (run / FOLDER).exists():
        shutil.copytree(source / FOLDER, partial := run / f".{FOLDER}.partial", dirs_exist_ok=True)
        partial.rename(run / FOLDER)
