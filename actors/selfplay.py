"""Plays many games against itself, a move at a time, and hands over each game when it ends.

A row is a position and what followed, and a game's rows are in order. Columns: observation, legal, policy and value
(the search's), reward and sign (see `envs.games.Outcome`).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from ..core.chunks import Columns
from ..core.inference import Inference
from ..core.plans import Assignment
from ..core.settings import Frozen
from ..envs.games import Game, random_openings
from .arena import play_match, rollout_player, search_player
from .policies import sample
from .rollouts import Collected
from .search import NetworkModel, SearchSettings, search

# Strength during training: the agent, searching as it does in self-play, against a fixed opponent.
STRENGTH_ROLLOUTS = 200
STRENGTH_GAMES = 50
STRENGTH_GAPS = 10, 120  # in moves of the first actor: short at first, when strength changes quickly


class SelfPlaySettings(Frozen):
    opening_moves: NonNegativeInt = 8
    """A game begins with 0 to this many random moves, which are not learned from"""
    temperature: NonNegativeFloat = 1.0
    """At which a game's first searched moves are sampled from the search's policy"""
    temperature_moves: NonNegativeInt = 12
    """How many those are. Later moves are the best found"""


class SelfPlay:
    def __init__(self, game: Game, share: Assignment, rng: np.random.Generator) -> None:
        self._game, self._rng, self._count = game, rng, len(share.copies)
        self.reseat(share)
        self._states = game.start(self._count)
        self._lengths = np.zeros(self._count, np.int64)
        self._record: Columns = {}  # [games, max_moves, ...]
        self._moves = self._rate_at = 0

    def reseat(self, share: Assignment) -> None:
        self._rates_strength = share.copies.start == 0

    def close(self) -> None:
        """Games hold nothing that needs releasing."""

    def collect(self, network: Inference, description: dict[str, Any]) -> Iterator[Collected | None]:
        """Makes a move in every game. Yields the games that this has finished."""
        game, rng = self._game, self._rng
        settings, searching = SelfPlaySettings(**description["self_play"]), SearchSettings(**description["search"])
        fresh = self._lengths == 0
        opening = rng.integers(min(settings.opening_moves, game.max_moves) + 1, size=fresh.sum())
        self._states[fresh] = random_openings(game, opening, rng)

        states, model = self._states, NetworkModel(game, network)
        found = search(model, states, searching, noise=rng)
        actions = found.policy.argmax(1)
        if settings.temperature:
            with np.errstate(divide="ignore"):
                sampled = sample(np.log(found.policy) / settings.temperature, rng)
            actions = np.where(self._lengths < settings.temperature_moves, sampled, actions)
        self._states, reward, sign = game.play(states, actions)
        sign = sign * (self._lengths + 1 < game.max_moves)

        seen = {"observation": game.observe(states), "legal": game.legal(states)}
        for name, values in (
            seen | {"policy": found.policy, "value": found.value, "reward": reward, "sign": sign}
        ).items():
            if name not in self._record:
                self._record[name] = np.zeros((self._count, game.max_moves, *values.shape[1:]), values.dtype)
            self._record[name][np.arange(self._count), self._lengths] = values
        self._lengths += 1
        ended = sign == 0
        finished = ended[:, None] & (np.arange(game.max_moves) < self._lengths[:, None])
        notes = {"lengths": self._lengths[ended].tolist(), "simulations": int(found.visits.sum())}
        self._lengths[ended] = 0

        if self._rates_strength and self._moves >= self._rate_at:
            self._rate_at = self._moves + int(np.clip(self._moves // 2, *STRENGTH_GAPS))
            agent = search_player(model, searching)
            scores = play_match(game, agent, rollout_player(game, STRENGTH_ROLLOUTS, rng), STRENGTH_GAMES, rng)
            notes["strength"] = float(scores.mean())
        self._moves += 1
        yield int(finished.sum()), {name: values[finished] for name, values in self._record.items()}, notes
