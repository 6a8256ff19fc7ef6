"""Trains for a short while, and prints the steady speed: after the first third of the run, from its own metrics.

usage: speeds.py "PRESET_OR_FILE [KEY=VALUE ...]" ...
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from offbook.learner.tally import COUNTS

OFFBOOK = [sys.executable, "-c", "from offbook.cli.main import main; main()"]


def measure(*words):
    """Steps, updates and simulations a second, the seconds `around` the training, and the share spent `saving`.

    That share is of a run with a checkpoint every minute.
    """
    with tempfile.TemporaryDirectory() as run:
        began = time.perf_counter()
        subprocess.run([*OFFBOOK, "train", *map(str, words), "--out", run], check=True, stdout=subprocess.DEVNULL)
        took = time.perf_counter() - began
        rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
        saving = json.loads(Path(run, "summary.json").read_text())["time/checkpoints"]  # no row counts the last one
    last = rows[-1]
    steady = [row for row in rows if (row["updates"] or not last["updates"]) and row["seconds"] >= last["seconds"] / 3]
    first = steady[0] if steady[1:] else dict.fromkeys(last, 0)
    rates = {n: (last[n] - first[n]) / (last["seconds"] - first["seconds"]) for n in COUNTS if n in last}
    return rates | {"around": took - last["seconds"], "saving": saving / max(60, last["seconds"])}


if __name__ == "__main__":
    for case in sys.argv[1:]:
        found = measure(*case.split())
        print(f"{case}:", ", ".join(f"{found[n]:,.0f} {n}/s" for n in COUNTS if n in found), flush=True)
