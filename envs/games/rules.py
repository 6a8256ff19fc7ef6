"""What every board game offers. Rules are pure functions on a batch of positions."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import UserError
from ...core.spaces import Actions, Observations, Spaces

LONGEST = 1000  # moves, for a game that sets no limit or a far higher one
MOST_ACTIONS = 1 << 20
FIRST, SECOND = "X", "O"  # each player's stones, in a picture
SYMMETRIES = "mirror", "half-turn", "square"


class Outcome(NamedTuple):
    """What a batch of moves leads to. For the mover, a move is worth reward + sign × the next position's value."""

    states: np.ndarray
    reward: np.ndarray  # float32: 1 for a move that wins, -1 for one that loses
    sign: np.ndarray  # float32: -1 if the opponent moves next, 1 if the mover does, 0 if the game is over


class Symmetry(NamedTuple):
    """`observation.flat[cells]` is an equivalent position, in which move a stands for the original's `actions[a]`."""

    cells: np.ndarray
    actions: np.ndarray


class Game(ABC):
    """`states` is an array with one opaque row for each position, and `state` such an array of one.

    No method changes its arguments.
    """

    actions: int
    max_moves: int  # `play` ends a game that gets this far
    players = 2
    symmetry: str | None = None  # of its board: one of SYMMETRIES
    labels: tuple[str, ...] = ()  # each move's name, if that is the same in every position

    @abstractmethod
    def start(self, count: int) -> np.ndarray: ...

    @abstractmethod
    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome: ...

    @abstractmethod
    def legal(self, states: np.ndarray) -> np.ndarray:
        """bool [positions, actions]"""

    @abstractmethod
    def observe(self, states: np.ndarray) -> np.ndarray:
        """uint8 or float32: [positions, planes, rows, columns] or [positions, features]."""

    @abstractmethod
    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """float32 [positions]: how one game of random moves ends, for the player to move."""

    def sensible(self, states: np.ndarray) -> np.ndarray:
        """The legal moves, less any that the game knows to be senseless."""
        return self.legal(states)

    def moves(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where that is quicker than a mask: each position's first index, and the end, in a list of all legal moves."""
        return None

    def given(self, state: Any) -> tuple[np.ndarray, bool]:
        """A row for a state that comes from the user's program, and whether the game is over there."""
        raise UserError("state= takes a state of the run's own class or OpenSpiel game. Otherwise give the moves.")

    def names(self, state: np.ndarray, moves: list[int]) -> list[str]:
        """Of legal moves."""
        return [self.labels[move] if self.labels else str(move) for move in moves]

    def split(self, text: str) -> list[str]:
        """The names in a list of moves, as people write one."""
        return text.split()

    def grid(self, state: np.ndarray, side: int) -> list[list[str]] | None:
        """What each cell shows, if the game has a board. `side` is 0 if the first player would move next, else 1."""
        return None

    def cell(self, state: np.ndarray, move: int, rows: int, columns: int) -> tuple[int, int] | None:
        """Where on the grid a legal move is made."""
        return divmod(move, columns) if move < rows * columns <= self.actions <= rows * columns + 2 else None

    def text(self, state: np.ndarray, side: int) -> str:
        return "\n".join(" ".join(cell or "." for cell in row) for row in self.grid(state, side) or ())


def stones(planes: np.ndarray, side: int) -> list[list[str]]:
    """A grid, from planes of which the first two hold the stones of the player to move and of the opponent."""
    return np.where(planes[side], FIRST, np.where(planes[1 - side], SECOND, "")).tolist()


def split_coordinates(text: str) -> list[str]:
    """Also where they are run together, as in f5d6c3."""
    return re.findall(r"(?i)pass|[a-z]\d+|\S+", text)


def with_mover(shape: tuple[int, ...], players: int) -> tuple[int, ...]:
    """An observation's shape as planes or as a vector, with a last one that says who moves, if there are two."""
    shape = (1, *shape) if len(shape) == 2 else shape if len(shape) == 3 else (int(np.prod(shape)),)
    return (shape[0] + players - 1, *shape[1:])


def game_spaces(game: Game) -> Spaces:
    seen = game.observe(game.start(1))[0]
    observations = Observations(shape=seen.shape, dtype=seen.dtype.name, planes=seen.ndim == 3)
    return Spaces(observations=observations, actions=Actions(choices=(game.actions,)), masked=True, game=True)


def symmetries(game: Game) -> list[Symmetry]:
    """The identity first."""
    seen, moves = game.observe(game.start(1))[0], np.arange(game.actions)
    cells = np.arange(seen.size).reshape(seen.shape)
    if game.symmetry is None:
        return [Symmetry(cells.ravel(), moves)]
    rows, columns = seen.shape[1:] if seen.ndim == 3 else (0, 0)
    placed = columns if game.symmetry == "mirror" and game.actions < rows * columns else rows * columns
    if not 0 < placed <= game.actions or (game.symmetry == "square" and rows != columns):
        raise UserError(
            f"symmetry = '{game.symmetry}' does not fit observations of shape {seen.shape} with {game.actions} "
            "actions. It needs a board, and a move for each cell (for 'mirror', or for each column)."
        )
    turns = [np.rot90(cells, turn, (1, 2)) for turn in range(4)]
    boards = {
        "mirror": [cells, cells[:, :, ::-1]],
        "half-turn": turns[::2],
        "square": [board for turned in turns for board in (turned, turned[:, :, ::-1])],
    }[game.symmetry]
    return [Symmetry(board.ravel(), np.concatenate([board.ravel()[:placed], moves[placed:]])) for board in boards]


def random_moves(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    counts = legal.sum(1)
    return np.flatnonzero(legal)[counts.cumsum() - counts + rng.integers(counts)] % legal.shape[1]


def play_randomly(game: Game, states: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Makes that many random moves in each position, in place, but none that would end the game.

    Returns them, [positions, most], with -1 where none was made.
    """
    made = np.full((len(states), lengths.max(initial=0)), -1)
    for ply in range(made.shape[1]):
        moving = np.flatnonzero(ply < lengths)
        actions = random_moves(game.legal(states[moving]), rng)
        reached, _, sign = game.play(states[moving], actions)
        goes_on = sign != 0
        states[moving[goes_on]], made[moving[goes_on], ply] = reached[goes_on], actions[goes_on]
    return made


def random_openings(game: Game, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    play_randomly(game, states := game.start(len(lengths)), lengths, rng)
    return states


def typical_length(game: Game) -> int:
    """The median of a few random games."""
    states, rng = game.start(15), np.random.default_rng(0)
    for length in range(1, game.max_moves):
        reached, _, sign = game.play(states, random_moves(game.legal(states), rng))
        if len(states := reached[sign != 0]) < 8:
            return length
    return game.max_moves
