"""Scores on classic control, beside those that the RL Baselines3 Zoo publishes, after as many steps or fewer.

usage: classic.py [SEEDS [ALGORITHM|TASK ...]]
"""

import statistics
import sys
import tempfile

from offbook.cluster import evaluate, train

# The preset, the task, what is changed for it, and the published score.
CASES = [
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


def main(seeds="5", *wanted):
    for preset, env, changes, published in CASES:
        if wanted and not {env, preset, preset.partition("-")[2]} & set(wanted):
            continue
        scores = []
        for seed in range(int(seeds)):
            with tempfile.TemporaryDirectory() as folder:
                summary = (run := train(preset, env=env, seed=seed, out=folder, **changes)).summary
                scores.append(evaluate(run, episodes=100)["mean"])
        print(
            f"{preset} on {env}, {summary['env_steps']:,} steps in {summary['seconds']:.0f} s: median "
            f"{statistics.median(scores):.1f} of {', '.join(f'{one:.0f}' for one in scores)}; published {published}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
