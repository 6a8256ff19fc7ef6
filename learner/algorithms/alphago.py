"""AlphaGo (Silver and others, 2016): policies from recorded games, then by policy gradient, a value, and a search."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch.nn import functional

from ...actors.agents import Agent
from ...actors.arena import match
from ...actors.search import MixSettings
from ...actors.search.rollout_policies import rollout_policy
from ...core.chunks import Chunk, Columns
from ...core.devices import to_device
from ...core.errors import UserError
from ...core.inference import Inference
from ...core.networks import ILLEGAL, Architecture, Network
from ...core.packing import load_weights
from ...core.plans import Plan
from ...core.settings import BatchSize, Capacity, Copies, Fraction, Frozen, RunSettings
from ...core.spaces import Spaces
from ...envs.games import make_game
from ..library import Library, read_library
from ..optimiser import Adam
from ..replay import Table, replay_bytes
from ..symmetry import Symmetries
from . import Metrics, alphazero

STAGES = "supervised", "improving", "valuing", "searching", "finished"
_MEASURE_EVERY = 100  # updates
_ROLLOUT_RATE = 0.03  # the linear policy's learning rate
_RATIO_LIMIT = 2.0  # on the importance weight of a move that slightly older weights made
_KEPT = "stage", "done", "trained", "opponent", "longest", "figures", "pool", "waiting"  # in a checkpoint


class Supervised(Frozen):
    updates: PositiveInt = 3000
    """Stage 1: of the policy network and of the rollout policy, on recorded moves"""


class Improving(Frozen):
    games: NonNegativeInt = 16_000
    """Stage 2: of the policy against its earlier selves"""
    pool: int = Field(10, ge=1, le=1000)
    """Those selves, the supervised policy first, which are evenly spaced over the stage"""
    learning_rate: PositiveFloat = 3e-4
    """Of that stage"""


class Valuing(Frozen):
    games: NonNegativeInt = 100_000
    """Stage 3: each gives the value network one position"""
    replay_ratio: PositiveFloat = 6
    """How often such a position is sampled, on average"""


class Searching(Frozen):
    games: NonNegativeInt = 40
    """Stage 4: of the whole player against the improved policy alone"""
    simulations: int = Field(100, ge=1, le=100_000)
    """The player's, in those games"""


class Settings(RunSettings):
    FIXED = (*RunSettings.FIXED, "replay_capacity", "records", "held_out")
    STAGES = STAGES[:-1]

    records: tuple[str, ...] = Field((), max_length=64)
    """Files, folders or archives of [recorded games](alphago.md#records). Each is drawn from equally often"""
    held_out: float = Field(0.1, ge=0, le=0.5)
    """The share of the games in the first of `records` that only measure accuracy"""
    supervised: Supervised = Supervised()
    improving: Improving = Improving()
    valuing: Valuing = Valuing()
    searching: Searching = Searching()
    play: MixSettings = MixSettings()
    games: Copies = 128
    """In a round of each actor"""
    batch_size: BatchSize = 256
    """Positions in an update. Stage 2 takes four times as many"""
    replay_capacity: Capacity = 1_000_000
    """The most positions that the value network learns from"""
    symmetries: bool = True
    """In stages 1 and 3, each sample is mirrored or turned at random, if the game has a symmetry"""
    gamma: Literal[1] = 1
    """Nothing is discounted"""
    learning_rate: PositiveFloat = 3e-3
    """Of stages 1 and 3. Every rate decays over its own stage"""
    final_learning_rate: Fraction = 0.02
    muon: NonNegativeFloat = 2.0
    weight_decay: NonNegativeFloat = 0.05


def defaults(spaces: Spaces) -> dict[str, Any]:
    return {key: value for key, value in alphazero.defaults(spaces).items() if key != "games"}


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    size = rollout_policy(make_game(settings.environment)).size
    return Architecture(spaces=spaces, network=settings.network, head="actor-critic", rollout_weights=size)


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.stop.episode_return is not None:
        raise UserError("stop.episode_return does not apply to alphago, which ends with its last stage.")
    needed = replay_bytes(spaces.observations, settings.replay_capacity)
    return Plan(settings.games, rollout=1, ahead=1, searches=False, replay_bytes=needed)


def inputs(settings: Settings) -> dict[str, Any]:
    if not settings.records:
        raise UserError("alphago learns from recorded games. Give records=PATH: a file, a folder or an archive.")
    game, rng = make_game(settings.environment), np.random.default_rng(settings.seed)
    return read_library(game, settings.records, settings.held_out, rng)._asdict()


class Algorithm:
    """The network itself is the supervised policy, and holds the others."""

    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.rng = settings, network, rng
        self.game = make_game(settings.environment)
        self.replay = Table(network.architecture.spaces.observations, settings.replay_capacity, network.device)
        self._turns = Symmetries(self.game, settings.symmetries, network.device)
        self._rollouts = rollout_policy(self.game)
        self._optimiser = optimiser
        self._parts = {
            name: optimiser.part(network.member_parameters(name))
            for name in ("supervised", "rollout", "improved", "value")
        }
        self._library: Library | None = None
        self._pool: list[dict[str, np.ndarray]] = []
        self._waiting: list[Columns] = []  # stage 2's positions, each of which is learned from once
        self._match: Iterator[None] | None = None
        self._stage = self._done = self._trained = self._opponent = 0  # updates or games, and positions, in this stage
        self._longest = 1  # the plies of a long recorded game
        self._figures: dict[str, float] = {}

    def begin(self, inputs: dict[str, Any]) -> None:
        self._library = library = Library(**inputs)
        self._longest = 1 + int(np.quantile(library.ply, 0.99))
        self._figures = dict(zip(("records", "bad_records"), library.counts.tolist(), strict=True))

    @property
    def stage(self) -> str:
        return STAGES[self._stage]

    @property
    def finished(self) -> bool:
        return self.stage == "finished"

    @property
    def busy(self) -> bool:
        settings = self.settings
        if self.stage == "improving":
            return bool(self._waiting) or self._done >= settings.improving.games
        if self.stage == "valuing":
            behind = self._trained < settings.valuing.replay_ratio * self.replay.total
            return behind or self._done >= settings.valuing.games
        return not self.finished

    def add(self, chunk: Chunk) -> None:
        """A round that was begun in an earlier stage is dropped."""
        stage, columns = chunk.notes["stage"], chunk.columns
        if stage == "valuing" and len(columns["outcome"]):
            if len(self.replay) and self.stage == stage:
                self._measure_value(columns)
            self.replay.append(columns)
        if stage != self.stage:
            return
        self._done += len(chunk.notes["lengths"])
        if stage == "improving":
            order = self.rng.permutation(len(columns["outcome"]))
            parts = np.array_split(order, max(1, math.ceil(len(order) / (4 * self.settings.batch_size))))
            self._waiting += [{name: column[part] for name, column in columns.items()} for part in parts if len(part)]
            if chunk.notes["opponent"] == 0:
                self._figures["improved_score"] = chunk.notes["score"]
            self._choose_opponent()

    @property
    def figures(self) -> dict[str, float]:
        return self._figures | {"stage": self._stage + 1}

    def work(self) -> tuple[int, int, Metrics]:
        return getattr(self, f"_{self.stage}")()

    def _next_stage(self) -> None:
        self._stage, self._done, self._trained = self._stage + 1, 0, 0

    def _minimise(self, name: str, loss: torch.Tensor, progress: float, rate: float | None = None) -> torch.Tensor:
        self._optimiser.follow_schedule(min(1.0, progress), rate)
        self._parts[name].minimise(loss)
        return loss.detach()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return to_device(array, self.network.device)

    def _turned(self, count: int) -> torch.Tensor:
        return self._tensor(self.rng.integers(self._turns.count, size=count))

    def _both_policies(self, chosen: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The network's logits and the rollout policy's, where those recorded moves were made, and the moves."""
        assert self._library is not None
        game, states, which = self.game, self._library.before(self.game, chosen), self._turned(len(chosen))
        outputs = self.network.alone(self._turns.observations(self._tensor(game.observe(states)), which))
        logits = outputs.gather(1, self._turns.moves(self._tensor(np.arange(game.actions)[None]), which))
        quick, legal = self._rollouts.logits(self.network.rollout, states), self._tensor(game.legal(states))
        moves = self._tensor(self._library.moves[chosen]).long()
        return logits.where(legal, ILLEGAL), quick.where(legal, ILLEGAL), moves

    def _supervised(self) -> tuple[int, int, Metrics]:
        settings, library = self.settings, self._library
        assert library is not None
        progress = self._done / settings.supervised.updates
        logits, quick, moves = self._both_policies(library.draw(settings.batch_size, self.rng))
        losses: Metrics = {
            "rollout_loss": self._minimise("rollout", functional.cross_entropy(quick, moves), progress, _ROLLOUT_RATE),
            "policy_loss": self._minimise("supervised", functional.cross_entropy(logits, moves), progress),
        }
        self._done += 1
        over = self._done >= settings.supervised.updates
        if len(library.held_out) and (over or self._done % _MEASURE_EVERY == 0):
            self.network.eval()
            with torch.no_grad():
                logits, quick, moves = self._both_policies(library.held_out)
            self.network.train()
            for name, scores in (("accuracy", logits), ("rollout_accuracy", quick)):
                self._figures[name] = float((scores.argmax(1) == moves).float().mean())
        if over:
            self._library = None
            self._next_stage()
            load_weights(self.network.improved, self.network.member_weights("supervised"))
            self._choose_opponent()
        return settings.batch_size, 1, losses

    def _choose_opponent(self) -> None:
        settings, network = self.settings.improving, self.network
        if len(self._pool) < settings.pool and self._done * settings.pool >= len(self._pool) * settings.games:
            self._pool.append({name: held.cpu().numpy().copy() for name, held in network.improved.state_dict().items()})
        self._opponent = int(self.rng.integers(len(self._pool)))
        load_weights(network.opponent, self._pool[self._opponent])

    def _improving(self) -> tuple[int, int, Metrics]:
        """REINFORCE, with the batch's mean as its baseline."""
        settings, network = self.settings.improving, self.network
        if not self._waiting:
            self._pool = []
            self._next_stage()
            load_weights(network.value, network.improved.state_dict())
            return 0, 0, {}
        batch = {name: self._tensor(column) for name, column in self._waiting.pop(0).items()}
        logits = network.improved.eval()(batch["observation"])[:, :-1]  # as it was for the actors
        log_prob = -functional.cross_entropy(logits.where(batch["legal"], ILLEGAL), batch["action"], reduction="none")
        ratio = (log_prob.detach() - batch["log_prob"]).exp().clamp(max=_RATIO_LIMIT)
        loss = -(ratio * log_prob * (batch["outcome"] - batch["outcome"].mean())).mean()
        self._minimise("improved", loss, self._done / max(1, settings.games), settings.learning_rate)
        return 0, 1, {}

    def _valuing(self) -> tuple[int, int, Metrics]:
        settings, replay = self.settings, self.replay
        if self._trained >= settings.valuing.replay_ratio * replay.total:
            self._next_stage()
            return 0, 0, {}
        slots = self.rng.integers(len(replay), size=settings.batch_size)
        seen = self._turns.observations(replay.observations(slots), self._turned(len(slots)))
        values = self.network.value.train()(seen)
        loss = functional.mse_loss(values[:, -1], self._tensor(replay.columns["outcome"][slots]))
        self._trained += len(slots)
        return 0, 1, {"value_loss": self._minimise("value", loss, self._done / max(1, settings.valuing.games))}

    @torch.no_grad()
    def _measure_value(self, fresh: Columns) -> None:
        """On positions that it has not yet learned from, as a running mean."""
        values = self.network.value.eval()(self._tensor(fresh["observation"]))[:, -1]
        error = float(functional.mse_loss(values, self._tensor(fresh["outcome"])))
        self._figures["value_error"] = error + 0.95 * (self._figures.get("value_error", error) - error)

    def _searching(self) -> tuple[int, int, Metrics]:
        """A move in each game. A match that a checkpoint has cut short is begun again."""
        self._match = self._match or self._play_match()
        if next(self._match, self) is self:
            self._next_stage()
        return max(1, self.settings.searching.games // 2), 0, {}

    def _play_match(self) -> Iterator[None]:
        settings, description = self.settings.searching, self.acting(None)[1]
        if settings.games:
            (network := Inference(self.network.architecture, self.network.device)).load(self.network.state_dict())
            whole = Agent(self.game, network, description).player(settings.simulations)
            alone = Agent(self.game, network, description, {"priors": "improved"})
            rng = np.random.default_rng(self.settings.seed)
            scores = yield from match(self.game, whole, alone.player(0), settings.games, rng)
            self._figures["search_score"] = float(scores.mean())

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        """What a stage has yet to train is kept out of play."""
        settings, forced = self.settings, dict[str, Any]()
        if not self.replay.total:
            forced["mix"] = 1.0
        if self.stage == "supervised":
            forced["priors"] = "supervised"
        player = {"kind": "search", "model": "mixed", "search": {"simulations": settings.searching.simulations}}
        rounds = {"stage": self.stage, "opponent": self._opponent, "longest": self._longest}
        return self.network, player | {"play": settings.play.model_dump() | forced, "forced": forced} | rounds

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, f"_{name}") for name in _KEPT}
        return own | {"library": self._library and self._library._asdict()}

    def load(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": state[name] for name in _KEPT})
        self._library = state["library"] and Library(**state["library"])
