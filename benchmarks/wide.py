"""Times every algorithm and command with default settings, on a small and a large task that no preset names.

usage: wide.py [--seconds S] [--ways inline,ray,redis] [WORD ...]

Only cases with one of the words in them are run. `offbook` chooses the commands, and `algorithm` the training.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import speeds

TASKS = Path(__file__).with_name("wide_tasks.py")
WAYS = {"inline": ["actors=0"], "ray": ["dashboard=false"], "redis": ["dashboard=false", "redis=local"]}
ATARI, FILL = "env=ALE/Seaquest-v5", "actors=0 replay_ratio=0.01"
TRAINING = {
    "dqn": ["env=MountainCar-v0", f"{ATARI} learning_starts=500", f"env={TASKS}:Robot learning_starts=500"],
    "ppo": [
        "env=MountainCar-v0",
        "env=ALE/Breakout-v5 rollout=32",
        f"env={TASKS}:Robot rollout=32",
        f"env={TASKS}:slow rollout=8",
    ],
    "a2c": ["env=MountainCar-v0", "env=ALE/Qbert-v5"],
    "impala": ["env=MountainCar-v0", "env=ALE/SpaceInvaders-v5"],
    "reinforce": ["env=MountainCar-v0", "env=Humanoid-v5"],
    "trpo": ["env=MountainCar-v0", "env=Humanoid-v5"],
    "ddpg": ["env=MountainCarContinuous-v0", "env=Humanoid-v5"],
    "td3": ["env=MountainCarContinuous-v0", "env=Humanoid-v5"],
    "sac": ["env=MountainCarContinuous-v0", "env=Humanoid-v5"],
    "alphazero": ["env=go env_args.size=5", "env=go env_args.size=19"],
    "muzero": ["env=MountainCar-v0", "env=othello"],
}
# In order, in one folder. Those that begin with + only prepare for the next.
COMMANDS = f"""
--help
list
check MountainCar-v0
check ALE/Seaquest-v5
train env=MountainCar-v0 algorithm=ppo actors=0 stop.env_steps=1 --out small
train env=MountainCar-v0 algorithm=ppo stop.env_steps=1 --out through-ray
eval small
export small --out small.onnx
record small --episodes 500 --out steps.parquet
train env=MountainCar-v0 algorithm=bc demonstrations=steps.parquet --out bc
train env=MountainCar-v0 algorithm=iq-learn demonstrations=steps.parquet --out iq
train env=FrozenLake8x8-v1 algorithm=q-learning stop.env_steps=10_000_000 --out table
+train env=CartPole-v1 algorithm=dqn {FILL} envs=256 replay_capacity=1e6 stop.env_steps=1e6 --out million
resume million stop.env_steps=1_010_000
+train {ATARI} algorithm=dqn {FILL} stop.env_steps=30_000 --out atari
resume atari stop.env_steps=30_300
eval atari --episodes 10 max_episode_steps=2000
report ten-weeks --out long.html
report ten-weeks --out long.csv
+train env=connect4 algorithm=alphazero actors=0 stop.env_steps=100 --out game
analyze game --positions positions.txt --simulations 0
analyze game --positions positions.txt --simulations 16
arena game rollouts:1000 --games 20
"""


def training(words, ways, seconds):
    print(
        f"| Case | Steps a second: {' | '.join(ways)} | Start and end, s | Checkpoints |\n{'|---' * (len(ways) + 3)}|"
    )
    for case in (f"algorithm={name} {task}" for name, tasks in TRAINING.items() for task in tasks):
        if any(word in case for word in words):
            runs = [speeds.measure(*case.split(), f"stop.seconds={seconds}", *WAYS[way]) for way in ways]
            rates = " | ".join(f"{run.get('simulations', run['env_steps']):,.0f}" for run in runs)
            around, saving = ", ".join(f"{run['around']:.1f}" for run in runs), max(run["saving"] for run in runs)
            print(f"| `{case.replace(f'{TASKS.parent}/', '')}` | {rates} | {around} | {saving:.2%} |", flush=True)


def write_positions(path, count=100_000):
    """Of Connect Four, after six moves: too few to end a game or to overfill a column."""
    moves = np.random.default_rng(0).integers(1, 8, size=(count, 6))
    np.savetxt(path, moves, "%d", delimiter="")


def write_long_run(short, path, rows=110_000):
    """With as many rows of metrics as ten weeks leave."""
    shutil.copytree(short, path)
    row = json.loads((short / "metrics.jsonl").read_text().splitlines()[-1])
    lines = (json.dumps(row | {"seconds": 55 * n, "env_steps": 10**6 * n}) + "\n" for n in range(1, rows))
    (path / "metrics.jsonl").write_text("".join(lines))


def commands(folder):
    print("| Command | Seconds |\n|---|---|")
    write_positions(folder / "positions.txt")
    for line in COMMANDS.strip().splitlines():
        if "ten-weeks" in line and not (folder / "ten-weeks").exists():
            write_long_run(folder / "small", folder / "ten-weeks")
        began, words = time.perf_counter(), shlex.split(line.removeprefix("+"))
        subprocess.run([*speeds.OFFBOOK, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        if not line.startswith("+"):
            print(f"| `offbook {line}` | {time.perf_counter() - began:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=["algorithm", "offbook"])
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--ways", default=",".join(WAYS))
    arguments = parser.parse_args()
    training([word for word in arguments.words if word != "offbook"], arguments.ways.split(","), arguments.seconds)
    if "offbook" in arguments.words:
        with tempfile.TemporaryDirectory() as folder:
            commands(Path(folder))


if __name__ == "__main__":
    main()
