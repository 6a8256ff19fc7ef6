"""Cheap features of Go moves, and compiled rollouts by a linear softmax policy on them (Silver and others, 2016).

A move has one feature of each of three kinds: the 3 × 3 pattern around it, whichever way that is turned; what it does
to liberties, near the last move or far from it; and its distance from the last move. The pass has feature 0 for each.
"""

import functools

import numpy as np
from numba import njit

from .go import (
    _COLOUR,
    _LAST,
    _MOVES,
    _PASSES,
    BLACK,
    BORDER,
    EMPTY,
    _area,
    _chain,
    _is_eye,
    _last_change,
    _parts,
    _place_but_ko,
    _point,
)

KINDS = 3
_TACTICS, _DISTANCES = 1, 1 + 48  # the first feature of each kind
_PATTERNS = _DISTANCES + 17


@functools.cache
def patterns() -> np.ndarray:
    """A feature for each ring of eight neighbours, which has two bits for each, clockwise from a corner."""
    rings = np.arange(4**8)[:, None] >> 2 * np.arange(8) & 3
    turned = [np.roll(ring, turn, 1) for ring in (rings, np.roll(rings[:, ::-1], 1, 1)) for turn in (0, 2, 4, 6)]
    return _PATTERNS + np.unique(np.min([ring @ 4 ** np.arange(8) for ring in turned], 0), return_inverse=True)[1]


@njit(cache=True)
def _count_liberties(board: np.ndarray, width: int, liberties: np.ndarray, scratch: np.ndarray) -> None:
    liberties[:] = 0
    for point in range(width, len(board) - width):
        if board[point] % BORDER and not liberties[point]:
            stones, free = _chain(board, width, point, len(board), scratch)
            for index in range(stones):
                liberties[scratch[0, index]] = free


@njit(cache=True, inline="always")
def _features(
    board: np.ndarray, width: int, point: int, colour: int, last: int, liberties: np.ndarray, table: np.ndarray
) -> tuple[int, int, int]:
    ring = 0
    for step in (-1, width - 1, width, width + 1, 1, 1 - width, -width, -width - 1):
        seen = board[point + step]
        ring = 4 * ring + (3 - seen if colour != BLACK and seen % BORDER else seen)
    takes = saves = threatens = free = 0
    for step in (1, -1, width, -width):
        seen, theirs = board[point + step], liberties[point + step]
        if seen == colour:
            saves, free = saves | (theirs == 1), free + theirs - 1  # a shared liberty may count twice
        elif seen == 3 - colour:
            takes, threatens, free = takes | (theirs == 1), threatens | (theirs == 2), free + (theirs == 1)
        else:
            free += seen == EMPTY
    down, across = abs(point // width - last // width), abs(point % width - last % width)
    distance = min(16, down + across + max(down, across)) if last else 0
    tactic = 8 * (min(3, max(1, free)) - 1) + 4 * takes + 2 * saves + threatens + 24 * (0 < distance <= 5)
    return table[ring], _TACTICS + tactic, _DISTANCES + distance


@njit(cache=True)
def move_features(states: np.ndarray, size: int, table: np.ndarray) -> np.ndarray:
    """[positions, actions, KINDS]"""
    found, width = np.zeros((len(states), size * size + 1, KINDS), np.int64), size + 2
    scratch, liberties = np.zeros((2, width * width), np.int64), np.zeros(width * width, np.int64)
    for i in range(len(states)):
        state = states[i]
        board = _parts(state, size)[1]
        _count_liberties(board, width, liberties, scratch)
        for action in range(size * size):
            found[i, action] = _features(
                board, width, _point(action, size), state[_COLOUR], state[_LAST], liberties, table
            )
    return found


@njit(cache=True)
def guided_rollouts(
    states: np.ndarray, size: int, komi: float, odds: np.ndarray, table: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """As `Go.rollout`, with moves drawn in proportion to the product of their features' `odds`. It changes `states`."""
    results, width = np.empty(len(states), np.float32), size + 2
    scratch, liberties = np.zeros((2, width * width), np.int64), np.zeros(width * width, np.int64)
    weights, points = np.empty(size * size), np.empty(size * size, np.int64)
    for i in range(len(states)):
        state = states[i]
        board, colour, passes, last = _parts(state, size)[1], state[_COLOUR], state[_PASSES], state[_LAST]
        last_change = _last_change(state, size)
        for _ in range(max(0, 2 * size * size - state[_MOVES]) or size * size):
            _count_liberties(board, width, liberties, scratch)
            count, total = 0, 0.0
            for point in range(width, len(board) - width):
                if board[point] == EMPTY and not _is_eye(board, width, point, colour):
                    pattern, tactic, distance = _features(board, width, point, colour, last, liberties, table)
                    points[count], weights[count] = point, odds[pattern] * odds[tactic] * odds[distance]
                    count, total = count + 1, total + weights[count]
            taken, change = -1, 0
            while count and taken < 0:  # a suicide or a ko is drawn again
                pick, left = 0, rng.random() * total
                while pick < count - 1 and (left := left - weights[pick]) > 0:
                    pick += 1
                last, count, total = points[pick], count - 1, total - weights[pick]
                points[pick], weights[pick] = points[count], weights[count]
                taken, change = _place_but_ko(board, width, last, colour, last_change, scratch)
            last, last_change, passes = (0, 0, passes + 1) if taken < 0 else (last, change, 0)
            colour = 3 - colour
            if passes >= 2:
                break
        results[i] = np.sign(_area(board, width) - komi) * (1 if state[_COLOUR] == BLACK else -1)
    return results
