"""Microseconds for one call of a small policy, on one observation: `load_policy`, and its ONNX file."""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from offbook.actors import load_policy
from offbook.actors.exporting import example_inputs
from offbook.cluster import export, train


class Mixed(gymnasium.Env):
    observation_space = Dict(position=Box(-1, 1, (8,)), goal=Box(-1, 1, (3,)), mode=Discrete(4))
    action_space = MultiDiscrete([3, 5])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0, False, False, {}


def microseconds(call):
    return statistics.median(timeit.repeat(call, number=1000, repeat=9)) * 1000


print("| Policy | `act` | onnxruntime |\n|---|---|---|")
for env, algorithm in [
    ("CartPole-v1", "ppo"),
    ("CartPole-v1", "dqn"),
    ("Pendulum-v1", "ppo"),
    ("Taxi-v4", "ppo"),
    (Mixed, "ppo"),
]:
    with tempfile.TemporaryDirectory() as folder:
        run = train(env=env, algorithm=algorithm, actors=0, stop={"env_steps": 1}, out=Path(folder, "run"))
        policy, (observation, info) = load_policy(run), (env() if env is Mixed else gymnasium.make(env)).reset(seed=0)
        export(run, Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx"))
    inputs = {name: np.copy(array) for name, array in example_inputs(policy.spaces, 1).items()}
    calls = partial(policy.act, observation, info.get("action_mask")), partial(session.run, ["action"], inputs)
    name = "a Dict of three parts" if env is Mixed else env
    print(f"| {algorithm} on {name} | {' | '.join(f'{microseconds(call):.0f}' for call in calls)} |")
