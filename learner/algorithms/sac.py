"""Soft actor-critic, with a learned temperature (Haarnoja and others, 2018)."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import nn

from ...core.chunks import Chunk
from ...core.networks import LOG_STD_RANGE, Network
from ...core.packing import load_weights
from .. import continuous
from ..continuous import ContinuousSettings, Drawn, Replayed
from ..criticised import by_hand
from ..optimiser import Adam
from . import Metrics

defaults, architecture, plan = continuous.defaults, continuous.architecture, continuous.plan


class Settings(ContinuousSettings):
    temperature: PositiveFloat = 1.0
    """The reward for a unit of entropy, at first"""
    learn_temperature: bool = True
    """It moves so that the policy keeps `target_entropy`"""
    target_entropy: float | None = None
    """Of actions between -1 and 1. Null is minus their number of elements"""


def squashed(policy: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """tanh(mean + spread × noise), and its log density."""
    mean, log_std = policy.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    drawn = torch.addcmul(mean, log_std.exp(), noise)
    log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # of tanh, with no log of 0
    return drawn.tanh(), (-0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope).sum(1)


class Algorithm:
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.replayed = settings, network, Replayed(settings, network, rng)
        self.replay = self.replayed.table
        self.actor, self.critics = map(optimiser.part, (network.policy_parameters(), network.value_parameters()))
        self.log_temperature = nn.ParameterList([torch.tensor(math.log(settings.temperature), device=network.device)])
        self.tuner = Adam(self.log_temperature, settings.model_copy(update={"weight_decay": 0}))
        size = network.architecture.spaces.actions.size
        self.wanted_entropy = -size if settings.target_entropy is None else settings.target_entropy
        self._steps = by_hand("sac", self._gradient_steps, squashed) or network.graphed(self._gradient_steps)

    def add(self, chunk: Chunk) -> None:
        self.replayed.add(chunk)

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        drawn = self.replayed.draw()
        self.tuner.follow_schedule(progress)
        results = self._steps(self.replayed.noise(drawn.action, 2), *drawn).clone()
        self.replayed.follow(self.settings.prefetch)
        return self.settings.prefetch, dict(zip(("critic_loss", "q", "entropy", "temperature"), results, strict=True))

    def _gradient_steps(self, noise: torch.Tensor, *columns: torch.Tensor) -> torch.Tensor:
        settings, network, drawn = self.settings, self.network, Drawn(*columns)
        (log_temperature,) = self.log_temperature
        with torch.no_grad():
            temperature = log_temperature.exp()
            action, log_prob = squashed(network.policy_of(drawn.after), noise[0])
            soft = self.replayed.target.q_of(drawn.after, action).amin(0) - temperature * log_prob
            targets = drawn.reward + drawn.discount * soft

        batches = (column.chunk(settings.prefetch) for column in (drawn.before, drawn.action, targets, noise[1]))
        for observation, taken, wanted, jitter in zip(*batches, strict=True):
            self.critics.minimise(loss := (network.q_of(observation, taken) - wanted).square().mean())
            action, log_prob = squashed(network.policy_of(observation), jitter)
            q, entropy = network.q_of(observation, action, fixed=True).amin(0).mean(), -log_prob.mean()
            self.actor.minimise(-(q + temperature * entropy))
            if settings.learn_temperature:
                self.tuner.apply([entropy.detach() - self.wanted_entropy])
        return torch.stack([loss, q, entropy, temperature]).detach()

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self.network, {"kind": "squashed", "noise": None, "random": not self.replayed.updates}

    def state(self) -> dict[str, Any]:
        return self.replayed.state() | {
            "temperature": dict(self.log_temperature.state_dict()),
            "tuner": self.tuner.state(),
        }

    def load(self, state: dict[str, Any]) -> None:
        self.replayed.load(state)
        if self.settings.learn_temperature:
            load_weights(self.log_temperature, state["temperature"])
            self.tuner.load(state["tuner"])
