"""AlphaGo Zero's evaluator: self-play keeps its network until a newer one has beaten it."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from ..actors.agents import Agent
from ..actors.arena import match
from ..core.inference import Inference
from ..core.networks import Network
from ..core.packing import load_weights
from ..core.settings import Frozen, Precision
from ..envs.games import Game


class GatingSettings(Frozen):
    every: PositiveInt | None = None
    """Updates between matches of the newest network against self-play's. Null always gives self-play the newest"""
    games: int = Field(400, ge=2, le=100_000)
    """In such a match"""
    threshold: float = Field(0.55, ge=0.5, lt=1)
    """The newest is promoted if its score is above this. A draw is a half"""


class Gate:
    def __init__(self, settings: GatingSettings, game: Game, network: Network, precision: Precision) -> None:
        self._settings, self._game, self._network, self._precision = settings, game, network, precision
        self.best = copy.deepcopy(network).requires_grad_(False)
        self._match: Iterator[None] | None = None
        self.metrics: dict[str, Any] = {"promotions": 0}
        self._waited = 0

    def after_update(self, description: dict[str, Any], rng: np.random.Generator) -> None:
        """A match gets a move for each update, so that it never holds the learner up for long."""
        self._waited += 1
        if self._match is None and self._waited >= (self._settings.every or 0):
            self._match, self._waited = self._challenge(description, np.random.default_rng(rng.integers(2**63))), 0
        if self._match is not None and next(self._match, self) is self:
            self._match = None

    def _challenge(self, description: dict[str, Any], rng: np.random.Generator) -> Iterator[None]:
        frozen = [Inference(self.best.architecture, self.best.device, self._precision) for _ in range(2)]
        for network, source in zip(frozen, (self._network, self.best), strict=True):
            network.load(source.state_dict())
        challenger, holder = (Agent(self._game, network, description).player() for network in frozen)
        score = float((yield from match(self._game, challenger, holder, self._settings.games, rng)).mean())
        if promoted := score > self._settings.threshold:
            load_weights(self.best, frozen[0].network.state_dict())
        self.metrics = {"promotions": self.metrics["promotions"] + promoted, "gating_score": score}

    def state(self) -> dict[str, Any]:
        """A match that is going on is begun again."""
        waited = self._waited if self._match is None else self._settings.every
        return {"best": dict(self.best.state_dict()), "metrics": self.metrics, "waited": waited}

    def load(self, state: dict[str, Any]) -> None:
        load_weights(self.best, state["best"])
        self.metrics, self._waited = state["metrics"], state["waited"]
