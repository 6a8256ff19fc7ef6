"""Plays a game at random and holds it to the rules that a search depends on. Every run begins with a little of this."""

import difflib
import reprlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...core import code
from ...core.errors import UserError
from .own import OwnGame
from .rules import LONGEST, Game, random_moves, symmetries

_FEWEST_MOVES = 10  # that are checked, however slow the game
_OPTIONAL = "symmetry", "compiled", "max_moves", "move_name", "players"
_QUESTIONS = "result", "player", "legal", "observe"


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(np.asarray(first), np.asarray(second))


class Referee:
    """Follows one game through a user's own methods, a position at a time, so that a fault has a method's name."""

    def __init__(self, game: OwnGame) -> None:
        self._game, self._rules, self.moves = game, game.rules, list[int]()
        self._state = self._call("start")
        self._shape = np.shape(self._call("observe", self._call("copy", self._state)))
        self.answers = self._examine(self._state)
        if self.answers["result"] is not None:
            raise self._fault("result", "must return None while the game goes on, and at the start it does not")
        if self._differ(self.answers, self._ask(self._call("start"))):
            raise self._fault("start", "gives another position each time. A game with chance cannot be searched")

    def _fault(self, method: str, what: str) -> UserError:
        after = f" (after the moves {self.moves})" if self.moves else ""
        return UserError(f"{self._game.kind.__name__}.{method}() {what}{after}.")

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._rules, method)(*arguments)
        except Exception as error:
            raise self._fault(method, f"raised {code.explain(error)}") from None

    def _ask(self, state: Any) -> dict[str, Any]:
        """Each question is put to a copy, which it cannot spoil for the next."""
        answers = {"result": self._call("result", self._call("copy", state))}
        for method in _QUESTIONS[1:] if answers["result"] is None else ():
            answer = self._call(method, self._call("copy", state))
            answers[method] = answer.copy() if isinstance(answer, np.ndarray | list) else answer
        return answers

    def _differ(self, first: dict[str, Any], second: dict[str, Any]) -> bool:
        return first.keys() != second.keys() or not all(_same(first[name], second[name]) for name in first)

    def _examine(self, state: Any) -> dict[str, Any]:
        answers = self._ask(state)
        self._check(**answers)
        for method in answers:
            self._call(method, asked := self._call("copy", state))
            if self._differ(answers, self._ask(asked)):
                raise self._fault(method, "changes the position, or answers by chance. Only play() may change it")
        return answers

    def _check(self, result: Any, player: Any = 0, legal: Any = None, observe: Any = None) -> None:
        if result is not None:
            number = isinstance(result, int | float | np.number) and not isinstance(result, bool)
            if not (number and abs(float(result)) <= 1):
                raise self._fault(
                    "result", f"must return None, or the first player's score from -1 to 1, not {reprlib.repr(result)}"
                )
            return
        if not isinstance(player, int | np.integer | np.bool_) or player not in (0, 1):
            raise self._fault(
                "player", f"must return 0 or 1, not {reprlib.repr(player)}. A game has two players at most"
            )
        if not isinstance(legal, list | tuple | range | np.ndarray) or np.ndim(legal) != 1:
            raise self._fault("legal", f"must return a list of moves, each a number, not {reprlib.repr(legal)}")
        if not len(moves := np.asarray(legal)):
            raise self._fault("legal", "gives no move, but result() says that the game goes on. Add a pass, or end it")
        if moves.dtype.kind not in "iu" or len(set(moves.tolist())) < len(moves):
            raise self._fault("legal", f"must return each move's number once, and no mask, not {reprlib.repr(legal)}")
        if moves.min() < 0 or moves.max() >= self._game.actions:
            raise self._fault("legal", f"gives a move outside range(actions), which is 0 to {self._game.actions - 1}")
        seen = np.asarray(observe)
        if seen.dtype.kind not in "biuf" or not seen.size or not np.isfinite(seen).all():
            raise self._fault("observe", f"must return an array of finite numbers, not {reprlib.repr(observe)}")
        if seen.shape != self._shape:
            raise self._fault("observe", f"has changed its shape from {self._shape} to {seen.shape}")

    def play(self, move: int) -> None:
        reached = self._call("play", self._call("copy", self._state), move)
        if reached is None:
            raise self._fault("play", "must return the new position")
        if self._differ(self.answers, self._ask(self._state)):
            cause = (
                "copy() leaves it shared" if hasattr(self._game.own, "copy") else "Keep nothing on self that changes"
            )
            raise self._fault("play", f"changes an earlier position, which the search still holds. {cause}")
        again = self._call("play", self._call("copy", self._state), move)
        self.moves.append(move)
        self._state, self.answers = reached, self._examine(reached)
        if self._differ(self.answers, self._ask(again)):
            raise self._fault("play", "gives another position each time. A game with chance cannot be searched")


def _refereed(game: OwnGame, rng: np.random.Generator, deadline: float) -> list[int]:
    referee = Referee(game)
    while referee.answers["result"] is None and len(referee.moves) < game.max_moves:
        if len(referee.moves) >= _FEWEST_MOVES and time.monotonic() > deadline:
            break
        referee.play(int(rng.choice(referee.answers["legal"])))
    return referee.moves


@contextmanager
def _compiling(game: OwnGame) -> Iterator[None]:
    from numba.core.errors import NumbaError

    try:
        yield
    except NumbaError as error:
        raise UserError(
            f"Numba cannot compile {game.kind.__name__}. Mend it, or remove `compiled`. It says:\n{error!s:.1500}"
        ) from None


def _trace(game: Game, moves: list[int]) -> Iterator[tuple[np.ndarray, ...]]:
    """Each position's observation and legal moves, and the reward and sign of its move. It ends at an illegal one."""
    state = game.start(1)
    for move in moves:
        seen, legal = game.observe(state).ravel(), game.legal(state)[0]
        if not legal[move]:
            return
        state, reward, sign = game.play(state, np.array([move]))
        yield seen, legal, reward, sign
        if not sign:
            return


def _agree(first: list[tuple[np.ndarray, ...]], second: list[tuple[np.ndarray, ...]]) -> bool:
    return len(first) == len(second) and all(all(map(_same, *pair)) for pair in zip(first, second, strict=True))


def check_own(game: OwnGame, games: int, seconds: float) -> None:
    """Up to that many games, in about that long."""
    plain, name = OwnGame(game.kind, game.arguments, compiled=False), game.kind.__name__
    plain.max_moves, rng, deadline = game.max_moves, np.random.default_rng(0), time.monotonic() + seconds
    played = [_refereed(plain, rng, deadline) for index in range(games) if not index or time.monotonic() < deadline]
    for moves in played:
        trace = list(_trace(plain, moves))
        for cells, actions in symmetries(plain)[1:]:
            turned = [(seen[cells], legal[actions], *rest) for seen, legal, *rest in trace]
            # One that moves the opening position cannot be tried by playing from there.
            can_try = trace and _same(turned[0][0], trace[0][0])
            if can_try and not _agree(turned, list(_trace(plain, np.argsort(actions)[moves].tolist()))):
                raise UserError(f"{name}.symmetry is wrong: the moves {moves} play out otherwise when turned.")
        if game.compiled:
            with _compiling(game):
                game.rollout(game.start(1), rng)
                if not _agree(trace, list(_trace(game, moves))):
                    raise UserError(f"Compiled, {name} plays the moves {moves} otherwise. Look for an overflow.")


def _random_games(game: Game, count: int, rng: np.random.Generator) -> list[tuple[int, float, float]]:
    """Each one's length, its result for the first player, and its mean number of legal moves."""
    states, side, live = game.start(count), np.ones(count), np.arange(count)
    lengths, results, choices = np.zeros(count, int), np.zeros(count), np.zeros(count)
    for _ in range(game.max_moves):
        legal = game.legal(states)
        game.observe(states)
        reached, reward, sign = game.play(states, random_moves(legal, rng))
        lengths[live] += 1
        choices[live] += legal.sum(1)
        results[live] += side[live] * reward
        side[live] *= sign
        states, live = reached[sign != 0], live[sign != 0]
        if not len(live):
            break
    return list(zip(lengths.tolist(), results, choices / lengths, strict=True))


def _misspelt(game: Game) -> Iterator[str]:
    names = dir(game.own) if isinstance(game, OwnGame) else []
    for wanted in _OPTIONAL:
        for near in difflib.get_close_matches(wanted, set(names) - {*_OPTIONAL, *_QUESTIONS}, 1, 0.77):
            if wanted not in names:
                yield f"offbook does not read `{near}`. Did you mean `{wanted}`?"


def check(game: Game) -> tuple[dict[str, str], list[str]]:
    """Facts and warnings. Broken rules are raised."""
    if isinstance(game, OwnGame):
        check_own(game, games=200, seconds=3)
    rng, played, seconds = np.random.default_rng(1), _random_games(game, 1, np.random.default_rng(0)), 0.0
    while seconds < 1 and len(played) < 2000:
        began = time.perf_counter()
        played += _random_games(game, 32, rng)
        seconds += time.perf_counter() - began
    lengths, results, choices = zip(*played, strict=True)
    shape, state = game.observe(game.start(1)).shape[1:], game.start(1)
    shares = [np.mean(np.sign(results) == sign) for sign in (1, 0, -1)]
    outcomes = "the first player wins {:.0%}, draws {:.0%} and loses {:.0%}".format(*shares)
    facts = {
        "observations": str(shape),
        "actions": f"{game.actions:,}, of which {np.mean(choices):.0f} are legal on average",
        "symmetries": str(len(symmetries(game))),
        "random games": f"{len(played):,}, of {min(lengths)} to {max(lengths)} moves",
        "results": outcomes if game.players == 2 else f"{np.mean(results):.3g} on average",
        "speed": f"{sum(lengths[1:]) / seconds:,.0f} positions a second, without a network",
    }
    legal, grid = np.flatnonzero(game.legal(state)[0]).tolist(), game.grid(state, 0)
    game.names(state, legal), game.text(state, 0)  # only to see that they do not raise
    cells = [game.cell(state, move, len(grid), len(grid[0])) for move in legal] if grid else [(0, 0)]
    cut = lengths.count(LONGEST)
    never_loses = game.players == 2 and len(set(results)) > 1 and min(results) >= 0
    planes_last = isinstance(game, OwnGame) and len(shape) == 3 and shape[0] - game.players + 1 == shape[1] > shape[2]
    warnings = {
        f"{cut} of the games reach the limit of {LONGEST} moves, and count as draws.": cut > len(played) / 10,
        "Every game has the same result, so there may be nothing to learn.": len(set(results)) == 1,
        "No game is a loss for the first player. Does result() give -1 then?": never_loses,
        f"Observations are read as [planes, rows, columns], and {shape} looks as if the planes came last.": planes_last,
        "No move lies on the grid, so the page will list them as buttons. cell() can place them.": not any(cells),
    }
    return facts, [warning for warning, due in warnings.items() if due] + list(_misspelt(game))
