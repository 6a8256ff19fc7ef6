"""Linear softmax policies, quick enough to play a game out from every leaf of a search."""

import math
from typing import Protocol

import numpy as np
import torch

from ...envs.games import Game
from ...envs.games.go import Go
from ...envs.games.go_patterns import guided_rollouts, move_features, patterns
from ..policies import masked, sample


class RolloutPolicy(Protocol):
    size: int  # of its weights

    def logits(self, weights: torch.Tensor, states: np.ndarray) -> torch.Tensor:
        """[positions, actions]"""

    def play(self, weights: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As `Game.rollout`."""


class ByPatterns:
    def __init__(self, game: Go) -> None:
        self._game, self.size = game, int(patterns().max()) + 1

    def logits(self, weights: torch.Tensor, states: np.ndarray) -> torch.Tensor:
        features = torch.from_numpy(move_features(states, self._game.size, patterns())).to(weights.device)
        return weights.index_select(0, features.flatten()).view(features.shape).sum(2)

    def play(self, weights: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return guided_rollouts(states.copy(), self._game.size, self._game.komi, np.exp(weights), patterns(), rng)


class ByObservation:
    """For any game: each move has a weight for each number in the observation."""

    def __init__(self, game: Game) -> None:
        self._game, self._inputs = game, math.prod(game.observe(game.start(1)).shape)
        self.size = (self._inputs + 1) * game.actions

    def _seen(self, states: np.ndarray) -> np.ndarray:
        """Of about unit length, so that one learning rate suits all games. The last is for a bias."""
        seen = np.ones((len(states), self._inputs + 1), np.float32)
        seen[:, :-1] = self._game.observe(states).reshape(len(states), -1)
        return seen / np.linalg.norm(seen, axis=1, keepdims=True)

    def logits(self, weights: torch.Tensor, states: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._seen(states)).to(weights.device) @ weights.view(-1, self._game.actions)

    def play(self, weights: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        game, matrix = self._game, torch.from_numpy(weights)
        results, side, going = np.zeros(len(states), np.float32), np.ones(len(states)), np.arange(len(states))
        while len(going):
            logits = masked(self.logits(matrix, states).numpy(), game.legal(states))
            states, reward, sign = game.play(states, sample(logits, rng))
            results[going] += side * reward
            states, side, going = (held[sign != 0] for held in (states, side * sign, going))
        return results


def rollout_policy(game: Game) -> RolloutPolicy:
    return ByPatterns(game) if isinstance(game, Go) else ByObservation(game)
