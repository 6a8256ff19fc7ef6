"""What both sides of the search comparison do: 128 Connect Four positions, 100 simulations each, random weights."""

import time

import numpy as np

SIMULATIONS = 100
NETWORKS = {"mlp-2x256": (0, 256), "resnet-4x32": (4, 32), "resnet-5x64": (5, 64)}  # residual blocks, width
HEAD_CHANNELS = 4
LEARNED = {"latent": 128, "dynamics": (256, 256), "prediction": 128, "bins": 9}  # MuZero's model
OPENINGS = np.random.default_rng(0).integers(7, size=(4, 128))  # [moves, positions]


def simulations_per_second(search, seconds):
    search()  # compiles
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        search()
        count += 1
    return count * OPENINGS.shape[1] * SIMULATIONS / (time.perf_counter() - start)
