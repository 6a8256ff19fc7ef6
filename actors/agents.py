"""A network and a search together: what plays a board game once it has been trained."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.devices import one_thread
from ..core.errors import UserError
from ..core.inference import Inference
from ..core.settings import validated
from ..envs.games import Game
from ..envs.games.notation import START, Word, follow, move_names
from .arena import Player
from .search import MixSettings, PlaySettings, SearchResult, SearchSettings, model_of
from .search.search import in_groups
from .search.settings import MAX_SIMULATIONS

_SMALL = 64  # channels


class Analysis(NamedTuple):
    move: int
    name: str  # the move's
    value: float  # for the player to move, from -1 to 1
    policy: dict[int, float]  # for each legal move
    q: dict[int, float]  # the value of each move that was searched


class Agent:
    def __init__(
        self, game: Game, network: Inference, description: dict[str, Any], changes: dict[str, Any] | None = None
    ) -> None:
        """`description` is a snapshot's `policy`, and `changes` are to its `play` settings or to `simulations`."""
        mixed, forced = description.get("model") == "mixed", description.get("forced", {})
        kind, changes = MixSettings if mixed else PlaySettings, dict(changes or {})
        simulations = changes.pop("simulations", description["search"]["simulations"])
        for key in changes.keys() - kind.model_fields:
            raise UserError(
                f"A player has no setting '{key}'. This one has simulations, {', '.join(kind.model_fields)}."
            )
        play = validated(kind, description["play"] | changes).model_dump()
        for key, value in forced.items():
            if play[key] != value:
                raise UserError(f"{key}={play[key]} needs a network that this run has not yet trained.")
        self.game, self.model = game, model_of(game, network, description | {"play": play})
        unmixed = {"play": play | {"mix": 0} | forced}  # with no search, no rollout is wanted either
        self._alone = model_of(game, network, description | unmixed) if mixed else self.model
        self._small = network.network.architecture.network.width <= _SMALL
        self._settings = {"simulations": simulations} | {key: play[key] for key in PlaySettings.model_fields}

    def settings(self, simulations: int | None) -> SearchSettings:
        if simulations is not None and not 0 <= simulations <= MAX_SIMULATIONS:
            raise UserError(f"Simulations must be from 0 to {MAX_SIMULATIONS:,}, not {simulations:,}.")
        given = {} if simulations is None else {"simulations": simulations}
        return validated(SearchSettings, self._settings | given)

    def player(self, simulations: int | None = None) -> Player:
        """By default with as many as in self-play."""
        settings = self.settings(simulations)
        return lambda states, histories: np.concatenate([found.actions for found in self._search(states, settings)])

    def _search(self, states: np.ndarray, settings: SearchSettings) -> Iterator[SearchResult]:
        groups = in_groups(self.model if settings.simulations else self._alone, states, settings)
        while True:
            with one_thread(self._small):
                found = next(groups, None)
            if found is None:
                return
            yield found

    def analyze(self, states: np.ndarray, simulations: int) -> Iterator[Analysis]:
        index = 0
        for found in self._search(states, self.settings(simulations)):
            for moves, policy, visits, q, value, best in zip(*(part.tolist() for part in found[:6]), strict=True):
                name = self.game.labels[moves[best]] if self.game.labels else None
                yield Analysis(
                    moves[best],
                    name or move_names(self.game, states[index : index + 1])[moves[best]],
                    value,
                    {move: share for move, share in zip(moves, policy, strict=True) if move >= 0},
                    {move: worth for move, worth, count in zip(moves, q, visits, strict=True) if count},
                )
                index += 1

    def position(self, moves: str | Sequence[Word], state: Any = None) -> np.ndarray:
        """As a program gives it: by the moves from the start, or as the game's own object."""
        game = self.game
        if state is None:
            try:
                words = game.split(moves if moves != START else "") if isinstance(moves, str) else list(moves)
                reached = follow(game, [[word if isinstance(word, str) else operator.index(word) for word in words]])
            except TypeError:
                raise UserError("`moves` must be names or numbers. Give a game's own state as state=.") from None
            states, over = reached.states, reached.over[0]
        else:
            states, over = game.given(state)
        if over:
            raise UserError("The game is over in that position, so there is no move.")
        return states
