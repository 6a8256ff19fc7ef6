"""Many copies of an environment, stepped together. A copy whose episode ends starts the next in the same step."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..core.errors import ActorError


class View(NamedTuple):
    """What some copies show. The arrays belong to the caller."""

    observation: np.ndarray  # [copies, ...]
    legal: np.ndarray | None = None  # [copies, actions]

    def pick(self, copies: np.ndarray) -> "View":
        return View(self.observation[copies], None if self.legal is None else self.legal[copies])


class Step(NamedTuple):
    view: View  # to act on next: where an episode has ended, the start of the next
    reward: np.ndarray  # [copies], as the environment gave it
    terminated: np.ndarray  # [copies]
    truncated: np.ndarray  # [copies]: cut short, so the future still has a value
    final: View | None  # the true last view of each episode that ended, in the order of the copies


class Episode(NamedTuple):
    copy: int
    total_reward: float
    length: int


class Batch(ABC):
    """Subclasses move the environments. This class checks what they give, and adds up episodes."""

    def __init__(self, name: str, copies: int) -> None:
        self.name, self.copies = name, copies
        self._steps = 0
        self._began = np.zeros(copies, np.int64)
        self._returns = np.zeros(copies)
        self._episodes: list[Episode] = []

    @abstractmethod
    def _reset(self, seeds: np.ndarray) -> View: ...

    @abstractmethod
    def _step(self, actions: np.ndarray) -> Step: ...

    @abstractmethod
    def close(self) -> None: ...

    def start(self, rng: np.random.Generator) -> View:
        view = self._reset(rng.integers(2**31 - 1, size=self.copies))
        self._check_view(view)
        return view

    def step(self, actions: np.ndarray) -> Step:
        """`actions` [copies, ...] are in the environment's own units."""
        step = self._step(actions)
        self._steps += 1
        self._check_finite(step.reward, "reward")
        self._check_view(step.view)
        self._returns += step.reward
        if step.final is not None:
            ended = np.flatnonzero(step.terminated | step.truncated)
            self._check_finite(step.final.observation, "observation", ended)
            lengths = self._steps - self._began[ended]
            self._episodes += map(Episode, ended.tolist(), self._returns[ended].tolist(), lengths.tolist())
            self._returns[ended], self._began[ended] = 0, self._steps
        return step

    def take_episodes(self) -> list[Episode]:
        """Those that have ended since the last call."""
        episodes, self._episodes = self._episodes, []
        return episodes

    def _check_view(self, view: View) -> None:
        self._check_finite(view.observation, "observation")
        if view.legal is not None and not (playable := view.legal.any(1)).all():
            raise self._fault("a mask with no legal action", int(playable.argmin()))

    def _check_finite(self, values: np.ndarray, what: str, copies: np.ndarray | None = None) -> None:
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            where = tuple(np.argwhere(~finite)[0])
            raise self._fault(f"{values[where]} in its {what}", where[0] if copies is None else copies[where[0]])

    def _fault(self, what: str, copy: int) -> ActorError:
        return ActorError(
            f"The environment {self.name} gave {what}, at step {self._steps} of copy {copy} "
            f"(step {self._steps - self._began[copy]} of its episode)."
        )
