"""From flat settings to a job: settings that are known to work together, with the code and the task that they name."""

from collections.abc import Container, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import BaseModel

from ..core import code
from ..core.checkpoints import Checkpoint
from ..core.code import Code
from ..core.cores import usable_cores
from ..core.devices import choose_device, shapes_only
from ..core.errors import UserError, notice, suggest
from ..core.networks import Architecture, Network
from ..core.plans import Plan
from ..core.settings import EnvSettings, NetworkSettings, RunSettings, other_name, validated
from ..core.snapshots import Snapshot
from ..envs.describe import check_one_hot
from ..envs.recipes import with_version
from ..envs.tasks import Task, find_task
from ..envs.trial import blamed
from ..learner.algorithms import ALGORITHMS, find_algorithm
from ..learner.methods import METHODS
from ..learner.replay import check_memory
from . import references, warm_start
from .given import Given, offline_settings, read_given
from .launcher import cluster_address
from .placement import actors_on_cluster, default_actors
from .sources import MAX_FILE_BYTES, Flat, flatten, nest, parse_yaml, to_yaml
from .stores import without_password

MAX_PARAMETERS = 2**30


@dataclass(frozen=True)
class Job:
    settings: RunSettings  # until `settle`, a cluster's `actors` may be None
    task: Task
    plan: Plan
    device: torch.device
    code: Code
    architecture: Architecture
    shapes: dict[str, tuple[int, ...]]  # of the network's weights
    cluster: str | None  # the address of a Ray that is not the run's own
    redis: str | None = field(repr=False)  # with any password, which `settings` lacks
    given: Given = field(default_factory=Given, repr=False)


def setting_names(model: type[BaseModel]) -> Iterable[str]:
    for name, declared in model.model_fields.items():
        if isinstance(declared.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(type(declared.default)))
        else:
            yield name


def unused_in(model: type[RunSettings]) -> set[str]:
    return model.model_construct(env="", algorithm="").unused


def check_known(flat: Flat, model: type[BaseModel], owner: str, unused: Container[str] = ()) -> None:
    known = [name for name in setting_names(model) if name.partition(".")[0] not in unused]
    free = tuple(f"{name}." for name in known if f"{name}." in references.ARGUMENTS or _is_dictionary(model, name))
    for key in flat:
        if key not in known and not key.startswith(free):
            inside = [name for name in known if name.startswith(f"{key}.") or name.endswith(f".{key}")]
            hint = f" Did you mean {' or '.join(inside)}?" if inside else suggest(key, known)
            hint = other_name(key.partition(".")[0], known) or hint
            command = f"offbook settings {owner}" if issubclass(model, RunSettings) else "offbook settings"
            argument = f" If it is for the environment, give env_args.{key}." * ("." not in key)
            hint = hint or f" `{command}` lists them.{argument}"
            raise UserError(f"'{key}' is not a setting of {owner}.{hint}")


def _is_dictionary(model: type[BaseModel], name: str) -> bool:
    return name in model.model_fields and isinstance(model.model_fields[name].default, dict)


def validate[Model: BaseModel](model: type[Model], flat: Flat) -> Model:
    """Keys that the model lacks are left out."""
    tree = nest({key: value for key, value in flat.items() if key.partition(".")[0] in model.model_fields})
    return validated(model, tree | {key: [tree[key]] for key in ["log_info"] if isinstance(tree.get(key), str)}, flat)


def resolve(flat: Flat, kept: Code | None = None, resumed: Checkpoint | None = None) -> Job:
    """Finds every mistake that can be found before the run starts.

    `kept` is the run's copy of the user's code, and `resumed` the checkpoint that it goes on from.
    """
    if code.importing():
        raise UserError(
            "A file that offbook imports starts training when it is imported. Put that call under "
            '`if __name__ == "__main__":`.'
        )
    inherited: Flat = {}
    if isinstance(flat.get("start_from"), str) and flat.get("algorithm") not in [*METHODS]:
        inherited = warm_start.inherited_settings(warm_start.read(resumed.path if resumed else flat["start_from"]))
        if resumed is None and inherited["network.trunk"]:
            kept = warm_start.with_its_code(flat["start_from"], kept or Code())
    flat, gathered = references.gather(
        {key: inherited[key] for key in inherited if key.startswith("network.")} | flat, kept or Code()
    )
    for key, example in (("algorithm", "ppo"), ("env", "CartPole-v1")):
        if not isinstance(flat.get(key), str):
            misspelt = [given for given in flat if given != key and suggest(given, [key])]
            near = f" ('{misspelt[0]}' is not a setting)" if misspelt else ""
            raise UserError(f"No {key} is named{near}. Give a preset (`offbook list`), or a name: {key}={example}.")
    if (name := flat["algorithm"].lower().replace("_", "-")) in (*ALGORITHMS, *METHODS):
        flat["algorithm"] = name
    flat["env"] = with_version(flat["env"])  # so that the run keeps to one task
    with gathered.active():
        if name in METHODS:
            from . import tabular  # imports Numba and SciPy

            job = tabular.resolve(flat, gathered, resumed)
        else:
            job = _resolve(flat, inherited, gathered, resumed)
    _check_storable(job.settings)
    return job


def _resolve(flat: Flat, inherited: Flat, gathered: Code, resumed: Checkpoint | None) -> Job:
    module, name = find_algorithm(flat["algorithm"]), code.short(flat["algorithm"])
    check_known(flat, module.Settings, name, unused_in(module.Settings))
    task = find_task(validate(EnvSettings, flat), steps=not flat.get("demonstrations"))
    check_one_hot(task.spaces, code.short(flat["env"]))
    with nullcontext() if name in ALGORITHMS else blamed(f"{name} failed"):
        try:
            defaults = module.defaults(task.spaces)
        except UserError as error:
            hint = " On demonstrations, use bc or iq-learn." * bool(flat.get("demonstrations") and not task.spaces.game)
            raise UserError(f"algorithm={name} does not fit env={code.short(flat['env'])}: {error}{hint}") from None
        if flat.get("network.trunk"):
            defaults.pop("network.kind", None)
        settings = validate(module.Settings, defaults | inherited | flat)
        given, suited = read_given(settings, task.spaces, resumed)
        settings = settings.model_copy(update=suited)
        plan, architecture = module.plan(settings, task.spaces), module.architecture(settings, task.spaces)
    if resumed is None and name in ALGORITHMS:
        _notice_unused(settings.network, defaults | inherited)
    if plan.offline:
        settings = offline_settings(settings, plan, given)
    if architecture.predicts and (run := getattr(settings, "policy", "uniform")) != "uniform":
        architecture = warm_start.following(run, architecture, resumed)
    # The user's own module may need real numbers.
    with torch.random.fork_rng(devices=[]) if settings.network.trunk else shapes_only():
        weights = Network(architecture).state_dict()
    if (parameters := sum(tensor.numel() for tensor in weights.values())) > MAX_PARAMETERS:
        raise UserError(f"The network would have {parameters:,} parameters. The limit is {MAX_PARAMETERS:,}.")
    cluster = None if settings.actors == 0 else cluster_address(settings.ray_address)
    if settings.actors:
        check_actors(settings.actors, plan, task)
    actors: int | None
    if cluster is None:
        _check_local(settings)
        check_memory(plan.replay_bytes)
        device = choose_device(settings.device)
        actors = default_actors(plan, task, device, usable_cores()) if settings.actors is None else settings.actors
    else:
        _check_cluster(settings)
        device, actors = torch.device("cpu"), settings.actors  # the driver's machine says nothing of the cluster's
    shown = settings.model_copy(update={"actors": actors, "redis": settings.redis and without_password(settings.redis)})
    shapes = {key: tuple(weight.shape) for key, weight in weights.items()}
    return Job(shown, task, plan, device, gathered, architecture, shapes, cluster, settings.redis, given)


def _notice_unused(network: NetworkSettings, defaults: Flat) -> None:
    usual = NetworkSettings.model_validate(nest(defaults).get("network", {}))
    if changed := [f"network.{name}" for name in network.unused if getattr(network, name) != getattr(usual, name)]:
        trunk = "your own trunk" if network.trunk else f"network.kind={network.kind}"
        notice(f"With {trunk}, {' and '.join(changed)} will have no effect.")


def check_actors(actors: int, plan: Plan, task: Task) -> None:
    if not task.spaces.game and actors > plan.copies:
        raise UserError(f"actors={actors} would share envs={plan.copies} copies. Each needs at least one.")


def _check_local(settings: RunSettings) -> None:
    if settings.ray_address:
        raise UserError("actors=0 runs without Ray, so ray_address would do nothing. Give actors=N, or actors=null.")
    unused = [f"actor_resources.{key}" for key in settings.actor_resources if key != "CPU"]
    if unused := unused + [f"learner_resources.{key}" for key in settings.learner_resources]:
        notice(f"Nothing is reserved on one machine, so {', '.join(unused)} will apply only on a cluster.")


def _check_cluster(settings: RunSettings) -> None:
    if settings.device not in ("auto", "cpu", "cuda"):
        raise UserError(
            f"On a cluster Ray chooses the GPU, so device={settings.device} does not apply. Use auto, cpu or cuda."
        )
    if settings.redis == "local" or str(settings.redis).startswith("unix:"):
        raise UserError("Other nodes cannot reach a Redis through a socket file. Use redis=null or a redis:// URL.")
    for name, resources in (("actor", settings.actor_resources), ("learner", settings.learner_resources)):
        for key, amount in resources.items():
            if key in ("cpu", "gpu") or (amount > 1 and amount % 1):
                raise UserError(
                    f"{name}_resources.{key}={amount:g} is not valid. Write CPU and GPU in capitals, and "
                    "no fractions above 1."
                )


def settle(job: Job, total: dict[str, float]) -> Job:
    """A cluster's job, with the device and the number of actors that suit its `total` resources."""
    settings = job.settings
    has_gpu = settings.learner_resources.get("GPU", total.get("GPU", 0)) > 0
    device = torch.device(settings.device if settings.device != "auto" else "cuda" if has_gpu else "cpu")
    actors = settings.actors or actors_on_cluster(settings, job.plan, job.task, device, total)
    return replace(job, device=device, settings=settings.model_copy(update={"actors": actors}))


def _check_storable(settings: RunSettings) -> None:
    """A run that could not read its own config.yaml could not be resumed."""
    advice = "Give large arguments as NumPy arrays, or have the code read them from a file."
    if len(text := to_yaml(stored_form(settings))) > MAX_FILE_BYTES:
        raise UserError(f"Written out, the settings would be larger than 1 MB. {advice}")
    parse_yaml(text, "Written out, the configuration")


def check_unchanged(key: str, old: Any, new: Any) -> None:
    if old != new:
        raise UserError(f"{key} cannot change from {old} to {new} in a resumed run. Start a new run, with start_from.")


def fixed_settings(settings: RunSettings, stages: int | None = None) -> Flat:
    """Those that a checkpoint depends on, once that many stages are over."""
    names = {*settings.FIXED, *settings.STAGES[:stages]} - settings.unused
    sections = {name.partition(".")[0] for name in names} - settings.unused
    flat = flatten(settings.model_dump(mode="json", include=sections).items(), "The run")
    return references.shortened({key: flat[key] for key in flat if key in names or key.partition(".")[0] in names})


def check_resumable(job: Job, fixed: Flat, policy: Snapshot) -> None:
    now = fixed_settings(job.settings)
    for key in ("algorithm", *fixed, *(key for key in now if key.startswith(references.ARGUMENTS))):
        check_unchanged(key, fixed.get(key), now.get(key))
    if policy.architecture.spaces != job.task.spaces:
        change = job.task.spaces.difference(policy.architecture.spaces)
        raise UserError(f"The environment's spaces or masks have changed, so the run cannot go on: {change}.")
    if job.architecture.coding != policy.architecture.coding or job.shapes != {
        key: weight.shape for key, weight in policy.weights.items()
    }:
        raise UserError(
            "The network's code or the features have changed, and the run's weights no longer fit. Undo that."
        )


def stored_form(settings: RunSettings) -> dict[str, Any]:
    tree = settings.model_dump(mode="json", exclude=settings.unused)
    return {key: tree[key] for key in ("env", "algorithm", *tree)}
