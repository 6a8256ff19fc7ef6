"""From a preset or a file, and overrides, to settings that are known to work together."""

import io
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from ..configs import presets
from ..core.devices import choose_device, usable_cores
from ..core.errors import UserError, suggest
from ..core.networks import Network
from ..core.plans import Plan
from ..core.settings import AtariSettings, RunSettings
from ..envs.tasks import Task, find_task
from ..learner.algorithms import find_algorithm
from .placement import default_actors
from .stores import without_password

Flat = dict[str, Any]  # by dotted key
Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 1 << 20
MAX_KEYS = 1000
MAX_PARAMETERS = 2**30


@dataclass(frozen=True)
class Job:
    settings: RunSettings  # `actors` is a number
    task: Task
    plan: Plan
    device: torch.device


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise UserError(
            f"{origin}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {cause:.200}."
        ) from None


def flatten(pairs: Iterable[tuple[Any, Any]], origin: str) -> Flat:
    flat: Flat = {}
    pending = [(str(key), value) for key, value in pairs]
    for key, value in pending:
        if len(pending) > MAX_KEYS:
            raise UserError(f"{origin} has more than {MAX_KEYS} settings.")
        if isinstance(value, Mapping):
            pending += [(f"{key}.{inner}", item) for inner, item in value.items()]
        elif key in flat:
            raise UserError(f"{origin} sets '{key}' twice.")
        else:
            flat[key] = value
    return flat


def parse_overrides(arguments: list[str]) -> Flat:
    """From KEY=VALUE words, in which each value is YAML."""
    pairs = []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals and text):
            raise UserError(f"'{argument}' is not of the form KEY=VALUE.")
        pairs.append((key, text if "://" in text else _parse_yaml(text, f"The value of {key}")))
    return flatten(pairs, "The command")


def read_source(source: str | os.PathLike[str]) -> Flat:
    """The settings in a preset or a YAML file."""
    known = presets()
    path = known.get(str(source), Path(source))
    if not path.is_file():
        hint = suggest(str(source), known)
        raise UserError(f"'{source}' is neither a preset nor a file.{hint} `offbook list` shows the presets.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than 1 MB, which no settings file is.")
    tree = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold settings as `key: value` lines.")
    return flatten(tree.items(), str(path))


def override(base: Flat, overrides: Flat) -> Flat:
    """A stopping rule among the overrides replaces all of the base's."""

    def is_stop(key: str) -> bool:
        return key.partition(".")[0] == "stop"

    replaced = any(map(is_stop, overrides))
    kept = {key: value for key, value in base.items() if not (replaced and is_stop(key))}
    return kept | {key: value for key, value in overrides.items() if (key, value) != ("stop", None)}


def setting_names(model: type[BaseModel]) -> Iterable[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(type(field.default)))
        else:
            yield name


def _validate(model: type[Model], flat: Flat, prefix: str = "") -> Model:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        if key.startswith(prefix):
            section, _, name = key.removeprefix(prefix).rpartition(".")
            (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        key = prefix + ".".join(part for part in first["loc"] if isinstance(part, str))
        hint = " Write a list, such as [64, 64]." if first["type"] == "tuple_type" else ""
        raise UserError(f"{key}={reprlib.repr(flat.get(key))} is not valid: {first['msg'].lower()}.{hint}") from None


def resolve(flat: Flat) -> Job:
    """Finds every mistake that can be found before the run starts."""
    for key, example in (("algorithm", "ppo"), ("env", "CartPole-v1")):
        if not isinstance(flat.get(key), str):
            near = next(
                (f" ('{given}' is not a setting)" for given in flat if given != key and suggest(given, [key])), ""
            )
            raise UserError(f"No {key} is named{near}. Give a preset (`offbook list`), or a name: {key}={example}.")
    module = find_algorithm(flat["algorithm"].lower())
    known = list(setting_names(module.Settings))
    for key in flat:
        if key not in known:
            inside = [name for name in known if name.startswith(f"{key}.") or name.endswith(f".{key}")]
            hint = f" Did you mean {' or '.join(inside)}?" if inside else suggest(key, known)
            raise UserError(f"'{key}' is not a setting of {flat['algorithm']}.{hint}")

    task = find_task(flat["env"], _validate(AtariSettings, flat, "atari."))
    try:
        defaults = module.defaults(task.spaces)
    except UserError as error:
        raise UserError(f"algorithm={flat['algorithm']} does not fit env={flat['env']}: {error}") from None
    settings = _validate(module.Settings, defaults | flat | {"algorithm": flat["algorithm"].lower()})
    device, plan = choose_device(settings.device), module.plan(settings, task.spaces)
    with torch.device("meta"):
        parameters = sum(p.numel() for p in Network(module.architecture(settings, task.spaces)).parameters())
    if parameters > MAX_PARAMETERS:
        raise UserError(f"The network would have {parameters:,} parameters. The limit is {MAX_PARAMETERS:,}.")
    if settings.actors is None:
        settings = settings.model_copy(update={"actors": default_actors(plan, task.spaces, device, usable_cores())})
    elif not task.spaces.game and settings.actors > plan.copies:
        raise UserError(f"actors={settings.actors} would share envs={plan.copies} copies. Each needs at least one.")
    return Job(settings, task, plan, device)


def check_unchanged(key: str, old: Any, new: Any) -> None:
    if old != new:
        raise UserError(f"{key} cannot change from {old} to {new} in a resumed run. Start a new run.")


def fixed_settings(settings: RunSettings) -> Flat:
    """Those that a checkpoint depends on."""
    return flatten(settings.model_dump(mode="json", include=set(settings.FIXED)).items(), "The run")


def check_resumable(fixed: Flat, settings: RunSettings) -> None:
    now = fixed_settings(settings)
    for key in ("algorithm", *fixed):
        check_unchanged(key, fixed[key], now.get(key))


def to_yaml(settings: RunSettings) -> bytes:
    tree = settings.model_dump(mode="json") | {"redis": settings.redis and without_password(settings.redis)}
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(tree, text)
    return text.getvalue()
