"""Stable-Baselines3's PPO, with the RL Zoo's settings, until its last 20 episodes of CartPole average 475.

usage: sb3_solve.py SEED
"""

import statistics
import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

ZOO = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20, "learning_rate": 1e-3}

torch.set_num_threads(1)
model = PPO(
    "MlpPolicy", make_vec_env("CartPole-v1", 8), seed=int(sys.argv[1]), device="cpu", stats_window_size=20, **ZOO
)
model.learn(1)
while len(model.ep_info_buffer) < 20 or statistics.fmean(episode["r"] for episode in model.ep_info_buffer) < 475:
    model.learn(256, reset_num_timesteps=False)
