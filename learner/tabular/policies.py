"""The policies that a user gives: to predict, and to act by. And whether the task can be learned with them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import code
from ...core.errors import UserError
from ...envs.finite.model import Model, as_array
from ...envs.trial import blamed
from . import chains, exact

if TYPE_CHECKING:
    from .setups import Setup

UNIFORM = "uniform"


def given_policy(setup: "Setup", key: str) -> Any:
    """None, UNIFORM, a table [observations, actions], or a function from an observation to a row of one."""
    held = setup.given(key)
    if held is None or isinstance(held, str):
        if held not in (None, UNIFORM):
            raise UserError(
                f"{key}={held} is not valid. Use uniform, a run, file.py:function or a list. Outside "
                "train(), give a run as load_policy(run).act."
            )
        return held
    name = "the policy" if key == "policy" else "the behaviour policy"
    if callable(held):

        def answer(observation: Any) -> np.ndarray:
            with blamed(f"{name.capitalize()} {code.short(str(getattr(setup.settings, key)))} failed"):
                chosen = np.asarray(held(observation))
            return chains.policy_table([_from_zero(setup, chosen, 0)], np.ones((1, setup.actions), bool), name)[0]

        if setup.table is None:
            return answer
        return chains.policy_table([*map(answer, setup.observations(setup.table.listed()))], setup.legal, name)
    if setup.table is None:
        raise UserError(f"The observations of {setup.problem.name} cannot be listed, so {key} must be a function.")
    return chains.policy_table(_from_zero(setup, as_array(getattr(held, "policy", held), key), 1), setup.legal, name)


def _from_zero(setup: "Setup", given: np.ndarray, dimensions: int) -> np.ndarray:
    """Actions, which have so many dimensions, are the environment's own. Probabilities have one more."""
    return given - setup.problem.spaces.actions.low[0] * (given.ndim == dimensions)


def check_policies(setup: "Setup") -> None:
    problem, settings, target, behaviour = setup.problem, setup.settings, setup.target, setup.behaviour
    if setup.predicts and settings.target_epsilon is not None:
        raise UserError("policy and target_epsilon each name a target policy. Give one.")
    if behaviour is None and settings.target_epsilon and 0 in (settings.epsilon, settings.final_epsilon):
        raise UserError("The behaviour policy does not cover the target: with epsilon=0 it is only ever greedy.")
    if isinstance(behaviour, np.ndarray):
        live = setup.legal.copy()
        if problem.is_finite:
            live[problem.model_at(0).shown[problem.model_at(0).terminal]] = False
        if isinstance(target, np.ndarray) or not problem.spaces.masked or problem.is_finite:
            check_coverage(live & (target > 0) if isinstance(target, np.ndarray) else live, behaviour)
    if problem.changing is None and (problem.is_finite or setup.method.kind == "exact"):
        _check_endings(setup, problem.model.starting_at(None) if setup.option("exploring_starts") else problem.model)


def _check_endings(setup: "Setup", model: Model) -> None:
    kind, target, undiscounted = setup.method.kind, setup.target, setup.settings.gamma == 1
    acting = target if setup.behaviour is None else setup.behaviour
    if undiscounted and (setup.predicts or kind != "exact"):
        chains.check_ends(model, target if isinstance(target, np.ndarray) else None)
    if undiscounted and not setup.predicts and (kind == "exact" or (model.reward * model.going_on > 0).any()):
        exact.check_has_optimum(model)
    if kind in ("MONTE_CARLO", "REINFORCE") and not (setup.settings.max_episode_steps or setup.problem.limit):
        chains.check_episodic(model, acting if isinstance(acting, np.ndarray) else None, setup.algorithm)


def check_coverage(needed: np.ndarray, behaviour: np.ndarray, observation: Any = None) -> None:
    if (missed := needed & (behaviour == 0)).any():
        *row, action = np.argwhere(missed)[0]
        raise UserError(
            f"The behaviour policy does not cover the target: in state {row[0] if row else observation} it never takes "
            f"action {action}, which the target policy may take."
        )
