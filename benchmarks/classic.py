"""Scores on classic control, beside those that the RL Baselines3 Zoo publishes, after as many steps or fewer.

usage: classic.py [SEEDS [ALGORITHM|TASK ...]]

With none named, it runs those that have a published score. It also draws the curves, in classic.png.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from matplotlib.figure import Figure

from offbook.cluster import evaluate, train

# The preset, the task, what is changed for it, and the published score.
CASES = [
    ("cartpole-ppo", "CartPole-v1", {}, 500),
    ("cartpole-dqn", "CartPole-v1", {}, 500),
    ("cartpole-reinforce", "CartPole-v1", {}, None),
    ("cartpole-a2c", "CartPole-v1", {}, 500),
    ("cartpole-trpo", "CartPole-v1", {}, 500),
    ("cartpole-impala", "CartPole-v1", {}, None),
    ("cartpole-muzero", "CartPole-v1", {}, None),
    ("blindpole-ppo", "CartPole-v1", {}, None),
    ("cartpole-a2c", "Acrobot-v1", {}, -83.4),
    ("cartpole-trpo", "Acrobot-v1", {}, -83.1),
    (
        "cartpole-ppo",
        "Acrobot-v1",
        {"stop": {"env_steps": 500_000}, "envs": 16, "rollout": 128, "learning_rate": 1e-3},
        -73.5,
    ),
    ("acrobot-dqn", "Acrobot-v1", {}, -76.6),
    ("pendulum-ppo", "Pendulum-v1", {}, -172),
    ("pendulum-trpo", "Pendulum-v1", {}, -175),
    ("pendulum-ddpg", "Pendulum-v1", {}, -152),
    ("pendulum-td3", "Pendulum-v1", {}, -152),
    ("pendulum-sac", "Pendulum-v1", {}, None),
]


def trained(preset, env, changes, seed):
    """The score, the seconds, and the curve as [steps, returns]."""
    with tempfile.TemporaryDirectory() as folder:
        run = train(preset, env=env, seed=seed, out=folder, threads=1, **changes)
        curve = [(row["env_steps"], row["episode_return"]) for row in run.metrics if row["episode_return"] is not None]
        return evaluate(run, episodes=100)["mean"], run.summary["seconds"], np.transpose(curve)


def draw(axes, title, curves, published):
    steps = np.linspace(0, max(curve[0][-1] for curve in curves), 100)
    low, middle, high = np.quantile([np.interp(steps, *curve) for curve in curves], [0, 0.5, 1], axis=0)
    axes.fill_between(steps / 1000, low, high, alpha=0.25, linewidth=0)
    axes.plot(steps / 1000, middle)
    if published:
        axes.axhline(published, color="black", linestyle="--", linewidth=1)
    axes.set_title(title, fontsize=10)


def main(seeds="5", *wanted):
    cases = [case for case in CASES if {*case[:2], case[0].partition("-")[2]} & set(wanted) or (case[3] and not wanted)]
    rows = -(-len(cases) // 4)
    figure = Figure(figsize=(11, 0.5 + 2.1 * rows), layout="constrained")
    figure.supxlabel(
        "Thousands of steps. Return while exploring: the seeds' median and range. Dashed: the published score"
    )
    with ProcessPoolExecutor(os.process_cpu_count()) as pool:
        jobs = [[pool.submit(trained, *case[:3], seed) for seed in range(int(seeds))] for case in cases]
        for place, ((preset, env, _, published), own) in enumerate(zip(cases, jobs, strict=True), 1):
            scores, seconds, curves = zip(*(job.result() for job in own), strict=True)
            print(
                f"{preset} on {env}, {curves[0][0][-1]:,.0f} steps in {np.median(seconds):.0f} s: median "
                f"{np.median(scores):.1f} of {', '.join(f'{one:.0f}' for one in scores)}; published {published}",
                flush=True,
            )
            title = f"{env.partition('-')[0]}, {preset.partition('-')[2].upper()}" + ", blind" * ("blind" in preset)
            draw(figure.add_subplot(rows, 4, place), title, curves, published)
            figure.savefig("classic.png", dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
