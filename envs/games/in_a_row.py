"""Connect Four and tic-tac-toe: whoever first has `length` stones in a line wins.

A state is two bitboards: the stones of the player to move, then the opponent's. Bit `column * (rows + 1) + height`
is a cell. Each column has a spare bit on top, so that no line wraps from one column into the next.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from .rules import Game, Outcome, stones


class InARow(Game):
    """With gravity an action is a column, from the left. Without, it is a cell, row by row from the top left."""

    def __init__(self, rows: int, columns: int, length: int, gravity: bool) -> None:
        self.rows, self.columns, self.length, self.gravity = rows, columns, length, gravity
        self.actions = columns if gravity else rows * columns
        self.max_moves, self.symmetry = rows * columns, "mirror" if gravity else "square"
        self.labels = tuple(str(action + 1) for action in range(self.actions))
        self._bits = np.arange(columns) * (rows + 1) + np.arange(rows)[::-1, None]  # [rows, columns]
        cells = 1 << self._bits
        self._rules = _Rules(cells.sum(0) if gravity else cells.ravel(), int(cells.sum()), rows + 1, length)
        self._odd_rows = int(cells[::-2].sum()) if gravity else int(cells.sum())

    def start(self, count: int) -> np.ndarray:
        return np.zeros((count, 2), np.int64)

    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        return Outcome(*_play(*self._rules, states, actions))

    def legal(self, states: np.ndarray) -> np.ndarray:
        return _legal(self._rules.reach, states)

    def observe(self, states: np.ndarray) -> np.ndarray:
        """The stones of the player to move, and the opponent's; the cells that can be played; for each of the two, the
        empty cells of lines that lack one stone, and of those that lack two; and the mover's rows.

        Those rows are the odd ones from the bottom for the first player, and the even ones for the second.
        """
        return _observe(*self._rules, self._bits, self._odd_rows, states)

    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _rollout(*self._rules, states, rng.random((len(states), self.max_moves), np.float32))

    def split(self, text: str) -> list[str]:
        return list("".join(text.split()))

    def grid(self, state: np.ndarray, side: int) -> list[list[str]]:
        return stones(self.observe(state)[0], side)

    def cell(self, state: np.ndarray, move: int, rows: int, columns: int) -> tuple[int, int]:
        return (int(self.observe(state)[0, 2, :, move].argmax()), move) if self.gravity else divmod(move, columns)


def connect4() -> InARow:
    return InARow(6, 7, 4, gravity=True)


def tictactoe() -> InARow:
    return InARow(3, 3, 3, gravity=False)


class _Rules(NamedTuple):
    reach: np.ndarray  # [actions]: an action fills the lowest empty cell of these
    board: int
    stride: int  # bits from one column to the next
    length: int


@njit(cache=True)
def _has_line(stones: int, stride: int, length: int) -> bool:
    for direction in (1, stride - 1, stride, stride + 1):
        line = stones
        for _ in range(length - 1):
            line &= line >> direction
        if line:
            return True
    return False


@njit(cache=True)
def _play(
    reach: np.ndarray, board: int, stride: int, length: int, states: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    after = np.empty((len(states), 2), np.int64)
    reward, sign = np.zeros(len(states), np.float32), np.zeros(len(states), np.float32)
    for i in range(len(states)):
        mine, theirs = states[i, 0], states[i, 1]
        empty = reach[actions[i]] & ~(mine | theirs) if 0 <= actions[i] < len(reach) else 0
        if not empty:
            raise ValueError("illegal move")
        mine |= empty & -empty
        after[i, 0], after[i, 1] = theirs, mine
        if _has_line(mine, stride, length):
            reward[i] = 1
        elif mine | theirs != board:
            sign[i] = -1
    return after, reward, sign


@njit(cache=True)
def _legal(reach: np.ndarray, states: np.ndarray) -> np.ndarray:
    legal = np.empty((len(states), len(reach)), np.bool_)
    for i in range(len(states)):
        for action in range(len(reach)):
            legal[i, action] = reach[action] & ~(states[i, 0] | states[i, 1]) != 0
    return legal


@njit(cache=True)
def _gaps(stones: int, empty: int, stride: int, length: int) -> tuple[int, int]:
    """The empty cells of the lines that lack one stone, and of those that lack two."""
    one = two = 0
    for direction in (1, stride - 1, stride, stride + 1):
        for first in range(length):
            for second in range(first, length):
                line = -1
                for place in range(length):
                    line &= (empty if place in (first, second) else stones) >> (place * direction)
                cells = line << (first * direction) | line << (second * direction)
                one, two = (one | cells, two) if first == second else (one, two | cells)
    return one, two


@njit(cache=True)
def _observe(
    reach: np.ndarray, board: int, stride: int, length: int, bits: np.ndarray, odd_rows: int, states: np.ndarray
) -> np.ndarray:
    cells = bits.ravel()
    planes = np.empty((len(states), 8, len(cells)), np.uint8)
    for i in range(len(states)):
        mine, theirs = states[i, 0], states[i, 1]
        empty, playable, rows, taken = board & ~(mine | theirs), 0, odd_rows, mine | theirs
        for column in reach:
            playable |= column & empty & -(column & empty)
        while taken:
            taken, rows = taken & (taken - 1), ~rows
        (win, pair), (threat, their_pair) = _gaps(mine, empty, stride, length), _gaps(theirs, empty, stride, length)
        for plane, held in enumerate((mine, theirs, playable, win, threat, pair, their_pair, rows)):
            for cell in range(len(cells)):
                planes[i, plane, cell] = held >> cells[cell] & 1
    return planes.reshape(len(states), 8, bits.shape[0], bits.shape[1])


@njit(cache=True)
def _rollout(
    reach: np.ndarray, board: int, stride: int, length: int, states: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    results = np.zeros(len(states), np.float32)
    choices = np.empty(len(reach), np.int64)
    for i in range(len(states)):
        mine, theirs, move = states[i, 0], states[i, 1], 0
        while mine | theirs != board:
            count = 0
            for cells in reach:
                choices[count] = cells & ~(mine | theirs)
                count += choices[count] != 0
            empty = choices[int(chance[i, move] * count)]
            mine, theirs = theirs, mine | (empty & -empty)
            if _has_line(theirs, stride, length):
                results[i] = -1 if move % 2 else 1
                break
            move += 1
    return results
