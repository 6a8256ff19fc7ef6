"""Steps a second of the tabular and linear loops, beside a plain NumPy loop.

usage: tabular.py
"""

import time

import gymnasium
import numpy as np

from offbook.envs.finite import textbook_model
from offbook.learner import tabular

CASES = [
    ("q-learning", "gridworld", {}),
    ("td", "small-gridworld", {}),
    ("mc-prediction", "blackjack", {}),
    ("mc-control", "blackjack", {"exploring_starts": True, "epsilon": 0}),
    ("td", "random-walk", {}),
    ("mc-prediction", "long-walk", {"features": "groups", "tiles": 10}),
    ("lstd", "long-walk", {"features": "groups", "tiles": 10}),
    ("expected-sarsa", "windy-gridworld", {}),
    ("sarsa", "cliff", {}),
    ("q-learning", "cliff", {}),
    ("q-learning", "Taxi-v4", {}),
    ("q-planning", "Taxi-v4", {}),
    ("dyna-q", "dyna-maze", {"planning_steps": 5}),
    ("dyna-q-plus", "shortcut-maze", {"planning_steps": 5}),
    ("sarsa", "mountain-car", {}),
    ("linear-actor-critic", "mountain-car", {}),
    ("linear-reinforce", "short-corridor", {}),
]


def rate(work, steps):
    """The median of three."""
    work(10_000)
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work(steps)
        times.append(time.perf_counter() - began)
    return steps / np.median(times)


def plain_q_learning(reset, step, shape, steps):
    q, rng, state = np.zeros(shape), np.random.default_rng(0), reset()
    for _ in range(steps):
        action = rng.integers(shape[1]) if rng.random() < 0.1 else q[state].argmax()
        after, reward, ended = step(state, action)
        q[state, action] += 0.2 * (reward + (0 if ended else q[after].max()) - q[state, action])
        state = reset() if ended else after


def main():
    for algorithm, task, settings in CASES:
        speed = rate(lambda n: tabular.learn(algorithm, task, steps=n, **settings), 10_000_000)  # noqa: B023
        updates = f", {speed * 6e-6:.0f}M updates" * ("dyna" in algorithm)
        print(f"{algorithm} on {task}: {speed / 1e6:.1f}M steps{updates}", flush=True)
    cliff = textbook_model("cliff")
    table = [[cliff.outcomes(state, action)[0][1:] for action in range(4)] for state in range(48)]
    speed = rate(lambda n: plain_q_learning(lambda: 36, lambda s, a: table[s][a], (48, 4), n), 500_000)
    print(f"A NumPy loop of Q-learning on cliff, with its moves in a list: {speed:,.0f}")
    env = gymnasium.Wrapper(gymnasium.make("CliffWalking-v1"))  # being wrapped, it is stepped for real
    speed = rate(lambda n: plain_q_learning(lambda: env.reset()[0], lambda s, a: env.step(a)[:3], (48, 4), n), 100_000)
    print(f"The same loop on Gymnasium's CliffWalking: {speed:,.0f}")
    print(f"q-learning on that environment: {rate(lambda n: tabular.q_learning(env, steps=n), 100_000):,.0f}")


if __name__ == "__main__":
    main()
