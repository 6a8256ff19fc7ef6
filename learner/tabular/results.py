"""What a sampling method has learned."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ...core.errors import UserError
from ...core.features import own_features
from .learners import Learner


class Learned:
    """`returns` and `lengths` have an entry for each episode, and `history` [episodes, watched] the watched values.

    `weights` is [features, columns]: a column for each action's value, or else the policy's columns and then the
    state's value. `values`, `q` and `policy` are tables, for a task whose observations can be listed.
    """

    def __init__(self, learner: Learner) -> None:
        self._setup = learner.setup
        log, self.history = learner.take_episodes()
        self.returns, self.lengths, self.steps = log["total"], log["length"], int(learner.now["steps"])
        self.weights, self.settings = learner.weights, learner.setup.settings

    def __repr__(self) -> str:
        return f"<{self._setup.algorithm} after {self.steps:,} steps and {len(self.returns):,} episodes>"

    @cached_property
    def _table(self) -> np.ndarray:
        if self._setup.table is None:
            raise UserError("These observations cannot be listed. Ask for one: value(observation), act(observation).")
        return self._setup.matrix @ self.weights

    def _outputs(self, observation: Any) -> np.ndarray:
        setup = self._setup
        if setup.function:
            return own_features(setup.function, observation, setup.size) @ self.weights
        return self.weights[setup.coding.tiling().active(setup.problem.numbers(observation)[None])[0].astype(int)].sum(
            0
        )

    @property
    def q(self) -> np.ndarray:
        """[states, actions], at minus infinity for what is known to be illegal."""
        if not self._setup.action_values:
            raise UserError(f"{self._setup.algorithm} has learned no action values.")
        return np.where(self._setup.legal, self._table, -np.inf)

    @property
    def values(self) -> np.ndarray:
        """[states]: of the policy that was given, or else of the greedy one."""
        setup, table = self._setup, self._table
        if not setup.action_values:
            return table[:, -1]
        return (self.policy * table).sum(1) if setup.predicts else self.q.max(1)

    @property
    def policy(self) -> np.ndarray:
        """The greedy action in each state or, for a given policy or a softmax, probabilities [states, actions]."""
        setup, table = self._setup, self._table
        if setup.predicts:
            given = isinstance(setup.target, np.ndarray)
            return setup.target if given else setup.legal / setup.legal.sum(1, keepdims=True)
        if setup.action_values:
            return self.q.argmax(1)
        if setup.method.kind == "DPG":
            return setup.problem.spaces.actions.to_env(table[:, : setup.actions])
        return softmax(np.where(setup.legal, table[:, :-1], -np.inf), axis=1)

    def value(self, observation: Any) -> float:
        setup = self._setup
        if setup.table is not None:
            return float(self.values[setup.row(setup.problem.numbers(observation))])
        outputs = self._outputs(observation)
        if setup.action_values and setup.predicts:
            return float(np.average(outputs, weights=setup.target(observation) if callable(setup.target) else None))
        return float(outputs.max() if setup.action_values else outputs[-1])

    def act(self, observation: Any, legal: Any = None) -> Any:
        """The action that it rates highest, of those that are `legal`."""
        setup, actions = self._setup, self._setup.problem.spaces.actions
        if setup.predicts:
            raise UserError(f"{setup.algorithm} has predicted the values of a given policy, and learned none.")
        scores = self._outputs(observation)[: setup.actions]
        if not actions.discrete:
            return actions.to_env(scores[None])[0]
        if legal is not None:
            scores = np.where(actions.legal_combinations(np.asarray(legal, bool)), scores, -np.inf)
        elif setup.table is not None:
            scores = np.where(setup.legal[setup.row(setup.problem.numbers(observation))], scores, -np.inf)
        best = scores[None].argmax(1)
        return actions.to_env(actions.combinations[best])[0] if actions.multiple else int(actions.to_env(best)[0])
