"""Matches between two players of a game."""

from collections.abc import Callable

import numpy as np

from ..envs.games import Game, random_openings
from .search import Model, RolloutModel, SearchSettings, search

Player = Callable[[np.ndarray], np.ndarray]  # from states [positions, ...] to actions [positions]


def search_player(model: Model, settings: SearchSettings) -> Player:
    return lambda states: search(model, states, settings).policy.argmax(1)


def rollout_player(game: Game, simulations: int, rng: np.random.Generator) -> Player:
    """Plain Monte Carlo tree search. With no simulations it moves at random."""
    plain = SearchSettings(simulations=simulations, c_puct=4, first_play_reduction=0, solve=False, sharpening=0)
    return search_player(RolloutModel(game, rng), plain)


def play_match(game: Game, first: Player, second: Player, games: int, rng: np.random.Generator) -> np.ndarray:
    """The first player's score in each game: 1, 0.5 for a draw, or 0.

    Games come in pairs, which share a random opening and swap sides. An opening is a tenth of the longest game.
    """
    openings = random_openings(game, np.full((games + 1) // 2, max(1, game.max_moves // 10)), rng)
    states = np.repeat(openings, 2, axis=0)[:games]
    turn = np.resize(np.array([1.0, -1.0]), games)  # 1 where the first player moves, -1 for the second, 0 once over
    result = np.zeros(games)
    for _ in range(game.max_moves):
        for player, side in ((first, 1), (second, -1)):
            if len(moving := np.flatnonzero(turn == side)):
                states[moving], reward, sign = game.play(states[moving], player(states[moving]))
                result[moving] += side * reward
                turn[moving] *= sign
    return (result + 1) / 2
