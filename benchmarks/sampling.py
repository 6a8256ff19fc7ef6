"""Prioritised sampling of Atari stacks, before and after each step. Prints samples a second.

usage: sampling.py SECONDS
"""

import sys

import numpy as np
from sampling_task import BATCH, FRAME, ROWS, STACK, samples_per_second

from offbook.core.chunks import Chunk, Stamp
from offbook.core.devices import CPU, set_threads
from offbook.core.spaces import Observations
from offbook.learner.trajectories import Trajectories

set_threads(1)
rng = np.random.default_rng(0)
replay = Trajectories(Observations(shape=(STACK, *FRAME), dtype="uint8", stacked=True), ROWS, CPU)
columns = {
    name: np.zeros(ROWS, kind)
    for name, kind in (("copy", "i4"), ("action", int), ("reward", "f4"), ("terminated", bool))
}
columns |= {"start": np.arange(ROWS) < STACK, "observation": rng.integers(256, size=(ROWS, *FRAME), dtype=np.uint8)}
replay.add(Chunk(Stamp(0, 0, 1, 0), ROWS, columns), np.ones(ROWS))


def draw_and_update(errors):
    drawn = replay.sample(1, BATCH, 1, 0.99, rng)
    replay.set_priorities(drawn.slot, errors**0.6)
    weights, actions = (drawn.priority.min() / drawn.priority) ** 0.4, replay.columns["action"][drawn.slot]
    return replay.observations(drawn.before), replay.observations(drawn.after), actions, weights


print(samples_per_second(draw_and_update, float(sys.argv[1])))
