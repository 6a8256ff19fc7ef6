"""AlphaZero (Silver and others, 2018): a network learns the policy that its search finds, and how its games end."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ...actors.search import SearchSettings
from ...actors.selfplay import SelfPlaySettings
from ...core.chunks import Chunk, Columns
from ...core.devices import to_device
from ...core.errors import UserError
from ...core.networks import ILLEGAL, Architecture, Network
from ...core.plans import Plan
from ...core.settings import Copies, Fraction, RunSettings
from ...core.spaces import Spaces
from ...envs.games import make_game
from ..optimiser import Adam
from ..replay import Table, replay_bytes
from ..returns import advantages
from . import Metrics


class Settings(RunSettings):
    FIXED = (*RunSettings.FIXED, "replay_capacity", "td_lambda")

    games: Copies = 256
    """Played at once by each actor"""
    search: SearchSettings = SearchSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    batch_size: int = Field(256, ge=2, le=65_536)
    """Positions in an update"""
    replay_ratio: PositiveFloat = 3
    """How often a position is sampled, on average"""
    replay_capacity: int = Field(1_000_000, ge=1, lt=2**31)
    """The most positions that the window can hold"""
    window: float = Field(0.33, gt=0, le=1)
    """Batches come from this newest share of all positions so far"""
    learning_starts: NonNegativeInt = 2000
    """Positions before the first update"""
    broadcast_every: PositiveInt = 16
    """Updates between snapshots"""
    symmetries: bool = True
    """Each sample is mirrored or turned at random: 2 ways in Connect Four, 8 in tic-tac-toe"""
    td_lambda: Fraction = 0.9
    """The value target: 1 is the game's outcome, 0 the search's value"""
    value_weight: NonNegativeFloat = 1.0
    """Of the value's loss"""
    gamma: Fraction = 1.0
    learning_rate: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 0.05


def defaults(spaces: Spaces) -> dict[str, Any]:
    if not spaces.game:
        raise UserError("alphazero needs a board game's rules: env=connect4 or tictactoe. Here, use algorithm=ppo.")
    return {"network.kind": "resnet", "network.hidden": [64]}


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    return Architecture(spaces=spaces, network=settings.network, head="actor-critic")


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.gamma != 1:
        raise UserError("alphazero does not discount, so gamma must stay 1.")
    if settings.stop.episode_return is not None:
        raise UserError("stop.episode_return does not apply to self-play. Use stop.seconds or stop.env_steps.")
    if settings.search.simulations < 1:
        raise UserError("Self-play needs search.simulations of 1 or more.")
    return Plan(
        copies=settings.games,
        rollout=1,
        ahead=8,
        updates_per_step=settings.replay_ratio / settings.batch_size,
        learning_starts=settings.learning_starts,
        broadcast_every=settings.broadcast_every,
        batch_size=settings.batch_size,
        replay_bytes=replay_bytes(spaces.observations, settings.replay_capacity),
    )


def value_targets(games: Columns, td_lambda: float) -> np.ndarray:
    """For whole games in a row: target[t] = (1 - λ) value[t] + λ (reward[t] + sign[t] target[t + 1])."""
    value, sign = games["value"], games["sign"]
    ahead = advantages(games["reward"], sign, value, np.roll(value, -1), sign != 0, td_lambda)
    return (value + td_lambda * ahead).astype(np.float32)


class Algorithm:
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.replay = Table(network.architecture.spaces.observations, settings.replay_capacity, network.device)
        symmetries = make_game(settings.env).symmetries()[: None if settings.symmetries else 1]
        self._cells, self._actions = (
            to_device(np.array(part), network.device) for part in zip(*symmetries, strict=True)
        )
        self._step = network.graphed(self._gradient_step)

    def add(self, chunk: Chunk) -> None:
        rows = {name: chunk.columns[name] for name in ("observation", "legal", "policy")}
        self.replay.append(rows | {"target": value_targets(chunk.columns, self.settings.td_lambda)})

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, replay, size = self.settings, self.replay, self.settings.batch_size
        window = min(len(replay), max(size, settings.learning_starts, int(settings.window * replay.total)))
        slots = (replay.total - 1 - self.rng.integers(window, size=size)) % replay.capacity
        batch = [replay.columns[name][slots] for name in ("legal", "policy", "target")]
        batch.append(self.rng.integers(len(self._cells), size=size))
        losses = self._step(replay.observations(slots), *(to_device(array, replay.device) for array in batch))
        return 1, {"policy_loss": losses[0], "value_loss": losses[1]}

    def _gradient_step(
        self,
        observation: torch.Tensor,
        legal: torch.Tensor,
        policy: torch.Tensor,
        target: torch.Tensor,
        symmetry: torch.Tensor,
    ) -> torch.Tensor:
        cells, actions = self._cells.index_select(0, symmetry), self._actions.index_select(0, symmetry)
        outputs = self.network(observation.flatten(1).gather(1, cells).view_as(observation))
        log_probs = outputs[:, :-1].where(legal.gather(1, actions), ILLEGAL).log_softmax(1)
        policy_loss = -(policy.gather(1, actions) * log_probs).sum(1).mean()
        value_loss = torch.nn.functional.mse_loss(outputs[:, -1], target)
        self.optimiser.minimise(policy_loss + self.settings.value_weight * value_loss)
        return torch.stack([policy_loss, value_loss]).detach()

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self.network, {"kind": "search"} | self.settings.model_dump(include={"search", "self_play"})

    def state(self) -> dict[str, Any]:
        return {}

    def load(self, state: dict[str, Any]) -> None:
        """The network, the optimiser and the replay are all that there is."""
