"""The forms that a learned reward takes. Each is stored as plain data, in a checkpoint's file of its own."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn

from ...actors.saved import stored_observations
from ...core.checkpoints import REWARD, find_checkpoint
from ...core.critics import Critic
from ...core.devices import CPU, to_device
from ...core.errors import UserError
from ...core.networks import Architecture, Network, blocks_of, input_scales
from ...core.normaliser import Normaliser
from ...core.packing import load_weights, unpack
from ...core.settings import NetworkSettings
from ...core.spaces import Spaces
from ...core.trunks import build_trunk
from ..distributions import Distribution

_CONVOLUTIONS = (16, 8, 4), (16, 4, 2)
_BYTES_AT_ONCE, _STEPS_AT_ONCE = 8 << 20, 4096


class Moves(NamedTuple):
    """Steps, as a reward sees them. Observations are as they are stored, and actions as policies choose them."""

    before: np.ndarray
    action: np.ndarray
    after: np.ndarray
    terminated: np.ndarray

    def pick(self, rows: Any) -> "Moves":
        return Moves(*(column[rows] for column in self))


class Reward(ABC):
    """Call it with one step, or with a batch in each argument, in the environment's own units."""

    KIND: ClassVar[str]
    spaces: Spaces
    gamma: float | None = None  # the discount for which it was recovered

    @abstractmethod
    def _of(self, moves: Moves) -> np.ndarray: ...

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """The arguments that make it again."""

    @property
    def is_blank(self) -> bool:
        """Whether it is 0 everywhere, since it has had nothing to learn from."""
        return False

    def of(self, moves: Moves) -> np.ndarray:
        """[steps]. A drawn action counts as the environment got it: within its bounds."""
        actions = self.spaces.actions
        moves = moves if actions.discrete else moves._replace(action=actions.from_env(actions.to_env(moves.action)))
        size = int(np.clip(_BYTES_AT_ONCE // moves.after[:1].nbytes, 1, _STEPS_AT_ONCE))
        with torch.no_grad():
            parts = [self._of(moves.pick(slice(first, first + size))) for first in range(0, len(moves.action), size)]
        return np.concatenate(parts, dtype=np.float32)

    def __call__(self, observation: Any, action: Any, next_observation: Any, terminated: Any = False) -> Any:
        space, actions = self.spaces.observations, self.spaces.actions
        (before, single), (after, _) = (stored_observations(space, held) for held in (observation, next_observation))
        try:
            given = np.asarray(action, np.float64).reshape(len(before), len(actions.low))
            ends = np.broadcast_to(np.asarray(terminated, bool), len(after))
        except (TypeError, ValueError):
            given = None
        if given is None or len(before) != len(after) or actions.impossible(given).any():
            raise UserError("A reward needs a possible action, and a next observation, for each observation.")
        rewards = self.of(Moves(before, actions.from_env(given), after, ends))
        return float(rewards[0]) if single else rewards

    def state(self) -> dict[str, Any]:
        return {"kind": self.KIND, "spaces": self.spaces.model_dump()} | self._fields()


class TableReward(Reward):
    """What each state of a model pays for entering it."""

    KIND = "table"

    def __init__(self, spaces: Spaces, table: np.ndarray, gamma: float) -> None:
        self.spaces, self.table, self.gamma = spaces, table, gamma

    def _of(self, moves: Moves) -> np.ndarray:
        return self.table[moves.after.reshape(-1) - self.spaces.observations.starts[0]]

    def _fields(self) -> dict[str, Any]:
        return {"table": self.table, "gamma": self.gamma}


class ImpliedReward(Reward):
    """The one whose optimal action values are an actor-critic's Q = V + temperature × log π: Q - gamma × max Q'.

    By that alone an agent that makes mistakes would gain by ending its episode, even where the expert never does. So a
    mistake costs at most the temperature, and each step pays that much times the share of demonstrations that `last`.
    """

    KIND = "implied"

    def __init__(
        self,
        spaces: Spaces,
        architecture: dict[str, Any],
        weights: dict[str, Any],
        gamma: float,
        temperature: float,
        last: float,
    ) -> None:
        self.spaces, self.gamma, self._temperature, self._last = spaces, gamma, temperature, last
        with torch.random.fork_rng(devices=[]):
            self._network = Network(Architecture(**architecture)).place(CPU, "float32").eval()
        load_weights(self._network, weights)
        self._distribution = Distribution(spaces.actions, CPU)

    def _of(self, moves: Moves) -> np.ndarray:
        outputs, count = self._network(to_device(np.concatenate([moves.before, moves.after]), CPU)), len(moves.action)
        policy, log_prob = self._distribution.of(outputs[:, :-1], None), self._distribution.log_prob
        top = log_prob(policy, policy.argmax(-1) if self.spaces.actions.discrete else policy.chunk(2, dim=1)[0])
        mistake = (top[:count] - log_prob(policy[:count], to_device(moves.action, CPU))).clamp(max=1).numpy()
        now, then = np.split((outputs[:, -1] + self._temperature * top).numpy(), 2)
        return self._temperature * (self._last - mistake) + now - self.gamma * ~moves.terminated * then

    def _fields(self) -> dict[str, Any]:
        held = {"architecture": self._network.architecture.model_dump(), "weights": dict(self._network.state_dict())}
        return held | {"gamma": self.gamma, "temperature": self._temperature, "last": self._last}


class Ensemble(Reward):
    """The mean of several networks, each standardised. It is 0 until `standardise` is first called."""

    KIND = "ensemble"

    def __init__(
        self, spaces: Spaces, members: int, hidden: tuple[int, ...], weights: dict[str, Any] | None = None
    ) -> None:
        self.spaces, self._shape = spaces, {"members": members, "hidden": list(hidden)}
        observations = spaces.observations
        kind: Any = "cnn" if observations.has_image else "mlp"
        bare = NetworkSettings(kind=kind, convolutions=_CONVOLUTIONS, hidden=())
        self._looks = 2 - observations.stacked  # a stack of frames shows what came before
        self.module = module = nn.Module()
        self.normaliser = module.normaliser = Normaliser(observations)
        encoders, sizes = zip(
            *(build_trunk(bare, observations, input_scales(spaces, True)) for _ in range(members)), strict=True
        )
        inputs = self._looks * sizes[0] + spaces.actions.size + 1
        self._encoders = module.encoders = nn.ModuleList(encoders)
        self._heads = module.heads = nn.ModuleList(Critic(inputs, NetworkSettings(hidden=hidden)) for _ in encoders)
        module.register_buffer("centre", torch.zeros(members, 1))
        module.register_buffer("scale", torch.zeros(members, 1))
        if weights is not None:
            load_weights(module, weights)

    def each(self, moves: Moves) -> torch.Tensor:
        """[members, steps], as the members are trained."""
        space, actions, count = self.spaces.observations, self.spaces.actions, len(moves.action)
        device = self.module.get_buffer("scale").device
        facts = np.zeros((count, actions.size + 1), np.float32)
        if actions.discrete:
            facts[np.arange(count)[:, None], moves.action.reshape(count, -1) + actions.options[:, 0]] = 1
        else:
            facts[:, :-1] = moves.action
        facts[:, -1], looks = moves.terminated, (moves.after, moves.before)[: self._looks]
        seen = [self.normaliser(blocks_of(space, to_device(look, device))) for look in looks]
        rewards, joined = [], None
        for encoder, head in zip(self._encoders, self._heads, strict=True):
            if joined is None or space.has_image:  # or else an encoder has no weights, and all give the same
                features = [encoder(blocks[0] if len(blocks) == 1 else blocks) for blocks in seen]
                joined = torch.cat([*features, to_device(facts, device)], dim=1)
            rewards.append(head(joined, False))
        return torch.stack(rewards)

    @property
    def is_blank(self) -> bool:
        return not self.module.get_buffer("scale").any()

    def standardise(self, rewards: torch.Tensor, centred: bool) -> None:
        """By what `each` gave for typical steps."""
        centre, scale = self.module.get_buffer("centre"), self.module.get_buffer("scale")
        centre.copy_(rewards.mean(1, keepdim=True) * centred)
        scale.copy_(((rewards - centre).square().mean(1, keepdim=True) + 1e-8).rsqrt())

    def _of(self, moves: Moves) -> np.ndarray:
        centre, scale = self.module.get_buffer("centre"), self.module.get_buffer("scale")
        return ((self.each(moves) - centre) * scale).mean(0).cpu().numpy()

    def _fields(self) -> dict[str, Any]:
        return self._shape | {"weights": dict(self.module.state_dict())}


def from_state(state: dict[str, Any]) -> Reward:
    kind: Any = next(kind for kind in (TableReward, ImpliedReward, Ensemble) if state["kind"] == kind.KIND)
    fields = {name: held for name, held in state.items() if name not in ("kind", "spaces")}
    with torch.random.fork_rng(devices=[]):  # the initial weights are never used
        return kind(Spaces(**state["spaces"]), **fields)


def load_reward(run: str | os.PathLike[str], spaces: Spaces | None = None) -> Reward:
    """The reward in a run's newest checkpoint, or in the checkpoint given. It must suit any `spaces` that are given."""
    checkpoint = find_checkpoint(run)
    if REWARD not in checkpoint.manifest["files"]:
        raise UserError(
            f"{run} has learned no reward. Only iq-learn, maxent-irl, lp-irl and reward=preferences learn one."
        )
    reward = from_state(unpack(checkpoint.read(REWARD)))
    theirs = reward.spaces
    if spaces and (spaces.observations, spaces.actions) != (theirs.observations, theirs.actions):
        raise UserError(f"The reward in {run} is of another environment: {spaces.difference(theirs)}.")
    return reward
