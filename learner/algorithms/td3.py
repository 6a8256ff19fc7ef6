"""Twin delayed deep deterministic policy gradient (Fujimoto and others, 2018)."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

from ...core.chunks import Chunk
from ...core.errors import UserError
from ...core.networks import Network
from ...core.plans import Plan
from ...core.spaces import Spaces
from .. import continuous
from ..continuous import ContinuousSettings, Drawn, Replayed
from ..criticised import by_hand
from ..optimiser import Adam
from . import Metrics

defaults, architecture = continuous.defaults, continuous.architecture


class Settings(ContinuousSettings):
    noise: NonNegativeFloat = 0.1
    """The deviation that actors add to actions, where -1 and 1 are the bounds"""
    policy_delay: int = Field(2, ge=1, le=64)
    """Updates of the critics to each of the policy and the target networks. It must divide `prefetch`"""
    target_noise: NonNegativeFloat = 0.2
    """The deviation that is added to the target's action"""
    target_noise_clip: NonNegativeFloat = 0.5
    """The most that is added"""


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.prefetch % settings.policy_delay:
        raise UserError(f"prefetch={settings.prefetch} must be a multiple of policy_delay={settings.policy_delay}.")
    return continuous.plan(settings, spaces)


class Algorithm:
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.replayed = settings, network, Replayed(settings, network, rng)
        self.replay = self.replayed.table
        self.actor, self.critics = map(optimiser.part, (network.policy_parameters(), network.value_parameters()))
        self._steps = by_hand("td3", self._gradient_steps) or network.graphed(self._gradient_steps)

    def add(self, chunk: Chunk) -> None:
        self.replayed.add(chunk)

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, drawn = self.settings, self.replayed.draw()
        critic_loss, q = self._steps(self.replayed.noise(drawn.action)[0], *drawn).clone()
        self.replayed.follow(settings.prefetch / settings.policy_delay)
        return settings.prefetch, {"critic_loss": critic_loss, "q": q}

    def _gradient_steps(self, noise: torch.Tensor, *columns: torch.Tensor) -> torch.Tensor:
        settings, network, target, drawn = self.settings, self.network, self.replayed.target, Drawn(*columns)
        size, limit = noise.shape[1], settings.target_noise_clip
        with torch.no_grad():
            jitter = (settings.target_noise * noise).clamp(-limit, limit)
            smoothed = (target.policy_of(drawn.after)[:, :size].tanh() + jitter).clamp(-1, 1)
            targets = drawn.reward + drawn.discount * target.q_of(drawn.after, smoothed).amin(0)

        batches = (column.chunk(settings.prefetch) for column in (drawn.before, drawn.action, targets))
        for count, (observation, action, wanted) in enumerate(zip(*batches, strict=True), 1):
            self.critics.minimise(loss := (network.q_of(observation, action) - wanted).square().mean())
            if count % settings.policy_delay == 0:
                chosen = network.policy_of(observation)[:, :size].tanh()
                q = network.q_of(observation, chosen, critics=1, fixed=True).mean()
                self.actor.minimise(-q)
        return torch.stack([loss, q]).detach()

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self.network, {"kind": "squashed", "noise": self.settings.noise, "random": not self.replayed.updates}

    def state(self) -> dict[str, Any]:
        return self.replayed.state()

    def load(self, state: dict[str, Any]) -> None:
        self.replayed.load(state)
