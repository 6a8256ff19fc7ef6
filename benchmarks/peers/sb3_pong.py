"""Stable-Baselines3 on Pong, at the settings of `../configs`. Prints environment steps a second.

usage: sb3_pong.py ppo|dqn SECONDS
"""

import os
import sys

import ale_py
import gymnasium
import torch
from sb3_timing import steps_per_second
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

ENVS = 8


def main(algorithm, seconds):
    gymnasium.register_envs(ale_py)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", ENVS, seed=0), 4)
    if algorithm == "ppo":
        model = PPO("CnnPolicy", env, n_steps=128, n_epochs=4, batch_size=256, device="cpu")
        warm_up = stretch = 1024
    else:  # two batches after each step of the eight copies: one for every four steps
        replay = {"buffer_size": 20_000, "learning_starts": 1000, "train_freq": 1, "gradient_steps": 2}
        model = DQN("CnnPolicy", env, batch_size=32, exploration_fraction=1e-9, device="cpu", **replay)
        warm_up, stretch = 1128, 512
    print(steps_per_second(model, warm_up, stretch, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
