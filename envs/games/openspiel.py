"""OpenSpiel's deterministic games of perfect information, for one or two players.

A state is a row of two objects: a `pyspiel.State`, and who moves in it.
"""

import itertools
import math
import re
from typing import Any

import numpy as np

from ...core.errors import UserError, extra, suggest
from .rules import LONGEST, Game, Outcome, with_mover

pyspiel: Any = extra("pyspiel", "openspiel")


def _load(text: str, arguments: dict[str, Any]) -> Any:
    """OpenSpiel prints its own errors, at great length, so the usual ones are caught first."""
    name, types = text.partition("(")[0], {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in types:
        raise UserError(f"OpenSpiel has no game '{name}'.{suggest(name, types)}")
    if not re.fullmatch(r"\w+(\((\w+=.+)?\))?", text) or text.count("(") != text.count(")"):
        raise UserError(f"openspiel:{text} is not valid. Write parameters as in openspiel:hex(board_size=7).")
    try:
        given, known = pyspiel.game_parameters_from_string(text) | arguments, types[name].parameter_specification
        del given["name"]
        for key, value in given.items():
            if key not in known:
                raise UserError(f"openspiel:{name} has no parameter '{key}'. It has: {', '.join(known) or 'none'}.")
            if type(value) is int and type(known[key]) is float:
                given[key] = float(value)
            elif type(value) is not type(known[key]) and known[key] is not None:
                raise UserError(f"{key}={value} is not valid for openspiel:{name}, whose default is {known[key]!r}.")
        return pyspiel.load_game(name, given)
    except (pyspiel.SpielError, ValueError, TypeError, IndexError) as error:
        raise UserError(f"openspiel:{text} cannot be loaded: {' '.join(str(error).split())}") from None


def _obstacles(game: Any) -> list[str]:
    kind, kinds = game.get_type(), pyspiel.GameType
    found = {
        "chance": kind.chance_mode != kinds.ChanceMode.DETERMINISTIC or game.new_initial_state().is_chance_node(),
        "hidden information": kind.information == kinds.Information.IMPERFECT_INFORMATION,
        "simultaneous moves": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        f"{game.num_players()} players": game.num_players() > 2,
        "players who do not compete": game.num_players() == 2 and kind.utility.name not in ("ZERO_SUM", "CONSTANT_SUM"),
    }
    return [obstacle for obstacle, present in found.items() if present]


def _rows(states: list[Any]) -> np.ndarray:
    """Who moves is asked once: that costs as much as a move, since it also asks whether the game is over."""
    pairs = itertools.chain.from_iterable((state, state.current_player()) for state in states)
    return np.fromiter(pairs, object, 2 * len(states)).reshape(-1, 2)


class OpenSpielGame(Game):
    def __init__(self, text: str, arguments: dict[str, Any]) -> None:
        self.game = game = _load(text, arguments)
        if obstacles := _obstacles(game):
            raise UserError(
                f"openspiel:{text} has {' and '.join(obstacles)}. The search needs a deterministic game of perfect "
                "information, for one player or two opponents."
            )
        self.actions, self.players = game.num_distinct_actions(), game.num_players()
        self.max_moves = min(game.max_game_length(), LONGEST)
        kind, low, high = game.get_type(), game.min_utility(), game.max_utility()
        self._on_the_way = kind.reward_model == pyspiel.GameType.RewardModel.REWARDS
        # So that all that is still to come lies between -1 and 1.
        self._scale = high - low if self.players == 2 else max(high, 0) - min(low, 0)
        self._scale = self._scale if self._on_the_way or self.players == 2 else max(high, -low)
        self._observer, shape = None, (self.players * self.actions,)
        if kind.provides_observation_tensor:
            self._observer = extra("open_spiel.python.observation", "openspiel").make_observation(game)
            shape = tuple(game.observation_tensor_shape())
            if len(shape) == 2 and shape[1] == self.actions == math.isqrt(self.actions) ** 2:  # a board, flattened
                shape = (shape[0], math.isqrt(self.actions), math.isqrt(self.actions))
        self._size, self._shape = math.prod(shape), with_mover(shape, self.players)

    def start(self, count: int) -> np.ndarray:
        return _rows([self.game.new_initial_state()]).repeat(count, 0)

    def given(self, state: Any) -> tuple[np.ndarray, bool]:
        if not isinstance(state, pyspiel.State) or str(state.get_game()) != str(self.game):
            return super().given(state)
        return _rows([state]), state.is_terminal()

    def _lead(self, returns: list[float], player: int) -> float:
        return (returns[player] - (returns[1 - player] if self.players == 2 else 0)) / self._scale

    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        parents, (reward, sign) = states.tolist(), np.zeros((2, len(states)), np.float32)
        children = _rows([state.child(action) for (state, _), action in zip(parents, actions.tolist(), strict=True)])
        for i, ((state, mover), (child, following)) in enumerate(zip(parents, children.tolist(), strict=True)):
            if following >= 0 and child.move_number() < self.max_moves:
                sign[i] = 1 if following == mover else -1
            if following < 0 or self._on_the_way:
                reward[i] = self._lead(child.returns(), mover) - self._lead(state.returns(), mover)
        return Outcome(children, reward, sign)

    def legal(self, states: np.ndarray) -> np.ndarray:
        (starts, moves), legal = self.moves(states), np.zeros((len(states), self.actions), bool)
        legal[np.repeat(np.arange(len(states)), np.diff(starts)), moves] = True
        return legal

    def moves(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        listed = [state.legal_actions() for state in states[:, 0]]
        starts = np.fromiter(itertools.accumulate(map(len, listed), initial=0), np.int64, len(states) + 1)
        return starts, np.fromiter(itertools.chain.from_iterable(listed), np.int64, starts[-1])

    def observe(self, states: np.ndarray) -> np.ndarray:
        """OpenSpiel's tensor or, where it has none, the moves that each player has made. Then who moves."""
        seen, observer = np.zeros((len(states), math.prod(self._shape)), np.float32), self._observer
        movers = [max(0, mover) for mover in states[:, 1]]
        for i, state in enumerate(states[:, 0]):
            if observer is None:
                np.add.at(seen[i], [made.player * self.actions + made.action for made in state.full_history()], 1)
            else:
                observer.set_from(state, movers[i])
                seen[i, : self._size] = observer.tensor
        seen[:, self._size :] = np.array(movers)[:, None]
        return seen.reshape(len(states), *self._shape)

    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        bots = [pyspiel.make_uniform_random_bot(player, int(rng.integers(2**31))) for player in range(self.players)]
        results = np.empty(len(states), np.float32)
        for i, (state, mover) in enumerate(states.tolist()):
            final = pyspiel.evaluate_bots(state.clone(), bots, 0)
            results[i] = self._lead(final, mover) - self._lead(state.returns(), mover)
        return results

    def names(self, state: np.ndarray, moves: list[int]) -> list[str]:
        return [state[0, 0].action_to_string(move) for move in moves]

    def text(self, state: np.ndarray, side: int) -> str:
        if hasattr(state[0, 0], "debug_string"):  # chess, whose own text is a FEN. The rest of this one is long
            rows = state[0, 0].debug_string().splitlines()
            if board := [row for row in rows if "|" in row or row.split()[:3] == ["a", "b", "c"]]:
                return "\n".join(board)
        return re.sub(r"\x1b\[[\d;]*m", "", str(state[0, 0]))
