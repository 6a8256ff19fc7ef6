"""What is done with a finished run: `evaluate`, `record` and `export`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..actors import SavedPolicy, evaluation, film, load_policy
from ..actors.policies import make_policy
from ..core import kept_code
from ..core.code import Code
from ..core.errors import UserError, extra, notice
from ..core.settings import EnvSettings, validated
from ..envs.tasks import EnvTask, Task
from . import config, references, sources

PathLike = str | os.PathLike[str]
FORMATS = ("onnx", "rllib")


def evaluate(
    run: PathLike,
    /,
    *,
    episodes: int = 100,
    simulations: int | None = None,
    seed: int = 0,
    sample: bool = False,
    video: PathLike | None = None,
    device: str = "cpu",
    **settings: Any,
) -> dict[str, Any]:
    """A policy's `mean` return, `ci95` and `episodes`, in the run's own copy of its environment.

    If that has a model, `exact` holds the policy's exact `value`, the `optimum`, and the `gap` between them.

    Other keywords change the environment: `env`, `env_args`, `wrappers`, `max_episode_steps`, `log_info`. With `env`,
    files are read as they are now.
    """
    if video is not None:
        film.check_film(Path(video))
    with in_its_task(run, episodes, device, settings) as (policy, task):
        if simulations is not None and policy.snapshot.policy["kind"] == "planning":
            policy = _searching(policy, simulations)
        simulations = evaluation.SIMULATIONS if simulations is None else simulations
        if video is not None:
            film.film(policy, task, Path(video), episodes, seed, sample)
        result = evaluation.evaluate(policy, episodes, simulations, seed, sample, task)
        if isinstance(task, EnvTask) and task.has_model and not policy.snapshot.architecture.memory:
            from .tabular import exact_evaluation  # imports Numba and SciPy

            exact = exact_evaluation(policy, task, evaluation.free_index(policy), sample)
            result |= {"exact": exact} if exact else {}
        return result


def _searching(policy: SavedPolicy, simulations: int) -> SavedPolicy:
    """MuZero's policy in an environment, with another number of simulations. With none, its priors."""
    from ..actors.search import SearchSettings  # imports Numba

    own, changed = policy.snapshot.policy, dict[str, Any](kind="categorical")
    if simulations:
        changed = own | {"search": validated(SearchSettings, own["search"] | {"simulations": simulations}).model_dump()}
    policy.snapshot = replace(policy.snapshot, policy=changed)
    policy.rule = make_policy(changed, policy.spaces.actions, policy.network)
    return policy


def record(
    run: PathLike,
    out: PathLike,
    /,
    *,
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    rewards: bool = True,
    device: str = "cpu",
    **settings: Any,
) -> dict[str, Any]:
    """Writes a policy's episodes to a `.parquet` or `.csv` file, or as Parquet into a new folder.

    Returns their `mean` return, `ci95`, `episodes`, `steps` and the `file`. Other keywords are those of `evaluate`.
    """
    from ..actors import recording  # imports Arrow

    path = Path(out)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already. Choose another --out.")
    if path.suffix and path.suffix.lower() not in (".parquet", ".csv") and not path.is_dir():
        raise UserError(f"{path} must end in .parquet or .csv, or be a folder's name.")
    file = path if path.suffix and not path.is_dir() else path / "episodes.parquet"
    with in_its_task(run, episodes, device, settings) as (policy, task):
        if not isinstance(task, EnvTask):
            raise UserError("This run is of a board game. Record its games with: offbook arena --record FILE")
        return recording.record(policy, task, file, episodes, seed, sample, rewards) | {"file": str(file)}


@contextmanager
def in_its_task(
    run: PathLike, episodes: int, device: str, settings: dict[str, Any]
) -> Iterator[tuple[SavedPolicy, Task]]:
    """A run's policy, and the run's own copy of its environment with those settings changed."""
    changes = sources.flatten(settings.items(), "The call")
    config.check_known(changes, EnvSettings, "the environment")
    if episodes < 1:
        raise UserError("That needs at least one episode.")
    policy = load_policy(run, device)
    assert policy.checkpoint is not None
    kept = kept_code.of_checkpoint(policy.checkpoint)
    flat, code = sources.flatten(policy.snapshot.environment.model_dump().items(), "The run"), kept
    if changes or not kept.modules:
        flat, code = references.gather(flat | changes, kept)
    if "env" not in changes:
        code = Code(code.modules | kept.modules, code.files | kept.files, code.folders, code.objects)
        if changed := kept_code.changed_files(kept):
            notice(
                f"Changed since training: {', '.join(changed)}. This uses the run's own copy. To use yours, add "
                f"env={flat['env']}"
            )
    with code.active():
        yield policy, evaluation.task_for(policy, config.validate(EnvSettings, flat))


def export(run: PathLike, out: PathLike, format: str = "onnx") -> str:
    """Writes a policy as an ONNX file or as the folder of an RLlib module. Returns a description of it."""
    path = Path(out)
    if format.lower() not in FORMATS:
        raise UserError(f"There is no format '{format}'. Use {' or '.join(FORMATS)}.")
    if format.lower() == "onnx":
        if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
            raise UserError(f"{path} exists and is not an ONNX file. Choose another --out, such as policy.onnx.")
        from ..actors.exporting import export_onnx

        return export_onnx(load_policy(run), path)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists and is not an empty folder. Choose another --out.")
    policy = load_policy(run)
    if policy.snapshot.architecture.memory:
        raise UserError("A policy with a memory is exported as ONNX only. Use --format onnx.")
    extra("ray.rllib", "rllib")
    from .rllib import export_rllib

    export_rllib(policy, path)
    return f"Load it with RLModule.from_checkpoint({str(path.resolve())!r})"
