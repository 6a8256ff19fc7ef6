"""A task whose environment and model give a learned reward in the place of their own."""

import copy
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from ...envs.finite import Model
from ..rewards.models import Moves, Reward
from .problems import Problem


class _Paying(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, reward: Reward) -> None:
        super().__init__(env)
        self._reward, self.returns = reward, list[float]()

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._before, self._total = copy.deepcopy(observation), 0.0
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, true, terminated, truncated, info = self.env.step(action)
        paid = self._reward(self._before, action, observation, terminated)
        self._before, self._total = copy.deepcopy(observation), self._total + np.asarray(true).item()
        if terminated or truncated:
            self.returns.append(self._total)
        return observation, paid, terminated, truncated, info


class PaidProblem(Problem):
    def __init__(self, own: Problem, reward: Reward) -> None:
        self._own, self._paying, self.reward = own, _Paying(own.env, reward), reward
        super().__init__(self._paying, own.name, own.spaces)
        self.is_finite, self.gamma = own.is_finite and not own.changing, reward.gamma or own.gamma

    @cached_property
    def true_model(self) -> Model:
        return self._own.model

    @cached_property
    def model(self) -> Model:
        model = self.true_model
        before, after = (model.shown[states] for states in (model.source, model.next_state))
        action = np.arange(model.legal.size).repeat(np.diff(model.offsets)) % model.actions
        return model.paying(self.reward.of(Moves(before, action, after, model.terminated)))

    def take_true_returns(self) -> list[float]:
        """Of the episodes since the last call. A compiled loop plays the model, and so has none."""
        returns, self._paying.returns = self._paying.returns, []
        return returns
