"""Othello. A state is two bitboards: the discs of the player to move, then the opponent's.

Bit and action `8 * row + column` is a cell, from the top left. A player with no move must play 64, the pass.
"""

import numpy as np
from numba import njit

from .rules import Game, Outcome, split_coordinates, stones

PASS = 64
_NOT_A, _NOT_H, _NOT_8 = ~0x0101010101010101, 0x7F7F7F7F7F7F7F7F, 0x00FFFFFFFFFFFFFF
_STEPS = 1, 7, 8, 9, -1, -7, -8, -9
# Where each step can land, which also clears the sign bits that a right shift brings in.
_LANDS = _NOT_A, _NOT_H, -1, _NOT_A, _NOT_H, _NOT_A & _NOT_8, _NOT_8, _NOT_H & _NOT_8


class Othello(Game):
    actions, max_moves, symmetry = 65, 128, "square"
    labels = (*(f"{column}{row}" for row in range(1, 9) for column in "abcdefgh"), "pass")

    def start(self, count: int) -> np.ndarray:
        return np.tile([1 << 28 | 1 << 35, 1 << 27 | 1 << 36], (count, 1))

    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return Outcome(*_play(states, actions))

    def legal(self, states: np.ndarray) -> np.ndarray:
        return _legal(states)

    def observe(self, states: np.ndarray) -> np.ndarray:
        """The discs of the player to move, the opponent's, the cells that each could play, and the empty ones."""
        return _observe(states)

    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _rollout(states, rng)

    def split(self, text: str) -> list[str]:
        return split_coordinates(text)

    def grid(self, state: np.ndarray, side: int) -> list[list[str]]:
        return stones(self.observe(state)[0], side)


@njit(cache=True, inline="always")
def _shift(bits: int, direction: int) -> int:
    step = _STEPS[direction]
    return (bits << step if step > 0 else bits >> -step) & _LANDS[direction]


@njit(cache=True, inline="always")
def _run(start: int, theirs: int, direction: int) -> int:
    """The opponent's discs that follow without a gap."""
    run = _shift(start, direction) & theirs
    for _ in range(5):
        run |= _shift(run, direction) & theirs
    return run


@njit(cache=True)
def _moves(mine: int, theirs: int) -> int:
    moves = 0
    for direction in range(8):
        moves |= _shift(_run(mine, theirs, direction), direction)
    return moves & ~(mine | theirs)


@njit(cache=True)
def _place(mine: int, theirs: int, disc: int) -> tuple[int, int]:
    flipped = 0
    for direction in range(8):
        run = _run(disc, theirs, direction)
        flipped |= run if _shift(run, direction) & mine else 0
    return mine | disc | flipped, theirs & ~flipped


@njit(cache=True)
def _count(bits: int) -> int:
    count = 0
    while bits:
        bits, count = bits & (bits - 1), count + 1
    return count


@njit(cache=True)
def _play(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    after = np.empty((len(states), 2), np.int64)
    reward, sign = np.zeros(len(states), np.float32), np.zeros(len(states), np.float32)
    for i in range(len(states)):
        mine, theirs, action = states[i, 0], states[i, 1], actions[i]
        moves = _moves(mine, theirs)
        if 0 <= action < PASS and moves >> action & 1:
            mine, theirs = _place(mine, theirs, 1 << action)
        elif action != PASS or moves:
            raise ValueError("illegal move")
        after[i, 0], after[i, 1] = theirs, mine
        if _moves(theirs, mine) or _moves(mine, theirs):
            sign[i] = -1
        else:
            reward[i] = np.sign(_count(mine) - _count(theirs))
    return after, reward, sign


@njit(cache=True)
def _legal(states: np.ndarray) -> np.ndarray:
    legal = np.empty((len(states), PASS + 1), np.bool_)
    for i in range(len(states)):
        moves = _moves(states[i, 0], states[i, 1])
        for cell in range(PASS):
            legal[i, cell] = moves >> cell & 1
        legal[i, PASS] = moves == 0
    return legal


@njit(cache=True)
def _observe(states: np.ndarray) -> np.ndarray:
    planes = np.empty((len(states), 5, 64), np.uint8)
    for i in range(len(states)):
        mine, theirs = states[i, 0], states[i, 1]
        for plane, bits in enumerate((mine, theirs, _moves(mine, theirs), _moves(theirs, mine), ~(mine | theirs))):
            for cell in range(64):
                planes[i, plane, cell] = bits >> cell & 1
    return planes.reshape(len(states), 5, 8, 8)


@njit(cache=True)
def _rollout(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    results = np.empty(len(states), np.float32)
    for i in range(len(states)):
        mine, theirs, side, passes = states[i, 0], states[i, 1], 1, 0
        while passes < 2:
            moves = _moves(mine, theirs)
            passes = 0 if moves else passes + 1
            if moves:
                for _ in range(int(rng.random() * _count(moves))):
                    moves &= moves - 1
                mine, theirs = _place(mine, theirs, moves & -moves)
            mine, theirs, side = theirs, mine, -side
        results[i] = side * np.sign(_count(mine) - _count(theirs))
    return results
