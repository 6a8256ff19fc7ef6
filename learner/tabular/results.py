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
        self._setup, self._masks = learner.setup, learner.masks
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
        active = setup.coding.tiling().active(setup.problem.numbers(observation)[None])[0]
        return self.weights[active.astype(int)].sum(0)

    @cached_property
    def _legal(self) -> np.ndarray:
        return self._masks | ~self._masks.any(1, keepdims=True) if len(self._masks) else self._setup.legal

    @cached_property
    def q(self) -> np.ndarray:
        """[states, actions], at minus infinity for what is known to be illegal."""
        if not self._setup.action_values:
            raise UserError(f"{self._setup.algorithm} has learned no action values.")
        table = self._table
        return np.where(self._legal, table, -np.inf)

    @cached_property
    def values(self) -> np.ndarray:
        """[states]: of the policy that was given, or else of the greedy one."""
        setup, table = self._setup, self._table
        if not setup.action_values:
            return table[:, -1]
        return (self.policy * table).sum(1) if setup.predicts else self.q.max(1)

    @cached_property
    def policy(self) -> np.ndarray:
        """The greedy action in each state or, for a given policy or a softmax, probabilities [states, actions]."""
        setup, table, actions = self._setup, self._table, self._setup.problem.spaces.actions
        if setup.predicts:
            return setup.target if isinstance(setup.target, np.ndarray) else self._legal / self._legal.sum(1)[:, None]
        if setup.action_values:
            return actions.to_env(actions.combinations[self.q.argmax(1)] if actions.multiple else self.q.argmax(1))
        if setup.method.kind == "DPG":
            return actions.to_env(table[:, : setup.actions])
        return softmax(np.where(self._legal, table[:, :-1], -np.inf), axis=1)

    def _allowed(self, observation: Any, legal: Any) -> Any:
        setup = self._setup
        if legal is not None:
            return setup.problem.spaces.actions.legal_combinations(np.asarray(legal, bool))
        if setup.table is None and setup.problem.spaces.masked:
            raise UserError("This task has masks, so `legal` is needed.")
        return np.ones(setup.actions, bool) if setup.table is None else self._legal[self._row(observation)]

    def _row(self, observation: Any) -> int:
        return self._setup.row(self._setup.problem.numbers(observation))

    def value(self, observation: Any, legal: Any = None) -> float:
        """`legal` is the mask, where that is not known from the observation."""
        setup = self._setup
        if setup.table is not None and legal is None:
            return float(self.values[self._row(observation)])
        outputs = self._outputs(observation)
        if not setup.action_values:
            return float(outputs[-1])
        if callable(setup.target):
            return float(outputs @ setup.target(observation))
        if isinstance(setup.target, np.ndarray):
            return float(outputs @ setup.target[self._row(observation)])
        allowed = outputs[self._allowed(observation, legal)]
        return float(allowed.mean() if setup.predicts else allowed.max())

    def act(self, observation: Any, legal: Any = None) -> Any:
        """The action that it rates highest."""
        setup, actions = self._setup, self._setup.problem.spaces.actions
        if setup.predicts:
            raise UserError(f"{setup.algorithm} has predicted the values of a given policy, and learned none.")
        if not actions.discrete:
            return actions.to_env(self._outputs(observation)[None, : setup.actions])[0]
        allowed = self._allowed(observation, legal)
        best = np.where(allowed, self._outputs(observation)[: setup.actions], -np.inf)[None].argmax(1)
        return actions.to_env(actions.combinations[best])[0] if actions.multiple else int(actions.to_env(best)[0])
