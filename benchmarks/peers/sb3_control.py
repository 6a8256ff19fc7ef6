"""Stable-Baselines3, sb3-contrib or SBX, at the settings of `../configs`. Prints environment steps a second.

usage: sb3_control.py sb3|sbx ROW THREADS SECONDS
"""

import sys

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from sb3_timing import steps_per_second
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

REPLAY = {"batch_size": 256, "learning_starts": 256, "train_freq": 8, "gradient_steps": 8}
NOISY = REPLAY | {"policy_kwargs": {"net_arch": [400, 300]}, "action_noise": NormalActionNoise(np.zeros(6), 0.1)}
DQN = {"batch_size": 64, "learning_starts": 1000, "train_freq": 32, "gradient_steps": 128, "buffer_size": 100_000}
DQN |= {"policy_kwargs": {"net_arch": [256, 256]}}
MEMORY = {"net_arch": [64], "lstm_hidden_size": 64, "activation_fn": torch.nn.ReLU}
ROWS = {  # the class, the task, its copies, the steps of one timed stretch, and the settings
    "cartpole-ppo": ("PPO", "CartPole-v1", 64, 16_384, {"n_steps": 128, "batch_size": 2048, "n_epochs": 4}),
    "cartpole-dqn": ("DQN", "CartPole-v1", 8, 2048, DQN),
    "cartpole-a2c": ("A2C", "CartPole-v1", 8, 4000, {"n_steps": 5}),
    "pendulum-trpo": ("TRPO", "Pendulum-v1", 2, 4096, {"n_steps": 1024, "n_critic_updates": 15, "cg_max_steps": 15}),
    "blindpole-ppo": (
        "RecurrentPPO",
        "CartPole-v1",
        8,
        512,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "policy_kwargs": MEMORY},
    ),
    "halfcheetah-ddpg": ("DDPG", "HalfCheetah-v5", 1, 320, NOISY),
    "halfcheetah-td3": ("TD3", "HalfCheetah-v5", 1, 320, NOISY),
    "halfcheetah-sac": ("SAC", "HalfCheetah-v5", 1, 320, REPLAY),
}


def blinded(env):
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[[0, 2]], gymnasium.spaces.Box(-5, 5, (2,)))


def main(library, row, threads, seconds):
    torch.set_num_threads(int(threads))
    name, task, copies, stretch, settings = ROWS[row]
    recurrent = name == "RecurrentPPO"
    env = make_vec_env(task, copies, seed=0, wrapper_class=blinded if recurrent else None)
    env = VecNormalize(env) if recurrent or name == "TRPO" else env
    module = __import__("sbx") if library == "sbx" else sb3_contrib if hasattr(sb3_contrib, name) else stable_baselines3
    model = getattr(module, name)("MlpLstmPolicy" if recurrent else "MlpPolicy", env, device="cpu", **settings)
    print(steps_per_second(model, stretch, stretch, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
