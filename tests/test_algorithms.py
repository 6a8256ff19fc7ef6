"""What every algorithm for environments must do. Plain DQN and PPO are in `test_learning` and `test_resume`."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rig import Rig, weights_of
from test_learning import NOISY, SMALL

from offbook.actors import load_policy
from offbook.cluster import evaluate, export, resume
from offbook.core.errors import ActorError, UserError
from offbook.core.packing import pack, unpack

REPLAYING = SMALL | {
    "learning_starts": 100,
    "batch_size": 32,
    "replay_ratio": 8,
    "prefetch": 2,
    "replay_capacity": 4000,
}
CONTINUOUS = REPLAYING | {"tau": 0.1}
VALUING = REPLAYING | {"algorithm": "dqn", "target_every": 8}
PLANNING = {key: value for key, value in REPLAYING.items() if key != "prefetch"} | {
    "model": {"latent": 16, "dynamics": [32], "prediction": 32},
    "replay_ratio": 4,
}
FAST = SMALL | {"learning_rate": 0.03, "rollout": 6}
CASES = {
    "reinforce": FAST | {"algorithm": "reinforce"},
    "a2c": FAST | {"algorithm": "a2c"},
    "all-actions": FAST | {"algorithm": "a2c", "all_actions": True},
    "impala": FAST | {"algorithm": "impala"},
    "trpo": SMALL | {"algorithm": "trpo", "value_epochs": 4, "cg_iterations": 4, "max_kl": 0.05},
    "lstm": SMALL | {"algorithm": "ppo", "epochs": 4, "memory": "lstm", "memory_size": 8},
    "gru": SMALL | {"algorithm": "ppo", "epochs": 4, "memory": "gru", "memory_size": 8, "separate_value": False},
    "ddpg": CONTINUOUS | {"algorithm": "ddpg"},
    "td3": CONTINUOUS | {"algorithm": "td3"},
    "sac": CONTINUOUS | {"algorithm": "sac", "temperature": 0.003},
    **{target: VALUING | {"target": target} for target in ("sarsa", "expected-sarsa", "monte-carlo")},
    "muzero": PLANNING | {"algorithm": "muzero", "search.simulations": 4, "unroll": 2, "n_step": 3, "reanalyse": 1},
    "prediction": VALUING | {"policy": "uniform"},
}
BOXES = "ddpg", "td3", "sac"
every = pytest.mark.parametrize("name", CASES)


def on(name, probe):
    """The settings, on a probe with actions that suit them."""
    return CASES[name] | {"env": f"probes:{probe}-v0", "env_args": {"continuous": True} if name in BOXES else {}}


@pytest.mark.slow
@every
def test_a_time_limit_is_no_ending(run, name, device):
    policy = load_policy(run(**on(name, "CutAtFive"), gamma=0.8, steps=5000, device=device))
    assert policy.value([1.0]) == pytest.approx(5, abs=0.4)  # were it an ending, this would be under 3.4


@every
def test_the_last_reward_reaches_the_first_state(run, name, device):
    policy = load_policy(run(**on(name, "Chain"), gamma=0.7, steps=3000, device=device))
    state = policy.step([0.0])[1]
    assert [policy.value([0.0]), policy.value([1.0], state=state)] == pytest.approx([0.7, 1], abs=0.06)


@pytest.mark.parametrize("name", [name for name in CASES if name != "prediction"])
def test_it_learns_to_act_on_what_it_sees_in_the_environments_units(run, name, device):
    trained = run(**on(name, "Match"), steps=2500, device=device)
    assert evaluate(trained, episodes=20)["mean"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3", "sac", "muzero"])
@pytest.mark.parametrize(("probe", "scale"), [("MatchLarge", 1000), ("MatchSmall", 0.001)])
def test_replayed_rewards_of_any_scale_are_learned_from_and_valued_in_their_own_units(run, name, probe, scale):
    trained = run(**on(name, probe), steps=2000)
    assert evaluate(trained, episodes=20)["mean"] == pytest.approx(scale, rel=0.15)
    assert load_policy(trained).value([1.0]) == pytest.approx(scale, rel=0.25)


@pytest.mark.parametrize("name", ["reinforce", "a2c", "impala", "trpo"])
@pytest.mark.parametrize("probe", ["MatchLarge", "MatchSmall", "MatchFar"])
def test_rewards_of_any_scale_and_observations_far_from_zero_are_learned_from(run, name, probe):
    seen = np.array([[-1], [1]]) + 1000 * (probe == "MatchFar")
    assert load_policy(run(**on(name, probe), steps=2000)).act(seen).tolist() == [0, 1]


@pytest.mark.parametrize("name", ["reinforce", "a2c", "impala", "trpo", "lstm"])
def test_a_gaussian_policy_finds_its_goal(run, name):
    policy = load_policy(run(**CASES[name], env="probes:Aim-v0", steps=5000))
    assert_allclose(policy.step([0.0])[0], [17], atol=0.8)  # it begins at 15


@pytest.mark.parametrize("name", [name for name in CASES if name not in BOXES])
def test_it_keeps_to_the_mask_with_a_trunk_that_has_dropout_and_batch_norm(run, name):
    policy = load_policy(run(**on(name, "Masked") | NOISY, max_episode_steps=7, steps=400))
    assert policy.step([[0.0]] * 3, legal=np.eye(3))[0].tolist() == [0, 1, 2]
    assert policy.value([1.0], [0, 1, 0]) == pytest.approx(policy.value([[1.0], [5.0]], [[0, 1, 0]] * 2)[0], abs=1e-5)


@every
def test_a_seed_fixes_every_bit_and_a_run_is_resumed(run, name):
    runs = [run(**on(name, "Match"), steps=300, seed=seed) for seed in (1, 1, 2)]
    first, second, other = (weights_of(load_policy(one).network.network) for one in runs)
    assert (first == second).all() and (first != other).any()
    before = runs[0].summary["updates"]
    assert resume(runs[0], stop={"env_steps": 800}).summary["updates"] > before > 0


@every
def test_a_restored_learner_makes_the_updates_that_the_original_does(name):
    rig = Rig(actors=2, stop={"env_steps": 10_000}, **on(name, "Match")).rounds(4)
    original, restored = rig.learner, rig.new_learner()
    if not rig.job.plan.on_policy:
        rig.play()
        assert original.step()
    state, (first, last) = unpack(pack(original.state())), original.replayed
    restored.prepare_refill(state)
    for position in range(first, last + 1):
        restored.add(position, rig.log[position - 1])
    restored.load(state)
    before = weights_of(original.network)
    for position, chunk in enumerate(rig.rounds(2).log[last:], last + 1):
        restored.intake.receive(position, chunk)
    while restored.step():
        pass
    assert (weights_of(original.network) != before).any()
    assert_array_equal(weights_of(restored.network), weights_of(original.network))


def by_network(name):
    """Those that share a kind of network with an earlier one are left to the slow tests."""
    return name if name in ("lstm", "sac", "prediction") else pytest.param(name, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*map(by_network, CASES)])
def test_onnx_acts_as_the_loaded_policy_does(run, name, tmp_path):
    trained = run(**on(name, "Match" if name in BOXES else "Masked"), max_episode_steps=7, steps=400)
    export(trained, tmp_path / "policy.onnx")
    session, policy, rng = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        load_policy(trained),
        np.random.default_rng(0),
    )
    state, legal = None, None if name in BOXES else np.array([[1, 1, 0], [0, 1, 1]], bool)
    given = {end.name: np.zeros((2, end.shape[1]), np.float32) for end in session.get_inputs()}
    for seen in rng.normal(size=(3, 2, 1)).astype(np.float32):
        values, (actions, state) = policy.value(seen, legal, state), policy.step(seen, state, legal)
        answers = session.run(None, given | {"observation": seen} | ({} if legal is None else {"action_mask": legal}))
        actions = answers[0] if name == "muzero" else actions  # its file has no search
        for theirs, ours in zip(answers, (actions, values, state), strict=False):
            assert_allclose(theirs, ours, atol=1e-4)
        given |= {} if state is None else {"state": answers[2]}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_it_trains_through_ray(run, name):
    summary = run(**on(name, "Match"), steps=3000, actors=2, dashboard=False).summary
    assert summary["episode_return"] > (0.1 if name == "prediction" else 0.7) and summary["actors"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "td3", "env": "CartPole-v1"}, "needs Box actions"),
        ({"algorithm": "sac", "env": "probes:AimUnbounded-v0"}, "finite bounds"),
        ({"algorithm": "td3", "env": "Pendulum-v1", "policy_delay": 3}, "multiple of policy_delay"),
        ({"algorithm": "a2c", "env": "Pendulum-v1", "all_actions": True}, "needs Discrete"),
        ({"algorithm": "trpo", "env": "Pendulum-v1", "separate_value": False}, "needs separate_value"),
        ({"algorithm": "reinforce", "env": "tictactoe"}, "board game"),
        ({"algorithm": "dqn", "env": "cliff", "policy": "nowhere"}, "uniform or a run"),
        ({"algorithm": "dqn", "env": "cliff", "policy": "uniform", "target": "q-learning"}, "other than q-learning"),
    ],
)
def test_what_does_not_fit_is_refused(run, settings, message):
    with pytest.raises(UserError, match=message):
        run(steps=1, **settings)


def test_reinforce_says_so_if_an_episode_never_ends(run, monkeypatch):
    monkeypatch.setattr("offbook.actors.rollouts.LONGEST_WHOLE", 100)
    with pytest.raises(ActorError, match="Give max_episode_steps"):
        run(**on("reinforce", "Endless"), steps=1)
