"""Trains and evaluates the CartPole presets on five seeds: inline, with two Ray actors, and with those on Redis."""

import tempfile

from offbook.actors import load_policy
from offbook.actors.evaluation import evaluate
from offbook.cluster import train

WAYS = {"inline": {"actors": 0}, "two actors": {"actors": 2}, "two actors, Redis": {"actors": 2, "redis": "local"}}


def score(preset, seed, settings):
    with tempfile.TemporaryDirectory() as out:
        run = train(preset, out=out, seed=seed, dashboard=False, **settings)
        return evaluate(load_policy(run), episodes=100)["mean"]


if __name__ == "__main__":
    for preset in ("cartpole-ppo", "cartpole-dqn"):
        for way, settings in WAYS.items():
            print(f"{preset}, {way}:", *(f"{score(preset, seed, settings):.0f}" for seed in range(5)), flush=True)
