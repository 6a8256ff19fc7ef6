"""From the `env` setting to something that can be played."""

import importlib
import warnings
from contextlib import closing
from dataclasses import dataclass

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ..core.errors import UserError, suggest
from ..core.settings import AtariSettings
from ..core.spaces import Spaces
from .atari import AtariBatch, is_atari
from .batch import Batch
from .games import GAMES, Game, game_spaces, make_game
from .gym import CartPoleBatch, GymBatch, describe


@dataclass(frozen=True)
class GameTask:
    name: str
    spaces: Spaces

    @property
    def game(self) -> Game:
        return make_game(self.name)


@dataclass(frozen=True)
class EnvTask:
    spec: EnvSpec  # travels to the actors, so they need not have it registered
    spaces: Spaces
    atari: AtariSettings

    @property
    def clip_rewards(self) -> bool:
        """For learning only: reported returns are never clipped."""
        return is_atari(self.spec) and self.atari.clip_rewards

    def make(self, copies: int, threads: int = 1) -> Batch:
        spec = self.spec
        if is_atari(spec):
            return AtariBatch(spec, self.atari, copies, threads)
        if spec.vector_entry_point == CartPoleBatch.ENTRY_POINT and spec.max_episode_steps:
            return CartPoleBatch(spec, copies)
        return GymBatch(spec, self.spaces, copies)


Task = GameTask | EnvTask


def find_task(name: str, atari: AtariSettings) -> Task:
    spec = None if name in GAMES else _find_spec(name)
    if atari != AtariSettings() and not (spec and is_atari(spec)):
        raise UserError(f"The atari.* settings do not apply to {name}, which is not an Atari game.")
    if spec is None:
        return GameTask(name, game_spaces(make_game(name)))
    if is_atari(spec):
        with closing(AtariBatch(spec, atari, copies=1, threads=1)) as batch:
            return EnvTask(spec, batch.spaces, atari)
    try:
        with warnings.catch_warnings(action="ignore"), closing(gymnasium.make(spec, disable_env_checker=True)) as env:
            return EnvTask(spec, describe(env, name), atari)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"The environment {name} cannot be made: {error}") from None


def _find_spec(name: str) -> EnvSpec:
    """`name` is a registered id or, as in Gymnasium, `module:id` to import the module that registers it."""
    module, _, env_id = name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise UserError(f"The environment {name} needs the module '{module}', which fails: {error}.") from None
    if env_id not in gymnasium.registry:
        hint = suggest(env_id, [*GAMES, *gymnasium.registry])
        raise UserError(f"Unknown environment '{name}'.{hint} Use a Gymnasium id, or one of: {', '.join(GAMES)}.")
    return gymnasium.registry[env_id]
