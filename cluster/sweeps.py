"""A sweep: its plan of trials, its folder, and the ranking of its results. `tuning.py` runs the trials.

The plan is drawn once and stored as JSON, so a sweep is resumed from plain files: the finished trials are skipped, and
the others go on from their checkpoints.
"""

import itertools
import json
import math
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import kept_code
from ..core.checkpoints import write_atomically
from ..core.code import Code
from ..core.cores import usable_cores
from ..core.errors import UserError, extra, notice
from ..core.intervals import mean_and_ci95
from . import config, references, runs, sources
from .api import catching_signals
from .launcher import private_ray
from .sources import Flat
from .stores import without_password

PLAN, BEST, RESULTS = "sweep.json", "best.yaml", "results"
MAX_TRIALS = 10_000
_RANGE = re.compile(r"(log:)?([^,\[{/]+?)\.\.([^,/]+)")


@dataclass(frozen=True)
class Sweep:
    base: Flat
    variants: list[Flat]
    seeds: list[int]
    episodes: int  # in the evaluation that scores a trial
    indices: int = 0  # of copies of the environment, that a trial may use

    def trials(self) -> dict[str, Flat]:
        """By name, seed after seed, so that a sweep that is cut short has tried every variant."""
        return {
            trial_name(number, seed): sources.override(self.base, variant) | {"seed": seed}
            for seed in self.seeds
            for number, variant in enumerate(self.variants)
        }


def trial_name(variant: int, seed: int) -> str:
    return f"{variant + 1:03d}-seed{seed}"


def _axes(words: list[str], option: str) -> dict[str, str]:
    axes = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals and text) or key in axes or key in ("seed", "redis"):
            raise UserError(
                f"{option} {word} is not valid. Write {option} KEY=A,B once for each key; --seeds varies the seed."
            )
        axes[key] = text
    return axes


def _values(key: str, text: str) -> list[Any]:
    if _RANGE.fullmatch(text):
        raise UserError(f"--grid takes values, as in {key}=A,B. For the range {text}, use --random.")
    return sources.parse_yaml(f"[{text}]", f"The values of {key}") or [None]


def _sampler(key: str, text: str) -> Callable[[np.random.Generator], Any]:
    if (found := _RANGE.fullmatch(text)) is None:
        values = _values(key, text)
        return lambda rng: values[rng.integers(len(values))]
    low, high = (sources.parse_yaml(end, f"The range of {key}") for end in found.groups()[1:])
    if not ({type(low), type(high)} <= {int, float} and (0 if found[1] else -math.inf) < low < high < math.inf):
        raise UserError(f"--random {key}={text} is not valid. Write LOW..HIGH, or log:LOW..HIGH with both above 0.")
    whole = isinstance(low, int) and isinstance(high, int)

    def draw(rng: np.random.Generator) -> float:
        top = high + whole
        drawn = math.exp(rng.uniform(math.log(low), math.log(top))) if found[1] else rng.uniform(low, top)
        return min(high, math.floor(drawn)) if whole else min(high, max(low, float(f"{drawn:.4g}")))

    return draw


def plan(base: Flat, grid: list[str], random: list[str], samples: int, seeds: int, episodes: int) -> Sweep:
    """Every point of the grid, with each of the samples."""
    axes = {key: _values(key, text) for key, text in _axes(grid, "--grid").items()}
    samplers = {key: _sampler(key, text) for key, text in _axes(random, "--random").items()}
    if twice := axes.keys() & samplers.keys():
        raise UserError(f"{twice.pop()} is in both --grid and --random.")
    samples = samples if samplers else 1
    if (count := math.prod(map(len, axes.values())) * samples * seeds) > MAX_TRIALS:
        raise UserError(f"That would be {count:,} trials. The limit is {MAX_TRIALS:,}.")
    if not (isinstance(first := base.get("seed", 0), int) and first >= 0):
        raise UserError(f"seed={first} is not valid: it must be a whole number.")
    rng = np.random.default_rng(first)
    drawn = [{key: draw(rng) for key, draw in samplers.items()} for _ in range(samples)]
    points = (
        dict(zip(axes, point, strict=True)) | sample for point in itertools.product(*axes.values()) for sample in drawn
    )
    variants = [references.anchor(sources.flatten(point.items(), "The sweep"), [Path()]) for point in points]
    distinct = {json.dumps(variant, default=str): variant for variant in variants}
    return Sweep(
        references.anchor(base, [Path()]), list(distinct.values()), list(range(first, first + seeds)), episodes
    )


def _checked(sweep: Sweep) -> tuple[Sweep, Code]:
    """Tries every variant's settings before any starts. Also returns the code that they need."""
    needed, copies = Code(), 0
    if (redis := sweep.base.get("redis")) and without_password(str(redis)) != redis:
        raise UserError("A sweep stores its settings, so its `redis` cannot hold a password.")
    for variant in sweep.variants:
        job = config.resolve(sources.override(sweep.base, variant))
        if job.settings.ray_address:
            raise UserError("A sweep runs on this machine, so ray_address does not apply.")
        if job.settings.stop.progress(0, 0) is None:
            raise UserError("Each trial needs a budget. Give stop.env_steps or stop.seconds.")
        for name, source in job.code.modules.items():
            taken = needed.modules.get(name, source) != source  # two variants' files may have one name
            needed.modules[f"other{len(needed.modules)}.{name}" if taken else name] = source
        needed.folders = job.code.folders
        copies = max(copies, job.plan.copies)
    return replace(sweep, indices=3 * copies + 1), needed


def _stored(sweep: Sweep) -> bytes:
    try:
        return json.dumps(asdict(sweep), indent=2).encode()
    except TypeError as error:
        raise UserError(f"A sweep's settings must be plain values: {error}.") from None


def run(sweep: Sweep | None, path: Path, resume: bool, parallel: int | None, tell: Callable[[str], None]) -> int | None:
    """Without a plan, it goes on with the folder's. Returns the number of the signal that stopped it, if one did."""
    extra("ray.tune", "tune")
    if not (path / PLAN).exists():
        if sweep is None:
            raise UserError(f"{path} holds no sweep to resume.")
        runs.check_unused(path)
        sweep, needed = _checked(sweep)
        stored = _stored(sweep)
    elif not resume:
        raise UserError(f"{path} already holds a sweep. Continue it with --resume, or choose another --out.")
    elif sweep is not None and json.loads(_stored(sweep)) != asdict(replace(read(path), indices=0)):
        raise UserError(f"{path} holds another sweep. Give only --out and --resume to go on with that one.")
    with runs.locked(path):
        if not (path / PLAN).exists():
            kept_code.keep(path, needed)
            write_atomically(path / PLAN, stored)
        sweep, code = read(path), replace(kept_code.read(path, 1), pinned=True)
        if changed := kept_code.changed_files(code):
            notice(f"Changed since the sweep began: {', '.join(changed)}. Its trials all use its own copy.")
        (path / RESULTS).mkdir(exist_ok=True)
        trials = sweep.trials()
        left = {name: flat for name, flat in trials.items() if "score" not in _result(path, name)}
        for name in left:  # a trial that failed gets another try
            (path / RESULTS / f"{name}.json").unlink(missing_ok=True)
        done = iter(range(len(trials) - len(left) + 1, sys.maxsize))  # Tune pickles it, which a count would not allow
        parallel = min(parallel or usable_cores(), len(left))
        tell(f"Sweep in {path}: {len(sweep.variants)} settings × {len(sweep.seeds)} seeds, {len(left)} trials to run")
        if not left:
            return None

        def finished(name: str) -> None:
            if result := _result(path, name):
                outcome = (
                    f"{result['score']:.4g}" if "score" in result else f"failed: {result['error'].splitlines()[-1]}"
                )
                tell(f"[{next(done)}/{len(trials)}] {name}  {outcome}")

        with catching_signals() as caught, private_ray(False, parallel):
            from .tuning import run_trials

            run_trials(left, sweep, path.resolve(), code, parallel, finished, lambda: bool(caught))
        return caught[0] if caught else None


def read(path: Path) -> Sweep:
    try:
        return Sweep(**json.loads((path / PLAN).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path / PLAN} cannot be read: {error}.") from None


def _result(path: Path, name: str) -> dict[str, Any]:
    file = path / RESULTS / f"{name}.json"
    return json.loads(file.read_bytes()) if file.exists() else {}


def rank(path: Path) -> list[dict[str, Any]]:
    """By the mean score over seeds, and writes the best as a file to train from. Those that lack a seed come last."""
    sweep = read(path)
    ranking: list[dict[str, Any]] = []
    for number, variant in enumerate(sweep.variants):
        results = [_result(path, trial_name(number, seed)) for seed in sweep.seeds]
        scores = [result["score"] for result in results if "score" in result]
        mean, ci95 = (None if np.isnan(value) else float(value) for value in mean_and_ci95(np.array(scores, float)))
        errors = [result["error"] for result in results if "error" in result]
        ranking.append(
            {"number": number + 1, "settings": variant, "mean": mean, "ci95": ci95, "scores": scores, "errors": errors}
        )
    ranking.sort(
        key=lambda entry: (len(entry["scores"]) < len(sweep.seeds), not entry["scores"], -(entry["mean"] or 0))
    )
    if ranking[0]["scores"]:
        best = sources.nest(sources.override(sweep.base, ranking[0]["settings"]))
        write_atomically(path / BEST, sources.to_yaml(best))
    return ranking
