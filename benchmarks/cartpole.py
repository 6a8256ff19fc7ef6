"""Trains and evaluates the CartPole presets on five seeds: inline, with two Ray actors, and with those on Redis."""

import tempfile

from offbook.actors import load_policy
from offbook.actors.evaluation import evaluate
from offbook.cluster import train
from offbook.cluster.launcher import private_ray

WAYS = {"inline": {"actors": 0}, "two actors": {"actors": 2}, "two actors, Redis": {"actors": 2, "redis": "local"}}


def score(preset, seed, settings):
    with tempfile.TemporaryDirectory() as out:
        run = train(preset, out=out, seed=seed, **settings)
        return evaluate(load_policy(run), episodes=100)["mean"]


if __name__ == "__main__":
    with private_ray(dashboard=False):  # one for all the runs
        for preset in ("cartpole-ppo", "cartpole-dqn"):
            for way, settings in WAYS.items():
                print(f"{preset}, {way}:", *(f"{score(preset, seed, settings):.0f}" for seed in range(5)), flush=True)
