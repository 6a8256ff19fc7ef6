"""What a search expands its leaves with. The tree never looks inside a state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numba import njit

from ...core.inference import Inference
from ...envs.games import Game, Outcome


class Judged(NamedTuple):
    """Unfinished positions. Position i's legal moves, and their logits, lie from starts[i] to starts[i + 1]."""

    starts: np.ndarray
    moves: np.ndarray
    logits: np.ndarray  # float32
    value: np.ndarray  # float32 [positions], for the player to move


class Model(Protocol):
    @property
    def bounded(self) -> bool:
        """Whether values lie between -1 and 1. Otherwise each tree measures them by the range that it has seen."""

    def roots(self, positions: np.ndarray) -> np.ndarray:
        """Its own states for a game's."""

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def evaluate(self, states: np.ndarray) -> Judged: ...


@dataclass(frozen=True)
class _TrueRules:
    game: Game
    bounded: ClassVar = True

    def roots(self, positions: np.ndarray) -> np.ndarray:
        return positions

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return self.game.play(states, actions)

    def _moves(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        game = self.game
        return game.moves(states) or _by_position(np.flatnonzero(game.legal(states)), len(states), game.actions)


@dataclass(frozen=True)
class NetworkModel(_TrueRules):
    """`network` maps observations to [positions, actions + 1]: logits, and then the value."""

    network: Callable[[np.ndarray], np.ndarray]

    def evaluate(self, states: np.ndarray) -> Judged:
        (starts, moves), seen = self._moves(states), self.game.observe(states)
        if (head := getattr(self.network, "wide_head", None)) is not None:  # most of its outputs would go unread
            features = self.network.features(seen)  # type: ignore[attr-defined]
            return Judged(starts, moves, *_legal_outputs(features, *head, starts, moves))
        return Judged(starts, moves, *_legal_only(self.network(seen), starts, moves))


@dataclass(frozen=True)
class RolloutModel(_TrueRules):
    """One random game is a position's value. It learns nothing, so it is a fixed yardstick."""

    rng: np.random.Generator

    def evaluate(self, states: np.ndarray) -> Judged:
        starts, moves = self._moves(states)
        tie_breaks = self.rng.random(len(moves), np.float32) * np.float32(1e-3)
        return Judged(starts, moves, tie_breaks, self.game.rollout(states, self.rng))


@dataclass(frozen=True)
class MixedModel(_TrueRules):
    """AlphaGo's: priors from one network, and a value that mixes another's with a rollout."""

    network: Inference
    priors: str
    mix: float
    rollouts: Any  # a `RolloutPolicy`
    rng: np.random.Generator

    def evaluate(self, states: np.ndarray) -> Judged:
        game, network, seen = self.game, self.network, self.game.observe(states)
        starts, moves = _by_position(np.flatnonzero(game.sensible(states)), len(states), game.actions)
        value = np.zeros(len(states), np.float32)
        if self.mix < 1:
            value += (1 - self.mix) * network.member("value")(seen)[:, -1]
        if self.mix > 0:
            value += self.mix * self.rollouts.play(network.network.rollout.numpy(force=True), states, self.rng)
        return Judged(starts, moves, _legal_only(network.member(self.priors)(seen), starts, moves)[0], value)


@dataclass(frozen=True)
class LearnedModel:
    """A state is a row of a `core.world_model.WorldModel`. No game ends, and only a root has illegal moves."""

    network: Inference
    gamma: float
    game: Game | None = None

    @property
    def bounded(self) -> bool:
        return self.network.network.architecture.spaces.game

    @property
    def actions(self) -> int:
        return self.network.network.model.actions

    def roots(self, positions: np.ndarray) -> np.ndarray:
        assert self.game is not None
        return self.roots_from(self.network(self.game.observe(positions)), self.game.legal(positions))

    def roots_from(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        roots = outputs.copy()
        if legal is not None:
            roots[:, : self.actions][~legal] = -np.inf
        return roots

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        reached, gamma = self.network.imagine(states, actions), np.float32(self.gamma)
        sign = np.where(reached[:, -3] > 0, gamma, -gamma) if self.bounded else np.full(len(reached), gamma)
        return Outcome(reached, reached[:, -2].copy(), sign)

    def evaluate(self, states: np.ndarray) -> Judged:
        legal = np.flatnonzero(states[:, : self.actions] != -np.inf)
        starts, moves = _by_position(legal, len(states), self.actions)
        return Judged(starts, moves, *_legal_only(states, starts, moves))


def model_of(game: Game, network: Inference, description: dict[str, Any]) -> Model:
    """What an agent with this network searches. `description` is its snapshot's `policy`."""
    if description.get("model") == "learned":
        return LearnedModel(network, description["gamma"], game)
    if description.get("model") == "mixed":
        from .rollout_policies import rollout_policy  # imports Go's rules

        play = description["play"]
        return MixedModel(game, network, play["priors"], play["mix"], rollout_policy(game), np.random.default_rng(0))
    return NetworkModel(game, network)


@njit(cache=True)
def _by_position(flat: np.ndarray, positions: int, actions: int) -> tuple[np.ndarray, np.ndarray]:
    starts, at = np.zeros(positions + 1, np.int64), 0
    for position in range(positions):
        while at < len(flat) and flat[at] < (position + 1) * actions:
            flat[at] -= position * actions
            at += 1
        starts[position + 1] = at
    return starts, flat


@njit(cache=True)
def _legal_only(outputs: np.ndarray, starts: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logits = np.empty(len(moves), np.float32)
    for position in range(len(outputs)):
        for at in range(starts[position], starts[position + 1]):
            logits[at] = outputs[position, moves[at]]
    return logits, outputs[:, -1].copy()


@njit(cache=True, fastmath=True, inline="always")
def _output(features: np.ndarray, position: int, weight: np.ndarray, bias: np.ndarray, index: int) -> np.float32:
    total = bias[index]
    for feature in range(features.shape[1]):
        total += features[position, feature] * weight[index, feature]
    return total


@njit(cache=True, fastmath=True)
def _legal_outputs(
    features: np.ndarray, weight: np.ndarray, bias: np.ndarray, starts: np.ndarray, moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    logits, value = np.empty(len(moves), np.float32), np.empty(len(features), np.float32)
    for position in range(len(features)):
        value[position] = np.tanh(_output(features, position, weight, bias, len(bias) - 1))
        for at in range(starts[position], starts[position + 1]):
            logits[at] = _output(features, position, weight, bias, moves[at])
    return logits, value
