"""The methods that learn from samples."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from test_exact import random_arrays

from offbook.core.errors import ActorError, UserError
from offbook.core.features import Coding
from offbook.envs.finite import Model, ModelEnv, model_from_arrays, model_from_env, textbook_model
from offbook.learner import tabular
from offbook.learner.tabular import learners
from offbook.learner.tabular.problems import Problem
from offbook.learner.tabular.setups import Setup

MOVES, PAID, POLICY = random_arrays(3)
SMALL = model_from_arrays(MOVES, PAID, terminal=[5], gamma=0.8)
VALUES = tabular.evaluate_policy(SMALL, POLICY)
CONTROL = ["sarsa", "expected-sarsa", "q-learning", "dyna-q", "dyna-q-plus", "mc-control"]
PREDICTION = ["td", "lstd", "mc-prediction"]


class Recorded(gymnasium.Wrapper):
    """Being wrapped, it is played for real, and not by the compiled model."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **options):
        self.seen, info = self.env.reset(**options)
        self.episodes.append([])
        return self.seen, info

    def step(self, action):
        after, reward, terminated, *rest = self.env.step(action)
        self.episodes[-1].append((self.seen, action, reward, after, terminated))
        self.seen = after
        return after, reward, terminated, *rest


def twin(algorithm, episodes, x, alpha=0.1, gamma=0.8, epsilon=0.1):
    """The book's pseudocode, on recorded episodes."""
    w, theta = np.zeros((x.shape[1], 3)), np.zeros((x.shape[1], 3))
    for episode in episodes:
        returns = [sum(gamma**k * step[2] for k, step in enumerate(episode[t:])) for t in range(len(episode))]
        for t, (s, a, r, after, ended) in list(enumerate(episode))[:: -1 if algorithm == "mc-prediction" else 1]:
            q = x[after] @ w * (not ended)
            target, column = {
                "sarsa": (r + gamma * q[0 if ended else episode[t + 1][1]], a),
                "q-learning": (r + gamma * q.max(), a),
                "expected-sarsa": (r + gamma * ((1 - epsilon) * q.max() + epsilon * q.mean()), a),
                "td": (r + gamma * q[0], 0),
                "linear-actor-critic": (r + gamma * q[0], 0),
            }.get(algorithm, (returns[t], 0))
            error, odds = target - x[s] @ w[:, column], np.exp(x[s] @ theta)
            w[:, column] += alpha * error * x[s]
            theta += 0.05 * error * np.outer(x[s], np.eye(3)[a] - odds / odds.sum())
    return np.column_stack([theta, w[:, 0]]) if "linear" in algorithm else w[:, : 1 if algorithm in PREDICTION else 3]


@pytest.mark.parametrize("features", [np.eye(6), np.random.default_rng(0).random((6, 4))], ids=["table", "linear"])
@pytest.mark.parametrize("algorithm", [*CONTROL[:3], "td", "mc-prediction", "linear-actor-critic", "linear-reinforce"])
def test_each_update_is_the_books(algorithm, features):
    env, more = Recorded(ModelEnv(SMALL)), {"actor_step_size": 0.05} if "linear" in algorithm else {}
    learned = tabular.learn(algorithm, env, episodes=30, step_size=0.1, features=features, **more)
    assert_allclose(learned.weights, twin(algorithm, env.episodes[-30:], features), atol=1e-12)
    assert learned.lengths.tolist() == [len(episode) for episode in env.episodes[-30:]]


def test_a_table_is_one_hot_features_and_a_greedy_target_is_q_learning_to_the_bit():
    same = {"steps": 5000, "step_size": 0.3, "seed": 1}
    q = tabular.q_learning("cliff", **same).q
    assert_array_equal(tabular.q_learning("cliff", features=np.eye(48), **same).q, q)
    assert_array_equal(tabular.expected_sarsa("cliff", target_epsilon=0, **same).q, q)
    assert_array_equal(tabular.dyna_q("cliff", planning_steps=0, **same).q, q)
    assert not np.array_equal(tabular.q_learning("cliff", **same | {"seed": 2}).q, q)


@pytest.mark.parametrize("behaviour", [None, "uniform"])
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("td", {"step_size": 0.01, "final_step_size": 0}),
        ("lstd", {}),
        ("expected-sarsa", {"step_size": 0.01, "final_step_size": 0}),
        *[
            ("mc-prediction", {"visits": visits, "values": values, "sampling": sampling})
            for visits, values, sampling in zip(
                ["first", "every"] * 2,
                ["state"] * 2 + ["action"] * 2,
                ["weighted", "ordinary", "ordinary", "weighted"],
                strict=True,
            )
        ],
    ],
)
def test_predictions_come_to_the_exact_values_on_policy_and_off(algorithm, settings, behaviour):
    policy = (POLICY + 1) / 4
    brief = model_from_arrays(0.6 * MOVES + 0.4 * (np.arange(6) == 5), PAID, terminal=[5], gamma=0.8)
    learned = tabular.learn(algorithm, brief, steps=1_000_000, policy=policy, behaviour=behaviour, **settings)
    values = tabular.evaluate_policy(brief, policy)
    assert_allclose(learned.values, values, atol=0.025)
    assert np.abs(values - tabular.evaluate_policy(brief)).max() > 0.1  # so that the behaviour's would not pass
    if algorithm == "expected-sarsa" or settings.get("values") == "action":
        assert_allclose(learned.q, tabular.action_values(brief, values), atol=0.04)


def test_first_and_every_visit_average_different_returns():
    env = Recorded(ModelEnv(Model(0, 0, [0.7, 0.3], 0, 1, [False, True], gamma=1)))
    first = tabular.mc_prediction(env, episodes=20)
    every = tabular.mc_prediction(env, episodes=20, visits="every")
    assert first.values[0] == pytest.approx(first.lengths.mean())
    assert every.values[0] == pytest.approx(np.concatenate([np.arange(n) + 1 for n in every.lengths]).mean())


@pytest.mark.parametrize(
    "settings",
    [
        {"exploring_starts": True, "epsilon": 0},
        {"target_epsilon": 0, "behaviour": "uniform"},
        {"target_epsilon": 0, "epsilon": 0.5, "sampling": "ordinary"},
        {"epsilon": 0.05},
    ],
)
def test_each_monte_carlo_control_plays_blackjack_nearly_at_its_best(settings):
    model, learned = textbook_model("blackjack"), tabular.mc_control("blackjack", steps=3_000_000, **settings)
    assert model.start @ tabular.evaluate_policy(model, learned.policy) > -0.0431 - 0.005


@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake-v1", "FrozenLake8x8-v1"])
@pytest.mark.parametrize("learn", [tabular.q_learning, tabular.dyna_q, tabular.q_planning])
def test_control_with_default_settings_comes_within_two_percent_of_the_optimum(name, learn):
    model, policy = model_from_env(name), learn(name, steps=1e6 if learn is tabular.dyna_q else 5e6).policy
    assert (
        model.start @ tabular.evaluate_policy(model, policy)
        > 0.98 * model.start @ tabular.value_iteration(model).values
    )


def test_linear_td_comes_to_the_lstd_solution_which_is_within_the_bound_of_the_best():
    model, gamma = textbook_model("long-walk"), 0.9
    coded = {"features": "tiles", "tiles": 3, "tilings": 2}
    x = tabular.feature_matrix(model, **coded)
    fixed, best = (x @ find(model, x, gamma=gamma) for find in (tabular.td_fixed_point, tabular.best_weights))
    stepped = {"step_size": 0.001, "final_step_size": 0}
    for learn, limit, more in (
        (tabular.td, fixed, stepped),
        (tabular.lstd, fixed, {}),
        (tabular.mc_prediction, best, stepped),
    ):
        assert_allclose(learn(model, steps=10_000_000, gamma=gamma, **coded, **more).values, limit, atol=0.006)
    at_td, least = (tabular.value_error(model, values, gamma=gamma) for values in (fixed, best))
    assert least < at_td <= least / (1 - gamma) and np.abs(fixed - best).max() > 0.02


def test_batch_td_is_where_repeated_updates_settle_and_what_lstd_finds():
    env = Recorded(ModelEnv(SMALL))
    learned, values = tabular.lstd(env, episodes=5, initial_value=2), np.full(6, 2.0)
    states, _, rewards, after, ended = map(np.array, zip(*itertools.chain(*env.episodes[-5:]), strict=True))
    for _ in range(3000):
        values += 0.02 * np.bincount(states, rewards + 0.8 * values[after] * ~ended - values[states], 6)
    batch = [[(state, reward) for state, _, reward, *_ in episode] for episode in env.episodes[-5:]]
    assert_allclose(tabular.batch_td(batch, 0.8, np.eye(6), initial_value=2), values, atol=1e-6)
    assert_allclose(learned.values, values, atol=1e-6)


@pytest.mark.parametrize("played", [False, True])
@pytest.mark.parametrize("algorithm", [*CONTROL[:4], "mc-control", *PREDICTION, "linear-actor-critic"])
def test_a_time_limit_is_no_ending_and_the_last_reward_counts(algorithm, played):
    def values(model, limit):
        env = gymnasium.wrappers.TimeLimit(ModelEnv(model), limit)
        stepped = {} if algorithm == "lstd" else {"step_size": 0.5}
        return tabular.learn(algorithm, Recorded(env) if played else env, steps=1000, **stepped).values

    assert_allclose(values(Model(0, 0, 1, 0, 1, gamma=0.9), 5), [10], atol=1e-3)
    assert_allclose(values(Model([0, 1], 0, 1, 1, [0, 1], [False, True], start=0, gamma=0.9), 2), [0.9, 1], atol=1e-3)


@pytest.mark.parametrize("played", [False, True])
@pytest.mark.parametrize("algorithm", CONTROL)
def test_an_illegal_action_is_never_played_or_bootstrapped_from(algorithm, played):
    model = Model([0, 0, 1], [0, 1, 0], 1, 1, [0, 0, 1], [False, False, True], start=0, gamma=1)
    env = Recorded(ModelEnv(model)) if played else model  # which raises on an illegal action
    settings = {"kappa": 0} if "plus" in algorithm else {}
    learned = tabular.learn(algorithm, env, steps=1000, epsilon=1, initial_value=100, step_size=0.5, **settings)
    assert_allclose(learned.weights, [[1, 1], [1, 100]])
    assert (learned.values[1], learned.policy[1], learned.act(1)) == (pytest.approx(1), 0, 0)


def test_a_last_observations_empty_mask_does_not_reach_dynas_plans():
    class Closing(Recorded):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {"action_mask": info["action_mask"] * (not rest[2])}

    model = Model([0, 0, 1], [0, 1, 0], 1, 1, [0, 0, 1], [False, False, True], start=0, gamma=1)
    assert_allclose(tabular.dyna_q(Closing(ModelEnv(model)), steps=500, initial_value=100, step_size=0.5).values, 1)


def test_a_huge_importance_ratio_does_not_throw_a_constant_step_past_its_target():
    best = tabular.value_iteration(textbook_model("dyna-maze"))
    values = tabular.mc_prediction("dyna-maze", best, behaviour="uniform", episodes=20_000, step_size=0.1).values
    assert 0 <= values.min() < values.max() <= 1


class Aim(gymnasium.Env):
    """The best action, between 10 and 20, is 15 + 4 × the observation."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, -((action[0] - 15 - 4 * self.seen[0]) ** 2) / 25, True, False, {}


def test_the_deterministic_policy_gradient_finds_a_linear_policy():
    learned = tabular.dpg(Aim(), steps=6000, features=lambda seen: [1, seen[0]], noise=0.1, actor_step_size=0.02)
    assert_allclose([learned.act(np.array([seen]))[0] for seen in (-0.5, 0, 0.5)], [13, 15, 17], atol=0.15)


def test_the_compiled_car_is_gymnasiums():
    setup = Setup(Problem.of("MountainCar-v0"), {"env": "car", "algorithm": "sarsa", "max_episode_steps": 1000}, {})
    learner, env = learners.Learner(setup, None), gymnasium.make("MountainCar-v0").unwrapped
    learner.run(1)
    now, walls = learner.now, 0
    while learner.compiled and now["episodes"] < 3:
        env.state, action, begun = (now["position"], now["velocity"]), int(now["action"]), now["length"] >= 0
        learner.run(now["steps"] + 1)
        if begun:
            seen, _, ended, *_ = env.step(action)
            assert_allclose((now["position"], now["velocity"]), seen, atol=1e-6)
            assert ended == (now["position"] >= 0.5) and ended <= (now["length"] < 0)
            walls += seen[0] == np.float32(-1.2)
    assert walls


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 12), st.sampled_from([1, 3, 8]))
def test_compiled_tiles_are_the_saved_policys_and_each_tiling_has_its_own(seed, numbers, tiles, tilings):
    class Point(gymnasium.Env):
        observation_space, action_space = Box(-1, 2, (numbers,), np.float64), Discrete(1)
        place = np.random.default_rng(seed).uniform(-1.5, 2.5, numbers)

        def reset(self, **options):
            return self.place, {}

        def step(self, action):
            return self.place, 1, True, False, {}

    kind = "tiles" if tilings > 1 else "groups"
    learned = tabular.td(Point(), steps=1, step_size=1, features=kind, tiles=tiles, tilings=tilings)
    assert learned.value(Point.place) == tilings == np.count_nonzero(learned.weights)


def test_groups_are_equal_and_near_points_share_tiles():
    groups = tabular.feature_matrix("long-walk", "groups", tiles=10).toarray()
    assert_array_equal(groups, np.eye(10).repeat(100, 0))
    tiles = Coding(low=(0, 0), high=(1, 1), whole=(False, False), tiles=(4, 4), tilings=8).tiling()
    here, near, far = tiles.active(np.array([[0.3, 0.3], [0.3, 0.425], [0.3, 0.55]]))
    assert ((here == near).sum(), (here == far).sum()) == (4, 0)


class Echo(gymnasium.Env):
    """One step, which pays for each element of the action that repeats a part of the observation."""

    observation_space = Dict(place=Box(3, 4, (1,), np.int64), mood=Discrete(3, start=-1))
    action_space = MultiDiscrete([2, 3], start=[3, -1])

    def __init__(self, spoil=None):
        self.spoil, self.steps = spoil, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"place": self.np_random.integers(3, 5, 1), "mood": int(self.np_random.integers(-1, 2))}
        return self.seen, {}

    def step(self, action):
        self.steps += 1
        reward, late = float((action == [self.seen["place"][0], self.seen["mood"]]).sum()), self.steps > 100
        seen = self.seen | {"place": np.array([7])} if late and self.spoil == "observation" else self.seen
        return seen, np.nan if late and self.spoil == "reward" else reward, True, False, {}


@pytest.mark.parametrize("algorithm", CONTROL)
def test_a_users_dict_of_whole_numbers_is_a_table(algorithm):
    learned = tabular.learn(algorithm, Echo(), steps=1500, epsilon=1)
    assert learned.weights.shape == (6, 6) and learned.act({"mood": -1, "place": [4]}).tolist() == [4, -1]


@pytest.mark.parametrize("spoil", ["reward", "observation"])
def test_an_impossible_number_stops_it_and_names_the_step(spoil):
    with pytest.raises(ActorError, match=rf"Echo gave the {spoil} .*(nan|7).* at step \d+"):
        tabular.sarsa(Echo(spoil), steps=1000)


LOOP = Model(0, 0, 1, 0, -1, gamma=1)
ALWAYS_UP = np.zeros(48, int)


@pytest.mark.parametrize(
    ("algorithm", "task", "settings", "message"),
    [
        ("mc-prediction", SMALL, {"policy": POLICY, "behaviour": [0] * 6}, "does not cover .* state 0 .* action 1"),
        ("q-learning", SMALL, {"behaviour": [0] * 6}, "does not cover"),
        ("expected-sarsa", SMALL, {"epsilon": 0, "target_epsilon": 0.1}, "does not cover"),
        ("td", "CartPole-v1", {"policy": lambda seen: 1, "behaviour": lambda seen: 0}, "does not cover"),
        ("td", LOOP, {}, "go on for ever"),
        ("mc-prediction", "cliff", {"policy": ALWAYS_UP}, "for ever, under this policy"),
        ("mc-prediction", LOOP, {"gamma": 0.9}, "never ends. Give max_episode_steps"),
        ("mc-control", Recorded(ModelEnv(LOOP)), {"gamma": 0.9, "steps": 500}, "No episode ended"),
        ("sarsa", LOOP, {"gamma": 0.9}, "has gone on for .* Give max_episode_steps"),
        ("q-learning", Model(0, [0, 1], 1, 0, [1, 0], [0, 1], gamma=1), {}, "for ever, under the best policy"),
        ("sarsa", Recorded(ModelEnv(LOOP)), {}, "has gone on for .* or a gamma below 1"),
        ("sarsa", "mountain-car", {"step_size": 5}, "diverged"),
        ("sarsa", "mountain-car", {"features": "table"}, "Use features=tiles"),
        ("sarsa", "mountain-car", {"tiles": [1, 2, 3]}, "each of an observation's 2 numbers"),
        ("sarsa", "mountain-car", {"step_size": "average"}, "in a table or in groups"),
        ("sarsa", "mountain-car", {"exploring_starts": True}, "needs a model"),
        ("dyna-q", "mountain-car", {}, "a table needs"),
        ("sarsa", "Pendulum-v1", {}, "Use linear-dpg"),
        ("sarsa", "cliff", {"alpha": 0.5}, "Here that is 'step_size'"),
        ("sarsa", "cliff", {"epsilon": 2}, "epsilon=2 is not valid"),
        ("sarsa", "cliff", {"features": "tile"}, "Did you mean 'tiles'"),
        ("sarsa", "cliff", {"features": np.ones((47, 2))}, "each of 48 states"),
        ("sarsa", "cliff", {"features": lambda state: np.ones(state + 1)}, "a vector of 1 finite"),
        ("sarsa", "clif", {}, "Did you mean 'cliff'"),
        ("sarsa", "cliff", {"episodes": None}, "needs a budget"),
    ],
)
def test_a_mistake_gets_a_message_and_no_hang(algorithm, task, settings, message, monkeypatch):
    monkeypatch.setattr(learners, "LONGEST_OUTSIDE", 1000)
    monkeypatch.setattr(learners, "LONGEST_COMPILED", 100_000)
    with pytest.raises(UserError, match=message):
        tabular.learn(algorithm, task, **{"episodes": 50} | settings)
