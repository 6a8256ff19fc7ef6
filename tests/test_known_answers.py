"""The policy-gradient methods and DQN's other targets, where the right answer can be worked out."""

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from rig import Rig
from test_algorithms import CASES

from offbook.actors import load_policy
from offbook.cluster import evaluate, resume
from offbook.core.errors import UserError
from offbook.core.memory import Memory
from offbook.envs.finite import Model, textbook_model
from offbook.learner import tabular
from offbook.learner.algorithms.sac import squashed
from offbook.learner.on_policy import Steps
from offbook.learner.returns import vtrace
from offbook.learner.sequences import minibatches, sequences

LINEAR = {"network": {"hidden": []}}
seeds = st.integers(0, 2**32)


def probabilities(run, observation):
    return torch.tensor(load_policy(run).network(np.array([observation]))[0, :-1]).softmax(0).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["none", "mean", "value"])
def test_reinforce_goes_right_with_probability_0_59_in_the_short_corridor(run, baseline):
    settings = {"envs": 32, "rollout": 64, "gamma": 1, "learning_rate": 0.01, "max_grad_norm": None} | LINEAR
    trained = run(env="short-corridor", algorithm="reinforce", baseline=baseline, steps=150_000, **settings)
    assert probabilities(trained, 0)[1] == pytest.approx(2 - 2**0.5, abs=0.03)


def test_reinforce_is_given_whole_episodes_and_counts_no_others():
    rig = Rig(env="short-corridor", **CASES["reinforce"]).rounds(3)
    for columns in (chunk.columns for chunk in rig.log):
        last = np.append(columns["start"][1:], True)
        assert (columns["terminated"] == last).all() and np.bincount(columns["copy"][~columns["start"]]).min() >= 6
    assert rig.learner.tally.env_steps == sum(sum(chunk.notes["lengths"]) for chunk in rig.log)


class Exploiter(gymnasium.Env):
    """Rock, paper, scissors, against what beats the agent's habits."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)
    PAYS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.habits = np.zeros(3)
        return 0, {}

    def step(self, action):
        reply = (self.habits @ self.PAYS + 1e-3 * self.np_random.random(3)).argmin()
        self.habits[action] += 1
        return 0, float(self.PAYS[action, reply]), self.habits.sum() == 10, False, {}


def test_against_an_opponent_who_exploits_any_bias_play_ends_near_uniform():
    settings = {"algorithm": "reinforce", "envs": 16, "rollout": 20, "gamma": 1, "learning_rate": 0.05} | LINEAR
    rig = Rig(env=Exploiter, stop={"env_steps": 32_000}, **settings)
    rig.learner.network.head.bias.data[0] = 2  # rock, four times in five
    outputs = rig.rounds(100).learner.network(torch.zeros(1, dtype=torch.int64))
    assert_allclose(outputs[0, :3].softmax(0).detach(), 1 / 3, atol=0.06)


def test_the_average_reward_is_the_chains_exact_gain(run):
    # Staying at home pays 1. The round trip pays 0, 0 and then 6, but is slow to finish. Discounted by half, home wins.
    outcomes = [(0, 0, 1, 0, 1), (0, 1, 1, 1, 0), (1, 0, 1, 2, 0), (2, 0, 0.75, 0, 6), (2, 0, 0.25, 2, 0)]
    chain, settings = Model(*np.transpose(outcomes), start=0), CASES["a2c"] | {"learning_rate": 0.005, "rollout": 16}
    trained = run(env=chain, **settings, objective="average", gamma=0.5, steps=40_000)
    policy = np.array([probabilities(trained, 0), [1, 0], [1, 0]])
    gain = tabular.on_policy_distribution(chain, policy) @ (policy * chain.rewards).sum(1)
    assert 1.5 < gain <= 1.8 and trained.summary["average_reward"] == pytest.approx(gain, abs=0.04)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
def test_trpos_step_is_the_one_that_an_explicit_fisher_matrix_gives(env):
    small = {"envs": 2, "rollout": 16, "network": {"hidden": [] if "Taxi" in env else [3]}, "cg_iterations": 200}
    rig = Rig(env=env, algorithm="trpo", max_kl=1e-3, **small).rounds(2)
    algorithm, network = rig.learner.algorithm, rig.learner.network
    steps = Steps([rig.play().columns], network)
    seen, legal, action, advantage = (
        steps.observations(),
        steps.legal,
        steps.tensor(steps["action"]),
        torch.linspace(-1, 1, 32),
    )

    def policy():
        policy = network.policy_of(seen)
        if env == "Pendulum-v1":
            return torch.distributions.Normal(policy[:, :1], policy[:, 1:].exp())
        return torch.distributions.Categorical(logits=policy if legal is None else policy.where(legal, -1e9))

    def slope(of, **options):
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(of, algorithm.parameters, materialize_grads=True, **options)]
        )

    with torch.no_grad():
        old, origin = policy(), torch.cat([p.flatten() for p in algorithm.parameters])
    gradient = slope((policy().log_prob(action).flatten() * advantage).mean())
    used = gradient.nonzero()[:, 0]  # Taxi has thousands of weights, of which these steps touch a few
    first = slope(torch.distributions.kl_divergence(old, policy()).mean(), create_graph=True)
    fisher = torch.stack([slope(first[n], retain_graph=True)[used] for n in used]).double() + 0.1 * torch.eye(len(used))
    direction = torch.linalg.solve(fisher, gradient[used].double())
    expected = direction * (2e-3 / (direction @ fisher @ direction)).sqrt()

    share = algorithm.improve(seen, legal, action, advantage)["step_share"]
    moved = torch.cat([p.detach().flatten() for p in algorithm.parameters]) - origin
    assert share > 0.5 and (moved[used] - share * expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_trpo_never_passes_its_limit(env):
    rig, shares = Rig(env=env, **CASES["trpo"] | {"max_kl": 0.5, "damping": 1e-4, "normalise_observations": False}), []
    network, distribution = rig.learner.network, rig.learner.algorithm.distribution
    for _ in range(10):
        seen = Steps([rig.play().columns], network).observations()
        old = distribution.of(network(seen)[:, :-1], None)
        assert rig.learner.step() and distribution.kl(old, distribution.of(network(seen)[:, :-1], None)) <= 0.5 + 1e-5
        shares.append(rig.learner.metrics()["step_share"])
    assert min(shares) < 1 and max(shares) > 0  # the whole step would have passed it


@given(seeds, st.booleans())
def test_vtrace_is_the_papers_sum_and_on_policy_the_n_step_return(seed, on_policy):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, 12))
    goes_on = np.append(rng.random(11) < 0.7, False)
    discount, next_value = 0.9 * (goes_on | (rng.random(12) < 0.5)), np.where(goes_on, np.roll(value, -1), next_value)
    rho, trace = np.ones((2, 12)) if on_policy else rng.random((2, 12))
    advantage, target = vtrace(reward, discount, value, next_value, goes_on, rho, trace)
    for s in range(12):
        span = range(s, s + 1 + goes_on[s:].argmin())
        errors = (rho * (reward + discount * next_value - value))[span]
        assert target[s] == pytest.approx(value[s] + errors @ [np.prod((discount * trace)[s:t]) for t in span])
        after = target[s + 1] if goes_on[s] else next_value[s]
        assert advantage[s] == pytest.approx(rho[s] * (reward[s] + discount[s] * after - value[s]))
        n_step = reward[span] @ 0.9 ** np.arange(len(span)) + np.prod(discount[span]) * next_value[span[-1]]
        assert not on_policy or target[s] == pytest.approx(n_step)


def test_impalas_actors_run_ahead_and_its_learner_waits_for_none_of_them():
    rig, lags = Rig(actors=4, env="probes:Match-v0", **CASES["impala"] | {"ahead": 8}), []
    for _ in range(6):
        while rig.play(0):
            pass
        while rig.learner.step():
            lags.append((rig.learner.metrics()["policy_lag"], rig.learner.metrics().get("mean_rho", 1)))
    assert rig.learner.tally.updates == 12 and max(lags)[0] >= 1 and min(rho for _, rho in lags) < 0.99


def test_sacs_density_is_that_of_a_squashed_gaussian():
    policy, noise = torch.tensor([[0.3, -1.0, -0.5, 0.2]]), torch.tensor([[0.7, -0.4]])
    action, log_prob = squashed(policy, noise)
    normal = torch.distributions.Normal(policy[:, :2], policy[:, 2:].exp())
    assert_allclose(
        log_prob,
        torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
        .log_prob(action)
        .sum(1),
        atol=1e-4,
    )


def test_sacs_temperature_holds_the_entropy_that_was_asked_for(run):
    settings = CASES["sac"] | {"temperature": 1, "target_entropy": -0.5, "batch_size": 128, "replay_ratio": 64}
    assert run(env="probes:Aim-v0", steps=1500, **settings).summary["entropy"] == pytest.approx(-0.5, abs=0.35)


class Cue(gymnasium.Env):
    """The first observation says which action the fifth step will pay for."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        return 2, float(self.steps == 5 and action == self.cue), self.steps == 5, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["lstm", "gru", None])
def test_only_a_recurrent_policy_remembers_a_cue(run, memory):
    trained = run(
        env=Cue,
        **CASES["lstm"] | {"memory": memory, "rollout": 23, "memory_size": 32, "entropy_weight": 0.1},
        steps=10_000,
    )
    assert evaluate(trained, episodes=400)["mean"] == (1 if memory else pytest.approx(0.5, abs=0.1))
    assert abs(trained.summary["first_kl"]) < 1e-6  # the learner's sequences see what the actors' steps saw
    if memory:
        with pytest.raises(UserError, match=r"policy\.step"):
            load_policy(trained).act(0)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_memorys_steps_add_up_to_its_sequence(kind):
    memory, inputs, state = Memory(kind, 3, 4), torch.randn(2, 5, 3), torch.randn(2, 8 if kind == "lstm" else 4)
    for whole, seen in zip(memory(inputs, state).unbind(1), inputs.unbind(1), strict=True):
        output, state = memory.step(seen, state)
        assert torch.allclose(output, whole, atol=1e-5)


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 6), st.integers(1, 5))
def test_minibatches_of_sequences_hold_each_step_once_and_span_no_ending(goes_on, length, count):
    goes_on, seen = np.array([*goes_on, False]), []
    for chosen, firsts, real in minibatches(*sequences(goes_on, length), count, np.random.default_rng(0)):
        for first, sequence in zip(firsts, np.split(chosen, real.sum(1).cumsum()[:-1]), strict=True):
            assert sequence.tolist() == [*range(first, first + len(sequence))] and goes_on[sequence[:-1]].all()
        seen += chosen.tolist()
        assert real.shape[1] <= length
    assert sorted(seen) == [*range(len(goes_on))]


PREDICTING = (
    CASES["prediction"] | LINEAR | {"env": "small-gridworld", "gamma": 0.9, "learning_rate": 0.1, "dueling": False}
)
PREDICTING |= {"batch_size": 256, "replay_ratio": 16, "replay_capacity": 30_000, "envs": 32, "target_every": 4}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sarsa", "expected-sarsa", "monte-carlo"])
def test_predicted_values_are_the_exact_ones(run, target):
    trained, model = run(**PREDICTING, target=target, steps=30_000), textbook_model("small-gridworld")
    exact = tabular.evaluate_policy(model, gamma=0.9)
    assert_allclose(load_policy(trained).value(np.arange(1, 15)), exact[1:15], atol=0.3)
    assert evaluate(trained, episodes=1)["exact"]["value"] == pytest.approx(model.start @ exact)


@pytest.mark.parametrize("algorithm", ["value-iteration", "ppo"])
def test_another_runs_policy_is_followed_also_once_that_run_is_gone(run, algorithm):
    theirs = run(env="small-gridworld", algorithm=algorithm, steps=1000)
    actions = load_policy(theirs).act(np.arange(16))
    trained = run(**PREDICTING | {"policy": theirs.path, "gamma": 0.5, "max_episode_steps": 4}, steps=3000)
    theirs.path.rename(theirs.path.with_name("gone"))
    policy = load_policy(resume(trained, stop={"env_steps": 10_000}))
    assert (policy.act(np.arange(16)) == actions).all()
    assert_allclose(
        policy.value(np.arange(1, 15)),
        tabular.evaluate_policy(textbook_model("small-gridworld"), actions, 0.5)[1:15],
        atol=0.05,
    )


@pytest.mark.parametrize(
    ("target", "value"), [("q-learning", 1), ("sarsa", 0.75), ("expected-sarsa", 0.75), ("monte-carlo", 0.75)]
)
def test_all_targets_but_q_learnings_pay_for_exploring(run, target, value):
    fork = Model([0, 0, 1, 1], [0, 1, 0, 1], 1, 1, [0, 0, 0, 1], [0, 0, 1, 1], start=0)
    exploring = {
        "epsilon_high": 0.5,
        "epsilon_low": 0.5,
        "exploration": 0,
        "n_step": 1,
        "loss": "mse",
        "prioritised": False,
    }
    trained = run(**CASES["sarsa"] | exploring | {"target": target}, env=fork, gamma=1, steps=4000)
    assert load_policy(trained).value(0) == pytest.approx(value, abs=0.06)
