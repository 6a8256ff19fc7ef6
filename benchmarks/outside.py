"""Default PPO beside Stable-Baselines3's, on environments that no preset names. Each side's mean over 100 episodes.

offbook's whole command is timed, Ray's start included. The peer then gets that long for learning alone.
It needs the system's `swig`, to build Box2D, and `pip install minigrid 'gymnasium[box2d]'` here.

usage: outside.py [SECONDS [SEEDS]]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import HERE, PEERS, install_peers
from speeds import OFFBOOK

from offbook.cluster import Run, evaluate

TASKS = {
    "MiniGrid-DoorKey-6x6-v0": ["env=minigrid:MiniGrid-DoorKey-6x6-v0", "wrappers=minigrid.wrappers:ImgObsWrapper"],
    "Taxi-v4": ["env=Taxi-v4"],
    "LunarLander-v3": ["env=LunarLander-v3"],
}


def main(seconds=45, seeds=3):
    install_peers("gymnasium[box2d]")
    print("| Environment | Seed | Seconds | offbook (steps) | Stable-Baselines3 (steps) |\n|---|---|---|---|---|")
    for name, words in TASKS.items():
        for seed in range(int(seeds)):
            with tempfile.TemporaryDirectory() as run:
                began = time.monotonic()
                settings = [*words, "algorithm=ppo", f"seed={seed}", f"stop.seconds={seconds}"]
                subprocess.run([*OFFBOOK, "train", *settings, "--out", run], check=True, capture_output=True)
                took = time.monotonic() - began
                ours = f"{evaluate(run)['mean']:.3g} ({Run(Path(run)).summary['env_steps']:,})"
            peer = [PEERS, HERE / "peers/sb3_defaults.py", name, took, seed, *["masked"] * (name == "Taxi-v4")]
            steps, score = subprocess.check_output(list(map(str, peer)), text=True).split()[-2:]
            print(f"| {name} | {seed} | {took:.0f} | {ours} | {float(score):.3g} ({int(steps):,}) |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
