"""AlphaZero (Silver and others, 2018): a network learns the policy that its search finds, and how its games end."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ...actors.search import PlaySettings, SearchSettings
from ...actors.selfplay import SelfPlaySettings, recorded_moves
from ...core.chunks import Chunk, Columns
from ...core.devices import to_device
from ...core.errors import UserError
from ...core.networks import ILLEGAL, Architecture, Network
from ...core.plans import Plan
from ...core.settings import BatchSize, Capacity, Copies, Fraction, RunSettings
from ...core.spaces import Spaces
from ...envs.games import make_game
from ..gating import Gate, GatingSettings
from ..optimiser import Adam
from ..replay import Table, replay_bytes
from ..returns import advantages
from ..symmetry import Symmetries
from . import Metrics

_REPLAY_BYTES = 512 << 20  # the most that a default replay takes


class Settings(RunSettings):
    FIXED = (*RunSettings.FIXED, "replay_capacity", "td_lambda")

    games: Copies = 256
    """Played at once by each actor"""
    search: SearchSettings = SearchSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    play: PlaySettings = PlaySettings()
    gating: GatingSettings = GatingSettings()
    batch_size: BatchSize = 256
    """Positions in an update"""
    replay_ratio: PositiveFloat = 3
    """How often a position is sampled, on average"""
    replay_capacity: Capacity = 1_000_000
    """The most positions that the window can hold"""
    window: float = Field(0.33, gt=0, le=1)
    """Batches come from this newest share of all positions so far"""
    learning_starts: NonNegativeInt = 2000
    """Positions before the first update"""
    broadcast_every: PositiveInt = 16
    """Updates between snapshots"""
    symmetries: bool = True
    """Each sample is mirrored or turned at random, if the game has a symmetry"""
    td_lambda: Fraction = 0.9
    """The value target: 1 is the game's outcome, 0 the search's value"""
    value_weight: NonNegativeFloat = 1.0
    """Of the value's loss"""
    gamma: Fraction = 1.0
    learning_rate: PositiveFloat = 5e-3
    muon: NonNegativeFloat = 2.0
    weight_decay: NonNegativeFloat = 0.05


def defaults(spaces: Spaces) -> dict[str, Any]:
    if not spaces.game:
        raise UserError("it needs a board game's rules: see docs/games.md. Here, use algorithm=ppo.")
    board = {"network.kind": "resnet", "network.hidden": [64]}
    vector = {"network.kind": "residual-mlp", "network.width": 128, "network.hidden": []}
    vector["network.levels"] = 16 * (spaces.observations.elements <= 64)
    games = 256 if spaces.actions.size <= 64 else 128 if spaces.actions.size <= 128 else 32  # such games are long
    sizes = {"games": games, "replay_capacity": min(1_000_000, _REPLAY_BYTES // _row_bytes(spaces))}
    return sizes | (board if spaces.observations.planes else vector)


def _row_bytes(spaces: Spaces) -> int:
    return replay_bytes(spaces.observations, 1) + 8 * recorded_moves(spaces.actions.size)


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    return Architecture(spaces=spaces, network=settings.network, head="actor-critic")


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.gamma != 1:
        raise UserError("alphazero does not discount, so gamma must stay 1.")
    if settings.search.simulations < 1:
        raise UserError("Self-play needs search.simulations of 1 or more.")
    return self_play_plan(settings, settings.games, spaces)


def self_play_plan(settings: Any, games: int, spaces: Spaces) -> Plan:
    if settings.stop.episode_return is not None:
        raise UserError("stop.episode_return does not apply to self-play. Use stop.seconds or stop.env_steps.")
    return Plan(
        copies=games,
        rollout=1,
        ahead=8,
        updates_per_step=settings.replay_ratio / settings.batch_size,
        learning_starts=settings.learning_starts,
        broadcast_every=settings.broadcast_every,
        batch_size=settings.batch_size,
        replay_bytes=settings.replay_capacity * _row_bytes(spaces),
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
        game = make_game(settings.environment)
        self._turns = Symmetries(game, settings.symmetries, network.device)
        self._gate = Gate(settings.gating, game, network, settings.precision) if settings.gating.every else None
        self._policy = {"kind": "search"} | settings.model_dump(include={"search", "self_play", "play"})
        self._step = network.graphed(self._gradient_step)

    def add(self, chunk: Chunk) -> None:
        rows = {name: chunk.columns[name] for name in ("observation", "moves", "policy")}
        self.replay.append(rows | {"target": value_targets(chunk.columns, self.settings.td_lambda)})

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, replay, size = self.settings, self.replay, self.settings.batch_size
        window = min(len(replay), max(size, settings.learning_starts, int(settings.window * replay.total)))
        slots = (replay.total - 1 - self.rng.integers(window, size=size)) % replay.capacity
        batch = [replay.columns[name][slots] for name in ("moves", "policy", "target")]
        batch.append(self.rng.integers(self._turns.count, size=size))
        losses = self._step(replay.observations(slots), *(to_device(array, replay.device) for array in batch))
        if self._gate is not None:
            self._gate.after_update(self._policy, self.rng)
        return 1, {"policy_loss": losses[0], "value_loss": losses[1]} | (self._gate.metrics if self._gate else {})

    def _gradient_step(
        self,
        observation: torch.Tensor,
        moves: torch.Tensor,
        policy: torch.Tensor,
        target: torch.Tensor,
        symmetry: torch.Tensor,
    ) -> torch.Tensor:
        outputs = self.network(self._turns.observations(observation, symmetry))
        turned = self._turns.moves(moves.clamp(min=0), symmetry)
        log_probs = outputs.gather(1, turned).where(moves >= 0, ILLEGAL).log_softmax(1)
        policy_loss = -(policy * log_probs).sum(1).mean()
        value_loss = torch.nn.functional.mse_loss(outputs[:, -1], target)
        self.optimiser.minimise(policy_loss + self.settings.value_weight * value_loss)
        return torch.stack([policy_loss, value_loss]).detach()

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self._gate.best if self._gate else self.network, self._policy

    def state(self) -> dict[str, Any]:
        return self._gate.state() if self._gate else {}

    def load(self, state: dict[str, Any]) -> None:
        if self._gate is not None:
            self._gate.load(state or self._gate.state() | {"best": self.network.state_dict()})  # gating may be new
