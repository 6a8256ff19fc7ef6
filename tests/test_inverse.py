"""Rewards recovered with a known model, judged exactly."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from offbook.actors import load_policy
from offbook.cluster import record, resume, train
from offbook.core.errors import UserError
from offbook.envs.finite import Model, model_from_env, textbook_model
from offbook.learner import tabular
from offbook.learner.rewards import load_reward
from offbook.learner.tabular.inverse import CausalEntropy, Expert


def gap(model, policy, gamma):
    best = model.start @ tabular.value_iteration(model, gamma).values
    return (best - model.start @ tabular.evaluate_policy(model, policy, gamma)) / abs(best)


@pytest.mark.parametrize("name", ["gridworld", "cliff", "FrozenLake-v1"])
def test_each_recovered_reward_has_the_experts_policy_and_maximum_entropy_has_its_visits(name):
    model = model_from_env(name) if "-v" in name else textbook_model(name)
    expert, blind = tabular.value_iteration(model, 0.9).policy, model.paying(0 * model.reward)
    assert gap(model, tabular.lp_irl(blind, expert, 0.9).policy, 0.9) < 1e-6
    for hidden in ((), (16,)):
        found = tabular.maxent_irl(blind, policy=expert, gamma=0.9, hidden=hidden)
        assert gap(model, found.policy, 0.9) < 0.02 and np.abs(found.visits - found.expert_visits).max() < 1e-3


def random_model(rng, states=5, actions=2):
    state, action, after = np.indices((states, actions, states)).reshape(3, -1)
    chance = rng.dirichlet(np.ones(states), states * actions).ravel()
    return Model(state, action, chance, after, rng.normal(size=states)[after], after == 0, gamma=0.8)


def soft_policy(model, gamma):
    values = np.zeros(model.states)
    for _ in range(200):
        values = np.logaddexp.reduce(q := tabular.action_values(model, values, gamma), axis=1)
    return np.exp(q - values[:, None])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([(), (3,), (3, 2)]))
def test_the_gradient_is_the_losss_and_the_fit_explains_a_soft_optimal_expert(seed, hidden):
    model = random_model(rng := np.random.default_rng(seed))
    expert = soft_policy(model, 0.8)
    fit = CausalEntropy(model, Expert.of_policy(model, expert, 0.8), 0.8, rng.normal(size=(5, 3)), hidden, seed)
    weights = rng.normal(size=len(fit.weights))
    assert fit._loss(weights)[1] == pytest.approx(approx_fprime(weights, lambda at: fit._loss(at)[0], 1e-6), abs=1e-3)
    reward = tabular.maxent_irl(model, policy=expert).reward
    assert soft_policy(model.paying(reward[model.next_state]), 0.8) == pytest.approx(expert, abs=5e-3)


def test_a_step_that_the_model_rules_out_is_named():
    with pytest.raises(UserError, match=r"Step 2 of demonstration 2 is impossible: .* from state 5 to state 24"):
        tabular.maxent_irl(textbook_model("gridworld"), [[(0, 2, 5)], [(0, 2, 5), (5, 2, 24)]])


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return train("gridworld-value-iteration", out=tmp_path_factory.mktemp("expert"))


def test_runs_recover_a_reward_on_which_exact_tabular_and_deep_methods_then_train(expert, run, tmp_path):
    record(expert, shown := tmp_path / "shown.csv", episodes=150, rewards=False)
    entropy = run(env="gridworld", algorithm="maxent-irl", demonstrations=shown, steps=10**6)
    linear = run(env="gridworld", algorithm="lp-irl", policy=expert, steps=10**6)
    assert entropy.summary["visit_error"] < 1e-3 and entropy.summary["exact_gap"] == linear.summary["exact_gap"] == 0
    assert resume(entropy).summary["visit_error"] < 1e-3 and resume(linear).summary["exact_gap"] == 0

    away = run(env="gridworld", algorithm="lp-irl", policy=[2] * 25, steps=1)  # always down, which is no use
    assert load_reward(away)(0, 2, 20) > load_reward(away)(0, 2, 5)
    for recovered, good in ((entropy, True), (away, False)):
        for method in ({"algorithm": "value-iteration"}, {"algorithm": "q-learning", "epsilon": 1}):
            summary = run(env="gridworld", **method, reward=recovered, steps=200_000).summary
            assert (summary["exact_gap"] < 0.02 * summary["exact_value"]) == good
    jobs = [{"env": "gridworld", "reward": entropy, "algorithm": name, "actors": 0} for name in ("sarsa", "a2c")]
    begun = [run(**job, steps=1) for job in jobs]
    shutil.rmtree(entropy)
    for job, out in zip(jobs, begun, strict=True):
        assert load_policy(train(**job, out=out, resume=True, stop={"env_steps": 200})).snapshot.gamma == 0.9
    wrapped = {"env": "gridworld", "wrappers": ["RecordEpisodeStatistics"], "reward": away}
    for algorithm in ("q-learning", "dqn"):
        own = {"learning_starts": 100, "envs": 2, "replay_ratio": 16} if algorithm == "dqn" else {"step_size": 0.5}
        summary = run(**wrapped, algorithm=algorithm, steps=2500, **own).summary
        assert summary["episode_return"] < 0 and summary["learned_return"] > 50  # at random, 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "maxent-irl"}, "needs demonstrations=PATH or a policy"),
        ({"algorithm": "lp-irl", "policy": "uniform", "gamma": 1}, "gamma below 1"),
        ({"algorithm": "maxent-irl", "env": "CartPole-v1"}, "needs a model"),
        ({"algorithm": "sarsa", "reward": "preferences"}, "beside a deep algorithm"),
        ({"algorithm": "ppo", "reward": "preference"}, "Did you mean 'preferences'"),
        ({"algorithm": "ppo", "reward": ...}, "has learned no reward"),
        ({"algorithm": "ppo", "preferences": {"noise": 0.1}}, "need reward=preferences"),
        ({"algorithm": "ppo", "reward": "preferences", "preferences": {"teacher": "synthetc"}}, "mean 'synthetic'"),
        ({"algorithm": "alphazero", "env": "tictactoe", "reward": "preferences"}, "board game"),
    ],
)
def test_mistakes_are_named(expert, run, settings, message):
    with pytest.raises(UserError, match=message):
        run(
            **{"env": "gridworld", "steps": 1}
            | {key: expert if held is ... else held for key, held in settings.items()}
        )
