"""Behaviour cloning: the policy under which the demonstrated actions are likeliest."""

import math
from typing import Any

import numpy as np
import torch

from ...core.chunks import Chunk
from ...core.dense import quickest
from ...core.devices import to_device
from ...core.networks import Network
from .. import imitation, on_policy
from ..imitation import BATCHES, ImitationSettings
from ..optimiser import Adam
from ..trajectories import Trajectories
from . import Metrics

defaults, architecture, plan = imitation.defaults, on_policy.architecture, imitation.plan

LEAST_STD = 0.1  # of Box actions between -1 and 1. It leaves a run that starts from this one room to explore


class Settings(ImitationSettings):
    NEEDS = ()


class Algorithm:
    def __init__(self, settings: Any, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.distribution, self._forward = on_policy.prepare(network), quickest(network)
        with torch.no_grad():
            getattr(network, "value_head", network.head).weight[-1] = 0
        self.replay = Trajectories(network.architecture.spaces.observations, settings.replay_capacity, network.device)

    def add(self, chunk: Chunk) -> None:
        self.replay.add(chunk, np.ones(len(chunk.columns["start"])))

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, replay, network = self.settings, self.replay, self.network
        replay.fill_normaliser(network.normaliser, self.rng)
        drawn = replay.sample(BATCHES, settings.batch_size, 1, settings.gamma, self.rng)
        action, discount = (
            to_device(held, network.device) for held in (replay.columns["action"][drawn.slot], drawn.discount)
        )
        columns = replay.observations(drawn.before), action, replay.observations(drawn.after), discount
        losses = []
        for batch in zip(*(column.chunk(BATCHES) for column in columns), strict=True):
            self.optimiser.minimise(loss := self.loss(*batch))
            losses.append(loss.detach())
            if network.log_std is not None:
                network.log_std.data.clamp_(min=math.log(LEAST_STD))
        return BATCHES, {"loss": torch.stack(losses).mean()}

    def judged(self, outputs: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        """The actions' log probabilities. Masks are left out, so that the network learns to avoid what is illegal."""
        return self.distribution.log_prob(self.distribution.of(outputs[:, :-1], None), action)

    def loss(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor, discount: torch.Tensor
    ) -> torch.Tensor:
        return -self.judged(self._forward(before), action).mean()

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return on_policy.acting(self.network)

    def state(self) -> dict[str, Any]:
        return {}

    def load(self, state: dict[str, Any]) -> None:
        """The network is all that it has."""
