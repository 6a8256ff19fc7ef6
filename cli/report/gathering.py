"""Reads runs, and puts those that differ only in their seed together."""

import json
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...cluster import metrics, references, runs, sources
from ...core import kept_code
from ...core.checkpoints import EVALUATIONS, read_rows
from ...core.errors import UserError
from ...core.intervals import mean_and_ci95

AXES = ("env_steps", "seconds")
POINTS = 160  # in a curve
MAX_RUNS = 10_000
_NO_DIFFERENCE = ("seed", "first_index", "dashboard", "callbacks", "checkpoint_seconds", "log_info", "ray_address")
_INCIDENTAL = ("actors", "threads", "device", "redis", "stop", "evaluation", "source files")
_IN_A_LABEL = 4

Points = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class RunData:
    path: Path
    settings: sources.Flat
    names: list[str]  # of its metrics
    last: dict[str, Any]
    stopped_by: str | None
    curves: dict[tuple[str, str], Points]  # by metric and axis


@dataclass(frozen=True)
class Group:
    label: str
    settings: sources.Flat  # those in which the groups differ
    runs: list[RunData]

    def curve(self, metric: str, axis: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """x, the mean over the runs that have got that far, and half the width of its 95% interval."""
        curves = [run.curves[metric, axis] for run in self.runs if (metric, axis) in run.curves]
        if not curves:
            return None
        every = np.unique(np.concatenate([x for x, _ in curves]))
        x = every if len(every) <= POINTS else np.linspace(every[0], every[-1], POINTS)
        if len(curves) > 1:  # seeds never start or end at quite the same point, and the band should not jump there
            near, first, last = 0.03 * x[-1], max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
            covered = [
                (x >= xs[0] - near * (first - x[0] < near)) & (x <= xs[-1] + near * (x[-1] - last < near))
                for xs, _ in curves
            ]
        else:
            covered = [np.ones(len(x), bool)]
        values = [np.where(there, np.interp(x, *curve), np.nan) for curve, there in zip(curves, covered, strict=True)]
        return x, *mean_and_ci95(np.array(values))


def find_runs(paths: list[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        inside = list(_runs_in(path, depth=3))
        if not inside:
            raise UserError(
                f"{path} is not a run, and holds none" + ("." if path.exists() else ": there is no such folder.")
            )
        found |= {run.resolve(): run for run in inside}
    if len(found) > MAX_RUNS:
        raise UserError(f"That is {len(found):,} runs. The limit is {MAX_RUNS:,}.")
    return list(found.values())


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    if os.path.isfile(folder / runs.CONFIG) and os.path.isdir(folder / kept_code.FOLDER):
        yield folder
    elif depth and os.path.isdir(folder) and os.access(folder, os.R_OK):
        for inner in sorted(folder.iterdir()):
            yield from _runs_in(inner, depth - 1)


def _columns(rows: Iterator[dict[str, Any]]) -> tuple[dict[tuple[str, str], Points], dict[str, Any]]:
    """Each metric's curves, as the means of a few stretches of rows, and the last row."""
    held: dict[str, array[float]] = defaultdict(lambda: array("d"))
    row: dict[str, Any] = {}
    for row in rows:
        where = row["env_steps"], row["seconds"]
        for name, value in row.items():
            if isinstance(value, int | float):
                held[name].extend((*where, value))
    curves: dict[tuple[str, str], Points] = {}
    for name, column in held.items():
        table = np.frombuffer(column).reshape(-1, 3)
        starts = np.unique(np.linspace(0, len(table), POINTS, endpoint=False).astype(int))
        means = np.add.reduceat(table, starts) / np.diff([*starts, len(table)])[:, None]
        curves |= {(name, axis): (means[:, index], means[:, 2]) for index, axis in enumerate(AXES)}
    return curves, row


def _read(path: Path) -> RunData:
    try:
        curves, last = _columns(read_rows(path / metrics.FILE))
        names = list(dict.fromkeys([*last, *(name for name, _ in curves)]))
        # Evaluations are drawn at the steps of the checkpoints that they judged.
        curves |= {
            key: curve
            for key, curve in _columns(read_rows(path / EVALUATIONS))[0].items()
            if key[0].startswith("eval_")
        }
        summary = runs.Run(path).summary if (path / runs.SUMMARY).exists() else {}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"The metrics or the summary of {path} are damaged: {error!r}.") from None
    settings = references.shortened(sources.read_source(path / runs.CONFIG))
    # Two runs of one file are not of one experiment if the file was edited between them.
    if modules := kept_code.read(path, kept_code.newest(path)).modules:
        settings["source files"] = kept_code.digest(b"".join(modules[name].text for name in sorted(modules)))[:6]
    return RunData(path, settings, names, last | summary, summary.get("stopped_by"), curves)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def group_runs(paths: list[Path]) -> list[Group]:
    """A seed counts once: a run that repeats one goes into another group, whose label says so."""
    together: dict[tuple[str, int], list[RunData]] = defaultdict(list)
    repeats: Counter[tuple[str, str]] = Counter()
    for run in sorted(map(_read, paths), key=lambda run: run.stopped_by is None):
        alike = shown(sorted((key, shown(value)) for key, value in run.settings.items() if key not in _NO_DIFFERENCE))
        together[alike, repeats[seed := (alike, shown(run.settings.get("seed")))]].append(run)
        repeats[seed] += 1
    examples = [members[0].settings for members in together.values()]
    keys = [key for key in dict.fromkeys(key for settings in examples for key in settings) if key not in _NO_DIFFERENCE]
    differing = [key for key in keys if len({shown(settings.get(key)) for settings in examples}) > 1]
    groups = []
    for (_, repeat), members in together.items():
        settings, name = members[0].settings, members[0].path.resolve().name
        label = _label(settings, examples, differing) + f" (again: {name})" * bool(repeat)
        groups.append(Group(label, {key: settings[key] for key in differing if key in settings}, members))
    return groups


def _label(settings: sources.Flat, examples: list[sources.Flat], differing: list[str]) -> str:
    """All that differs if that is little, or else where this group departs from the usual, what matters most first."""
    keys = sorted((key for key in differing if key in settings), key=lambda key: key.partition(".")[0] in _INCIDENTAL)
    if len(keys) > _IN_A_LABEL:
        usual = {key: Counter(shown(other.get(key)) for other in examples).most_common(1)[0][0] for key in keys}
        keys = [key for key in keys if shown(settings[key]) != usual[key]]
    words = [shown(settings[key]) if key in ("env", "algorithm") else f"{key}={shown(settings[key])}" for key in keys]
    words[_IN_A_LABEL:] = [f"{len(words) - _IN_A_LABEL} more"] * (len(words) > _IN_A_LABEL)
    return ", ".join(words) or f"{settings.get('algorithm')} on {settings.get('env')}"
