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


def sound_moves(model: Model, states: np.ndarray) -> np.ndarray:
    """The legal mask, narrowed by looking two moves ahead.

    A move that wins at once rules out the others, and one that lets the opponent win at once is ruled out. Where every
    move does that, the first is kept, which is enough to prove the loss.
    """
    legal = model.legal(states)
    position, action = np.nonzero(legal)
    reached, worth, sign = model.step(states.take(position, axis=0), action)
    answered = np.flatnonzero(sign < 0)
    move, reply = np.nonzero(model.legal(reached.take(answered, axis=0)))
    move = answered[move]
    worth[move[model.step(reached.take(move, axis=0), reply).reward >= 1]] = -1
    scores = np.full(legal.shape, -2, np.float32)
    scores[position, action] = worth
    best = scores.argmax(1)
    sound = scores >= np.maximum(0, scores[np.arange(len(best)), best])[:, None]
    sound[np.arange(len(best)), best] = True
    return sound
