"""What `offbook check` says of an environment: its mistakes, its speed, and how it would be trained."""

import time
from contextlib import closing

import numpy as np

from ..core.code import Code, short
from ..core.cores import usable_cores
from ..core.devices import CPU
from ..core.errors import UserError
from ..core.settings import EnvSettings
from ..envs import checking
from ..envs.games import is_game, make_game
from ..envs.games.checking import check as check_game
from ..envs.recipes import Recipe
from ..envs.tasks import EnvTask, Task, find_task, is_native_atari
from ..envs.trial import blamed
from ..learner.algorithms import ALGORITHMS, find_algorithm
from . import config, references
from .placement import default_actors
from .sources import Flat


def check(flat: Flat) -> tuple[dict[str, str], list[str]]:
    """Facts and warnings. What would stop a run is raised."""
    config.check_known(flat, EnvSettings, "an environment")
    flat, code = references.gather(flat, Code())
    with code.active():
        settings = config.validate(EnvSettings, flat)
        task: Task
        if is_game(settings.env):
            task, step = find_task(settings), None
            with blamed(f"The game {short(settings.env)} cannot be played"):
                facts, warnings = check_game(make_game(settings))
        elif is_native_atari(recipe := Recipe.find(settings)):
            task, warnings = find_task(settings), []
            facts = {"observations": str(task.spaces.observations.shape), "actions": str(task.spaces.actions.size)}
            step = _native_step(task) if isinstance(task, EnvTask) else None
        else:
            found = checking.check(recipe)
            task, facts, warnings, step = found.task, found.facts, found.warnings, found.task.pace.wall
        if isinstance(task, EnvTask) and task.has_model:
            facts["model"] = _describe_model(task, warnings)
    if step:
        facts["speed"] = f"{1 / step:,.{0 if step < 0.1 else 2}f} steps a second for one copy, without a network"
        if step > 1e-3 and task.pace.cpu < step / 2:
            facts["speed"] += "; it mostly waits, so actors can outnumber the cores"
    for name in ALGORITHMS:
        module = find_algorithm(name)
        try:
            suited = config.validate(module.Settings, module.defaults(task.spaces) | flat | {"algorithm": name})
            plan = module.plan(suited, task.spaces)
        except UserError:
            continue
        actors = default_actors(plan, task, CPU, usable_cores())
        facts[name] = f"fits: network.kind={suited.network.kind}, {actors} actor{'s' * (actors > 1)}"
        if step:
            at_once = min(actors, usable_cores() * step / (task.pace.cpu or step))
            facts[name] += f", at most {at_once / step:,.0f} steps a second"
    return facts, warnings


def _describe_model(task: EnvTask, warnings: list[str]) -> str:
    from ..envs.finite import model_from_env  # imports SciPy

    try:
        with closing(task.recipe.make()) as env:
            model = model_from_env(env)
    except UserError as error:
        warnings.append(str(error))
        return "cannot be used"
    return f"{model.states:,} states: value-iteration solves it, and eval gives exact values"


def _native_step(task: EnvTask, steps: int = 1000) -> float:
    rng = np.random.default_rng(0)
    with closing(task.make(range(1), 1)) as batch:
        batch.start(rng)
        began = time.perf_counter()
        for action in rng.integers(task.spaces.actions.size, size=(steps, 1)):
            batch.step(action)
        return (time.perf_counter() - began) / steps
