"""The tasks of Sutton and Barto's Reinforcement Learning: An Introduction (second edition)."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.errors import UserError, suggest
from .env import ModelEnv
from .model import Model

Cell = tuple[int, int]
MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)  # up, right, down, left
STICK, HIT = 0, 1
_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_HANDS = 200  # states of blackjack, which are followed by a natural for each card of the dealer's
MAX_WALK = 100_000  # states


def _grid(drawing: str, gamma: float, rule: Callable[[Cell, Cell], tuple[Cell, float]] | None = None) -> Model:
    """S is the start, G a goal and # a wall. `rule` takes a cell and the one stepped to, and gives the outcome."""
    picture = tuple(drawing.split())
    height, width = len(picture), len(picture[0])
    rows = []
    for state, (row, column) in enumerate(np.ndindex(height, width)):
        for action, (down, right) in enumerate(MOVES if picture[row][column] != "G" else ()):
            aim = row + down, column + right
            (y, x), reward = rule((row, column), aim) if rule else (aim, -1.0)
            y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
            rows.append((state, action, 1, state if picture[y][x] == "#" else y * width + x, reward))
    start = "".join(picture).find("S")
    model = Model(*np.transpose(rows), start=None if start < 0 else start, gamma=gamma, shape=(height * width, 4))
    model.picture = picture
    return model


def gridworld() -> Model:
    """Example 3.5. It never ends: A pays 10 and B 5, each for a jump down the grid, and hitting the edge costs 1."""
    jumps = {(0, 1): ((4, 1), 10.0), (0, 3): ((2, 3), 5.0)}

    def rule(cell: Cell, aim: Cell) -> tuple[Cell, float]:
        return jumps.get(cell, (aim, 0.0 if 0 <= min(aim) <= max(aim) < 5 else -1.0))

    return _grid(".A.B. ..... ..... ..... .....", 0.9, rule)


def small_gridworld() -> Model:
    """Example 4.1. Every step costs 1, until a corner is reached."""
    return _grid("G... .... .... ...G", 1)


def windy_gridworld() -> Model:
    """Example 6.5. A wind blows upwards in the middle columns."""
    wind, drawing = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0), 3 * ".......... " + "S......G.. " + 3 * ".......... "
    return _grid(drawing, 1, lambda cell, aim: ((aim[0] - wind[cell[1]], aim[1]), -1))


def cliff() -> Model:
    """Example 6.6. Stepping off the cliff costs 100, and leads back to the start."""

    def rule(cell: Cell, aim: Cell) -> tuple[Cell, float]:
        return ((3, 0), -100) if aim[0] >= 3 and 0 < aim[1] < 11 else (aim, -1)

    return _grid(3 * "............ " + "SCCCCCCCCCCG", 1, rule)


def _maze(drawing: str) -> Model:
    return _grid(drawing, 0.95, lambda cell, aim: (aim, float(aim == (0, 8))))


def dyna_maze() -> Model:
    """Example 8.1. Only the goal pays."""
    return _maze(".......#G ..#....#. S.#....#. ..#...... .....#... .........")


def _walled(wall: str) -> Model:
    return _maze(f"........G ......... ......... {wall} ......... ...S.....")


def blocking_maze(change_at: int = 1000) -> ModelEnv:
    """Example 8.2. The short way closes, and a longer one opens."""
    return ModelEnv(_walled("########."), _walled(".########"), change_at)


def shortcut_maze(change_at: int = 3000) -> ModelEnv:
    """Example 8.3. A shorter way opens."""
    return ModelEnv(_walled(".########"), _walled(".#######."), change_at)


def _walk(states: int, reach: int, left_pays: float) -> Model:
    if not (1 <= reach <= 1000 and 1 <= states <= MAX_WALK):
        raise UserError(f"A walk has 1 to {MAX_WALK:,} states, and a reach of 1 to 1,000.")
    state = np.arange(states)[:, None]
    aim = state + np.delete(np.arange(-reach, reach + 1), reach)
    reward, ended = (aim >= states) + left_pays * (aim < 0), (aim < 0) | (aim >= states)
    return Model(state, 0, 0.5 / reach, aim.clip(0, states - 1), reward, ended, start=(states - 1) // 2, gamma=1)


def random_walk(states: int = 5) -> Model:
    """Example 6.2. It has one action. Leaving on the right pays 1."""
    return _walk(states, 1, 0)


def long_walk(states: int = 1000, reach: int = 100) -> Model:
    """Example 9.1. It has one action, a jump of up to `reach`. Leaving on the right pays 1, and on the left costs 1."""
    return _walk(states, reach, -1)


def short_corridor() -> Model:
    """Example 13.1. Its three states look alike, and in the second, left (0) and right (1) are swapped."""
    aim = np.array([[0, 1], [2, 0], [1, 3]])
    return Model([[0], [1], [2]], [0, 1], 1, aim % 3, -1, aim == 3, start=0, gamma=1, shown=[0, 0, 0])


def blackjack_state(total: Any, dealer: Any, usable_ace: Any) -> Any:
    """The state with a sum from 12 to 21, against a card from 1 (an ace) to 10. It takes arrays too."""
    return 100 * usable_ace + 10 * (total - 12) + dealer - 1


def _hit(total: int, usable: bool, card: int) -> tuple[int, bool]:
    total, aces = total + card + 10 * (card == 1), usable + (card == 1)
    return (total - 10, aces > 1) if total > 21 and aces else (total, aces > 0)


@functools.cache
def _drawn_to(least: int, total: int, usable: bool) -> dict[tuple[int, bool], float]:
    """The hands that come of drawing until the sum is at least so much."""
    hands: dict[tuple[int, bool], float] = defaultdict(float, {(total, usable): 1.0} if total >= least else {})
    for card, chance in _CARDS.items() if total < least else ():
        for hand, share in _drawn_to(least, *_hit(total, usable, card)).items():
            hands[hand] += chance * share
    return hands


def _blackjack_outcomes(dealer: int) -> Iterator[tuple[float, ...]]:
    for usable, total in ((usable, total) for usable in (False, True) for total in range(12, 22)):
        state = blackjack_state(total, dealer, usable)
        for (theirs, _), chance in _drawn_to(17, *_hit(0, False, dealer)).items():
            yield state, STICK, chance, state, 1 if theirs > 21 else np.sign(total - theirs), True
        for card, chance in _CARDS.items():
            after, ace = _hit(total, usable, card)
            bust = after > 21
            yield state, HIT, chance, state if bust else blackjack_state(after, dealer, ace), -bust, bust
    state, both = _HANDS + dealer - 1, _CARDS.get(11 - dealer, 0) * (dealer in (1, 10))
    for action in (STICK, HIT):
        yield from ((state, action, both, state, 0, True), (state, action, 1 - both, state, 1, True))


def blackjack() -> Model:
    """Example 5.1, with an endless deck. The actions are stick (0) and hit (1). See `blackjack_state`."""
    start, natural = np.zeros(_HANDS + 10), 2 * _CARDS[1] * _CARDS[10]
    for dealer, chance in _CARDS.items():
        for (total, usable), share in _drawn_to(12, 0, False).items():
            start[blackjack_state(total, dealer, usable)] += chance * share
        start[[blackjack_state(21, dealer, True), _HANDS + dealer - 1]] += -chance * natural, chance * natural
    rows = [row for dealer in _CARDS for row in _blackjack_outcomes(dealer)]
    return Model(*np.transpose(rows), start=start.round(15).clip(0), gamma=1)


TASKS: dict[str, Callable[..., Model | ModelEnv]] = {
    task.__name__.replace("_", "-"): functools.lru_cache(8)(task)
    for task in (gridworld, small_gridworld, blackjack, random_walk, long_walk, windy_gridworld, cliff, dyna_maze)
} | {"blocking-maze": blocking_maze, "shortcut-maze": shortcut_maze, "short-corridor": short_corridor}


def make(task: str, render_mode: str | None = None, **arguments: Any) -> ModelEnv:
    """The entry point of their Gymnasium ids."""
    if task not in TASKS:
        raise UserError(f"There is no model '{task}'.{suggest(task, TASKS)} There are {', '.join(TASKS)}.")
    known = inspect.signature(TASKS[task]).parameters
    for name, value in arguments.items():
        if name not in known:
            raise UserError(f"{task} has no env_args.{name}. It has: {', '.join(known) or 'none'}.")
        if not isinstance(value, int | np.integer) or value < 0:
            raise UserError(f"env_args.{name}={value} is not valid: it must be a whole number.")
    made = TASKS[task](**arguments)
    env = ModelEnv(made) if isinstance(made, Model) else made
    env.render_mode = render_mode
    return env


def textbook_model(task: str, **arguments: Any) -> Model:
    """A task's model, by its name. Of a maze that changes it is the first or, with `change_at=0`, the second."""
    return make(task, **arguments).model
