"""A policy that searches a learned model before each step in an environment."""

from typing import Any

import numpy as np

from ..core.chunks import Columns
from ..core.devices import one_thread
from ..core.inference import Inference
from ..core.plans import Assignment
from .policies import Acted
from .search import LearnedModel, SearchResult, SearchSettings, by_action, search


class Planning:
    """It keeps what `explore` finds, so each rollout needs a new one."""

    def __init__(self, description: dict[str, Any], network: Inference) -> None:
        self._model = LearnedModel(network, description["gamma"])
        self._temperature = description["self_play"]["temperature"]
        self._settings, self._found = SearchSettings(**description["search"]), list[SearchResult]()

    def _search(self, outputs: np.ndarray, legal: np.ndarray | None, noise: np.random.Generator | None) -> SearchResult:
        with one_thread():
            return search(self._model, self._model.roots_from(outputs, legal), self._settings, noise)

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return self._search(outputs, legal, None).actions

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return outputs[..., -1]

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        self._found.append(found := self._search(outputs, legal, rng))
        return found._replace(best=found.sampled(self._temperature, self._settings, rng)).actions

    def annotate(self, acted: Acted) -> Columns:
        policy = [by_action(found.moves, found.policy, self._model.actions) for found in self._found]
        value = [found.value for found in self._found]
        return {"policy": np.array(policy), "value": np.array(value), "next_value": acted.next_value}
