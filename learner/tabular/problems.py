"""A task, as these methods need to know it: its model if it has one, and whether a compiled loop can stand in."""

import itertools
import math
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from ...core.errors import UserError
from ...core.features import Coding
from ...core.settings import EnvSettings
from ...core.spaces import Spaces, pick
from ...envs.describe import describe
from ...envs.finite import Model, ModelEnv, model_from_env
from ...envs.finite.reading import follows_its_model, is_bare
from ...envs.recipes import Recipe, has_model, layers
from ...envs.trial import Trial, blamed

_SAMPLED_STEPS = 2000
_CAR = {"min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_position": 0.5, "goal_velocity": 0}
_CAR |= {"force": 0.001, "gravity": 0.0025}  # what the compiled one has


class Problem:
    def __init__(self, env: gymnasium.Env, name: str, spaces: Spaces | None = None) -> None:
        self.env, self.name, inner = env, name, env.unwrapped
        self.is_finite = follows_its_model(env)
        self.is_car = type(inner) is MountainCarEnv and is_bare(env) and all(vars(inner)[k] == _CAR[k] for k in _CAR)
        self.changing = inner if isinstance(inner, ModelEnv) and inner.later is not None else None
        limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
        self.limit = min(limits, default=None)
        self.gamma = inner.model.gamma if isinstance(inner, ModelEnv) else 1.0 if self.is_car else 0.99
        if spaces is None and not (self.is_finite or self.is_car):
            list(itertools.islice((trial := Trial(env, name)).play(np.random.default_rng(0)), 16))
            spaces = trial.spaces
        self.spaces = spaces or describe(env, name)

    @staticmethod
    def of(task: Any, max_episode_steps: int | None = None) -> "Problem":
        """From a model, an environment, or the name of one."""
        if isinstance(task, str):
            with blamed(f"The environment {task} cannot be made"):
                return Problem(Recipe.find(EnvSettings(env=task, max_episode_steps=max_episode_steps)).make(), task)
        if callable(task):
            with blamed("The task cannot be made"):
                task = task()
        if isinstance(task, Model):
            return Problem(ModelEnv(task), "the model")
        if not isinstance(task, gymnasium.Env):
            raise UserError(
                f"A task is a Model, a Gymnasium environment or the name of one, not a {type(task).__name__}."
            )
        return Problem(task, task.spec.id if task.spec else type(task.unwrapped).__name__)

    @cached_property
    def true_model(self) -> Model:
        """Refuses a task that has none."""
        return model_from_env(self.env)

    @property
    def model(self) -> Model:
        """The one that is learned from."""
        return self.true_model

    @property
    def has_model(self) -> bool:
        return has_model(self.env) and self.changing is None

    def model_at(self, steps: int) -> Model:
        return self.changing.model_at(steps) if self.changing and self.is_finite else self.model

    def numbers(self, observation: Any) -> np.ndarray:
        leaves = self.spaces.observations.leaves
        return np.concatenate([np.ravel(pick(observation, part.path)) for part in leaves], dtype=np.float64)

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each number's low and high bound, which may be infinite, and whether it is whole."""
        columns = []
        for part in self.spaces.observations.leaves:
            space: Any = pick(self.env.observation_space, part.path)
            low: Any = 0
            high: Any = 1
            if isinstance(space, Box):
                low, high = space.low, space.high
            elif isinstance(space, Discrete | MultiDiscrete):
                low = np.asarray(space.start)
                high = low + np.reshape(part.array.categories, low.shape) - 1
            whole = space.dtype.kind != "f"
            columns.append([np.broadcast_to(held, part.array.shape).ravel() for held in (low, high, whole)])
        low, high, whole = (np.concatenate(column, dtype=np.float64) for column in zip(*columns, strict=True))
        bounded = np.maximum(-low, high) < 2**30  # a type's largest number is often written for "no bound"
        return np.where(low > -(2**30), low, -np.inf), np.where(high < 2**30, high, np.inf), (whole > 0) & bounded

    @cached_property
    def table(self) -> Coding | None:
        """The coding that gives each observation a row, if they can be listed."""
        low, high, whole = self.ranges
        plain = Coding(low=low.tolist(), high=high.tolist(), whole=whole.tolist()) if whole.all() else Coding()
        return plain.as_table if plain.listable else None

    def legal(self, by_model: bool) -> np.ndarray:
        """[observations, actions]: as the model has it, or else all."""
        assert self.table is not None
        shape = math.prod(self.table.counts), math.prod(self.spaces.actions.choices)
        return self.model_at(0).shown_legal() if by_model else np.ones(shape, bool)

    @cached_property
    def sample(self) -> np.ndarray:
        """[steps, d]: the numbers of observations in random play."""
        played = Trial(self.env, self.name).play(np.random.default_rng(0))
        return np.array([self.numbers(seen.observation) for seen in itertools.islice(played, _SAMPLED_STEPS)])
