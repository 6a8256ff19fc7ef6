"""Rates a game's agent as it trains, against fixed opponents and an earlier self, in a small share of the time."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ..actors.agents import Agent
from ..actors.arena import Player, match, rollout_player, rollouts_name
from ..actors.elo import Result, ratings
from ..core.errors import ActorCrash, RunError, trace_of
from ..core.inference import Inference
from ..core.settings import RunSettings
from ..core.snapshots import Snapshot
from ..envs.games import make_game

SHARE = 0.04  # of the run's time
RUNGS = 0, 4, 16, 64, 256, 1024, 4096  # the fixed opponents' rollouts
_SLOWEST_MOVE = 0.002  # seconds, past which an opponent would take most of that share
_FIRST, _GROWTH = 1.0, 1.1  # a rating is due after this many seconds, and then whenever the run has grown this much
_FEWEST, _MOST = 16, 256  # games in a match
_OUTGROWN = 0.75, 0.9  # the scores at which it moves up one rung, and two
_AGE = 1.5  # the earlier self is replaced when the run has grown this much. Going by scores would bias the rating


class Ladder:
    """It rates the network alone: that plays many times the games, which makes a rating both recent and sure.

    It draws from a generator of its own, so the weights do not depend on when it plays.
    """

    def __init__(self, settings: RunSettings, snapshot: Callable[[], Snapshot], device: torch.device) -> None:
        self._game, self._snapshot, self._seed = make_game(settings.environment), snapshot, settings.seed
        self._network = lambda architecture: Inference(architecture, device, settings.precision)
        self._results: list[Result] = []
        self._rung = 1
        self._earlier: tuple[str, float, dict[str, Any]] | None = None  # its name, its time and its weights
        self._due, self._cost = _FIRST, 0.0  # the latter in seconds for a game of each match
        self._rating: Iterator[None] | None = None
        self._began = self._games = 0.0
        self.metrics: dict[str, float | None] = {"rating": None}
        # Compiling is no part of a rating's cost.
        self._player(self._snapshot())(states := self._game.start(2), [])
        rollout_player(self._game, 1, rng := np.random.default_rng(0))(states, [])
        began = time.thread_time()
        self._game.rollout(self._game.start(16), rng)
        each = (time.thread_time() - began) / 16
        self._rungs = [count for count in RUNGS if count * each <= _SLOWEST_MOVE]

    def _player(self, snapshot: Snapshot, weights: dict[str, Any] | None = None) -> Player:
        (network := self._network(snapshot.architecture)).load(weights or snapshot.weights)
        return Agent(self._game, network, snapshot.policy).player(0)

    def wants_time(self, seconds: float, spent: float) -> bool:
        """A rating begins when it can be paid for at once, so that it is of the newest weights."""
        credit = SHARE * seconds - spent
        if self._rating is None and seconds >= self._due and credit >= _FEWEST * self._cost:
            games = int(np.clip(credit / self._cost if self._cost else 0, _FEWEST, _MOST)) // 2 * 2
            self._rating, self._due, self._began, self._games = (
                self._rate(games, seconds),
                seconds * _GROWTH,
                spent,
                games,
            )
        return self._rating is not None and credit > 0

    def advance(self, spent: float) -> None:
        """One move, in the games of a match."""
        assert self._rating is not None
        try:
            ended = next(self._rating, self) is self
        except RunError:
            raise
        except Exception as error:  # in a user's game, which leaves the learner sound
            raise ActorCrash("A game for the rating", trace_of(error)) from error
        if ended:
            self._rating, self._cost = None, (spent - self._began) / self._games

    def _rate(self, games: int, seconds: float) -> Iterator[None]:
        game, snapshot = self._game, self._snapshot()
        rng = np.random.default_rng([self._seed, len(self._results)])
        name, agent, results = f"{len(self._results)}", self._player(snapshot), list[Result]()
        weights = {key: weight.detach().cpu().numpy().copy() for key, weight in snapshot.weights.items()}
        rung = min(self._rung, len(self._rungs) - 1)
        fixed = [(rollouts_name(n), rollout_player(game, n, rng)) for n in self._rungs[: rung + 1]]
        pairs = [((name, agent), fixed[-1])]
        if self._earlier is not None:
            pairs.append(((name, agent), (self._earlier[0], self._player(snapshot, self._earlier[2]))))
        tied = {result.first for result in self._results}  # each fixed opponent meets the one below it, once
        pairs += [(higher, lower) for lower, higher in itertools.pairwise(fixed) if higher[0] not in tied]
        for (first, one), (second, other) in pairs:
            scores = yield from match(game, one, other, games, rng)
            results.append(Result(first, second, float(scores.sum()), games))
        score, fitted = results[0].points / games, results
        if self._rung > len(self._rungs):  # it has outgrown them all, and sweep after sweep would only hold it down
            fitted = results[1:]
        else:
            self._rung = rung + sum(score >= enough for enough in _OUTGROWN)
        if self._earlier is None or seconds >= _AGE * self._earlier[1]:
            self._earlier = name, seconds, weights
        self._results += fitted
        rating = ratings(self._results, rollouts_name(0))[name][0]
        self.metrics = {"rating": round(rating, 1), f"score/{fixed[-1][0]}": score}

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_results", "_rung", "_earlier", "_due", "_cost", "metrics")}

    def load(self, state: dict[str, Any]) -> None:
        vars(self).update(state | {"_results": [Result(*result) for result in state["_results"]]})
