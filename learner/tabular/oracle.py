"""Any saved policy, deep ones too, beside the exact optimum of a task that has a model."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ...actors.policies import Categorical, Following
from ...actors.saved import SavedPolicy
from ...core.errors import UserError
from ...envs.finite import Model
from . import chains, exact

MOST_STATES = 250_000
_LONGEST_RECURSION = 2e9  # outcomes × steps


def answers(policy: SavedPolicy, stored: np.ndarray, legal: np.ndarray, sample: bool) -> tuple[np.ndarray, np.ndarray]:
    """Its probabilities [observations, actions] as `eval` plays it, and its own estimates of their values."""
    batches = np.array_split(stored, 1 + len(stored) // (65_536 if policy.snapshot.architecture.coding else 256))
    outputs = np.concatenate([policy.network(batch) for batch in batches]).astype(np.float64)
    values = policy.rule.value(outputs, legal) * policy.value_scale
    if (sample or policy.draws) and isinstance(policy.rule, Categorical | Following):
        return softmax(policy.rule.logits(outputs, legal), axis=1), values
    return np.eye(legal.shape[1])[policy.rule.best(outputs, legal)], values


class Oracle:
    def __init__(self, model: Model, gamma: float, limit: int | None) -> None:
        self._model, self._gamma, self._limit = model, gamma, limit

    @cached_property
    def optimum(self) -> float | None:
        """None if there is none, or if no policy could reach it, since states look alike."""
        if self._model.observations < self._model.states:
            return None
        try:
            return float(self._model.start @ exact.policy_iteration(self._model, self._gamma, 4, 1e-10).values)
        except UserError:
            return None

    def judge(self, policy: SavedPolicy, sample: bool = False, whole: bool = True) -> dict[str, Any]:
        """From the start: the discounted `value`, None if it has none, and its `gap` to the `optimum`.

        `value_error` is the root mean square error of the policy's own estimates, where it goes. If `whole`, there are
        also the return's deviation, `std`, and the `return` that episodes have on average, within their time limit.
        """
        model, gamma = self._model, self._gamma
        table, estimates = answers(policy, np.arange(model.observations), model.shown_legal(), sample)
        chain, begun = chains.Chain.of(model, table), model.start > 0
        values = chain.total(chain.rewards, gamma)
        found: dict[str, Any] = {"gamma": gamma, "value": None, "optimum": self.optimum}
        found["gap"] = found["value_error"] = None
        if not np.isnan(values[begun]).any():
            found["value"] = value = float(model.start[begun] @ values[begun])
            gap = None if self.optimum is None else self.optimum - value
            found["gap"] = gap if gap is None or gap > 1e-9 else 0.0
            errors = np.nan_to_num(values) - estimates[model.shown]
            found["value_error"] = float(np.sqrt(exact.on_policy_distribution(model, table) @ errors**2))
            if whole:
                found["std"] = None
                with suppress(UserError):  # a fair bet that is made for ever has a value, and no variance
                    spread = exact.return_variance(model, table, gamma) + (values - value) ** 2
                    found["std"] = std if (std := float(np.sqrt(model.start[begun] @ spread[begun]))) > 1e-9 else 0.0
        if whole and (self._limit or 1) * len(model.reward) <= _LONGEST_RECURSION:
            limit = self._limit
            returns = exact.evaluate_policy(model, table, 1, limit) if limit else chain.total(chain.rewards, 1)
            found["return"] = None if np.isnan(total := model.start[begun] @ returns[begun]) else float(total)
        return found
