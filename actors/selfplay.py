"""Plays many games against itself, a move at a time, and hands over each game when it ends.

A row is a position and what followed, and a game's rows are in order. Columns: observation; moves, the legal ones,
padded with -1; the search's policy over those, and its value; the action, reward and sign (see `envs.games.Outcome`).
"""

import functools
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from ..core.chunks import Columns
from ..core.inference import Inference
from ..core.plans import Assignment
from ..core.settings import Fraction, Frozen
from ..envs.games import Game
from ..envs.games.rules import play_randomly, typical_length
from .rollouts import Collected
from .search import Forest, SearchResult, SearchSettings, model_of, search
from .search.search import widened

_ARCHIVE_MOVES = 16  # restarts come from this many of the latest moves of every game
# AlphaGo Zero's: a tenth of the games are played out, and resigning may throw away a twentieth of those not lost.
_PLAYED_OUT, _FALSE_RESIGNATIONS, _LEAST_EVIDENCE = 0.1, 0.05, 40


class SelfPlaySettings(Frozen):
    opening_moves: NonNegativeInt | None = None
    """A game begins with 0 to this many random moves, which are not learned from. Null suits the game's length"""
    temperature: NonNegativeFloat = 1.0
    """`puct`: at which a game's first searched moves are sampled from the search's policy"""
    temperature_moves: NonNegativeInt = 60
    """How many those are. Later moves are the best found"""
    reuse: bool = True
    """A search goes on from what the last one found below the move that was played"""
    restarts: Fraction = 0.0
    """The share of games that begin at a position of a recent game, with one random move"""
    resignation: bool = False
    """A player resigns below a value that is set from games played out, as in AlphaGo Zero"""


def recorded_moves(actions: int) -> int:
    """How many legal moves a row holds. Of more, those that the search likes least are left out."""
    return actions if actions <= 512 else 256


class SelfPlay:
    def __init__(self, game: Game, share: Assignment, rng: np.random.Generator) -> None:
        self._game, self._rng, self._count = game, rng, len(share.copies)
        self._states = game.start(self._count)
        self._forest: Forest | None = None
        self._archive: deque[np.ndarray] = deque(maxlen=_ARCHIVE_MOVES)
        self._lengths = np.zeros(self._count, np.int64)
        self._record: Columns = {}  # [games, moves, ...]
        self._played_out = np.ones(self._count, bool)
        self._lowest: deque[float] = deque(maxlen=1000)  # in such games, the worst value of a player who did not lose

    @functools.cached_property
    def _typical(self) -> int:
        return typical_length(self._game)

    def reseat(self, share: Assignment) -> None:
        """Every actor plays the same number of games."""

    def close(self) -> None:
        """Games hold nothing that needs releasing."""

    def collect(self, network: Inference, description: dict[str, Any]) -> Iterator[Collected | None]:
        """Makes a move in every game. Yields the games that this has finished."""
        game, rng, everyone = self._game, self._rng, np.arange(self._count)
        settings, searching = SelfPlaySettings(**description["self_play"]), SearchSettings(**description["search"])
        self._begin(np.flatnonzero(self._lengths == 0), settings)
        states, model = self._states, model_of(game, network, description)
        roots = model.roots(states)
        self._forest = self._forest or Forest(roots)
        found = search(model, roots, searching, rng, self._forest)
        sampled = found.sampled(settings.temperature, searching, rng)
        chosen = np.where(self._lengths < settings.temperature_moves, sampled, found.best)
        action = found.moves[everyone, chosen].astype(np.int64)
        self._states, reward, sign = game.play(states, action)
        if settings.resignation and game.players == 2 and len(self._lowest) >= _LEAST_EVIDENCE:
            hopeless = found.value < min(0, np.quantile(self._lowest, _FALSE_RESIGNATIONS))
            resigns = hopeless & ~self._played_out & (sign != 0)
            reward[resigns], sign[resigns] = -1, 0
        self._forest.descend(np.where((sign != 0) & settings.reuse, chosen, -1))
        if settings.restarts:
            self._archive.append(states[np.abs(found.value) < 1])  # a proven result has little left to teach

        row = {"observation": game.observe(states), "value": found.value}
        row |= {"action": action, "reward": reward, "sign": sign}
        self._note(row | _targets(found, recorded_moves(game.actions), rng))
        ended = sign == 0
        for index in np.flatnonzero(ended & self._played_out & settings.resignation).tolist():
            self._audit(index)
        finished = ended[:, None] & (np.arange(self._record["sign"].shape[1]) < self._lengths[:, None])
        notes: dict[str, Any] = {"lengths": self._lengths[ended].tolist(), "simulations": found.simulations}
        if game.players == 1:
            notes["returns"] = self._record["reward"].sum(1, where=finished)[ended].tolist()
        self._lengths[ended] = 0
        yield int(finished.sum()), {name: values[finished] for name, values in self._record.items()}, notes

    def _begin(self, fresh: np.ndarray, settings: SelfPlaySettings) -> None:
        game, rng = self._game, self._rng
        longest = min(16, self._typical // 3) if settings.opening_moves is None else settings.opening_moves
        states, random = game.start(len(fresh)), rng.integers(min(longest, game.max_moves) + 1, size=len(fresh))
        if len(earlier := np.concatenate([states[:0], *self._archive])):
            again = rng.random(len(fresh)) < settings.restarts
            states[again], random[again] = earlier[rng.integers(len(earlier), size=again.sum())], 1
        play_randomly(game, states, random, rng)
        self._states[fresh], self._played_out[fresh] = states, rng.random(len(fresh)) < _PLAYED_OUT

    def _note(self, row: Columns) -> None:
        for name, values in row.items():
            held = self._record.get(name, np.zeros((self._count, 0, *values.shape[1:]), values.dtype))
            if (room := held.shape[1]) <= self._lengths.max():  # most games end long before their limit
                self._record[name] = held = widened(held, min(self._game.max_moves, 2 * room or 64))
            held[np.arange(self._count), self._lengths] = values
        self._lengths += 1

    def _audit(self, index: int) -> None:
        length = self._lengths[index]
        value, reward, sign = (self._record[name][index, :length] for name in ("value", "reward", "sign"))
        side = np.cumprod([1, *sign[:-1]])
        for player in np.unique(side):
            if player * (side * reward).sum() >= 0:
                self._lowest.append(value[side == player].min())


def _targets(found: SearchResult, width: int, rng: np.random.Generator) -> Columns:
    moves, policy = found.moves, found.policy
    if moves.shape[1] > width:
        kept = np.lexsort((rng.random(moves.shape), moves < 0, -policy))[:, :width]
        moves, policy = np.take_along_axis(moves, kept, 1), np.take_along_axis(policy, kept, 1)
        policy /= policy.sum(1, keepdims=True)
    padded = {"moves": np.full((len(moves), width), -1, np.int32), "policy": np.zeros((len(moves), width), np.float32)}
    padded["moves"][:, : moves.shape[1]], padded["policy"][:, : moves.shape[1]] = moves, policy
    return padded
