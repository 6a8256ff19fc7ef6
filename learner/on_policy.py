"""What the policy-gradient methods share: their settings, a batch of steps, and the actor-critic's loss."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat

from ..core.chunks import Chunk, Columns
from ..core.cores import usable_cores
from ..core.dense import Compiled, compiled_form, quickest
from ..core.devices import to_device
from ..core.errors import UserError
from ..core.networks import Architecture, Network
from ..core.normaliser import Moments
from ..core.settings import Copies, RunSettings
from ..core.spaces import Spaces
from .distributions import Distribution
from .optimiser import Adam
from .replay import gather
from .returns import advantages, discounted_sums


class OnPolicySettings(RunSettings):
    FIXED = (*RunSettings.FIXED, "separate_value", "normalise_observations", "normalise_rewards")

    envs: Copies = 16
    """Copies of the environment, in the whole run"""
    rollout: Copies = 128
    """Steps of each copy in a batch"""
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
    learning_rate: PositiveFloat = 1e-3
    adam_epsilon: PositiveFloat = 1e-5
    max_grad_norm: PositiveFloat | None = 0.5


def defaults(spaces: Spaces) -> dict[str, Any]:
    if spaces.game:
        raise UserError("it needs a single-agent environment, and this is a board game. Use algorithm=alphazero.")
    suited: dict[str, Any] = {} if spaces.actions.discrete else {"entropy_weight": 0.0}
    if not spaces.observations.has_image:
        return suited | {"network.activation": "tanh"}
    return suited | {
        "network.kind": "cnn",
        "network.hidden": [512],
        "separate_value": False,
        "learning_rate": 2.5e-4,
        "normalise_observations": bool(spaces.observations.parts) or spaces.observations.dtype != "uint8",
    }


def architecture(settings: Any, spaces: Spaces) -> Architecture:
    return Architecture(
        spaces=spaces,
        network=settings.network,
        head="actor-critic",
        separate_value=settings.separate_value,
        normalise=settings.normalise_observations,
    )


def acting(network: Network) -> tuple[Network, dict[str, Any]]:
    return network, {"kind": "categorical" if network.architecture.spaces.actions.discrete else "gaussian"}


def prepare(network: Network) -> Distribution:
    """Readies a new network."""
    network.initialise_orthogonally()
    network.eval()  # it must act as it did for the actors, so dropout or batch statistics must not come between
    return Distribution(network.architecture.spaces.actions, network.device)


class Steps:
    """Chunks, joined. `steps[name]` is a column with an entry for each step, and each copy's are in order."""

    def __init__(self, chunks: list[Columns], network: Network) -> None:
        self._network, self._spaces = network, network.architecture.spaces
        joined = len(chunks) > 1
        self._rows = (
            {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]} if joined else chunks[0]
        )
        # The rows just before a step hold the observation that it began from.
        self._places = np.flatnonzero(~self._rows["start"])
        self._frames = self.tensor(self._rows["observation"])
        self.goes_on = np.append(self._places[1:] - self._places[:-1] == 1, False)  # the next entry is the next step
        self.before = self._places[:, None] + np.arange(-self._spaces.observations.stack, 0)  # its frames' rows

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._rows[name][self._places]

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return to_device(array.astype(np.float32) if array.dtype == np.float64 else array, self._network.device)

    def observations(self, rows: torch.Tensor | None = None) -> torch.Tensor:
        """Those that the steps began from, or those in these `rows`, which are laid out as `before` is."""
        return gather(self._frames, self.tensor(self.before) if rows is None else rows, self._spaces.observations)

    @property
    def legal(self) -> torch.Tensor | None:
        return self.tensor(self._rows["legal"][self._places - 1]) if self._spaces.masked else None

    def discounts(self, gamma: float) -> np.ndarray:
        return gamma * ~self["terminated"]

    def advantages(self, reward: np.ndarray, discount: np.ndarray, lam: float) -> tuple[np.ndarray, np.ndarray]:
        """Each step's advantage and value target, by the values that the actors saw."""
        advantage = advantages(reward, discount, value := self["value"], self["next_value"], self.goes_on, lam)
        return advantage, advantage + value

    def update_normaliser(self) -> None:
        """Call it last, so that the update sees observations exactly as the actors did."""
        if self._network.normaliser is not None:
            self._network.normaliser.include(self["observation"])


class RewardScale:
    """The root mean square of returns. A standard deviation would be 0 for a steady return, however large it is."""

    def __init__(self, settings: OnPolicySettings, network: Network) -> None:
        self._wanted, self._network, self._returns = settings.normalise_rewards, network, Moments.empty(())
        self.size = 1.0

    def rewards(self, steps: Steps, discount: np.ndarray) -> np.ndarray:
        """In the network's units, which it updates."""
        if not self._wanted:
            return steps["reward"]
        self._returns = self._returns.including(discounted_sums(reward := steps["reward"], discount * steps.goes_on))
        self.size = math.sqrt(self._returns.variance + self._returns.mean**2) or 1.0
        self._network.value_scale.fill_(self.size)
        return reward / self.size

    def state(self) -> dict[str, Any]:
        return self._returns._asdict()

    def load(self, state: dict[str, Any]) -> None:
        self._returns = Moments(**state)


class PolicyGradient[Own: OnPolicySettings]:
    """All of such an algorithm but its `update`."""

    replay = None

    def __init__(self, settings: Own, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.distribution, self.scale = prepare(network), RewardScale(settings, network)
        self.waiting: list[Columns] = []

    @cached_property
    def dense(self) -> Compiled | None:
        return compiled_form(self.network, second_thread=self.settings.threads != 1 and usable_cores() > 1)

    @cached_property
    def outputs(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """The network's call, in its quickest form."""
        return quickest(self.network, self.dense)

    def add(self, chunk: Chunk) -> None:
        self.waiting.append(chunk.columns)

    def take(self) -> Steps:
        """Those that have come since the last call."""
        steps, self.waiting = Steps(self.waiting, self.network), []
        return steps

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return acting(self.network)

    def state(self) -> dict[str, Any]:
        return {"returns": self.scale.state(), "waiting": self.waiting}

    def load(self, state: dict[str, Any]) -> None:
        self.scale.load(state["returns"])
        self.waiting = state["waiting"]


def standardised(advantage: np.ndarray) -> np.ndarray:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8)


def explained_variance(advantage: np.ndarray, target: np.ndarray) -> Callable[[], float]:
    return lambda: float(1 - advantage.var() / spread) if (spread := target.var()) else 0.0


def split(outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The policy's outputs, and the values."""
    policy, value = outputs.split([outputs.shape[1] - 1, 1], dim=1)
    return policy, value.squeeze(1)


def total_loss(
    settings: OnPolicySettings,
    policy_loss: torch.Tensor,
    entropy: torch.Tensor,
    value: torch.Tensor,
    target: torch.Tensor,
) -> tuple[torch.Tensor, dict[str, Any]]:
    """With its parts, as metrics."""
    value_loss = torch.nn.functional.mse_loss(value, target)
    loss = policy_loss.add(value_loss, alpha=settings.value_weight)
    parts = {"policy_loss": policy_loss.detach(), "value_loss": value_loss.detach(), "entropy": entropy.detach()}
    return loss.sub(entropy, alpha=settings.entropy_weight) if settings.entropy_weight else loss, parts
