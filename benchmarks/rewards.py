"""Learned rewards, judged by the true one: the median and the range over seeds.

usage: rewards.py [SEEDS] [gridworld] [imitation] [offline] [preferences]
"""

import logging
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from offbook.cluster import evaluate, record, train

EXPERTS = {"CartPole-v1": 100_000, "Acrobot-v1": 200_000}  # PPO's steps


def new():
    return Path(tempfile.mkdtemp(dir=FOLDER))


def inline(source=None, /, **settings):
    return train(source, out=new(), actors=0, **settings)


def score(run, **settings):
    return evaluate(run, episodes=100, seed=1000, **settings)["mean"]


def gridworld(seeds):
    best = inline("gridworld-value-iteration")
    for seed in seeds:
        shown = record(best, new(), episodes=200, rewards=False, seed=seed)["file"]
        for name, settings in {
            "lp-irl": {"algorithm": "lp-irl", "policy": best},
            "maxent-irl, linear": {"algorithm": "maxent-irl", "demonstrations": shown},
            "maxent-irl, neural": {"algorithm": "maxent-irl", "demonstrations": shown, "hidden": [16]},
        }.items():
            found = inline(env="gridworld", seed=seed, **settings).summary
            yield f"{name}: share below the optimum", found["exact_gap"] / (found["exact_gap"] + found["exact_value"])
            yield from [(f"{name}: visit error", found["visit_error"])] if "visit_error" in found else []


def imitation(seeds):
    for env, steps in EXPERTS.items():
        expert = inline(env=env, algorithm="ppo", stop={"env_steps": steps})
        yield f"{env}: the expert", score(expert)
        for seed in seeds:
            for count in (1, 20, 5):
                shown = record(expert, new(), episodes=count, rewards=False, seed=seed)["file"]
                for algorithm in ("bc", "iq-learn"):
                    run = inline(env=env, algorithm=algorithm, demonstrations=shown, seed=seed)
                    yield f"{env}: {algorithm} from {count}", score(run)
            agent = inline(env=env, algorithm="ppo", reward=run, seed=seed, stop={"env_steps": 60_000})
            yield f"{env}: ppo on iq-learn's reward from 5", score(agent)


def offline(seeds):
    novice = inline("cartpole-ppo", stop={"env_steps": 6000})
    for seed in seeds:
        log = record(novice, new(), episodes=200, sample=True, seed=seed)
        yield "the log's own episodes", log["mean"]
        for conservative in (1, 0.1, 0):
            run = inline(
                env="CartPole-v1", algorithm="dqn", demonstrations=log["file"], conservative=conservative, seed=seed
            )
            yield f"dqn, conservative={conservative}", score(run)


def spinning(observation, action, next_observation):
    return next_observation[2]


def speed_of(run):
    from pyarrow import csv

    record(run, path := new() / "played.csv", episodes=20)
    return statistics.fmean(csv.read_csv(path)["new_obs_2"].to_pylist())


def preferences(seeds):
    for seed in seeds:
        run = inline("pendulum-preferences", seed=seed)
        yield from {"return": score(run), "seconds": run.summary["seconds"], "angular speed": speed_of(run)}.items()
    yield "return, with a fifth answered at random", score(inline("pendulum-preferences", preferences={"noise": 0.2}))
    yield (
        "angular speed, for a teacher of spinning",
        speed_of(inline("pendulum-preferences", preferences={"teacher": spinning})),
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    count = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 5)
    parts = {part.__name__: part for part in (gridworld, imitation, offline, preferences)}
    with tempfile.TemporaryDirectory() as FOLDER:
        for name in [word for word in sys.argv[1:] if not word.isdecimal()] or parts:
            found = defaultdict(list)
            for what, figure in parts[name](range(count)):
                found[what].append(figure)
            for what, figures in found.items():
                print(
                    f"{name}, {what}: {statistics.median(figures):.4g} ({min(figures):.4g} to {max(figures):.4g})",
                    flush=True,
                )
