import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from offbook.core.normaliser import Moments
from offbook.core.settings import RunSettings
from offbook.learner import priorities
from offbook.learner.algorithms.alphazero import value_targets
from offbook.learner.optimiser import Adam, orthogonalised
from offbook.learner.returns import advantages, discounted_sums

seeds = st.integers(0, 2**32)


@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 0.99, -1])), min_size=1, max_size=70))
def test_discounted_sums_equal_the_recurrence(pairs):
    expected = [0.0]
    for term, discount in reversed(pairs):
        expected.append(term + discount * expected[-1])
    np.testing.assert_allclose(discounted_sums(*np.array(pairs).T), expected[:0:-1], atol=1e-9)


@pytest.mark.parametrize(
    ("lam", "expected"), [(0, [1 + 0.5 * 20, 2 + 0.5 * 30, 4]), (1, [3, 4, 4]), (0.5, [8.625, 10.5, 4])]
)
def test_the_lambda_return_runs_from_one_step_to_monte_carlo(lam, expected):
    value, next_value = np.array([10, 20, 30]), np.array([20, 30, 99])
    advantage = advantages(np.array([1, 2, 4]), np.array([0.5, 0.5, 0]), value, next_value, np.array([1, 1, 0]), lam)
    assert (advantage + value).tolist() == expected


def test_an_episode_that_is_cut_short_bootstraps_and_takes_nothing_from_the_next():
    advantage = advantages(np.array([1, 100]), np.full(2, 0.5), np.zeros(2), np.array([8, 0]), np.zeros(2), 1)
    assert advantage.tolist() == [5, 100]


def test_a_win_in_three_plies_has_targets_plus_minus_plus_and_a_draw_has_zero():
    games = {"reward": np.array([0, 0, 1, 0, 0]), "sign": np.array([-1, -1, 0, -1, 0]), "value": np.full(5, 0.5)}
    assert value_targets(games, 1).tolist() == [1, -1, 1, 0, 0]
    assert value_targets(games, 0).tolist() == [0.5] * 5
    assert value_targets(games, 0.5).tolist() == [0.3125, -0.125, 0.75, 0.125, 0.25]


@given(seeds, st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_running_moments_equal_those_of_all_the_samples(seed, sizes):
    batches = [np.random.default_rng([seed, index]).normal(1000, 2, (size, 3)) for index, size in enumerate(sizes)]
    moments = Moments.empty((3,))
    for batch in batches:
        moments = moments.including(batch)
    np.testing.assert_allclose(moments.mean, np.concatenate(batches).mean(0))
    np.testing.assert_allclose(moments.variance, np.concatenate(batches).var(0), atol=1e-8)


@given(seeds, st.integers(1, 40))
def test_the_sum_tree_agrees_with_a_cumulative_sum(seed, capacity):
    rng, tree, naive = np.random.default_rng(seed), priorities.empty_tree(capacity), np.zeros(capacity)
    for _ in range(10):
        slots, values = rng.integers(capacity, size=5), rng.integers(4, size=5).astype(float)
        priorities.set_priorities(tree, slots, values)
        naive[slots] = values
        if naive.any():
            shares = rng.random(20)
            assert (priorities.find(tree, shares) == naive.cumsum().searchsorted(shares * naive.sum(), "right")).all()
            assert naive[priorities.find(tree, np.array([0.0, 1.0]))].all()


@pytest.mark.parametrize("max_grad_norm", [None, 0.05])
def test_adam_equals_torchs_own(max_grad_norm, device):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2), torch.nn.Flatten(), torch.nn.Linear(16, 1))
    ours = ours.to(device, memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    settings = RunSettings(
        env="", algorithm="", learning_rate=0.02, weight_decay=0.1, adam_epsilon=0.01, max_grad_norm=max_grad_norm
    )
    adam, reference = Adam(ours, settings), torch.optim.AdamW(theirs.parameters(), 0.01, eps=0.01, weight_decay=0.1)
    adam.follow_schedule(0.5)
    for batch in torch.randn(5, 8, 3, 3, 3).to(device):
        adam.minimise(ours(batch).square().mean())
        reference.zero_grad()
        theirs(batch).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or np.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(3, 32, 288), (2, 64, 16)])
def test_muons_step_has_the_gradients_singular_vectors_and_singular_values_near_one(shape):
    gradients = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    left, _, right = torch.linalg.svd(gradients, full_matrices=False)
    middle = left.mT @ orthogonalised(gradients) @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    assert 0.6 < values.min() < values.max() < 1.25 and (middle - values.diag_embed()).abs().max() < 1e-3
