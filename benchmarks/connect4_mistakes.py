"""Scores a Connect Four run against a solver, through `offbook analyze`.

usage: connect4_mistakes.py RUN FOLDER [SIMULATIONS]

Each line of FOLDER/*.txt is a position and then the perfect-play score of each column. A mistake turns a win into a
draw or a loss, or a draw into a loss.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

OFFBOOK = Path(sys.executable).with_name("offbook")


def is_mistake(line, move):
    outcomes = [None if score == "x" else (int(score) > 0) - (int(score) < 0) for score in line.split()[1:]]
    return outcomes[move - 1] < max(outcome for outcome in outcomes if outcome is not None)


def main(run, folder, simulations="600"):
    percentages = []
    for path in sorted(Path(folder).glob("*.txt")):
        command = [OFFBOOK, "analyze", run, "--positions", path, "--simulations", simulations, "--json"]
        answers = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
        lines = path.read_text().splitlines()
        mistakes = [is_mistake(line, json.loads(answer)["move"]) for line, answer in zip(lines, answers, strict=True)]
        percentages.append(100 * statistics.fmean(mistakes))
        print(f"{path.stem}: {percentages[-1]:.1f}%", flush=True)
    print(f"mean: {statistics.fmean(percentages):.2f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
