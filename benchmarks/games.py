"""Trains on each game with default settings, and plays the agent against a fixed opponent. Prints the peak memory too.

usage: games.py FOLDER [GAME ...] [KEY=VALUE ...]
"""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

OFFBOOK = Path(sys.executable).with_name("offbook")
CASES = {  # what to train, and the opponent of an agent with 100 simulations
    "othello": (["env=othello", "algorithm=alphazero"], "rollouts:1000"),
    "mancala": (["env=openspiel:mancala", "algorithm=alphazero"], "rollouts:1000"),
    "hex": (["env=openspiel:hex(board_size=7)", "algorithm=alphazero"], "rollouts:1000"),
    "gomoku": (["env=gomoku.py:Gomoku", "algorithm=alphazero"], "rollouts:1000"),
    "chess": (["chess-alphazero"], "random"),
    "shogi": (["shogi-alphazero"], "random"),
}


def write_the_tutorials_game(folder):
    tutorial = (Path(__file__).parents[1] / "docs/own-game.md").read_text("utf-8")
    Path(folder, "gomoku.py").write_text(re.search(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])


def peak_memory(process):
    """Of all its processes together, with shared pages counted once."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_full_info().pss for one in (process, *process.children(recursive=True))))
        time.sleep(5)
    return peak


def main(folder, *words):
    Path(folder).mkdir(exist_ok=True)
    write_the_tutorials_game(folder)
    settings = dict(word.split("=", 1) for word in ("stop.seconds=600", *words) if "=" in word)
    for name in [word for word in words if "=" not in word] or CASES:
        given, opponent = CASES[name]
        command = [OFFBOOK, "train", *given, *map("=".join, settings.items()), "--out", name]
        peak = peak_memory(psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL))
        run = json.loads(Path(folder, name, "summary.json").read_text())
        games = "40" if opponent == "random" else "200"
        match = json.loads(
            subprocess.check_output([OFFBOOK, "arena", name, opponent, "--games", games, "--json"], cwd=folder)
        )
        print(
            f"{name}: {match['mean']:.1%} ± {match['ci95']:.1%} against {opponent}; {run['env_steps']:,} positions, "
            f"{run['time/rating'] / run['seconds']:.1%} of the time on the rating, at most {peak / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
