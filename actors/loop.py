"""The actor loop: take the newest weights, play within the allowance, hand over chunks. It knows no transport."""

import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch

from ..core.chunks import Chunk, Stamp
from ..core.devices import seed_globally
from ..core.inference import Inference
from ..core.plans import Assignment, Plan
from ..core.settings import RunSettings
from ..core.snapshots import Snapshot
from ..envs.tasks import EnvTask, Task
from .policy_games import PolicyGames
from .rollouts import Collected, Rollouts

_LONGEST_STEP = 0.25  # seconds, after which a rollout is left to be continued


class Collector(Protocol):
    def collect(self, network: Inference, description: dict[str, Any]) -> Iterator[Collected | None]: ...

    def reseat(self, share: Assignment) -> None: ...

    def close(self) -> None: ...


class Actor:
    def __init__(
        self, settings: RunSettings, task: Task, plan: Plan, share: Assignment, device: torch.device, threads: int
    ) -> None:
        self.share = share
        self.version = 0  # of the weights that it holds
        self.allowance = 0  # it plays while it has sent fewer steps than this
        self._device, self._precision = device, settings.precision
        self._network: Inference | None = None
        self._policy: dict[str, Any] = {}
        self._sent = self._sequence = 0
        self._collecting: Iterator[Collected | None] | None = None
        self._seconds = 0.0  # spent on the chunk in hand
        seeds = np.random.SeedSequence(settings.seed, spawn_key=(share.actor, share.incarnation))
        rng = np.random.default_rng(seeds)
        seed_globally(int(seeds.generate_state(1)[0]))
        self._collector: Collector
        if isinstance(task, EnvTask):
            self._collector = Rollouts(task, plan, share, threads, rng)
        elif not plan.searches:
            self._collector = PolicyGames(task.game, share, rng)
        else:
            from .selfplay import SelfPlay  # imports Numba, which takes a while

            self._collector = SelfPlay(task.game, share, rng)

    def reseat(self, share: Assignment) -> None:
        """Goes on with the same episodes or games, for a learner or a store that knows nothing of what it has sent."""
        self.share, self._collecting = share, None
        self.version = self.allowance = self._sent = self._sequence = 0
        self._collector.reseat(share)

    @property
    def may_play(self) -> bool:
        return self._network is not None and self._sent < self.allowance

    @property
    def midway(self) -> bool:
        """Whether it has begun a chunk, which it must finish with the weights that it has."""
        return self._collecting is not None

    def load(self, snapshot: Snapshot) -> None:
        self._network = self._network or Inference(
            snapshot.architecture, self._device, self._precision, len(self.share.copies)
        )
        self._network.load(snapshot.weights)
        self.version, self._policy = snapshot.version, snapshot.policy

    def step(self) -> Chunk | None:
        """Plays one rollout, or one move in every game, if it may. With a slow environment that takes several calls."""
        if self._network is None or not self.may_play:
            return None
        self._collecting = self._collecting or self._collector.collect(self._network, self._policy)
        began = time.perf_counter()
        while (collected := next(self._collecting)) is None and time.perf_counter() - began < _LONGEST_STEP:
            pass
        self._seconds += time.perf_counter() - began
        if collected is None:
            return None
        steps, columns, notes = collected
        notes["seconds"], self._seconds, self._collecting = self._seconds, 0.0, None
        self._sent += steps
        self._sequence += 1
        stamp = Stamp(self.share.actor, self.share.incarnation, self._sequence, self.version)
        return Chunk(stamp, steps, columns, notes)

    def close(self) -> None:
        self._collector.close()
