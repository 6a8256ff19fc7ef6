"""The runs behind each figure. Settings are the book's where it gives them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...envs.finite import TASKS, blackjack_state, textbook_model
from ...learner import tabular
from ...learner.tabular import Learned

Results = dict[str, Any]
HANDS = blackjack_state(*np.meshgrid(range(12, 22), range(1, 11), (0, 1), indexing="ij"))  # [sum, dealer, usable ace]
_WALK = np.arange(1, 6) / 6  # the values of the five states


def _runs(count: int, seed: int, learn: Callable[..., Learned], *task: Any, **settings: Any) -> Iterator[Learned]:
    return (learn(*task, seed=seed * count + run, **settings) for run in range(count))


def _mean(curves: Iterator[np.ndarray]) -> np.ndarray:
    return np.mean(list(curves), axis=0)


def sticking_at_20() -> np.ndarray:
    policy = np.zeros(textbook_model("blackjack").states, int)
    policy[HANDS[:8]] = 1
    return policy


def optimal_gridworld(seed: int) -> Results:
    return tabular.value_iteration(textbook_model("gridworld"))._asdict()


def policy_evaluation(seed: int) -> Results:
    model = textbook_model("small-gridworld")
    values = {"∞" if k is None else str(k): tabular.evaluate_policy(model, sweeps=k) for k in (0, 1, 2, 3, 10, None)}
    return {k: (held, tabular.action_values(model, held)) for k, held in values.items()}


def blackjack_values(seed: int) -> Results:
    predict = partial(tabular.mc_prediction, "blackjack", sticking_at_20(), seed=seed)
    return {f"{episodes:,} episodes": predict(episodes=episodes).values[HANDS] for episodes in (10_000, 500_000)}


def blackjack_policy(seed: int) -> Results:
    learned = tabular.mc_control("blackjack", episodes=20_000_000, exploring_starts=True, epsilon=0, seed=seed)
    best = tabular.value_iteration(textbook_model("blackjack"))
    return {"policy": learned.policy[HANDS], "values": learned.values[HANDS], "optimal": best.policy[HANDS]}


def importance_sampling(seed: int) -> Results:
    state, policy = blackjack_state(13, 2, True), sticking_at_20()
    model = textbook_model("blackjack").starting_at(state)
    truth = tabular.evaluate_policy(model, policy)[state]
    runs = partial(_runs, 100, seed, tabular.mc_prediction, model, policy, behaviour="uniform", watch=[state])
    return {
        kind: _mean((run.history[:, 0] - truth) ** 2 for run in runs(episodes=10_000, sampling=kind))
        for kind in ("ordinary", "weighted")
    }


def random_walk(seed: int) -> Results:
    shared: Results = {"episodes": 100, "initial_value": 0.5, "watch": range(5)}
    history = tabular.td("random-walk", step_size=0.1, seed=seed, **shared).history
    methods: Results = {"TD": tabular.td, "MC": partial(tabular.mc_prediction, visits="every")}
    errors = {}
    for name, sizes in (("TD", (0.05, 0.1, 0.15)), ("MC", (0.01, 0.02, 0.03, 0.04))):
        for size in sizes:
            runs = _runs(100, seed, methods[name], textbook_model("random-walk"), step_size=size, **shared)
            errors[f"{name}, α = {size}"] = _mean(np.sqrt(((run.history - _WALK) ** 2).mean(1)) for run in runs)
    estimates = {0: np.full(5, 0.5)} | {count: history[count - 1] for count in (1, 10, 100)}
    return {"true": _WALK, "estimates": estimates, "errors": errors}


def batch_updating(seed: int, runs: int = 100) -> Results:
    model, rng = textbook_model("random-walk"), np.random.default_rng(seed)

    def episode() -> Iterator[tuple[int, float]]:
        state, ended = model.sample_start(rng), False
        while not ended:
            before, (state, reward, ended) = state, model.sample(state, 0, rng)
            yield before, reward

    sizes = [1, 2, 3, 4, 5, 7, 10, 15, *range(20, 101, 10)]
    batches = [[np.array(list(episode())) for _ in range(100)] for _ in range(runs)]
    results: Results = {"episodes": sizes}
    for name, solve in (("TD", tabular.batch_td), ("MC", tabular.batch_mc)):
        values = [[solve(batch[:n], features=np.eye(5), initial_value=0.5) for n in sizes] for batch in batches]
        results[name] = np.sqrt(((values - _WALK) ** 2).mean(2)).mean(0)
    return results


def _greedy_path(task: str, policy: np.ndarray) -> list[int]:
    model = textbook_model(task)
    path = [int(model.start.argmax())]
    while not model.terminal[path[-1]] and path[-1] not in path[:-1]:
        path.append(model.outcomes(path[-1], policy[path[-1]])[0][1])
    return path


def windy_gridworld(seed: int) -> Results:
    learned = tabular.sarsa("windy-gridworld", steps=8000, step_size=0.5, seed=seed)
    # So soon, and with so large a step, the greedy path is often not yet the best.
    settled = tabular.sarsa("windy-gridworld", steps=1_000_000, final_epsilon=0, seed=seed)
    return {"ends": learned.lengths.cumsum(), "path": _greedy_path("windy-gridworld", settled.policy)}


def cliff(seed: int) -> Results:
    results = {}
    for name, learn in (("Sarsa", tabular.sarsa), ("Q-learning", tabular.q_learning)):
        returns = _mean(run.returns for run in _runs(200, seed, learn, "cliff", episodes=500, step_size=0.5))
        results[name] = returns, _greedy_path("cliff", learn("cliff", episodes=20_000, seed=seed).policy)
    return results


def dyna_maze(seed: int) -> Results:
    runs = partial(_runs, 30, seed, tabular.dyna_q, "dyna-maze", episodes=50, step_size=0.1)
    return {f"{n} planning steps": _mean(run.lengths for run in runs(planning_steps=n)) for n in (0, 5, 50)}


def _changing_maze(task: str, seed: int, steps: int, **settings: Any) -> Results:
    results: Results = {"change": TASKS[task]().change_at}  # type: ignore[union-attr]
    for name, learn in (("Dyna-Q+", partial(tabular.dyna_q_plus, kappa=1e-3)), ("Dyna-Q", tabular.dyna_q)):
        runs = _runs(30, seed, learn, task, steps=steps, step_size=1, **settings)
        results[name] = _mean(run.lengths.cumsum().searchsorted(np.arange(steps + 1), "right") for run in runs)
    return results


def blocking_maze(seed: int) -> Results:
    return _changing_maze("blocking-maze", seed, 3000, planning_steps=50)


def shortcut_maze(seed: int) -> Results:
    return _changing_maze("shortcut-maze", seed, 6000, planning_steps=50)


def _long_walk(learn: Callable[..., Learned], **settings: Any) -> Results:
    model = textbook_model("long-walk")
    estimates = learn(model, features="groups", tiles=10, episodes=100_000, **settings).values
    return {"true": tabular.evaluate_policy(model), "estimates": estimates}


def gradient_monte_carlo(seed: int) -> Results:
    shares = tabular.on_policy_distribution(textbook_model("long-walk"))
    return _long_walk(tabular.mc_prediction, step_size=2e-5, visits="every", seed=seed) | {"shares": shares}


def semi_gradient_td(seed: int) -> Results:
    model = textbook_model("long-walk")
    features = tabular.feature_matrix(model, "groups", tiles=10)
    fixed_point = features @ tabular.td_fixed_point(model, features)
    return _long_walk(tabular.td, step_size=2e-4, seed=seed) | {"fixed point": fixed_point}


def mountain_car(seed: int) -> Results:
    runs = partial(_runs, 100, seed, tabular.sarsa, "mountain-car", episodes=500, epsilon=0, tiles=8, tilings=8)
    return {f"α = {size}/8": _mean(run.lengths for run in runs(step_size=size / 8)) for size in (0.1, 0.2, 0.5)}


def short_corridor(seed: int) -> Results:
    """As in the book, it begins by going right one time in twenty."""
    model, best = textbook_model("short-corridor"), 2 - np.sqrt(2)
    runs = partial(
        _runs, 100, seed, tabular.reinforce, model, episodes=1000, baseline=False, initial_policy=[0.95, 0.05]
    )
    curves = {
        f"α = 2^{power}": _mean(
            run.returns for run in runs(actor_step_size=2.0**power, final_step_size=1, max_episode_steps=1000)
        )
        for power in (-12, -13, -14)
    }
    return {"best": tabular.evaluate_policy(model, [[1 - best, best]])[0], "returns": curves}
