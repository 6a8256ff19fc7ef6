"""Matches between two players of a game."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from ..envs.games import Game
from ..envs.games.rules import play_randomly, random_moves
from .search import Model, RolloutModel, SearchSettings
from .search.search import in_groups

RESIGN = -1
_LONGEST_OPENING = 12
_AT_ONCE = 512

# From states [positions, ...], and the moves that led to each, to actions [positions].
Player = Callable[[np.ndarray, list[list[int]]], np.ndarray]
Match = Generator[None, None, np.ndarray]


class Kept(NamedTuple):
    moves: list[int]
    opening: int  # its length
    first_began: bool  # whether the first player made the move after it


def search_player(model: Model, settings: SearchSettings) -> Player:
    return lambda states, histories: np.concatenate([found.actions for found in in_groups(model, states, settings)])


def rollout_player(game: Game, simulations: int, rng: np.random.Generator) -> Player:
    """Plain UCT (Kocsis and Szepesvári, 2006), which plays its most visited move. With no simulations, a random one."""
    if not simulations:
        return lambda states, histories: random_moves(game.legal(states), rng)
    plain = SearchSettings(simulations=simulations, rule="uct", c_puct=math.sqrt(2), solve=False, sharpening=1e-4)
    return search_player(RolloutModel(game, rng), plain)


def rollouts_name(simulations: int) -> str:
    return f"rollouts:{simulations}" if simulations else "random"


def openings(game: Game, count: int, rng: np.random.Generator) -> tuple[np.ndarray, list[list[int]]]:
    """Different ones, as far as the game has them, of as few random moves as that takes: more would decide games."""
    longest = max(1, min(_LONGEST_OPENING, game.max_moves // 8))
    for length in range(1, longest + 1):
        made = play_randomly(game, states := game.start(3 * count), np.full(3 * count, length), rng)
        firsts = {seen.tobytes(): index for index, seen in enumerate(game.observe(states))}
        if len(distinct := list(firsts.values())) >= count:
            break
    chosen = np.resize(distinct, count)
    return states[chosen], [[move for move in moves if move >= 0] for moves in made[chosen].tolist()]


def match(
    game: Game, first: Player, second: Player, games: int, rng: np.random.Generator, kept: list[Kept] | None = None
) -> Match:
    """Yields after each move. Returns the first player's score in each game: 1, 0.5 for a draw, or 0.

    Games come in pairs, which share an opening and swap sides. In a game for one, both play each opening, and the
    higher score wins. The games are added to `kept`.
    """
    starts, histories = openings(game, (games + 1) // 2 if game.players == 2 else games, rng)
    leads, played = [], np.arange(games if game.players == 2 else 2 * games) // 2
    for group in np.split(played, range(_AT_ONCE, len(played), _AT_ONCE)):
        lines = [list(histories[i]) for i in group]
        leads += (yield from _play(game, first, second, starts[group], lines)).tolist()
        if kept is not None:
            kept += (Kept(line, len(histories[group[at]]), at % 2 == 0) for at, line in enumerate(lines))
    lead = np.array(leads).reshape(games, -1).sum(1)
    return (np.sign(lead.round(5)) + 1) / 2


def _play(game: Game, first: Player, second: Player, states: np.ndarray, histories: list[list[int]]) -> Match:
    turn = np.resize(np.array([1.0, -1.0]), len(states))  # 1 where the first player moves, -1 the second, 0 once over
    lead = np.zeros(len(states))
    while turn.any():
        for player, side in ((first, 1), (second, -1)):
            if len(moving := np.flatnonzero(turn == side)):
                actions = player(states[moving], [histories[index] for index in moving])
                lead[moving[actions == RESIGN]], turn[moving[actions == RESIGN]] = -side, 0
                moving, actions = moving[actions != RESIGN], actions[actions != RESIGN]
                states[moving], reward, sign = game.play(states[moving], actions)
                for index, action in zip(moving, actions.tolist(), strict=True):
                    histories[index].append(action)
                lead[moving] += side * reward
                turn[moving] *= sign
                yield
    return lead


def play_match(
    game: Game, first: Player, second: Player, games: int, rng: np.random.Generator, kept: list[Kept] | None = None
) -> np.ndarray:
    playing = match(game, first, second, games, rng, kept)
    try:
        while True:
            next(playing)
    except StopIteration as end:
        return end.value


def tally(scores: np.ndarray) -> dict[str, int]:
    return {result: int((scores == score).sum()) for result, score in (("wins", 1), ("draws", 0.5), ("losses", 0))}
