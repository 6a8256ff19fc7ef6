"""The questions that wait for the page, and the answers that can still be undone."""

import threading
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from ...cluster import runs
from ...core.errors import UserError
from ...learner.rewards.clips import Clip
from ...learner.rewards.labels import Answer, Answers, write_answer

AHEAD, UNDOABLE = 2, 50


class Question(NamedTuple):
    pair: str
    clips: tuple[Clip, Clip]
    films: list[list[str]]  # each frame as a data URL


class Desk:
    def __init__(self, run: Path, frames_per_second: float) -> None:
        self._run, self._rate, self._answers = run, frames_per_second, Answers(run)
        self._waiting: deque[Question] = deque()
        self._answered: deque[Question] = deque(maxlen=UNDOABLE)
        self._changed = threading.Condition()

    def has_room(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._waiting) < AHEAD, seconds)

    def add(self, question: Question) -> None:
        with self._changed:
            self._waiting.append(question)

    def view(self) -> dict[str, Any]:
        """`pair` is None while the next is being filmed. `last` is the one that can be undone."""
        with self._changed:
            self._answers.refresh()
            question = self._waiting[0] if self._waiting else None
            return {
                "title": str(self._run),
                "live": runs.is_live(self._run),
                "answers": sum(answer != "undone" for answer in self._answers.latest.values()),
                "rate": self._rate,
                "pair": question and question.pair,
                "films": question and question.films,
                "ends": question and [clip.terminated for clip in question.clips],
                "last": self._answered[-1].pair if self._answered else None,
            }

    def answer(self, answer: Answer) -> dict[str, Any]:
        """It is on disk before the next view is given."""
        with self._changed:
            undo = answer.answer == "undone"
            held, place = (self._answered, -1) if undo else (self._waiting, 0)
            if not held or held[place].pair != answer.pair:
                raise UserError("That pair is no longer the one in question, so this answer was not kept.")
            try:
                write_answer(self._run, answer, held[place].clips)
            except OSError as error:
                raise UserError(f"The answer cannot be written, and was not kept: {error.strerror}.") from None
            if undo:
                self._waiting.appendleft(self._answered.pop())
            else:
                self._answered.append(self._waiting.popleft())
            self._changed.notify_all()
            return self.view()
