"""Trains for a short while, and prints the steady speed: after the first third of the run, from its own metrics.

usage: speeds.py "PRESET_OR_FILE [KEY=VALUE ...]" ...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

OFFBOOK = [sys.executable, "-c", "from offbook.cli.main import main; main()"]


def measure(*words):
    """Steps, updates and simulations a second."""
    with tempfile.TemporaryDirectory() as run:
        subprocess.run([*OFFBOOK, "train", *map(str, words), "--out", run], check=True, stdout=subprocess.DEVNULL)
        rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    last = rows[-1]
    first = next(
        row for row in rows if (row["updates"] or not last["updates"]) and row["seconds"] >= last["seconds"] / 3
    )
    counts = [count for count in ("env_steps", "updates", "simulations") if count in last]
    return {count: (last[count] - first[count]) / (last["seconds"] - first["seconds"]) for count in counts}


if __name__ == "__main__":
    for case in sys.argv[1:]:
        print(
            f"{case}:",
            ", ".join(f"{rate:,.0f} {count}/s" for count, rate in measure(*case.split()).items()),
            flush=True,
        )
