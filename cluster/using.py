"""What is done with a finished run: `evaluate` and `export`."""

import os
from pathlib import Path
from typing import Any

from ..actors import evaluation, film, load_policy
from ..core import kept_code
from ..core.code import Code
from ..core.errors import UserError, extra, notice
from ..core.settings import EnvSettings
from ..envs.tasks import EnvTask
from . import config, references, sources

PathLike = str | os.PathLike[str]
FORMATS = ("onnx", "rllib")


def evaluate(
    run: PathLike,
    /,
    *,
    episodes: int = 100,
    simulations: int = evaluation.SIMULATIONS,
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
    changes = sources.flatten(settings.items(), "The call")
    config.check_known(changes, EnvSettings, "the environment")
    if episodes < 1:
        raise UserError("An evaluation needs at least one episode.")
    if video is not None:
        film.check_film(Path(video))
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
        task = evaluation.task_for(policy, config.validate(EnvSettings, flat))
        if video is not None:
            film.film(policy, task, Path(video), episodes, seed, sample)
        result = evaluation.evaluate(policy, episodes, simulations, seed, sample, task)
        if isinstance(task, EnvTask) and task.has_model and not policy.snapshot.architecture.memory:
            from .tabular import exact_evaluation  # imports Numba and SciPy

            exact = exact_evaluation(policy, task, evaluation.free_index(policy), sample)
            result |= {"exact": exact} if exact else {}
        return result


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
