"""An AlphaGo run's players against each other, and the whole one against GNU Go, at a second a move on one core.

usage: alphago.py RUN table|gnugo [GAMES]
"""

import os
import shutil
import sys
import time

import numpy as np

from offbook.actors import load_policy
from offbook.cluster import arena
from offbook.core.devices import set_threads
from offbook.envs.games import random_openings

GNUGO = shutil.which("gnugo", path=f"{os.environ['PATH']}:/usr/games")
PLAYERS = {"mix": "", "value alone": ",mix=0", "rollouts alone": ",mix=1", "policy alone": ",simulations=0"}


def simulations_in_a_second(run):
    """For one position at a time, early in a game, where rollouts are longest."""
    agent = load_policy(run).agent
    player, states = agent.player(1000), random_openings(agent.game, np.full(6, 4), np.random.default_rng(0))
    player(states[:1], [])
    began = time.thread_time()
    for index in range(1, 6):
        player(states[index : index + 1], [])
    return int(round(5000 / (time.thread_time() - began), -2))


def main(run, what, games="40"):
    def show(match):
        first, second = (names.get(match[side], match[side]) for side in ("first", "second"))
        print(f"{first} against {second}: {match['wins']} to {match['losses']}", flush=True)

    set_threads(1)
    names = {run + options: name for name, options in PLAYERS.items()}
    if what == "table":
        for row in arena(*names, games=int(games), simulations=100, progress=show)["ratings"]:
            print(f"{names[row['player']]}: {row['elo']:.0f} ± {row['ci95']:.0f}")
        names[improved := f"{run},simulations=0,priors=improved"] = "improved policy"
        arena(improved, f"{run},simulations=0", games=10 * int(games), progress=show)
    else:
        print(simulations := simulations_in_a_second(run), "simulations a move", flush=True)
        gnugo = f"gtp:{GNUGO} --mode gtp --level 1 --chinese-rules --capture-all-dead --positional-superko"
        arena(run, gnugo, games=int(games), simulations=simulations, progress=show)


if __name__ == "__main__":
    main(*sys.argv[1:])
