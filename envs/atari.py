"""Batches of Atari games, on ALE's native vector environment."""

from functools import partial

import ale_py
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from ..core.errors import UserError
from ..core.settings import EnvSettings
from ..core.spaces import Actions, Observations, Spaces
from .batch import Batch, Step, View

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


class AtariBatch(Batch):
    """An episode is a whole game, and rewards are the game's own."""

    def __init__(self, spec: EnvSpec, settings: EnvSettings, copies: int, threads: int, film: bool = False) -> None:
        atari, options = settings.atari, spec.kwargs | settings.env_args
        if unknown := set(settings.env_args) - {"full_action_space", "repeat_action_probability"}:
            raise UserError(
                f"env_args.{unknown.pop()} does not apply to the native Atari environment. Use the atari.* settings, "
                "or give wrappers, with which the game is made as any other environment is."
            )
        sticky = (
            options.get("repeat_action_probability", 0.25) if atari.sticky_actions is None else atari.sticky_actions
        )
        frames = (settings.max_episode_steps or 0) * atari.frame_skip or options.get("max_num_frames_per_episode")
        emulator = partial(
            AtariVectorEnv,
            options["game"],
            copies,
            num_threads=min(threads, copies),
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=frames or 108_000,
            repeat_action_probability=sticky,
            full_action_space=options.get("full_action_space", False),
            frameskip=atari.frame_skip,
            maxpool=atari.frame_skip > 1,
            reward_clipping=False,
        )
        self._env = emulator(img_height=atari.frame_size, img_width=atari.frame_size, stack_num=atari.frame_stack)
        # It cannot render, but a twin with the same seeds and actions plays the same game in colour.
        self._twin = emulator(img_height=210, img_width=160, stack_num=1, grayscale=False) if film else None
        shape = (atari.frame_stack, atari.frame_size, atari.frame_size)
        spaces = Spaces(
            observations=Observations(shape=shape, dtype="uint8", stacked=True),
            actions=Actions(choices=(len(self._env.ale.get_action_set()),)),
        )
        super().__init__(spec.id, spaces, copies, settings.log_info)
        self.frames_per_second = 60 / atari.frame_skip

    def _reset(self, seeds: np.ndarray) -> View:
        if self._twin is not None:
            self._pictures.append(self._twin.reset(seed=seeds)[0][0, 0])
        return View(self._env.reset(seed=seeds)[0])

    def _step(self, actions: np.ndarray) -> Step:
        if self._twin is not None:
            picture, _, over, cut, shown = self._twin.step(actions)
            self._pictures.append((shown["final_obs"] if over[0] or cut[0] else picture)[0, 0])
        observation, reward, terminated, truncated, info = self._env.step(actions)
        for copy in range(self.copies if self._logged else 0):
            self._note(copy, {key: info[key][copy] for key in self._logged if key in info})
        ended = terminated | truncated
        final = View(info["final_obs"][ended]) if ended.any() else None
        return Step(View(observation), reward, terminated, truncated, final)

    def close(self) -> None:
        self._env.close()
        if self._twin is not None:
            self._twin.close()
