"""Times offbook and its peers in turn, on the same cores (Linux). The peers are installed in `.venv-peers`.

usage: compare.py [ROW ...] [--repeats N]

With no rows, it runs those that have a target. cpprb and Sample Factory need Python 3.12, and get environments of
their own: set OLDER_PYTHON if that is not `python3.12`.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import speeds
import torch
from search_task import NETWORKS

from offbook.core.devices import uses_bfloat16

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS_VENV", HERE.parent / ".venv-peers")) / "bin/python"
BFLOAT16 = uses_bfloat16(torch.device("cpu"), "auto")
PONG_SECONDS, SEARCH_SECONDS, CONTROL_SECONDS = 20, 3, 3
WITH_RLLIB = "cartpole-ppo", "cartpole-dqn"
CONTROL = [
    *WITH_RLLIB,
    "cartpole-a2c",
    "pendulum-trpo",
    "blindpole-ppo",
    "halfcheetah-ddpg",
    "halfcheetah-td3",
    "halfcheetah-sac",
]
STEPS_PER_UPDATE = {"ppo": 64, "dqn": 4}  # counting by updates makes sure that the learning was done too


def number_from(*command, one_core=False):
    pin = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))}) if one_core else None
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, preexec_fn=pin)
    if result.returncode:
        sys.exit(result.stderr)
    return float(result.stdout.split()[-1])


def rllib(row, seconds):
    return partial(
        number_from,
        sys.executable,
        HERE / "peers/rllib_rows.py",
        row,
        seconds,
        *PEERS.parents[1].glob("lib/*/site-packages"),
    )


def pong_sides(algorithm):
    def ours(*settings):
        rates = speeds.measure(HERE / f"configs/pong-{algorithm}.yaml", f"stop.seconds={PONG_SECONDS}", *settings)
        return rates["updates"] * STEPS_PER_UPDATE[algorithm]

    peer = partial(number_from, PEERS, HERE / "peers/sb3_pong.py", algorithm, PONG_SECONDS * 2 / 3)
    sides = {"offbook, inline": ours, "offbook, through Ray": partial(ours, "actors=null")}
    peers = {"Stable-Baselines3": peer}
    if algorithm == "ppo":
        python = older("sample-factory", "sample-factory==2.1.1", "ale-py==0.10.2", "torch==2.13.0")
        peers["Sample Factory"] = partial(number_from, python, HERE / "peers/sample_factory_pong.py", PONG_SECONDS / 2)
        peers["RLlib"] = rllib("pong-ppo", PONG_SECONDS / 2)
    return peers, sides | ({"offbook, float32": partial(ours, "precision=float32")} if BFLOAT16 else {})


def search_sides(network):
    run = partial(number_from, one_core=True)
    peers = {
        f"mctx, {dtype}": partial(run, PEERS, HERE / "peers/mctx_search.py", network, SEARCH_SECONDS, dtype)
        for dtype in ["float32", "bfloat16"][: 1 + BFLOAT16]
    }
    return peers, {"offbook": partial(run, sys.executable, HERE / "search.py", network, SEARCH_SECONDS)}


def muzero_sides():
    run = partial(number_from, one_core=True)
    peers = {"mctx": partial(run, PEERS, HERE / "peers/mctx_muzero.py", SEARCH_SECONDS)}
    return peers, {"offbook": partial(run, sys.executable, HERE / "muzero_search.py", SEARCH_SECONDS)}


def control_sides(row):
    def ours(*settings):
        case = HERE / f"configs/{row}.yaml", f"stop.seconds={2 * CONTROL_SECONDS}", *settings
        return speeds.measure(*case)["env_steps"]

    peer = partial(number_from, PEERS, HERE / "peers/sb3_control.py")
    peers = {
        f"Stable-Baselines3, threads: {count}": partial(peer, "sb3", row, count, CONTROL_SECONDS) for count in (1, 2)
    }
    if row.startswith("halfcheetah") or row in WITH_RLLIB:
        peers["SBX"] = partial(peer, "sbx", row, 1, CONTROL_SECONDS)
    if row in WITH_RLLIB:
        peers["RLlib"] = rllib(row, CONTROL_SECONDS)
    rounded = BFLOAT16 and row.startswith("halfcheetah")
    sides = {"offbook": ours} | (
        {"offbook, through Ray": partial(ours, "actors=null", "threads=null")} if row in WITH_RLLIB else {}
    )
    return peers, sides | ({"offbook, float32": partial(ours, "precision=float32")} if rounded else {})


def sampling_sides():
    run, python = partial(number_from, one_core=True), older("cpprb", "cpprb==11.0.0")
    peers = {"cpprb, compressed": partial(run, python, HERE / "peers/cpprb_sampling.py", SEARCH_SECONDS)}
    return peers, {"offbook": partial(run, sys.executable, HERE / "sampling.py", SEARCH_SECONDS)}


def redis_sides():
    return {}, {"offbook": partial(number_from, sys.executable, HERE / "crowd.py")}


def solving_sides():
    """Whole processes, each until the last 20 episodes average 475. The figure is how many would fit in an hour."""

    def an_hour_of(*command):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=folder)
            return 3600 / (time.perf_counter() - began)

    seeds = itertools.count(), itertools.count()
    ours = [*speeds.OFFBOOK, "train", "cartpole-ppo", "stop.episode_return=475"]
    peers = {"Stable-Baselines3": lambda: an_hour_of(PEERS, HERE / "peers/sb3_solve.py", next(seeds[0]))}
    return peers, {"offbook": lambda: an_hour_of(*ours, f"seed={next(seeds[1])}")}


ROWS = {f"pong-{name}": partial(pong_sides, name) for name in STEPS_PER_UPDATE}
ROWS |= {f"search-{name}": partial(search_sides, name) for name in NETWORKS}
ROWS |= {
    "search-muzero": muzero_sides,
    "sampling": sampling_sides,
    "redis": redis_sides,
    "cartpole-solved": solving_sides,
}
ROWS |= {name: partial(control_sides, name) for name in CONTROL}


# The least ratio to each peer whose name begins so. With no peer it is the figure itself.
TARGETS = {
    "pong-ppo": {"": 3 if BFLOAT16 else 1.7},
    "pong-dqn": {"": 3 if BFLOAT16 else 2},
    "cartpole-ppo": {"SBX": 2, "RLlib": 10},
    "cartpole-dqn": {"SBX": 1},
    **{f"search-{name}": {"mctx": 2} for name in NETWORKS},
    "sampling": {"cpprb": 2},
    "redis": {"offbook": 250_000},
    "cartpole-solved": {"": 1},
}


def install(python, maker, *wanted):
    if not python.exists():
        subprocess.run([maker, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", *wanted], check=True)


def older(name, *wanted):
    install(python := PEERS.parents[1] / name / "bin/python", os.environ.get("OLDER_PYTHON", "python3.12"), *wanted)
    return python


def install_peers(*more):
    install(PEERS, sys.executable, "-r", HERE / "peers/requirements.txt", *more)


def verdict(row, name, figure):
    least = next((least for begins, least in TARGETS.get(row, {}).items() if name.startswith(begins)), None)
    return "" if least is None else f"{least:,}: {'met' if figure >= least else 'short'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    install_peers()

    print(f"{len(os.sched_getaffinity(0))} cores, {'with' if BFLOAT16 else 'no'} native bfloat16\n")
    print("| Work | Who | A second: median (range) | offbook's ratio to it | Target |\n|---|---|---|---|---|")
    for row in arguments.rows or TARGETS:
        peers, ours = ROWS[row]()
        turns = [{name: measure() for name, measure in (ours | peers).items()} for _ in range(arguments.repeats)]
        rates = {name: [turn[name] for turn in turns] for name in turns[0]}
        own = statistics.median(next(iter(rates.values())))
        for name, values in rates.items():
            median = statistics.median(values)
            judged = f"{own / median:.2f} | {verdict(row, name, own / median)}" if name in peers else " | "
            judged += "" if peers else verdict(row, name, own)
            print(
                f"| {row} | {name} | {median:,.0f} ({min(values):,.0f} to {max(values):,.0f}) | {judged} |", flush=True
            )


if __name__ == "__main__":
    main()
