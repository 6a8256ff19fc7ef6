"""Batches of Atari games, on ALE's native vector environment."""

import ale_py
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from ..core.settings import AtariSettings
from ..core.spaces import Actions, Observations, Spaces
from .batch import Batch, Step, View

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


class AtariBatch(Batch):
    """An episode is a whole game, and rewards are the game's own."""

    def __init__(self, spec: EnvSpec, settings: AtariSettings, copies: int, threads: int) -> None:
        super().__init__(spec.id, copies)
        sticky = settings.sticky_actions
        self._env = AtariVectorEnv(
            spec.kwargs["game"],
            copies,
            num_threads=min(threads, copies),
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=spec.kwargs.get("max_num_frames_per_episode") or 108_000,
            repeat_action_probability=spec.kwargs.get("repeat_action_probability", 0.25) if sticky is None else sticky,
            full_action_space=spec.kwargs.get("full_action_space", False),
            img_height=settings.frame_size,
            img_width=settings.frame_size,
            stack_num=settings.frame_stack,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            reward_clipping=False,
        )
        shape = (settings.frame_stack, settings.frame_size, settings.frame_size)
        self.spaces = Spaces(
            observations=Observations(shape=shape, dtype="uint8", stacked=True),
            actions=Actions(size=len(self._env.ale.get_action_set())),
        )
        self.frames = np.zeros(copies, np.int64)  # the emulator's own count, for each copy's episode

    def _reset(self, seeds: np.ndarray) -> View:
        observation: np.ndarray
        observation, info = self._env.reset(seed=seeds)
        self.frames = info["episode_frame_number"]
        return View(observation)

    def _step(self, actions: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self._env.step(actions)
        self.frames = info["episode_frame_number"]
        ended = terminated | truncated
        final = View(info["final_obs"][ended]) if ended.any() else None
        return Step(View(observation), reward, terminated, truncated, final)

    def close(self) -> None:
        self._env.close()
