"""What both sides of the sampling comparison do: draw Atari transitions by priority, and give them new priorities."""

import time

import numpy as np

ROWS, BATCH, FRAME, STACK = 20_000, 256, (84, 84), 4


def samples_per_second(draw_and_update, seconds):
    rng, count = np.random.default_rng(0), 0
    draw_and_update(rng.random(BATCH))
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        draw_and_update(rng.random(BATCH))
        count += BATCH
    return count / (time.perf_counter() - began)
