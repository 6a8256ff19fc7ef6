"""Proximal policy optimisation with a clipped objective (Schulman and others, 2017)."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...core.chunks import Chunk, Columns
from ...core.devices import to_device
from ...core.errors import UserError
from ...core.networks import ILLEGAL, Architecture, Network
from ...core.normaliser import Moments
from ...core.plans import Plan
from ...core.settings import Copies, Fraction, RunSettings
from ...core.spaces import Spaces
from ..optimiser import Adam
from ..replay import gather
from ..returns import advantages, discounted_sums
from . import Metrics

ESTIMATED_FROM = ("reward", "terminated", "value", "next_value")


class Settings(RunSettings):
    FIXED = (*RunSettings.FIXED, "separate_value", "normalise_observations", "normalise_rewards")

    envs: Copies = 16
    """Copies of the environment, in the whole run"""
    rollout: Copies = 128
    """Steps of each copy in a batch"""
    epochs: PositiveInt = 10
    """Passes over a batch"""
    minibatch_size: PositiveInt = 256
    """The largest: a batch is split into equal parts"""
    gae_lambda: Fraction = 0.95
    """0 trusts the next value alone, 1 the rewards alone"""
    clip: PositiveFloat = 0.2
    """How far the probability ratio may usefully move from 1"""
    value_weight: NonNegativeFloat = 0.5
    """Of the value's loss"""
    entropy_weight: NonNegativeFloat = 0.01
    """Of the bonus for a spread-out policy"""
    separate_value: bool = True
    """The value has a trunk of its own"""
    normalise_observations: bool = True
    """By each element's running mean and deviation, clipped to ±10. Choices are left as they are"""
    normalise_rewards: bool = True
    """By the running size of the discounted return"""
    lag: int = Field(0, ge=0, le=1)
    """1 lets actors play the next batch during an update, with weights one version old"""
    learning_rate: PositiveFloat = 1e-3
    adam_epsilon: PositiveFloat = 1e-5
    max_grad_norm: PositiveFloat | None = 0.5


def defaults(spaces: Spaces) -> dict[str, Any]:
    if spaces.game:
        raise UserError("ppo needs a single-agent environment, and this is a board game. Use algorithm=alphazero.")
    suited: dict[str, Any] = {} if spaces.actions.discrete else {"entropy_weight": 0.0}
    if not spaces.observations.has_image:
        return suited | {"network.activation": "tanh"}
    return suited | {
        "network.kind": "cnn",
        "network.hidden": [512],
        "separate_value": False,
        "epochs": 4,
        "clip": 0.1,
        "learning_rate": 2.5e-4,
        "normalise_observations": bool(spaces.observations.parts) or spaces.observations.dtype != "uint8",
    }


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    return Architecture(
        spaces=spaces,
        network=settings.network,
        head="actor-critic",
        separate_value=settings.separate_value,
        normalise=settings.normalise_observations,
    )


def plan(settings: Settings, spaces: Spaces) -> Plan:
    batch = settings.envs * settings.rollout
    minibatch = batch / math.ceil(batch / settings.minibatch_size)
    return Plan(settings.envs, settings.rollout, ahead=1 + settings.lag, on_policy=True, batch_size=minibatch)


class Algorithm:
    replay = None

    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.spaces = network.architecture.spaces
        network.initialise_orthogonally()
        network.eval()  # the ratio compares two policies, so dropout or batch statistics must not come between them
        self._chunks: list[Columns] = []
        self._returns = Moments.empty(())
        self._step = network.graphed(self._gradient_step)
        if (actions := self.spaces.actions).multiple:
            self._options, self._real = (to_device(table, network.device) for table in (actions.options, actions.real))

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk.columns)

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, space, device = self.settings, self.spaces.observations, self.network.device
        rows = {name: np.concatenate([chunk[name] for chunk in self._chunks]) for name in self._chunks[0]}
        self._chunks = []
        steps = np.flatnonzero(~rows["start"])  # the rows just before a step hold the observation that it began from
        advantage, target = self._estimate({name: rows[name][steps] for name in ESTIMATED_FROM}, steps)
        scalars = np.stack([rows["log_prob"][steps], _standardised(advantage), target], axis=1).astype(np.float32)
        batch = [steps[:, None] + np.arange(-space.stack, 0), rows["action"][steps], scalars]
        batch += [rows["legal"][steps - 1]] if self.spaces.masked else []
        frames, *samples = (to_device(array, device) for array in (rows["observation"], *batch))

        minibatches, results = math.ceil(len(steps) / settings.minibatch_size), []
        for _ in range(settings.epochs):
            order = to_device(self.rng.permutation(len(steps)), device)
            shuffled = (column.index_select(0, order).tensor_split(minibatches) for column in samples)
            for frame_rows, *minibatch in zip(*shuffled, strict=True):
                results.append(self._step(gather(frames, frame_rows, space), *minibatch).clone())

        # Only now, so that the update saw observations exactly as the actors did.
        if self.network.normaliser is not None:
            self.network.normaliser.include(rows["observation"][steps])
        names = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
        metrics: Metrics = dict(zip(names, torch.stack(results[-minibatches:]).mean(0), strict=True))
        metrics["first_kl"] = results[0][names.index("approx_kl")]
        metrics["explained_variance"] = 1 - advantage.var() / target.var() if target.var() else 0.0
        return len(results), metrics

    def _estimate(self, taken: Columns, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's advantage and value target, in the network's units."""
        goes_on = np.append(np.diff(steps) == 1, False)
        reward, discount = taken["reward"], self.settings.gamma * ~taken["terminated"]
        if self.settings.normalise_rewards:
            # The root mean square: a standard deviation would be 0 for a steady return, however large it is.
            self._returns = self._returns.including(discounted_sums(reward, discount * goes_on))
            scale = math.sqrt(self._returns.variance + self._returns.mean**2) or 1.0
            self.network.value_scale.fill_(scale)
            reward = reward / scale
        advantage = advantages(reward, discount, taken["value"], taken["next_value"], goes_on, self.settings.gae_lambda)
        return advantage, advantage + taken["value"]

    def _gradient_step(
        self, observation: torch.Tensor, action: torch.Tensor, scalars: torch.Tensor, legal: torch.Tensor | None = None
    ) -> torch.Tensor:
        settings = self.settings
        old_log_prob, advantage, target = scalars.unbind(1)
        outputs = self.network(observation)
        policy, value = outputs.split([outputs.shape[1] - 1, 1], dim=1)
        policy = policy if legal is None else policy.where(legal, ILLEGAL)
        if self.spaces.actions.multiple:  # a row of logits for each element
            policy = policy[:, self._options].where(self._real, ILLEGAL)
        log_prob, entropy = (_categorical if self.spaces.actions.discrete else _gaussian)(policy, action)

        log_ratio = (log_prob - old_log_prob).clamp(max=20)  # a ratio that overflows would turn the weights to NaN
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = torch.nn.functional.mse_loss(value.squeeze(1), target)
        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        self.optimiser.minimise(loss.sub(entropy, alpha=settings.entropy_weight) if settings.entropy_weight else loss)
        with torch.no_grad():
            approx_kl, clip_fraction = (ratio - 1 - log_ratio).mean(), (ratio != clipped).float().mean()
            return torch.stack([policy_loss, value_loss, entropy, approx_kl, clip_fraction])

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self.network, {"kind": "categorical" if self.spaces.actions.discrete else "gaussian"}

    def state(self) -> dict[str, Any]:
        return {"returns": self._returns._asdict()}

    def load(self, state: dict[str, Any]) -> None:
        self._returns = Moments(**state["returns"])


def _standardised(advantage: np.ndarray) -> np.ndarray:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8)


def _categorical(logits: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The log probability of each action, and the mean entropy."""
    log_probs = logits.log_softmax(-1)
    log_prob = log_probs.gather(-1, action[..., None]).flatten(1).sum(1)
    return log_prob, (log_probs.exp() * log_probs).sum() / -len(logits)


def _gaussian(policy: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The log density of each action, and the mean entropy."""
    mean, log_std = policy.chunk(2, dim=1)
    log_norm = log_std.sum(1) + 0.5 * math.log(2 * math.pi) * mean.shape[1]
    z = (action - mean) / log_std.exp()
    return -0.5 * z.square().sum(1) - log_norm, log_norm.mean() + 0.5 * mean.shape[1]
