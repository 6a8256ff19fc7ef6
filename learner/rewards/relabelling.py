"""Puts a learned reward in the place of the environment's, in each chunk before the algorithm sees it."""

import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ...core.chunks import Chunk
from ...core.settings import PREFERENCES, RunSettings
from ...core.spaces import Spaces
from ..replay import Table
from ..trajectories import Trajectories
from .models import Moves, from_state
from .preferences import Preferences

_SLICE = 2048  # rows of a replay


@dataclass
class _Copies:
    """Where one actor's copies stood at the end of its last chunk."""

    frames: np.ndarray  # [copies × stack, ...]
    returns: np.ndarray  # [copies], so far


def _stretches(copy: np.ndarray, ended: np.ndarray) -> list[tuple[int, slice, bool]]:
    """The steps of each copy in each episode, and whether they end it."""
    stops = (1 + np.flatnonzero(ended | np.append(copy[1:] != copy[:-1], True))).tolist()
    return [(copy.item(first), slice(first, stop), ended.item(stop - 1)) for first, stop in pairwise([0, *stops])]


class Relabeller:
    def __init__(
        self,
        settings: RunSettings,
        spaces: Spaces,
        given: dict[str, Any] | None,
        recent: int,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        """`given` is the state of another run's reward."""
        self._space = spaces.observations
        self._copies: dict[tuple[int, int], _Copies] = {}
        self._returns: deque[float] = deque(maxlen=recent)
        self._round: Iterator[bool] | None = None
        self.preferences = Preferences(settings, spaces, device, rng) if settings.reward == PREFERENCES else None
        self.reward = self.preferences.ensemble if self.preferences else from_state(given or {})

    def relabelled(self, chunk: Chunk, new: bool) -> Chunk:
        """`error` is dropped, since the actor worked it out from the environment's reward."""
        columns, sender = chunk.columns, chunk.stamp[:2]
        places, moves = self._moves(chunk)
        rewards = np.zeros(len(columns["start"]), np.float32)
        rewards[places] = self.reward.of(moves)
        if new:
            stretches = _stretches(columns["copy"][places], moves.terminated | columns["truncated"][places])
            so_far = self._copies[sender].returns
            for copy, span, ended in stretches:
                so_far[copy] += rewards[places[span]].sum()
                if ended:
                    self._returns.append(so_far[copy])
                    so_far[copy] = 0
            if self.preferences:
                self.preferences.watch(sender, stretches, moves, columns["reward"][places])
        kept = {name: column for name, column in columns.items() if name != "error"}
        return replace(chunk, columns=kept | {"reward": rewards})

    def _moves(self, chunk: Chunk) -> tuple[np.ndarray, Moves]:
        """The rows that are steps, and those steps. A copy's first may have begun in the chunk before."""
        columns, space, stack = chunk.columns, self._space, self._space.stack
        copy, count = columns["copy"], int(columns["copy"][-1]) + 1
        if (held := self._copies.get(chunk.stamp[:2])) is None:
            held = _Copies(np.zeros((count * stack, *space.frame_shape), space.dtype), np.zeros(count))
            self._copies[chunk.stamp[:2]] = held
        frames, edges = np.concatenate([held.frames, columns["observation"]]), copy.searchsorted(np.arange(count + 1))

        def ending_at(rows: np.ndarray, back: int = 0) -> np.ndarray:
            wanted, own = rows[:, None] + np.arange(1 - stack - back, 1 - back), copy[rows][:, None]
            return frames[np.where(wanted < edges[own], (own + 1) * stack - edges[own], count * stack) + wanted]

        places = np.flatnonzero(~columns["start"])
        before, after = (ending_at(places, back).reshape(-1, *space.shape) for back in (1, 0))
        held.frames = ending_at(edges[1:] - 1).reshape(held.frames.shape)
        return places, Moves(before, columns["action"][places], after, columns["terminated"][places])

    def work(self, replay: Table | None, progress: float | None, seconds: float, steps: int) -> bool:
        """A little of a round, in which the reward learns and the replay is rewritten. Returns whether one is on."""
        if self._round is None and self.preferences and self.preferences.wants_round(progress, seconds, steps):
            self._round = self._learn(self.preferences, replay)
        if self._round is not None and not next(self._round, False):
            self._round = None
        return self._round is not None

    def _learn(self, preferences: Preferences, replay: Table | None) -> Iterator[bool]:
        with preferences.round():
            yield from preferences.train()
            if isinstance(replay, Trajectories):
                steps = np.flatnonzero(replay.priorities)
                for first in range(0, len(steps), _SLICE):
                    slots = steps[first : first + _SLICE]
                    before, after = (
                        replay.frames(held).reshape(-1, *self._space.shape) for held in replay.around(slots)
                    )
                    moves = Moves(before, replay.columns["action"][slots], after, replay.columns["terminated"][slots])
                    replay.columns["reward"][slots] = self.reward.of(moves)
                    yield True

    @property
    def metrics(self) -> dict[str, Any]:
        learned = {"learned_return": statistics.fmean(self._returns) if self._returns else None}
        return learned | (self.preferences.metrics if self.preferences else {})
