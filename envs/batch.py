"""Many copies of an environment, stepped together. A copy whose episode ends starts the next in the same step."""

import math
import statistics
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import ActorError
from ..core.spaces import Spaces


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
    info: dict[str, float]  # the last number that it gave under each logged key


class Batch(ABC):
    """Subclasses move the environments. This class checks what they give, and adds up episodes."""

    def __init__(self, name: str, spaces: Spaces, copies: int, logged: tuple[str, ...] = ()) -> None:
        self.name, self.spaces, self.copies, self._logged = name, spaces, copies, logged
        self.frames_per_second = 15.0
        self._pictures: list[Any] = []
        self._noted: dict[str, list[float]] = {}
        self._forget()

    def _forget(self) -> None:
        self._steps = 0
        self._began = np.zeros(self.copies, np.int64)
        self._returns = np.zeros(self.copies)
        self._latest: dict[int, dict[str, float]] = {}
        self._episodes: list[Episode] = []

    @abstractmethod
    def _reset(self, seeds: np.ndarray) -> View: ...

    @abstractmethod
    def _step(self, actions: np.ndarray) -> Step: ...

    @abstractmethod
    def close(self) -> None: ...

    def take_pictures(self) -> list[Any]:
        """Of the first copy since the last call, if the batch was made to be filmed."""
        pictures, self._pictures = self._pictures, []
        return pictures

    def start(self, rng: np.random.Generator) -> View:
        self._forget()
        view = self._reset(rng.integers(2**31 - 1, size=self.copies))
        self._check_view(view)
        return view

    def step(self, actions: np.ndarray) -> Step:
        """`actions` [copies, ...] are in the environment's own units."""
        step = self._step(actions)
        self._steps += 1
        if not (finite := np.isfinite(step.reward)).all():
            raise self._fault(f"{step.reward[finite.argmin()]} in its reward,", int(finite.argmin()))
        self._check_view(step.view)
        self._returns += step.reward
        if step.final is not None:
            ended = np.flatnonzero(step.terminated | step.truncated)
            self._check_observation(step.final.observation, ended)
            copies, lengths = ended.tolist(), (self._steps - self._began[ended]).tolist()
            infos = [self._latest.pop(copy, {}) for copy in copies]
            self._episodes += map(Episode, copies, self._returns[ended].tolist(), lengths, infos)
            self._returns[ended], self._began[ended] = 0, self._steps
        return step

    def take_episodes(self) -> list[Episode]:
        """Those that have ended since the last call."""
        episodes, self._episodes = self._episodes, []
        return episodes

    def take_info(self) -> dict[str, float]:
        """Each logged number's mean over the steps that have given it since the last call."""
        noted, self._noted = self._noted, {}
        return {key: statistics.fmean(numbers) for key, numbers in noted.items()}

    def _note(self, copy: int, info: dict[str, Any]) -> None:
        for key in self._logged:
            if (number := number_in(info, key)) is not None:
                self._latest.setdefault(copy, {})[key] = number
                self._noted.setdefault(key, []).append(number)

    def _check_view(self, view: View) -> None:
        self._check_observation(view.observation)
        if view.legal is not None and not (playable := self.spaces.actions.playable(view.legal)).all():
            raise self._fault("a mask with no legal action,", int(playable.argmin()))

    def _check_observation(self, stored: np.ndarray, copies: np.ndarray | None = None) -> None:
        space = self.spaces.observations
        for block, values in zip(space.blocks, space.split(stored), strict=True):
            if (impossible := block.impossible(values)) is not None:
                where = tuple(np.argwhere(impossible)[0])
                remark = " which is outside its space," * bool(block.categories)
                copy = where[0] if copies is None else copies[where[0]]
                raise self._fault(f"{values[where]} in its observation,{remark}", copy)

    def _fault(self, what: str, copy: int) -> ActorError:
        return ActorError(
            f"The environment {self.name} gave {what} at step {self._steps} of copy {copy} "
            f"(step {self._steps - self._began[copy]} of its episode)."
        )


def number_in(info: dict[str, Any], key: str) -> float | None:
    """The finite number under a key, in which a dot may lead into a nested dict."""
    if (value := info.get(key)) is None:
        outer, _, inner = key.partition(".")
        return number_in(info[outer], inner) if inner and isinstance(info.get(outer), dict) else None
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
