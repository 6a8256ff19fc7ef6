"""Runs of the exact, tabular and linear methods. They have no actors or replay, and share all the rest."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from ..actors import SavedPolicy, load_policy
from ..actors.evaluation import COPIES
from ..core import code
from ..core.checkpoints import LEARNER, POLICY, REWARD, Checkpoint
from ..core.code import Code
from ..core.devices import CPU
from ..core.errors import ActorCrash, RunError, UserError, notice, trace_of
from ..core.features import stored_of
from ..core.packing import pack, unpack
from ..core.plans import Plan
from ..core.settings import PREFERENCES, EnvSettings
from ..envs.tasks import EnvTask, Task, find_task
from ..learner.methods import METHODS, OBJECTS, Settings, unused_by
from ..learner.rewards.models import from_state
from ..learner.tabular import oracle
from ..learner.tabular.inverting import Inverting, expert_of
from ..learner.tabular.paid import PaidProblem
from ..learner.tabular.problems import Problem
from ..learner.tabular.setups import Setup
from ..learner.tabular.training import Sampling, Solving, Training, architecture_of
from . import config
from .config import Job
from .crew import OneProcess
from .given import Given, learned_reward
from .sources import Flat, nest
from .stores import Entry
from .workers import Origin, Report, Saved

_HARMLESS = {"actors": (0, None), "device": ("auto", "cpu"), "actor_resources.CPU": (0,), "dashboard": (False,)}


@contextmanager
def _problem(task: Task, index: int) -> Iterator[Problem]:
    if not isinstance(task, EnvTask):
        raise UserError("Tables and linear features need an environment, and this is a board game. Use alphazero.")
    with closing(task.recipe.make(index, 1)) as env:
        yield Problem(env, task.recipe.name, task.spaces)


def _setup(problem: Problem, given: dict[str, Any], reward: dict[str, Any] | None) -> Setup:
    objects: dict[str, Any] = {}
    problem = PaidProblem(problem, from_state(reward)) if reward else problem
    for key, name in ((key, given.get(key)) for key in OBJECTS):
        if isinstance(name, str) and key != "features" and os.path.isabs(name) and not code.place_of(name):
            objects[key] = _table_of(name, key, problem)
        elif isinstance(name, str) and (code.is_object(name) or code.place_of(name)):
            objects[key] = code.load(name)
    return Setup(problem, given, objects)


def _table_of(run: str, key: str, problem: Problem) -> np.ndarray:
    policy, table = load_policy(run), problem.table
    if policy.spaces != problem.spaces:
        raise UserError(f"{key}={run} is of another environment: {problem.spaces.difference(policy.spaces)}.")
    if policy.snapshot.architecture.memory:
        raise UserError(f"{key}={run} has a memory, so its action is no function of the observation.")
    if table is None or problem.spaces.actions.kind != "Discrete" or (problem.spaces.masked and not problem.has_model):
        raise UserError(f"{key}={run} needs observations that can be listed, Discrete actions and, for masks, a model.")
    stored = stored_of(problem.spaces.observations, table.listed())
    return oracle.answers(policy, stored, problem.legal(problem.has_model), sample=False)[0]


def resolve(flat: Flat, gathered: Code, resumed: Checkpoint | None) -> Job:
    name = flat["algorithm"]
    for key in flat.keys() & {"actors", "device", "redis", "ray_address"}:
        if flat[key] not in _HARMLESS.get(key, (None,)):
            raise UserError(f"{name} runs in one process, on the CPU, so {key}={flat[key]} does not apply.")
    flat = {key: value for key, value in flat.items() if value not in _HARMLESS.get(key, ()) and key != "threads"}
    config.check_known(flat, Settings, name, unused_by(name))
    config.validate(Settings, flat)
    if flat.get("stop.episodes") and (METHODS[name].kind == "exact" or name == "q-planning"):
        raise UserError(f"{name} plays no episodes, so stop.episodes does not apply.")
    if flat.get("reward") == PREFERENCES:
        raise UserError(
            "Preferences are learned beside a deep algorithm, such as ppo. Then give that run as reward=RUN."
        )
    task = find_task(config.validate(EnvSettings, flat))
    with _problem(task, 0) as problem:
        reward = learned_reward(flat["reward"], task.spaces, resumed).state() if flat.get("reward") else None
        setup = _setup(problem, nest(flat), reward)
        if reward and setup.problem.is_finite and flat.get("stop.episode_return") is not None:
            raise UserError(
                f"{name} plays the model with the learned reward alone, so stop.episode_return does not apply."
            )
        if callable(setup.target):
            raise UserError("A run can keep a given policy only if the observations can be listed. Use learn().")
        if setup.predicts and setup.action_values and problem.spaces.masked and setup.table is None:
            raise UserError("With masks, a run can predict action values only if the observations can be listed.")
        if setup.method.inverse:
            expert_of(setup)
        architecture, shapes = architecture_of(setup)
        copies = COPIES if problem.is_finite or problem.is_car else 1  # for evaluation
    return Job(
        setup.settings, task, Plan(copies, 1, 0), CPU, gathered, architecture, shapes, None, None, Given(reward=reward)
    )


class TabularCrew(OneProcess):
    incarnation = 0

    def __init__(self, job: Job, stack: ExitStack) -> None:
        super().__init__(job, stack)
        given = job.settings.model_dump(exclude=job.settings.unused)
        self._setup = _setup(stack.enter_context(_problem(job.task, 1)), given, job.given.reward)

    def restore(self, origin: Origin, replay: Iterable[list[Entry]]) -> None:
        method = self._setup.method
        kind = Inverting if method.inverse else Solving if method.kind == "exact" else Sampling
        self._training: Training = kind(self._setup, self._job.plan.copies)
        if origin.state is not None:
            self._training.load(unpack(origin.state))

    def advance(self, seconds: float, steps: float) -> Report:
        self._feed()
        try:
            if not (self._evaluating or self._training.limit_reached):
                self._training.advance(seconds, steps)
        except UserError as error:
            if not isinstance(self._training, Sampling):
                raise
            raise RunError(str(error)) from None
        except RunError:
            raise
        except Exception as error:
            raise ActorCrash(f"The environment {self._setup.problem.name}", trace_of(error)) from error
        return self._report()

    def _report(self, saving: bool = False) -> Report:
        return Report(self._training.metrics(saving), 0, self._training.limit_reached, False, [], None)

    def save(self) -> Saved:
        files = {LEARNER: pack(self._training.state()), POLICY: self._training.snapshot().encode()}
        files |= {REWARD: pack(reward.state())} if (reward := self._training.reward) else {}
        return Saved(self._report(saving=True), files, (1, 0))


def exact_evaluation(policy: SavedPolicy, task: Task, index: int, sample: bool) -> dict[str, Any] | None:
    """What `Oracle.judge` finds, if the task has a model that says which actions the policy's masks would allow."""
    with _problem(task, index) as problem:
        if not problem.has_model:
            return None
        try:
            model = problem.model
            if model.states > oracle.MOST_STATES:
                raise UserError(f"{problem.name} has more than {oracle.MOST_STATES:,} states.")
            if problem.spaces.masked == model.legal.all():
                raise UserError(f"The masks of {problem.name} and its table P do not agree on what is illegal.")
        except UserError as error:
            notice(f"No exact value is given. {error}")
            return None
        found = oracle.Oracle(model, policy.snapshot.gamma, problem.limit).judge(policy, sample)
        other_reward = policy.checkpoint and REWARD in policy.checkpoint.manifest["files"]
        return found | {"value_error": None} if other_reward else found
