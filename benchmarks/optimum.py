"""How far each learner ends from the exact optimum, on Taxi and both FrozenLakes, with gamma 0.99.

usage: optimum.py [SEEDS [ALGORITHM ...]]
"""

import sys
import tempfile

from offbook.cluster import evaluate, train

TASKS = {"Taxi-v4": "taxi-dqn", "FrozenLake-v1": "frozenlake-dqn", "FrozenLake8x8-v1": "frozenlake-dqn"}


def main(seeds="3", *algorithms):
    for algorithm in algorithms or ("q-learning", "dyna-q", "dqn"):
        for env, preset in TASKS.items():
            given = {} if algorithm == "dqn" else {"algorithm": algorithm, "stop": {"env_steps": 5_000_000}}
            gaps = []
            for seed in range(int(seeds)):
                with tempfile.TemporaryDirectory() as folder:
                    run = train(None if given else preset, env=env, seed=seed, out=folder, **given)
                    exact, seconds = evaluate(run, episodes=1)["exact"], run.summary["seconds"]
                gaps.append(f"{exact['gap'] / exact['optimum']:.2%}")
            print(
                f"{algorithm} on {env}: {', '.join(gaps)} below {exact['optimum']:.4f}, in {seconds:.1f} s", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
