"""What a search expands its leaves with. The tree never looks inside a state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...envs.games import Game, Outcome


class Model(Protocol):
    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def evaluate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For unfinished positions: float32 [positions, actions + 1], logits and then the value; and the legal mask."""


@dataclass(frozen=True)
class NetworkModel:
    """The true rules, and a network's judgement."""

    game: Game
    network: Callable[[np.ndarray], np.ndarray]

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return self.game.play(states, actions)

    def evaluate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.network(self.game.observe(states)), self.game.legal(states)


@dataclass(frozen=True)
class RolloutModel:
    """The true rules, with one random game as a position's value. It learns nothing, so it is a fixed yardstick."""

    game: Game
    rng: np.random.Generator

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return self.game.play(states, actions)

    def evaluate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self.rng.random((len(states), self.game.actions + 1), np.float32) * np.float32(1e-3)  # breaks ties
        outputs[:, -1] = self.game.rollout(states, self.rng)
        return outputs, self.game.legal(states)
