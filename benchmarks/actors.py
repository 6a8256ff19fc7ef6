"""Self-play simulations a second through Ray, with one actor and with two, while the learner makes no updates.

usage: actors.py [REPEATS]
"""

import statistics
import sys

import speeds

# One core for each actor, as on a cluster. Left alone, a single actor would take both.
PAUSED = "connect4-alphazero", "learning_starts=1e12", "actor_resources.CPU=1", "stop.seconds=15", "dashboard=false"

turns = [[speeds.measure(*PAUSED, f"actors={n}")["simulations"] for n in (1, 2)] for _ in range(int([*sys.argv, 3][1]))]
one, two = map(statistics.median, zip(*turns, strict=True))
print(f"One actor {one:,.0f}, two {two:,.0f}: {two / one:.2f} times. Each turn:", *(f"{b / a:.2f}" for a, b in turns))
