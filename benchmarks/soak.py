"""Trains Connect Four on Redis while, every 30 s, an actor, the learner or Redis is killed or frozen.

usage: soak.py [MINUTES]
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harm import SIGNALS, TITLES, harm
from rig import is_alive, training

from offbook.cluster import Run, evaluate

EVERY = 30


def gigabytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def main(minutes=20):
    back, memory = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder, "run"))
        words = "connect4-alphazero", "actors=2", "redis=local", "replay_capacity=100_000", "learning_rate=2e-3"
        with (
            Path(folder, "log").open("w") as log,
            training(run.path, *words, stdout=log, stderr=log) as (driver, family),
        ):
            began, faults = time.monotonic(), itertools.cycle((role, how) for how in SIGNALS for role in TITLES)
            for number in range(1, int(float(minutes) * 60 / EVERY) + 1):
                time.sleep(max(0, began + number * EVERY - time.monotonic()))
                family += (live := driver.children(recursive=True))
                memory.append((gigabytes([driver, *live]), gigabytes([driver]), len(list(filter(is_alive, live)))))
                fault = next(faults)
                back[fault].append(harm(driver, run, *fault))
                row = run.metrics[-1]
                print(
                    number,
                    *fault,
                    f"{back[fault][-1]:.1f} s, {memory[-1][0]:.2f} GB",
                    row["env_steps"],
                    row["rating"],
                    flush=True,
                )
            family += driver.children(recursive=True)
            began = time.monotonic()
            driver.terminate()
            driver.wait()
            print(f"SIGTERM: exit status {driver.returncode} after {time.monotonic() - began:.1f} s")
            print("Processes left:", sum(map(is_alive, family)))
        for (role, how), times in back.items():
            print(
                f"{role}, {how}: {len(times)} times, back in {statistics.median(times):.1f} s, at most {max(times):.1f}"
            )
        for name, values in zip(("GB in all", "GB in the driver", "processes"), zip(*memory, strict=True), strict=True):
            quarters = (values[len(values) * n // 4 : len(values) * (n + 1) // 4] or values for n in range(4))
            print(f"{name}, by quarter:", *(f"{statistics.mean(quarter):.2f}" for quarter in quarters))
        last = run.metrics[-1]
        print(f"{last['seconds']:.0f} s of training, {last['env_steps']:,} positions")
        print("Against rollouts:1000:", evaluate(run, episodes=40)["opponents"]["rollouts:1000"])


if __name__ == "__main__":
    main(*sys.argv[1:])
