"""The methods that learn from samples, as plain functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import UserError, suggest
from ...core.settings import other_name
from ..methods import METHODS, OBJECTS
from .learners import NEVER, Learner
from .problems import Problem
from .results import Learned
from .setups import Setup

_STAGES = 100  # in which a schedule follows a budget of episodes


def _setup(algorithm: str, problem: Problem, settings: dict[str, Any]) -> Setup:
    known = ["seed", "gamma", "max_episode_steps", *METHODS[algorithm].keys.split()]
    for key in settings.keys() - known:
        hint = other_name(key, known) or suggest(key, known) or f" It has: {', '.join(known)}."
        raise UserError(f"'{key}' is not a setting of {algorithm}.{hint}")
    objects = {key: settings[key] for key in OBJECTS if not isinstance(settings.get(key), str | None)}
    labels = {key: getattr(held, "__name__", "given") + "()" for key, held in objects.items()}
    return Setup(problem, settings | labels | {"env": problem.name, "algorithm": algorithm}, objects)


def feature_matrix(task: Any, features: Any, **settings: Any) -> sparse.csr_array:
    """[states, features], as `learn` makes them from `features`, `tiles`, `tilings`, `low` and `high`."""
    return _setup("td", Problem.of(task), settings | {"features": features, "gamma": 0}).matrix


def learn(
    algorithm: str,
    task: Any,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    watch: Sequence[int] = (),
    **settings: Any,
) -> Learned:
    """Runs an algorithm on a model, a Gymnasium environment, its class or its name, for so many `steps` or `episodes`.

    Other keywords are `seed`, `gamma`, `max_episode_steps` and the algorithm's own settings, as `train` has them. Here
    `features`, `policy` and `behaviour` may be arrays with a row for each state, or functions of an observation. The
    values of the states in `watch` are noted after each episode.
    """
    sampled = [name for name, method in METHODS.items() if method.kind != "exact"]
    if algorithm not in sampled:
        raise UserError(
            f"learn has no algorithm '{algorithm}'.{suggest(algorithm, sampled)} It has {', '.join(sampled)}."
        )
    budgets = [budget for budget in (steps, episodes) if budget is not None]
    if not budgets or not all(isinstance(b, int | float | np.number) and 1 <= b < NEVER for b in budgets):
        raise UserError(f"{algorithm} needs a budget of at least 1: steps=N or episodes=N.")
    problem = Problem.of(task, settings.get("max_episode_steps"))
    try:
        setup = _setup(algorithm, problem, settings)
        if len(watch) and not (setup.table and all(0 <= state < len(setup.legal) for state in watch)):
            raise UserError("watch must list states of the model.")
        learner = Learner(setup, steps and int(steps), watch)
        scheduled = episodes and (setup.final_step_size < 1 or setup.settings.final_epsilon is not None)
        for stage in range(stages := _STAGES if scheduled else 1):
            learner.now["spent"] = stage / stages
            learner.run(int(steps or NEVER), int(episodes) * (stage + 1) // stages if episodes else NEVER)
        if not learner.now["updates"]:
            raise UserError(
                f"No episode ended, so {algorithm} has learned nothing. Give max_episode_steps, or more steps."
            )
        return Learned(learner)
    finally:
        if isinstance(task, str) or callable(task):
            problem.env.close()


def mc_prediction(task: Any, policy: Any = None, **settings: Any) -> Learned:
    """Moves each visited state's value, or with `values="action"` each action's, towards its return (5.1, 9.3).

    With a `behaviour` policy, returns are weighted by importance sampling (5.5). See `learn` for the rest.
    """
    return learn("mc-prediction", task, policy=policy, **settings)


def mc_control(task: Any, **settings: Any) -> Learned:
    """Monte Carlo action values of an epsilon-greedy policy (5.4). See `learn`.

    `exploring_starts=True, epsilon=0` is Monte Carlo ES (5.3), and `target_epsilon=0` is off-policy control (5.7).
    """
    return learn("mc-control", task, **settings)


def td(task: Any, policy: Any = None, **settings: Any) -> Learned:
    """TD(0): moves v(s) towards r + gamma × v(s') (6.1, 9.3). See `learn`."""
    return learn("td", task, policy=policy, **settings)


def lstd(task: Any, policy: Any = None, **settings: Any) -> Learned:
    """Solves for the weights at which TD(0) would settle on the steps that it has seen (9.8). See `learn`."""
    return learn("lstd", task, policy=policy, **settings)


def sarsa(task: Any, **settings: Any) -> Learned:
    """Moves q(s, a) towards r + gamma × q(s', a'), with the action that is taken next (6.4, 10.1). See `learn`."""
    return learn("sarsa", task, **settings)


def expected_sarsa(task: Any, **settings: Any) -> Learned:
    """Moves q(s, a) towards r + gamma × Σ π(a' | s') q(s', a') (6.6). See `learn`.

    π is the policy that acts, the one with `target_epsilon`, or a given `policy`.
    """
    return learn("expected-sarsa", task, **settings)


def q_learning(task: Any, **settings: Any) -> Learned:
    """Moves q(s, a) towards r + gamma × max q(s', ·) (6.5). See `learn`."""
    return learn("q-learning", task, **settings)


def q_planning(task: Any, **settings: Any) -> Learned:
    """Q-learning on single steps, drawn from a model at random states and actions (8.1). See `learn`."""
    return learn("q-planning", task, **settings)


def dyna_q(task: Any, **settings: Any) -> Learned:
    """Q-learning, with `planning_steps` more updates from a learned model after each step (8.2). See `learn`."""
    return learn("dyna-q", task, **settings)


def dyna_q_plus(task: Any, **settings: Any) -> Learned:
    """Dyna-Q that plans with a bonus of `kappa` × √τ for what it has not tried for τ steps (8.3). See `learn`."""
    return learn("dyna-q-plus", task, **settings)


def reinforce(task: Any, **settings: Any) -> Learned:
    """A softmax of linear preferences climbs (return - baseline) × ∇ log π after each episode (13.4). See `learn`."""
    return learn("linear-reinforce", task, **settings)


def actor_critic(task: Any, **settings: Any) -> Learned:
    """The same after each step, with TD(0)'s error in the place of the return (13.5). See `learn`."""
    return learn("linear-actor-critic", task, **settings)


def dpg(task: Any, **settings: Any) -> Learned:
    """The deterministic policy gradient for Box actions, with a compatible linear critic (COPDAC-Q). See `learn`."""
    return learn("linear-dpg", task, **settings)
