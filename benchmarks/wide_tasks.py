"""Environments for `wide.py`."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Robot(gymnasium.Env):
    """A camera, joints and a choice of task, and next to no work of its own."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (64, 64, 3), np.uint8), joints=spaces.Box(-1, 1, (12,)), task=spaces.Discrete(5)
    )
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.camera = 0, self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)
        return self.seen(), {}

    def seen(self):
        return {
            "camera": np.roll(self.camera, self.steps, 0),
            "joints": np.sin(np.arange(12.0) * self.steps),
            "task": 1,
        }

    def step(self, action):
        self.steps += 1
        return self.seen(), float(action == self.steps % 6), False, self.steps == 200, {}


def slow():
    """CartPole behind a simulator that takes 10 ms to answer."""
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: time.sleep(0.01) or reward)
