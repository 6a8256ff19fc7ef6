"""A user's game: a class with rules for one position. The loops over a batch run as Python, or compiled with it."""

import copy
import functools
import inspect
import itertools
import math
import reprlib
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from ...core.code import explain
from ...core.errors import UserError, suggest
from .rules import FIRST, LONGEST, MOST_ACTIONS, SECOND, SYMMETRIES, Game, Outcome, with_mover

_STONES = {0: "", 1: FIRST, 2: SECOND, -1: SECOND, None: "", ".": "", " ": "", "x": FIRST, "o": SECOND}


def _play(
    rules: Any, states: np.ndarray, movers: np.ndarray, actions: np.ndarray, reward: np.ndarray, sign: np.ndarray
) -> np.ndarray:
    """`movers` become those of the new positions."""
    after = np.empty_like(states)
    for i in range(len(states)):
        mover = int(movers[i])
        after[i] = state = rules.play(rules.copy(states[i]), int(actions[i]))
        result = rules.result(state)
        if result is None:
            movers[i] = following = 1 if rules.player(state) else 0
            sign[i] = 1 if following == mover else -1
        else:
            reward[i] = result * (-1.0 if mover else 1.0)
    return after


def _legal(rules: Any, states: np.ndarray, legal: np.ndarray) -> None:
    for i in range(len(states)):
        moves, row = np.asarray(rules.legal(states[i])), legal[i]
        if not len(moves) or moves[moves.argmin()] < 0 or moves[moves.argmax()] >= len(row):  # sooner than min
            raise ValueError("legal() gave no move in an unfinished position, or one outside range(actions)")
        row[moves] = True


def _observe(rules: Any, states: np.ndarray, seen: np.ndarray, size: int) -> None:
    for i in range(len(states)):
        seen[i, :size] = np.asarray(rules.observe(states[i])).ravel()


def _rollout(rules: Any, states: np.ndarray, results: np.ndarray, left: np.ndarray, rng: np.random.Generator) -> None:
    for i in range(len(states)):
        state = rules.copy(states[i])
        for _ in range(left[i]):
            moves = rules.legal(state)
            state = rules.play(state, int(moves[int(rng.random() * len(moves))]))
            result = rules.result(state)
            if result is not None:
                results[i] = result * (-1.0 if rules.player(states[i]) else 1.0)
                break


_LOOPS = SimpleNamespace(play=_play, legal=_legal, observe=_observe, rollout=_rollout)


def _own(rows: np.ndarray) -> np.ndarray:
    return rows["state"].copy()  # in one piece, or Numba would compile everything twice


def _copy(state: Any) -> Any:
    return state.copy() if type(state) is np.ndarray and not state.dtype.hasobject else copy.deepcopy(state)


@functools.cache
def _compiled_class(kind: type, fields: tuple[tuple[str, Any], ...]) -> tuple[Any, SimpleNamespace]:
    from numba import njit
    from numba.experimental import jitclass

    methods: dict[str, Callable[..., Any]] = {"copy": lambda self, state: state.copy(), "player": lambda self, state: 0}
    for name, function in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("__"):
            static = isinstance(inspect.getattr_static(kind, name), staticmethod)
            # Numba would evaluate its annotations, which may name what only a type checker imports.
            bare = FunctionType(
                function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
            )
            methods[name] = staticmethod(bare) if static else bare
    of_a_statement = {"__firstlineno__": 0, "__static_attributes__": ()}  # which Numba counts on
    compiled = jitclass(fields)(type(kind.__name__, (), methods | of_a_statement | {"__init__": lambda self: None}))
    return compiled, SimpleNamespace(**{name: njit(loop) for name, loop in vars(_LOOPS).items()})


def _compile(rules: Any) -> tuple[Any, SimpleNamespace]:
    """A twin in Numba, with the attributes that Numba can hold."""
    from numba import typeof

    fields = {}
    for name, value in inspect.getmembers(rules, lambda value: not callable(value)):
        with suppress(ValueError):
            if not name.startswith("__") and isinstance(value, int | float | tuple | np.ndarray | np.generic):
                fields[name] = typeof(value)
    compiled, loops = _compiled_class(rules.__class__, tuple(fields.items()))
    twin = compiled()
    for name in fields:
        setattr(twin, name, getattr(rules, name))
    return twin, loops


class OwnGame(Game):
    """A row holds the user's state, who moves, and the moves made, so that nothing plays past `max_moves`."""

    def __init__(self, kind: type, arguments: dict[str, Any], compiled: bool | None = None) -> None:
        self.kind, self.arguments, self.own = kind, arguments, kind(**arguments)
        own, name = self.own, kind.__name__
        self.players = self._setting("players", 2, range(1, 3))
        needed = ["start", "legal", "play", "result", "observe", *["player"] * (self.players == 2)]
        if missing := [method for method in needed if not callable(getattr(own, method, None))]:
            raise UserError(f"The game {name} lacks the method {' and '.join(missing)}. See docs/games.md.")
        self.actions = self._setting("actions", None, range(1, MOST_ACTIONS + 1))
        self.max_moves = self._setting("max_moves", LONGEST, range(1, 100_001))
        self.symmetry = getattr(own, "symmetry", None)
        if self.symmetry not in (None, *SYMMETRIES):
            hint = suggest(str(self.symmetry), SYMMETRIES)
            raise UserError(f"{name}.symmetry must be one of {', '.join(SYMMETRIES)}, not {self.symmetry!r}.{hint}")
        self.rules: Any = SimpleNamespace(
            **{"copy": _copy, "player": lambda state: 0}
            | {method: getattr(own, method) for method in [*needed, "copy"] if hasattr(own, method)}
        )
        self._start, self._rules, self._loops = own.start(), self.rules, _LOOPS
        shape = np.shape(own.observe(_copy(self._start)))
        self._size, self._shape = math.prod(shape), with_mover(shape, self.players)
        self.compiled = bool(getattr(own, "compiled", False)) if compiled is None else compiled
        if self.compiled:
            if not isinstance(self._start, np.ndarray) or self._start.dtype.kind not in "biuf" or not self._start.ndim:
                raise UserError(f"With compiled = True, {name}.start() must return one NumPy array of numbers.")
            self._rules, self._loops = _compile(own)

    def _setting(self, name: str, default: int | None, allowed: range) -> int:
        if not isinstance(value := getattr(self.own, name, default), int | np.integer) or int(value) not in allowed:
            raise UserError(
                f"{self.kind.__name__}.{name} must be a whole number from 1 to {allowed[-1]:,}, "
                f"not {reprlib.repr(value)}."
            )
        return int(value)

    def batch(self, states: list[Any]) -> np.ndarray:
        """From states as the user's class has them, at the first move."""
        kind = (self._start.dtype, self._start.shape) if self.compiled else object
        rows = np.zeros(len(states), [("state", kind), ("moves", np.int64), ("mover", np.int64)])
        for index, state in enumerate(states):
            rows["state"][index], rows["mover"][index] = state, bool(self.rules.player(state))
        return rows

    def given(self, state: Any) -> tuple[np.ndarray, bool]:
        try:
            fits = np.size(self.own.observe(_copy(state))) == self._size
            fits = fits and not (self.compiled and np.shape(state) != self._start.shape)
            cause = "it has another size"
        except Exception as error:
            fits, cause = False, explain(error)
        if not fits:
            raise UserError(f"state= is not a position of the run's {self.kind.__name__}: {cause}.")
        return self.batch([state]), self.own.result(state) is not None

    def start(self, count: int) -> np.ndarray:
        return self.batch([self._start]).repeat(count)

    def play(self, states: np.ndarray, actions: np.ndarray) -> Outcome:
        (reward, sign), after = np.zeros((2, len(states)), np.float32), np.empty_like(states)
        movers = states["mover"].copy()
        after["state"] = self._loops.play(self._rules, _own(states), movers, actions.astype(np.int64), reward, sign)
        after["moves"], after["mover"] = states["moves"] + 1, movers
        if not (np.abs(reward) <= 1).all():
            raise ValueError("result() gave a number that is not between -1 and 1")
        return Outcome(after, reward, sign * (after["moves"] < self.max_moves))

    def legal(self, states: np.ndarray) -> np.ndarray:
        self._loops.legal(self._rules, _own(states), legal := np.zeros((len(states), self.actions), bool))
        return legal

    def observe(self, states: np.ndarray) -> np.ndarray:
        seen = np.empty((len(states), math.prod(self._shape)), np.float32)
        self._loops.observe(self._rules, _own(states), seen, self._size)
        seen[:, self._size :] = states["mover"][:, None]
        if not np.isfinite(seen).all():
            raise ValueError("observe() gave NaN or infinity")
        return seen.reshape(len(states), *self._shape)

    def rollout(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        results = np.zeros(len(states), np.float32)
        self._loops.rollout(self._rules, _own(states), results, self.max_moves - states["moves"], rng)
        return results

    def names(self, state: np.ndarray, moves: list[int]) -> list[str]:
        named = hasattr(self.own, "move_name")
        return [str(self.own.move_name(state["state"][0], move) if named else move) for move in moves]

    def grid(self, state: np.ndarray, side: int) -> list[list[str]] | None:
        if not callable(getattr(self.own, "grid", None)):
            return None
        return [[str(_STONES.get(cell, cell)) for cell in row] for row in self.own.grid(_copy(state["state"][0]))]

    def cell(self, state: np.ndarray, move: int, rows: int, columns: int) -> tuple[int, int] | None:
        if not callable(getattr(self.own, "cell", None)):
            return super().cell(state, move, rows, columns)
        if (cell := self.own.cell(state["state"][0], move)) is None:
            return None
        if not (isinstance(cell, tuple | list) and tuple(cell) in itertools.product(range(rows), range(columns))):
            raise UserError(
                f"{self.kind.__name__}.cell() must return one (row, column) of the grid, or None. For move {move} it "
                f"gives {reprlib.repr(cell)}."
            )
        return int(cell[0]), int(cell[1])

    def text(self, state: np.ndarray, side: int) -> str:
        if callable(getattr(self.own, "text", None)):
            return str(self.own.text(_copy(state["state"][0])))
        return super().text(state, side) or str(state["state"][0])
