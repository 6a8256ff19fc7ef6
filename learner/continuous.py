"""What the off-policy methods for Box actions share: their settings, their replay and their critics' targets."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat

from ..core.chunks import Chunk
from ..core.devices import to_device
from ..core.errors import UserError
from ..core.networks import Architecture, Network
from ..core.packing import load_weights
from ..core.plans import Plan
from ..core.settings import BatchSize, Capacity, Copies
from ..core.spaces import Spaces
from .replay import rows_in_2_gb
from .trajectories import ReplaySettings, Trajectories, replay_plan


class ContinuousSettings(ReplaySettings):
    FIXED = (*ReplaySettings.FIXED, "normalise_rewards", "critics")

    envs: Copies = 4
    rollout: Copies = 16
    batch_size: BatchSize = 256
    replay_ratio: PositiveFloat = 256
    replay_capacity: Capacity = 1_000_000
    critics: int = Field(2, ge=1, le=32)
    """A target takes the least of their values"""
    tau: float = Field(0.005, gt=0, le=1)
    """The share of the way that target networks move, for each update"""
    normalise_rewards: bool = True
    """Those far from 1 in size are brought near it, by a factor that is fixed at the first update"""


def defaults(spaces: Spaces) -> dict[str, Any]:
    actions, observations = spaces.actions, spaces.observations
    if actions.discrete:
        other = "alphazero" if spaces.game else "ppo or dqn"
        raise UserError(f"it needs Box actions, and these are {actions.kind}. Use algorithm={other}.")
    if not (np.abs([actions.low, actions.high]) < 1e30).all():
        raise UserError("it needs actions with finite bounds. Give the Box some, or use algorithm=ppo.")
    capacity = min(1_000_000, rows_in_2_gb(observations))
    images = {"network.kind": "cnn", "learning_rate": 1e-4} if observations.has_image else {}
    return {"network.hidden": [256, 256], "replay_capacity": capacity} | images


def architecture(settings: ContinuousSettings, spaces: Spaces) -> Architecture:
    critics, normalise = settings.critics, settings.normalise_observations
    return Architecture(spaces=spaces, network=settings.network, head="actor-q", critics=critics, normalise=normalise)


def plan(settings: ContinuousSettings, spaces: Spaces) -> Plan:
    return replay_plan(settings, spaces, settings.prefetch)


class Drawn(NamedTuple):
    """`prefetch` batches in a row."""

    before: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    discount: torch.Tensor
    after: torch.Tensor


class Replayed:
    """Uniform replay, and a target network that follows the trained one."""

    def __init__(self, settings: ContinuousSettings, network: Network, rng: np.random.Generator) -> None:
        self._settings, self._network, self._rng = settings, network, rng
        self.table = Trajectories(network.architecture.spaces.observations, settings.replay_capacity, network.device)
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self.updates = 0

    def add(self, chunk: Chunk) -> None:
        self.table.add(chunk, np.ones(len(chunk.columns["start"])))

    def draw(self) -> Drawn:
        settings, table, network = self._settings, self.table, self._network
        if self.updates == 0:
            table.fill_normaliser(network.normaliser, self._rng)
            network.value_scale.fill_(table.reward_unit() if settings.normalise_rewards else 1)
            load_weights(self.target, network.state_dict())
        drawn = table.sample(settings.prefetch, settings.batch_size, settings.n_step, settings.gamma, self._rng)
        action, reward, discount = (
            to_device(held, network.device) for held in (table.columns["action"][drawn.slot], *drawn[-2:])
        )
        self.updates += settings.prefetch
        return Drawn(
            table.observations(drawn.before),
            action,
            reward / network.value_scale,
            discount,
            table.observations(drawn.after),
        )

    def noise(self, like: torch.Tensor, count: int = 1) -> torch.Tensor:
        """[count, *like.shape], standard normal, from the generator that a checkpoint holds."""
        return to_device(self._rng.standard_normal((count, *like.shape), np.float32), like.device)

    @torch.no_grad()
    def follow(self, moves: float) -> None:
        """Moves the target network as far as so many steps of `tau` would."""
        share = 1 - (1 - self._settings.tau) ** moves
        torch._foreach_lerp_(list(self.target.parameters()), list(self._network.parameters()), share)
        for own, theirs in zip(self.target.buffers(), self._network.buffers(), strict=True):
            own.copy_(theirs)

    def state(self) -> dict[str, Any]:
        return {"target": dict(self.target.state_dict()), "sampled": self.table.priorities > 0, "updates": self.updates}

    def load(self, state: dict[str, Any]) -> None:
        load_weights(self.target, state["target"])
        self.table.set_priorities(np.arange(len(state["sampled"])), state["sampled"])
        self.updates = state["updates"]
