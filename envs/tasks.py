"""From the settings that describe an environment to something that can be played."""

import itertools
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import gymnasium
import numpy as np

from ..core import code
from ..core.errors import UserError
from ..core.settings import AtariSettings, EnvSettings
from ..core.spaces import Spaces
from .atari import AtariBatch, is_atari
from .batch import Batch
from .games import Game, game_spaces, is_game, make_game
from .games.checking import check_own
from .games.own import OwnGame
from .gym import CartPoleBatch, GymBatch
from .recipes import Recipe, has_model, layers
from .trial import Pace, Trial, blamed

_TRIAL_STEPS, _TRIAL_SECONDS, _TRIAL_GAMES = 16, 0.5, 5
_FOR_GAMES = {"env", "env_args", "max_episode_steps", "first_index"}


@dataclass(frozen=True)
class GameTask:
    settings: EnvSettings
    spaces: Spaces
    pace = Pace()

    @property
    def game(self) -> Game:
        return make_game(self.settings)


@dataclass(frozen=True)
class EnvTask:
    recipe: Recipe
    spaces: Spaces
    pace: Pace
    has_model: bool = False

    @property
    def clip_rewards(self) -> bool:
        """For learning only: reported returns are never clipped."""
        return is_native_atari(self.recipe) and self.recipe.settings.atari.clip_rewards

    def make(self, indices: range, workers: int, threads: int = 1, longest: int = 0, film: bool = False) -> Batch:
        """A copy for each index (see `Recipe.make`). `longest` limits the episodes of one that has no time limit."""
        recipe, settings, spec = self.recipe, self.recipe.settings, self.recipe.spec
        if spec and is_native_atari(recipe):
            return AtariBatch(spec, settings, len(indices), threads, film)
        plain = not (film or settings.env_args or settings.wrappers or settings.max_episode_steps or settings.log_info)
        if spec and spec.vector_entry_point == CartPoleBatch.ENTRY_POINT and spec.max_episode_steps and plain:
            return CartPoleBatch(spec, self.spaces, len(indices))

        def make(copy: int) -> gymnasium.Env:
            with warnings.catch_warnings(action="ignore"):  # or each copy would repeat them; `check` shows them
                env = recipe.make(indices[copy], workers, film)
            limited = any(isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers(env))
            return env if limited or not longest else gymnasium.wrappers.TimeLimit(env, longest)

        return GymBatch(recipe.name, self.spaces, settings.log_info, make, len(indices), film)


Task = GameTask | EnvTask


def is_native_atari(recipe: Recipe) -> bool:
    return recipe.spec is not None and is_atari(recipe.spec) and not recipe.settings.wrappers


@contextmanager
def on_trial(recipe: Recipe, index: int = 0) -> Iterator[Trial]:
    with blamed(f"The environment {recipe.name} cannot be made"):
        env = recipe.make(index)
    try:
        yield Trial(env, recipe.name)
    finally:
        with blamed(f"close() of {recipe.name} failed"):
            env.close()


def tried_game(settings: EnvSettings) -> Game:
    with blamed(f"The game {code.short(settings.env)} cannot be played"):
        if isinstance(game := make_game(settings), OwnGame):
            check_own(game, _TRIAL_GAMES, _TRIAL_SECONDS)
    return game


def find_task(settings: EnvSettings, index: int = 0, steps: bool = True) -> Task:
    """It plays a few steps of one copy, or only resets it, to learn its spaces, its masks and its speed."""
    name = settings.env
    recipe = None if is_game(name) else Recipe.find(settings)
    if settings.atari != AtariSettings() and not (recipe and is_native_atari(recipe)):
        raise UserError(f"The atari.* settings do not apply to {name}, which is not an Atari game without wrappers.")
    if recipe is None:
        if given := settings.model_dump(exclude_defaults=True).keys() - _FOR_GAMES:
            raise UserError(f"{given.pop()} does not apply to {code.short(name)}, which is a board game.")
        return GameTask(settings, game_spaces(tried_game(settings)))
    if recipe.spec and is_native_atari(recipe):
        with closing(AtariBatch(recipe.spec, settings, copies=1, threads=1)) as batch:
            return EnvTask(recipe, batch.spaces, Pace())
    with warnings.catch_warnings(action="ignore"), on_trial(recipe, index) as trial:
        end = time.monotonic() + _TRIAL_SECONDS
        for _ in itertools.islice(trial.play(np.random.default_rng(0)), 2 * _TRIAL_STEPS if steps else 1):
            if trial.steps >= _TRIAL_STEPS or (trial.steps > 1 and time.monotonic() > end):
                break
        return EnvTask(recipe, trial.spaces, trial.pace, has_model(trial.env))
