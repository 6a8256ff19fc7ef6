"""Proximal policy optimisation with a clipped objective (Schulman and others, 2017), recurrent if asked."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt

from ...core.networks import Architecture
from ...core.plans import Plan
from ...core.settings import Fraction, Width
from ...core.spaces import Spaces
from .. import on_policy
from ..on_policy import OnPolicySettings, PolicyGradient, Steps, explained_variance, split, standardised, total_loss
from ..replay import rows_of
from ..sequences import minibatches, sequences
from . import Metrics

REPORTED = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


class Settings(OnPolicySettings):
    FIXED = (*OnPolicySettings.FIXED, "memory", "memory_size")

    epochs: PositiveInt = 10
    """Passes over a batch"""
    minibatch_size: PositiveInt = 256
    """The largest: a batch is split into equal parts"""
    gae_lambda: Fraction = 0.95
    """0 trusts the next value alone, 1 the rewards alone"""
    clip: PositiveFloat = 0.2
    """How far the probability ratio may usefully move from 1"""
    lag: int = Field(0, ge=0, le=1)
    """1 lets actors play the next batch during an update, with weights one version old"""
    memory: Literal["lstm", "gru"] | None = None
    """A recurrent layer after each trunk, for a task that does not show its whole state"""
    memory_size: Width = 64
    """Its units"""
    sequence_length: PositiveInt = 32
    """The most steps that its gradient goes back through"""


def defaults(spaces: Spaces) -> dict[str, Any]:
    return on_policy.defaults(spaces) | ({"epochs": 4, "clip": 0.1} if spaces.observations.has_image else {})


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    memory = {"memory": settings.memory, "memory_size": settings.memory_size} if settings.memory else {}
    return on_policy.architecture(settings, spaces).model_copy(update=memory)


def plan(settings: Settings, spaces: Spaces) -> Plan:
    batch = settings.envs * settings.rollout
    minibatch = batch / math.ceil(batch / settings.minibatch_size)
    return Plan(settings.envs, settings.rollout, ahead=1 + settings.lag, on_policy=True, batch_size=minibatch)


class Algorithm(PolicyGradient[Settings]):
    @cached_property
    def _step(self) -> Callable[..., torch.Tensor]:
        from ..clipped import by_hand  # imports Numba, which actors can do without

        return by_hand(self._gradient_step) or self.network.graphed(self._gradient_step)

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, steps = self.settings, self.take()
        discount = steps.discounts(settings.gamma)
        advantage, target = steps.advantages(self.scale.rewards(steps, discount), discount, settings.gae_lambda)
        scalars = np.stack([steps["log_prob"], standardised(advantage), target], axis=1)
        samples = [*map(steps.tensor, (steps.before, steps["action"], scalars))]
        samples += [] if (legal := steps.legal) is None else [legal]

        results: list[torch.Tensor] = []
        for _ in range(settings.epochs):
            earlier = len(results)
            for (rows, *minibatch), recalled in self._minibatches(steps, samples):
                results.append(self._step(steps.observations(rows), *minibatch, **recalled).clone())

        steps.update_normaliser()
        metrics: Metrics = dict(zip(REPORTED, torch.stack(results[earlier:]).mean(0), strict=True))
        metrics["first_kl"] = results[0][REPORTED.index("approx_kl")]
        return len(results), metrics | {"explained_variance": explained_variance(advantage, target)}

    def _minibatches(self, steps: Steps, samples: list[torch.Tensor]) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Of single steps or, with a memory, of sequences, which begin from the state that the actor had."""
        count = math.ceil(len(steps) / self.settings.minibatch_size)
        if not self.settings.memory:
            order = steps.tensor(self.rng.permutation(len(steps)))
            shuffled = (rows_of(column, order).tensor_split(count) for column in samples)
            yield from ((minibatch, {}) for minibatch in zip(*shuffled, strict=True))
            return
        states, cut = steps["memory"], sequences(steps.goes_on, self.settings.sequence_length)
        for chosen, firsts, real in minibatches(*cut, count, self.rng):
            minibatch = [rows_of(column, steps.tensor(chosen)) for column in samples]
            yield minibatch, {"recalled": (steps.tensor(states[firsts]), steps.tensor(real))}

    def _gradient_step(
        self,
        observation: torch.Tensor,
        action: torch.Tensor,
        scalars: torch.Tensor,
        legal: torch.Tensor | None = None,
        recalled: tuple[torch.Tensor, torch.Tensor] | None = None,
    ) -> torch.Tensor:
        settings, (old_log_prob, advantage, target) = self.settings, scalars.unbind(1)
        policy, value = split(self.network.unrolled(observation, *recalled) if recalled else self.outputs(observation))
        policy = self.distribution.of(policy, legal)

        # A ratio that overflows would turn the weights to NaN.
        log_ratio = (self.distribution.log_prob(policy, action) - old_log_prob).clamp(max=20)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        loss, parts = total_loss(settings, policy_loss, self.distribution.entropy(policy), value, target)
        self.optimiser.minimise(loss)
        with torch.no_grad():
            approx_kl, clip_fraction = (ratio - 1 - log_ratio).mean(), (ratio != clipped).float().mean()
            return torch.stack([*parts.values(), approx_kl, clip_fraction])
