"""Models, and what is worked out from them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from offbook.core.errors import UserError
from offbook.envs import TEXTBOOK
from offbook.envs.finite import TASKS, Model, model_from_arrays, model_from_env, textbook_model
from offbook.learner import tabular

SOLVERS = tabular.value_iteration, tabular.policy_iteration, lambda m, g=None: tabular.policy_iteration(m, g, sweeps=5)
seeds = st.integers(0, 2**32)


def random_arrays(seed, states=6, actions=3):
    rng = np.random.default_rng(seed)
    moves = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.4)
    moves[..., -1] += 0.05
    return moves / moves.sum(-1, keepdims=True), rng.normal(size=moves.shape), rng.dirichlet(np.ones(actions), states)


def linear_programme(table, gamma):
    """The least values that no action can better. It reads Gymnasium's table itself."""
    rows, bounds = [], []
    for state, outcomes in [(s, held) for s in table for held in table[s].values()]:
        rows.append(-1.0 * (np.arange(len(table)) == state))
        for chance, after, _, ended in outcomes:
            rows[-1][after] += gamma * chance * (not ended)
        bounds.append(-sum(chance * reward for chance, _, reward, _ in outcomes))
    return optimize.linprog(np.ones(len(table)), sparse.csr_array(np.array(rows)), bounds, bounds=(None, None)).x


@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1"])
def test_every_iteration_agrees_with_a_linear_programme_and_its_policy_earns_the_values(name):
    model, optimum = model_from_env(name), linear_programme(gymnasium.make(name).unwrapped.P, 0.99)
    for solve in SOLVERS:
        assert_allclose(solve(model).values, optimum, atol=1e-6, rtol=0)
        undiscounted = solve(model, 1)  # on a lake, walking into the wall for ever ties with the best action
        assert_allclose(tabular.evaluate_policy(model, undiscounted.policy, 1), undiscounted.values, atol=1e-6)


@given(seeds, st.sampled_from([0, 0.5, 0.95, 1]), st.booleans())
def test_random_models_have_the_values_of_plain_linear_algebra(seed, gamma, episodic):
    moves, paid, policy = random_arrays(seed)
    episodic = episodic or gamma == 1
    model = model_from_arrays(moves, paid, terminal=[5] * episodic, gamma=gamma)
    going = np.arange(6) < 6 - episodic
    rewards, moves = (moves * paid).sum(-1) * going[:, None], moves * going * going[:, None, None]
    chain = np.einsum("sa,sat->st", policy, moves)
    values = np.linalg.solve(np.eye(6) - gamma * chain, (policy * rewards).sum(1))
    assert_allclose(tabular.evaluate_policy(model, policy), values, atol=1e-9)
    for solve in SOLVERS:
        best = solve(model)
        assert_allclose((rewards + gamma * moves @ best.values).max(1), best.values, atol=1e-6)
        assert_allclose(tabular.evaluate_policy(model, best.policy), best.values, atol=1e-6)
    shares = tabular.on_policy_distribution(model, policy)
    inflow = shares @ chain
    assert_allclose(shares, inflow + (1 - inflow.sum()) * model.start, atol=1e-6)


def test_every_layout_of_the_arrays_gives_the_same_model():
    moves, paid, _ = random_arrays(0)
    expected = tabular.value_iteration(model_from_arrays(moves, paid)).values
    for layout in (
        lambda array: array.tolist(),
        lambda array: array.astype(np.float32),
        lambda array: sparse.coo_matrix(array.reshape(18, 6)),
        lambda array: list(array.transpose(1, 0, 2)),
        lambda array: [sparse.csr_matrix(array[:, action]) for action in range(3)],
    ):
        for rewards in (layout(paid), (moves * paid).sum(-1)):
            assert_allclose(tabular.value_iteration(model_from_arrays(layout(moves), rewards)).values, expected, 1e-4)


@pytest.mark.parametrize("states", [40, 3000])
def test_a_walk_mixes_slowly_and_a_random_graph_fast_and_both_are_solved(states):
    walk = tabular.evaluate_policy(textbook_model("random-walk", states=states))
    assert_allclose(walk, np.arange(1, states + 1) / (states + 1), atol=1e-8)
    rng = np.random.default_rng(0)
    after, paid = rng.integers(states, size=(states, 4)), rng.random((states, 1))
    values = tabular.evaluate_policy(Model(np.arange(states)[:, None], 0, 0.25, after, paid, gamma=0.999))
    assert_allclose(values, paid[:, 0] + 0.999 * values[after].mean(1), atol=1e-8)


def test_the_variance_is_that_of_a_geometric_length_and_of_sampled_returns():
    coin = Model(0, 0, [0.75, 0.25], 0, 1, [False, True], gamma=1)
    assert tabular.return_variance(coin) == pytest.approx(0.75 / 0.25**2)
    moves, paid, policy = random_arrays(1)
    model = model_from_arrays(moves, paid, terminal=[5], start=0, gamma=1)
    returns = tabular.td(model, policy, episodes=200_000).returns
    assert returns.var() == pytest.approx(tabular.return_variance(model, policy)[0], rel=0.03)
    twice = Model([0, 1, 1], 0, [1, 0.5, 0.5], 1, [0, 1, -1], [False, True, True], gamma=0.5)
    assert_allclose(tabular.return_variance(twice), [0.25, 1])


def test_a_model_is_both_a_distribution_and_a_sampler():
    model, rng = model_from_env("FrozenLake-v1"), np.random.default_rng(0)
    assert_allclose(model.outcomes(14, 2), [(1 / 3, 14, 0, False), (1 / 3, 15, 1, True), (1 / 3, 10, 0, False)])
    drawn = [model.sample(14, 2, rng) for _ in range(3000)]
    assert drawn.count((15, 1, True)) == pytest.approx(1000, abs=100) and len(set(drawn)) == 3


def test_waiting_for_ever_is_worth_nothing_undiscounted_and_no_more():
    # In state 0 one can wait, or take 1 and then lose 2. In state 2 one can wait, or leave with 1.
    model = Model([0, 0, 1, 2, 2], [0, 1, 0, 0, 1], 1, [0, 1, 1, 2, 2], [0, 1, -2, 0, 1], [0, 0, 1, 0, 1], gamma=1)
    for solve in SOLVERS:
        assert (solve(model).values.tolist(), solve(model).policy.tolist()) == ([0, -2, 1], [0, 0, 1])


@pytest.mark.parametrize("solve", [*SOLVERS, lambda model: tabular.evaluate_policy(model, [0, 0])])
@pytest.mark.parametrize(
    "model",
    [
        Model([0, 1], 0, 1, [1, 0], -1, gamma=1),  # there is no way out
        Model([0, 1, 1], [0, 0, 1], 1, [1, 0, 1], [2, -1, 0], [0, 0, 1], gamma=1),  # staying pays
    ],
)
def test_an_undiscounted_task_that_never_ends_gets_a_message(model, solve):
    with pytest.raises(UserError, match=r"go on for ever.*gamma below 1"):
        solve(model)


def test_undiscounted_sweeps_do_not_stop_at_a_change_that_is_small_and_never_ceases():
    rare = Model(0, 0, [1 - 5e-8, 5e-8], 0, [0, 1], [False, True], gamma=1)
    assert tabular.value_iteration(rare).values == pytest.approx(1)
    walk = tabular.value_iteration(textbook_model("random-walk", states=3000)).values
    assert_allclose(walk, np.arange(1, 3001) / 3001, atol=1e-8)


def test_iterations_can_be_cut_short_and_begin_with_a_policy():
    model = textbook_model("small-gridworld")
    assert tabular.value_iteration(model, iterations=2).values[:4].tolist() == [0, -1, -2, -2]
    roundabout = np.where(np.arange(16) % 4 < 3, 1, 2)  # right, and then down
    first = tabular.policy_iteration(model, iterations=1, policy=roundabout)
    assert (first.values[1], first.policy[1]) == (-5, 3)


def test_terminal_states_are_listed_or_flagged_and_reading_the_matrix_changes_nothing():
    for terminal in ([5], {5}, -1, [0, 0, 0, 0, 0, 1], np.arange(6) == 5):
        assert model_from_arrays(MOVES, PAID, terminal=terminal).terminal.tolist() == [False] * 5 + [True]
    (lake := model_from_env("FrozenLake-v1")).transitions.max()
    assert tabular.value_iteration(lake).values[0] == pytest.approx(0.542, abs=1e-3)


def test_a_circle_that_loses_in_all_is_no_reason_to_refuse():
    model = Model([0, 1, 1], [0, 0, 1], 1, [1, 0, 1], [1, -1.01, -5], [0, 0, 1], gamma=1)
    for solve in SOLVERS:
        assert_allclose(solve(model).values, [-4, -5])


def changed(array, place, value):
    (array := array.copy())[place] = value
    return array


MOVES, PAID, _ = random_arrays(0)


class Stale(FrozenLakeEnv):
    """Its table says that it mostly slips, and it never does."""

    def __init__(self, pays):
        super().__init__(success_rate=0.1)
        self.pays = pays

    def step(self, action):
        _, self.s, reward, terminated = self.P[self.s][action][-2 if len(self.P[self.s][action]) > 1 else 0]
        return self.s, reward + self.pays, terminated, False, {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model_from_arrays(changed(MOVES, (2, 1), 0.15), PAID), "action 1 in state 2 .* sum to 0.9, not 1"),
        (lambda: model_from_arrays(changed(MOVES, (3, 0), 0), PAID), "action 0 in state 3 .* sum to 0, not 1"),
        (lambda: model_from_arrays(changed(MOVES, (0, 0), [-1, 2, 0, 0, 0, 0]), PAID), "the probability -1"),
        (lambda: model_from_arrays(changed(MOVES, (0, 0, 0), np.nan), PAID), "the probability nan"),
        (lambda: model_from_arrays(MOVES, changed(PAID, (4, 2, 5), np.inf)), "state 4 has the reward inf"),
        (lambda: model_from_arrays(MOVES.transpose(1, 0, 2), PAID), r"give \.transpose"),
        (lambda: model_from_arrays(MOVES, np.ones((3, 6))), r"rewards must be .* \[6, 3\]"),
        (lambda: model_from_arrays(MOVES, PAID, terminal=[6]), "states from 0 to 5"),
        (lambda: model_from_arrays(MOVES, PAID, start=[0.5] * 6), "start sum to 3"),
        (lambda: Model(0, 0, 1, -1, 0), "next_state -1"),
        (lambda: Model(0, 0, 1, 10**12, 0), "at most"),
        (lambda: model_from_env("CartPole-v1"), "has no model"),
        (lambda: model_from_env(gymnasium.make("Taxi-v4", fickle_passenger=True)), "rules change"),
        (lambda: model_from_env(gymnasium.wrappers.TransformReward(FrozenLakeEnv(), lambda r: 9 * r)), "wrapped in"),
        (lambda: model_from_env(Stale(pays=2)), "led to state .* with reward 2"),
        (lambda: model_from_env(Stale(pays=0)), "other odds"),
        (lambda: model_from_arrays([np.eye(2), np.eye(2)], [1, 2]), "for each state or for each action"),
        (lambda: Model([0, 1], 0, 1, 1, 1, shown=[1, 0]), "fewer observations"),
        (lambda: Model([0, 1, 1], [0, 0, 1], 1, 1, 1, shown=[0, 0]), "same legal actions"),
        (lambda: tabular.evaluate_policy(textbook_model("cliff"), lambda state: 4), "has the action 4"),
        (lambda: tabular.evaluate_policy(textbook_model("cliff"), np.ones((48, 4))), "in state 0 sum to 4"),
        (lambda: tabular.evaluate_policy(model_from_env("Taxi-v4"), np.full(500, 5)), "where it is illegal"),
        (lambda: tabular.value_iteration(gymnasium.make("Taxi-v4")), "needs a Model"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(UserError, match=message):
        make()


@pytest.mark.parametrize("name", TEXTBOOK)
@pytest.mark.filterwarnings("error")
def test_each_task_passes_gymnasiums_own_check(name):
    env = gymnasium.make(f"offbook.envs.finite:{TEXTBOOK[name]}").unwrapped
    check_env(env, skip_render_check=True)
    assert (name in TASKS) == hasattr(env, "model")


def test_blackjack_pays_as_gymnasiums_does():
    env, model = gymnasium.make("Blackjack-v1", sab=True), textbook_model("blackjack")
    played = tabular.mc_prediction(env, lambda hand: int(hand[0] < 20), episodes=10_000).returns
    policy = (np.arange(210) % 100 < 80) & (np.arange(210) < 200)
    assert played.mean() == pytest.approx(model.start @ tabular.evaluate_policy(model, policy), abs=0.03)
    assert model.start @ tabular.value_iteration(model).values == pytest.approx(-0.0431, abs=1e-4)
