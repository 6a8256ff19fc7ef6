"""cpprb's prioritised sampling of Atari stacks, with each frame stored once. Prints samples a second.

usage: cpprb_sampling.py SECONDS
"""

import sys
from pathlib import Path

import numpy as np
from cpprb import PrioritizedReplayBuffer

sys.path.insert(0, str(Path(__file__).parents[1]))
from sampling_task import BATCH, FRAME, ROWS, STACK, samples_per_second

columns = {"obs": {"shape": (*FRAME, STACK), "dtype": np.uint8}, "act": {"dtype": np.int64}, "rew": {}, "done": {}}
replay = PrioritizedReplayBuffer(ROWS, columns, next_of="obs", stack_compress="obs")
frames = np.random.default_rng(0).integers(256, size=(*FRAME, 1000 + STACK), dtype=np.uint8)
for row in range(ROWS):
    before, after = (frames[..., first : first + STACK] for first in (row % 1000, row % 1000 + 1))
    replay.add(obs=before, next_obs=after, act=0, rew=0, done=0)


def draw_and_update(errors):
    replay.update_priorities(replay.sample(BATCH, beta=0.4)["indexes"], errors)


print(samples_per_second(draw_and_update, float(sys.argv[1])))
