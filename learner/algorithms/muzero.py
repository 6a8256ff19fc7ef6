"""MuZero (Schrittwieser and others, 2020): AlphaZero's search, in a model that is learned with the policy and value."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ...actors.search import LearnedModel, PlaySettings, SearchResult, SearchSettings, by_action, search
from ...actors.selfplay import SelfPlaySettings
from ...core.chunks import Chunk
from ...core.devices import to_device
from ...core.errors import RunError, UserError
from ...core.inference import Inference
from ...core.networks import Architecture, Network
from ...core.plans import Plan
from ...core.settings import BatchSize, Capacity, Copies, Fraction, RunSettings
from ...core.spaces import Spaces
from ...core.world_model import LARGEST_VALUE, ModelSettings
from ...envs.games import make_game
from ..optimiser import Adam
from ..replay import rows_in_2_gb
from ..symmetry import Symmetries
from ..trajectories import Trajectories, is_unscaled, replay_plan
from ..unrolling import as_steps, unroll
from . import Metrics, alphazero

MOST_ACTIONS = 512  # below the root, every node has an edge for each
_REANALYSED_TOGETHER = 512
_REWRITTEN = "policy", "value", "next_value"
_LOSSES = "policy_loss", "value_loss", "reward_loss"


class Settings(RunSettings):
    FIXED = (*RunSettings.FIXED, "model", "replay_capacity", "normalise_observations", "priority_alpha", "window")

    model: ModelSettings = ModelSettings()
    envs: Copies = 32
    """Copies of the environment, in the whole run. Of a board game: those that each actor plays at once"""
    rollout: Copies = 8
    """Steps of each copy in a chunk. Not for a board game"""
    search: SearchSettings = SearchSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    play: PlaySettings = PlaySettings()
    unroll: int = Field(5, ge=1, le=64)
    """Steps of the model that a sample trains"""
    n_step: int = Field(10, ge=1, le=1000)
    """Rewards in a value's target, before the search's value"""
    batch_size: BatchSize = 128
    """Samples in an update"""
    replay_ratio: PositiveFloat = 8
    """How often a step begins a sample, on average"""
    replay_capacity: Capacity = 100_000
    """Rows: steps, and each episode's first frames"""
    window: float = Field(1.0, gt=0, le=1)
    """Samples come from this newest share of all steps so far"""
    reanalyse: NonNegativeFloat = 2.0
    """For each new step, this many old ones are searched again, which renews their policies and values"""
    priority_alpha: Fraction = 0.5
    """A priority is the value's absolute error to this power. 0 samples uniformly"""
    priority_beta: Fraction = 1.0
    """The importance weights' exponent"""
    learning_starts: NonNegativeInt = 1000
    """Steps before the first update"""
    broadcast_every: PositiveInt = 16
    """Updates between snapshots"""
    symmetries: bool = True
    """Each sample is mirrored or turned at random, if a board game has a symmetry"""
    value_weight: NonNegativeFloat = 1.0
    """Of the value's loss"""
    normalise_observations: bool = False
    """By each element's mean and deviation in the replay at the first update, clipped to ±10"""
    gamma: Fraction = 0.997
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat | None = 5


def defaults(spaces: Spaces) -> dict[str, Any]:
    actions, observations = spaces.actions, spaces.observations
    if actions.kind != "Discrete" or actions.size > MOST_ACTIONS:
        these = f"{actions.size:,}" if actions.kind == "Discrete" else actions.kind
        other = "alphazero" if spaces.game else "ppo"
        raise UserError(
            f"it takes up to {MOST_ACTIONS} Discrete actions, and these are {these}. Use algorithm={other}."
        )
    shared: dict[str, Any] = {"play.prior_temperature": 1.0, "self_play.reuse": False}
    if spaces.game:
        own = alphazero.defaults(spaces)
        return shared | {"envs": own.pop("games")} | own | _FOR_GAMES
    shared |= {"search.rule": "gumbel", "search.simulations": 12, "normalise_observations": is_unscaled(observations)}
    if not observations.has_image:
        return shared | {"network.hidden": [128]}
    return shared | _FOR_IMAGES | {"replay_capacity": rows_in_2_gb(observations)}


_FOR_GAMES = {
    "network.hidden": [], "model.latent": 128, "model.dynamics": [256, 256], "model.prediction": 128, "model.bins": 9,
    "search.simulations": 32, "gamma": 1.0, "n_step": 6, "batch_size": 256, "replay_ratio": 2, "window": 0.33,
    "reanalyse": 0.0, "priority_alpha": 0.0, "learning_starts": 2000, "learning_rate": 3e-3, "muon": 2.0,
    "weight_decay": 0.05,
}  # fmt: skip
_FOR_IMAGES = {
    "network.kind": "cnn", "network.hidden": [512], "model.latent": 256, "model.dynamics": [256],
    "model.prediction": 256, "batch_size": 64, "replay_ratio": 4, "reanalyse": 1.0, "learning_starts": 10_000,
    "learning_rate": 3e-4, "broadcast_every": 64,
}  # fmt: skip


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    normalise = settings.normalise_observations
    return Architecture(
        spaces=spaces, network=settings.network, head="latent", model=settings.model, normalise=normalise
    )


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.self_play.reuse or settings.self_play.resignation:
        raise UserError(
            "muzero takes neither self_play.reuse nor self_play.resignation: each search begins from an observation, "
            "and the model must see true endings."
        )
    if settings.search.simulations < 1:
        raise UserError("muzero needs search.simulations of 1 or more.")
    if not spaces.game:
        return replay_plan(settings, spaces, batches=1)
    return alphazero.self_play_plan(settings, settings.envs, spaces)


def _halved_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.lerp(x.detach(), 0.5)


class Algorithm:
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.spaces, device = network.architecture.spaces, network.device
        self.replay = Trajectories(self.spaces.observations, settings.replay_capacity, device)
        game = make_game(settings.environment) if self.spaces.game else None
        self._turns = None if game is None else Symmetries(game, settings.symmetries, device)
        self._policy = {"kind": "search" if self.spaces.game else "planning", "model": "learned"}
        self._policy |= settings.model_dump(include={"search", "self_play", "play", "gamma"})
        self._searcher = Inference(network.architecture, device, settings.precision)
        self._fresh = 1.0  # the priority of a new step
        self._unit = 0.0  # of values and rewards, from the first update on
        self._owed = 0.0  # steps to reanalyse
        self._step = network.graphed(self._gradient_step)
        # Compiling is no part of the run's time.
        self._search(np.zeros((2, *self.spaces.observations.shape), self.spaces.observations.dtype), None, None)

    def add(self, chunk: Chunk) -> None:
        replay, rows, oldest = self.replay, chunk.columns, self._oldest()
        if self.spaces.game:
            rows = as_steps(rows, self.spaces.actions.size)
        else:
            rows = rows | {"sign": (~rows["terminated"]).astype(np.float32)}
        replay.add(replace(chunk, columns=rows), np.full(len(rows["start"]), self._fresh))
        expired = np.arange(max(oldest, replay.total - replay.capacity), self._oldest()) % replay.capacity
        replay.set_priorities(expired, np.zeros(len(expired)))

    def _oldest(self) -> int:
        """The first row in the window."""
        settings, total = self.settings, self.replay.total
        return max(0, total - max(16 * settings.batch_size, settings.learning_starts, int(settings.window * total)))

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, replay, rng = self.settings, self.replay, self.rng
        if not self._unit:
            replay.fill_normaliser(self.network.normaliser, rng)
            self._unit = 1.0 if self.spaces.game else replay.reward_unit()
            self.network.value_scale.fill_(self._unit)
        drawn = replay.sample(1, settings.batch_size, 1, 1, rng)
        unrolled = unroll(replay, drawn.slot, settings.unroll + 1, settings.n_step, settings.gamma, self._unit, rng)
        if np.abs(unrolled.value).max() > LARGEST_VALUE:
            raise RunError(
                f"A value has passed {LARGEST_VALUE * self._unit:,.0f}, the most that fits. Scale the rewards."
            )
        weight = (drawn.priority**-settings.priority_beta).astype(np.float32)
        which = rng.integers(self._turns.count if self._turns else 1, size=settings.batch_size)
        batch = (to_device(array, replay.device) for array in (weight / weight.mean(), which, *unrolled))
        losses, errors = self._step(replay.observations(drawn.before), *batch).split([len(_LOSSES), len(weight)])
        if settings.priority_alpha and np.isfinite(error := errors.cpu().numpy()).all():
            replay.set_priorities(drawn.slot, priority := (error + 0.01) ** settings.priority_alpha)
            self._fresh = float(priority.max())
        self._owed += settings.reanalyse * settings.batch_size / settings.replay_ratio
        while self._owed >= _REANALYSED_TOGETHER:
            self._owed -= _REANALYSED_TOGETHER
            self._reanalyse()
        return 1, dict(zip(_LOSSES, losses.clone(), strict=True))

    def _gradient_step(
        self, observation: torch.Tensor, weight: torch.Tensor, which: torch.Tensor, *columns: torch.Tensor
    ) -> torch.Tensor:
        """`columns` are an `Unrolled`. Returns the losses, and then each sample's error in its first value."""
        settings, model = self.settings, self.network.model
        action, policy, value, reward, sign, known = (column.transpose(0, 1) for column in columns)
        if turns := self._turns:
            observation, action = turns.observations(observation, which), turns.moves(action.T, which).T
            moves = turns.moves(torch.arange(model.actions, device=which.device)[None], which)
            policy = torch.empty_like(policy).scatter_(2, moves.expand_as(policy), policy)
        latents = [self.network.latent_of(observation)]
        for taken in action[:-1]:
            latents.append(model.advance(_halved_gradient(latents[-1]) if len(latents) > 1 else latents[0], taken))
        logits, worth, again = (part.unflatten(0, value.shape) for part in model.predict(torch.cat(latents)))

        shares = weight.expand_as(value) / (settings.unroll * len(weight))
        shares[0] *= settings.unroll  # the first position counts as much as all the others together
        rewarded = torch.cat([torch.zeros_like(known[:1]), known[:-1]])
        targets, counted = torch.stack([value, reward.roll(1, 0)], 2), torch.stack([known, rewarded], 2)
        value_loss, reward_loss = (model.support.loss(worth, targets) * counted * shares[..., None]).sum((0, 1))
        policy_loss = -((policy * logits.log_softmax(2)).sum(2) * shares).sum()
        loss = policy_loss + settings.value_weight * value_loss + reward_loss
        if self.spaces.game:  # whose turn it is must be learned too
            loss += (torch.nn.functional.softplus(-sign[:-1] * again[1:]) * sign[:-1].abs() * shares[1:]).sum()
        self.optimiser.minimise(loss)
        with torch.no_grad():
            errors = model.support.squashed(model.support.mean(worth[0, :, 0])) - model.support.squashed(value[0])
            return torch.cat([torch.stack([policy_loss, value_loss, reward_loss]), errors.abs()])

    def _search(self, seen: np.ndarray, legal: np.ndarray | None, noise: np.random.Generator | None) -> SearchResult:
        self._searcher.load(self.network.state_dict())
        model = LearnedModel(self._searcher, self.settings.gamma)
        return search(model, model.roots_from(self._searcher(seen), legal), self.settings.search, noise)

    def _reanalyse(self) -> None:
        replay, columns, network = self.replay, self.replay.columns, self._searcher
        drawn = replay.sample(1, _REANALYSED_TOGETHER, 1, 1, self.rng)
        legal = columns["legal"][drawn.before[:, -1]] if self.spaces.masked else None
        found = self._search(replay.observations(drawn.before).cpu().numpy(), legal, self.rng)
        columns["policy"][drawn.slot] = by_action(found.moves, found.policy, self.spaces.actions.size)
        columns["value"][drawn.slot] = found.value
        if (cut := (replay.next_steps(drawn.slot) < 0) & (drawn.discount > 0)).any():
            columns["next_value"][drawn.slot[cut]] = network(replay.observations(drawn.after[cut]).cpu().numpy())[:, -1]

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        return self.network, self._policy

    def state(self) -> dict[str, Any]:
        replay, names = self.replay, _REWRITTEN if self.settings.reanalyse and len(self.replay) else ()
        rewritten = {name: replay.columns[name][: len(replay)] for name in names}
        return {"priorities": replay.priorities, "rewritten": rewritten, "pace": [self._fresh, self._owed, self._unit]}

    def load(self, state: dict[str, Any]) -> None:
        self.replay.set_priorities(np.arange(len(state["priorities"])), state["priorities"])
        for name, column in state["rewritten"].items():
            self.replay.columns[name][: len(column)] = column
        self._fresh, self._owed, self._unit = state["pace"]
