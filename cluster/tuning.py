"""Runs a sweep's trials on Ray Tune. Import this only inside `launcher.private_ray`."""

import fcntl
import itertools
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from ..core.checkpoints import write_atomically
from ..core.code import Code
from ..core.cores import usable_cores
from ..core.errors import RunError, UserError, silenced, trace_of
from . import api, config
from .launcher import environment
from .sources import Flat
from .sweeps import RESULTS, Sweep
from .using import evaluate

_SCORING_SEED = 1_000_003  # the same episodes for every trial, and not those that `offbook eval` plays by default
_TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # trials are told through a file, so that each writes a checkpoint
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class _Trials:
    settings: dict[str, Flat]
    path: Path
    code: Code
    episodes: int
    indices: int
    threads: int
    scratch: Path
    home: str
    folder: str

    def __call__(self, name: str) -> dict[str, Any]:
        """Trains, or goes on training, and scores the last checkpoint."""
        stop = self.scratch / "stop"
        if stop.exists():
            return {}
        os.environ["HOME"] = self.home  # Ray itself was started with a scratch one
        os.chdir(self.folder)
        try:
            with _free_slot(self.scratch) as slot:
                flat = {"threads": self.threads, "actors": 0, "actor_resources.CPU": 0} | self.settings[name]
                flat["first_index"] = flat.get("first_index", 0) + slot * self.indices  # apart from other live trials'
                run = api.run_job(config.resolve(flat, self.code), [_report], self.path / name, None, stop.exists)
                with silenced():  # the driver has named any files that have changed
                    scored = evaluate(run, episodes=self.episodes, seed=_SCORING_SEED)
            result: dict[str, Any] = {"score": scored["mean"]}
        except api.Interrupted:
            return {}
        except (UserError, RunError) as error:
            result = {"error": str(error)}
        except Exception as error:
            result = {"error": trace_of(error)}
        write_atomically(self.path / RESULTS / f"{name}.json", json.dumps(result).encode())
        return result


def _report(metrics: dict[str, Any]) -> None:
    tune.report({name: value for name, value in metrics.items() if value is not None})


@contextmanager
def _free_slot(scratch: Path) -> Iterator[int]:
    for slot in itertools.count():
        with (scratch / f"slot{slot}").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield slot
            return


def run_trials(
    trials: dict[str, Flat],
    sweep: Sweep,
    path: Path,
    code: Code,
    parallel: int,
    finished: Callable[[str], None],
    interrupted: Callable[[], bool],
) -> None:
    with tempfile.TemporaryDirectory(prefix="offbook-tune-") as scratch, environment(_TUNE):
        threads, here = max(1, usable_cores() // parallel), (str(Path.home()), os.getcwd())
        play = _Trials(trials, path, code, sweep.episodes, sweep.indices, threads, Path(scratch), *here)

        class Watcher(tune.Callback):
            def on_step_end(self, *arguments: Any, **options: Any) -> None:
                if interrupted():
                    Path(scratch, "stop").touch()

            def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **options: Any) -> None:
                finished(trial.config["name"])

            def on_trial_error(self, iteration: int, trials: Any, trial: Any, **options: Any) -> None:
                name, died = trial.config["name"], {"error": "Its process has died."}
                write_atomically(path / RESULTS / f"{name}.json", json.dumps(died).encode())
                finished(name)

        def trial(given: dict[str, str], play: _Trials) -> dict[str, Any]:
            return play(given["name"]) | {"ended": True}

        with warnings.catch_warnings(action="ignore"), silenced():
            tune.Tuner(
                tune.with_parameters(trial, play=play),
                param_space={"name": tune.grid_search(list(trials))},
                tune_config=tune.TuneConfig(max_concurrent_trials=parallel, reuse_actors=True),
                run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[Watcher()]),
            ).fit()
