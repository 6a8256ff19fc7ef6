"""What a search expands its leaves with. The tree never looks inside a state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...envs.games import Game, Outcome


class Model(Protocol):
    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome: ...

    def legal(self, states: np.ndarray) -> np.ndarray:
        """bool [positions, actions]"""

    def evaluate(self, states: np.ndarray) -> np.ndarray:
        """float32 [positions, actions + 1], for unfinished positions: logits, and then the value."""


@dataclass(frozen=True)
class _TrueRules:
    game: Game

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return self.game.play(states, actions)

    def legal(self, states: np.ndarray) -> np.ndarray:
        return self.game.legal(states)


@dataclass(frozen=True)
class NetworkModel(_TrueRules):
    network: Callable[[np.ndarray], np.ndarray]

    def evaluate(self, states: np.ndarray) -> np.ndarray:
        return self.network(self.game.observe(states))


@dataclass(frozen=True)
class RolloutModel(_TrueRules):
    """One random game is a position's value. It learns nothing, so it is a fixed yardstick."""

    rng: np.random.Generator

    def evaluate(self, states: np.ndarray) -> np.ndarray:
        outputs = self.rng.random((len(states), self.game.actions + 1), np.float32) * np.float32(1e-3)  # breaks ties
        outputs[:, -1] = self.game.rollout(states, self.rng)
        return outputs
