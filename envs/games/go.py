"""Go with area scoring and positional superko, and no suicide. Every stone on the board counts as alive.

Action `size * row + column` is a point, from the top left, and the last is the pass. Two passes in a row end the game,
and so does move 2 × size². A state is a row of int64: five numbers, the hash of each earlier board, and then as bytes
the board, with a border, and the points that have ever held a stone.
"""

import math

import numpy as np
from numba import njit

from ...core.errors import UserError
from .rules import Game, Outcome, split_coordinates, stones

EMPTY, BLACK, WHITE, BORDER = range(4)
_MOVES, _PASSES, _COLOUR, _LAST, _HASH, _HISTORY = range(6)
_COLUMNS = "ABCDEFGHJKLMNOPQRST"
_KEYS = np.random.default_rng(0).integers(2**63, size=(3, 21 * 21))  # Zobrist's, by colour and point
_PLANES = 11


class Go(Game):
    symmetry = "square"

    def __init__(self, size: int = 9, komi: float = 7.5) -> None:
        if type(size) is not int or not 2 <= size <= len(_COLUMNS):
            raise UserError(f"env_args.size={size} is not valid: a Go board has from 2 to 19 lines.")
        if type(komi) not in (int, float) or not math.isfinite(komi):
            raise UserError(f"env_args.komi={komi} is not valid: it must be a number, such as 7.5.")
        self.size, self.komi = size, float(komi)
        self.actions, self.max_moves = size * size + 1, 2 * size * size
        self.labels = (*(f"{column}{row}" for row in range(size, 0, -1) for column in _COLUMNS[:size]), "pass")

    def start(self, count: int) -> np.ndarray:
        size = self.size
        state = np.zeros(_HISTORY + 2 * size * size + -(-2 * (size + 2) ** 2 // 8), np.int64)
        state[_COLOUR] = BLACK
        _parts(state, size)[1][:] = np.pad(np.full((size, size), EMPTY), 1, constant_values=BORDER).ravel()
        return np.tile(state, (count, 1))

    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        after = states.copy()
        return Outcome(after, *_play(after, actions, self.size, self.komi))

    def legal(self, states: np.ndarray) -> np.ndarray:
        return _legal(np.ascontiguousarray(states), self.size)

    def sensible(self, states: np.ndarray) -> np.ndarray:
        """None that fills one of the player's own eyes."""
        return self.legal(states) & ~_eyes(np.ascontiguousarray(states), self.size)

    def observe(self, states: np.ndarray) -> np.ndarray:
        """The stones of the player to move, and the opponent's; those of each with one liberty, and with two; the
        empty points; those that are legal; two flat planes: Black is to move, and the last move was a pass; and the
        last stone."""
        return _observe(np.ascontiguousarray(states), self.size)

    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Neither side fills its own eyes, or passes while it has another move: otherwise no group would live."""
        return _rollout(states.copy(), self.size, self.komi, rng)

    def split(self, text: str) -> list[str]:
        return split_coordinates(text)

    def grid(self, state: np.ndarray, side: int) -> list[list[str]]:
        return stones(self.observe(state)[0], int(state[0, _COLOUR] == WHITE))

    def score(self, state: np.ndarray) -> float:
        """Black's lead."""
        return _area(_parts(state[0], self.size)[1], self.size + 2) - self.komi

    def with_turn(self, state: np.ndarray, colour: int) -> np.ndarray:
        """For a program that places handicap stones, or plays on after two passes."""
        state = state.copy()
        state[0, _PASSES] = min(state[0, _PASSES], state[0, _COLOUR] == colour)
        state[0, _COLOUR] = colour
        return state


@njit(cache=True, inline="always")
def _parts(state: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The history, the board, and the points that have been used."""
    end, points = _HISTORY + 2 * size * size, (size + 2) ** 2
    cells = state[end:].view(np.int8)
    return state[_HISTORY:end], cells[:points], cells[points : 2 * points]


@njit(cache=True, inline="always")
def _point(action: int, size: int) -> int:
    return (action // size + 1) * (size + 2) + action % size + 1


@njit(cache=True)
def _chain(board: np.ndarray, width: int, point: int, enough: int, scratch: np.ndarray) -> tuple[int, int]:
    """Counts a chain's stones, which it lists in scratch[0], and its liberties. It stops at `enough` of those."""
    scratch[1, 0] += 1  # marks what this call has seen. Point 0 is on the border, so it needs no mark
    scratch[0, 0], scratch[1, point] = point, scratch[1, 0]
    count, done, liberties = 1, 0, 0
    while done < count and liberties < enough:
        for step in (1, -1, width, -width):
            near = scratch[0, done] + step
            if scratch[1, near] != scratch[1, 0]:
                scratch[1, near] = scratch[1, 0]
                liberties += board[near] == EMPTY
                if board[near] == board[point]:
                    scratch[0, count] = near
                    count += 1
        done += 1
    return count, liberties


@njit(cache=True)
def _place(board: np.ndarray, width: int, point: int, colour: int, scratch: np.ndarray) -> tuple[int, int]:
    """Returns the stones taken and the change of hash or, for a suicide, -1 with the board as it was."""
    board[point], taken, change = colour, 0, _KEYS[colour, point]
    for step in (1, -1, width, -width):
        if board[point + step] == 3 - colour:
            count, liberties = _chain(board, width, point + step, 1, scratch)
            for index in range(0 if liberties else count):
                board[scratch[0, index]] = EMPTY
                taken, change = taken + 1, change ^ _KEYS[3 - colour, scratch[0, index]]
    if not _chain(board, width, point, 1, scratch)[1]:
        board[point] = EMPTY
        return -1, 0
    return taken, change


@njit(cache=True)
def _allowed(state: np.ndarray, size: int, legal: np.ndarray) -> None:
    history, board, used = _parts(state, size)
    width, trial, scratch = size + 2, board.copy(), np.zeros((2, len(board)), np.int64)
    for action in range(size * size):
        point = _point(action, size)
        legal[action] = board[point] == EMPTY
        breathes = EMPTY in (board[point + 1], board[point - 1], board[point + width], board[point - width])
        if legal[action] and (used[point] or not breathes):  # a stone on a new point cannot repeat a board
            taken, change = _place(trial, width, point, state[_COLOUR], scratch)
            legal[action] = taken >= 0 and not (used[point] and state[_HASH] ^ change in history)
            trial[point] = EMPTY
            if taken > 0:
                trial = board.copy()


@njit(cache=True)
def _area(board: np.ndarray, width: int) -> int:
    """Black's stones and the empty points that reach only them, less White's."""
    lead, scratch = 0, np.zeros((2, len(board)), np.int64)
    for point in range(len(board)):
        lead += (board[point] == BLACK) - (board[point] == WHITE)
        if board[point] == EMPTY and not scratch[1, point]:
            count, reached = _chain(board, width, point, len(board), scratch)[0], 0
            for index in range(count):
                for step in (1, -1, width, -width):
                    reached |= board[scratch[0, index] + step] % BORDER
            lead += count * ((reached == BLACK) - (reached == WHITE))
    return lead


@njit(cache=True)
def _play(states: np.ndarray, actions: np.ndarray, size: int, komi: float) -> tuple[np.ndarray, np.ndarray]:
    reward, sign = np.zeros(len(states), np.float32), np.full(len(states), -1, np.float32)
    scratch = np.zeros((2, (size + 2) ** 2), np.int64)
    for i in range(len(states)):
        state, colour = states[i], states[i, _COLOUR]
        history, board, used = _parts(state, size)
        if actions[i] == size * size:
            state[_PASSES], state[_LAST] = state[_PASSES] + 1, 0
        else:
            point, taken, change = _point(actions[i], size), -1, 0
            if 0 <= actions[i] < size * size and board[point] == EMPTY:
                taken, change = _place(board, size + 2, point, colour, scratch)
            if taken < 0 or state[_HASH] ^ change in history:
                raise ValueError("illegal move")
            state[_PASSES], state[_LAST], state[_HASH], used[point] = 0, point, state[_HASH] ^ change, 1
        history[state[_MOVES] % len(history)] = state[_HASH]
        state[_MOVES], state[_COLOUR] = state[_MOVES] + 1, 3 - colour
        if state[_PASSES] >= 2 or state[_MOVES] == len(history):
            reward[i], sign[i] = np.sign(_area(board, size + 2) - komi) * (1 if colour == BLACK else -1), 0
    return reward, sign


@njit(cache=True)
def _legal(states: np.ndarray, size: int) -> np.ndarray:
    legal = np.ones((len(states), size * size + 1), np.uint8)
    for i in range(len(states)):
        _allowed(states[i], size, legal[i])
    return legal.view(np.bool_)


@njit(cache=True)
def _observe(states: np.ndarray, size: int) -> np.ndarray:
    planes, scratch = np.zeros((len(states), _PLANES, size * size), np.uint8), np.zeros((2, (size + 2) ** 2), np.int64)
    for i in range(len(states)):
        board, colour = _parts(states[i], size)[1], states[i, _COLOUR]
        for action in range(size * size):
            point = _point(action, size)
            if board[point] == EMPTY:
                planes[i, 6, action] = 1
            else:
                side, liberties = int(board[point] != colour), _chain(board, size + 2, point, 3, scratch)[1]
                planes[i, side, action], planes[i, 10, action] = 1, point == states[i, _LAST]
                if liberties < 3:
                    planes[i, 2 * liberties + side, action] = 1
        _allowed(states[i], size, planes[i, 7])
        planes[i, 8], planes[i, 9] = colour == BLACK, states[i, _PASSES] > 0
    return planes.reshape(len(states), _PLANES, size, size)


@njit(cache=True, inline="always")
def _is_eye(board: np.ndarray, width: int, point: int, colour: int) -> bool:
    for step in (1, -1, width, -width):
        if board[point + step] != colour and board[point + step] != BORDER:
            return False
    hostile = edge = 0
    for step in (width + 1, width - 1, 1 - width, -1 - width):
        hostile, edge = hostile + (board[point + step] == 3 - colour), edge | (board[point + step] == BORDER)
    return hostile + edge < 2


@njit(cache=True)
def _eyes(states: np.ndarray, size: int) -> np.ndarray:
    eyes = np.zeros((len(states), size * size + 1), np.bool_)
    for i in range(len(states)):
        board = _parts(states[i], size)[1]
        for action in range(size * size):
            eyes[i, action] = _is_eye(board, size + 2, _point(action, size), states[i, _COLOUR])
    return eyes


@njit(cache=True, inline="always")
def _last_change(state: np.ndarray, size: int) -> int:
    history = _parts(state, size)[0]
    return state[_HASH] ^ history[(state[_MOVES] - 2) % len(history)]


@njit(cache=True, inline="always")
def _place_but_ko(
    board: np.ndarray, width: int, point: int, colour: int, last_change: int, scratch: np.ndarray
) -> tuple[int, int]:
    """As `_place`, but it also refuses to take a ko straight back."""
    taken, change = _place(board, width, point, colour, scratch)
    if taken == 1 and change == last_change:
        for step in (1, -1, width, -width):
            board[point + step] = board[point + step] or 3 - colour
        board[point], taken = EMPTY, -1
    return taken, change


@njit(cache=True)
def _rollout(states: np.ndarray, size: int, komi: float, rng: np.random.Generator) -> np.ndarray:
    """Of repetitions it forbids only the simple ko. The limit on moves ends the rest."""
    results, width = np.empty(len(states), np.float32), size + 2
    scratch = np.zeros((2, width * width), np.int64)
    for i in range(len(states)):
        board, colour, passes = _parts(states[i], size)[1], states[i, _COLOUR], states[i, _PASSES]
        empty, last_change = np.flatnonzero(board == EMPTY), _last_change(states[i], size)
        count = len(empty)
        for _ in range(max(0, 2 * size * size - states[i, _MOVES]) or size * size):
            untried, taken = count, -1
            while untried and taken < 0:
                pick, untried = int(rng.random() * untried), untried - 1
                point = empty[pick]
                empty[pick], empty[untried] = empty[untried], point
                if not _is_eye(board, width, point, colour):
                    taken, change = _place_but_ko(board, width, point, colour, last_change, scratch)
            if taken > 0:
                empty = np.flatnonzero(board == EMPTY)
                count = len(empty)
            elif taken == 0:
                count -= 1
                empty[untried] = empty[count]
            last_change, passes, colour = (0, passes + 1, 3 - colour) if taken < 0 else (change, 0, 3 - colour)
            if passes >= 2:
                break
        results[i] = np.sign(_area(board, width) - komi) * (1 if states[i, _COLOUR] == BLACK else -1)
    return results
