"""The actor loop: take the newest weights, play within the allowance, hand over chunks. It knows no transport."""

from typing import Any, Protocol

import numpy as np
import torch

from ..core.chunks import Chunk, Columns, Stamp
from ..core.inference import Inference
from ..core.plans import Assignment, Plan
from ..core.settings import RunSettings
from ..core.snapshots import Snapshot
from ..envs.tasks import EnvTask, Task
from .rollouts import Rollouts


class Collector(Protocol):
    def collect(self, network: Inference, description: dict[str, Any]) -> tuple[int, Columns, dict[str, Any]]: ...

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
        rng = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(share.actor, share.incarnation)))
        self._collector: Collector
        if isinstance(task, EnvTask):
            self._collector = Rollouts(task, plan, share, threads, rng)
        else:
            from .selfplay import SelfPlay  # imports Numba, which takes a while

            self._collector = SelfPlay(task.game, share, rng)

    @property
    def may_play(self) -> bool:
        return self._network is not None and self._sent < self.allowance

    def load(self, snapshot: Snapshot) -> None:
        self._network = self._network or Inference(snapshot.architecture, self._device, self._precision)
        self._network.load(snapshot.weights)
        self.version, self._policy = snapshot.version, snapshot.policy

    def step(self) -> Chunk | None:
        """Plays one rollout, or one move in every game, if it may."""
        if self._network is None or not self.may_play:
            return None
        steps, columns, notes = self._collector.collect(self._network, self._policy)
        self._sent += steps
        self._sequence += 1
        return Chunk(
            Stamp(self.share.actor, self.share.incarnation, self._sequence, self.version), steps, columns, notes
        )

    def close(self) -> None:
        self._collector.close()
