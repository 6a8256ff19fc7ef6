"""Both environment algorithms, on probes whose values are known."""

import copy

import numpy as np
import probes
import pytest
import torch
from rig import Rig, weights_of

from offbook.actors import load_policy
from offbook.actors.evaluation import evaluate
from offbook.actors.policies import EpsilonGreedy
from offbook.core import dense
from offbook.core.devices import Graphed, threads
from offbook.core.errors import RunError
from offbook.core.inference import Inference
from offbook.core.plans import Assignment
from offbook.core.spaces import Actions
from offbook.learner import clipped, criticised, descent
from offbook.learner.algorithms import dqn, ppo, sac, td3
from offbook.learner.descent import LOSSES
from offbook.learner.distributions import Distribution
from offbook.learner.on_policy import split, total_loss
from offbook.learner.shipped import fingerprint

SMALL = {"envs": 8, "rollout": 16, "learning_rate": 0.01, "network": {"hidden": [16]}}
QUICK = {
    "ppo": SMALL | {"algorithm": "ppo", "epochs": 4},
    "dqn": SMALL
    | {
        "algorithm": "dqn",
        "learning_starts": 100,
        "target_every": 8,
        "batch_size": 64,
        "prefetch": 1,
        "replay_ratio": 8,
    },
}
both = pytest.mark.parametrize("quick", QUICK.values(), ids=QUICK)


@both
def test_a_time_limit_is_no_ending(run, quick, device):
    def value(env):
        return load_policy(run(env=env, gamma=0.9, steps=8000, device=device, **quick)).value([1.0])

    assert value("probes:CutAtFive-v0") == pytest.approx(10, abs=0.5)
    assert value("probes:EndsAtFive-v0") < 4.2  # the same steps, with a true ending


@pytest.mark.parametrize(
    "settings",
    [QUICK["ppo"] | {"gae_lambda": lam, "rollout": 15} for lam in (0, 0.5, 1)]
    + [QUICK["dqn"] | {"n_step": n, "loss": loss} for n, loss in ((1, "mse"), (2, "mae"), (5, "huber"))]
    + [QUICK["dqn"] | {"n_step": 1, "double": False, "dueling": False, "prioritised": False, "broadcast": "target"}],
)
def test_the_last_reward_reaches_the_first_state(run, settings, device):
    policy = load_policy(run(env="probes:Chain-v0", gamma=0.7, steps=4000, device=device, **settings))
    assert policy.value([[0.0], [1.0]]) == pytest.approx([0.7, 1], abs=0.05)


@pytest.mark.parametrize("kind", ["mlp", "residual-mlp"])
@pytest.mark.parametrize(("rollout", "minibatch_size"), [(65, 64), (3, 1), (1, 64)])
def test_a_minibatch_of_one_leaves_the_weights_finite(kind, rollout, minibatch_size):
    rig = Rig(
        env="probes:Noise-v0",
        algorithm="ppo",
        envs=1,
        rollout=rollout,
        minibatch_size=minibatch_size,
        network={"kind": kind},
    )
    assert np.isfinite(weights_of(rig.rounds(2).learner.network)).all() and rig.learner.tally.updates


@pytest.mark.parametrize(("env", "scale", "offset"), [("Large", 1000, 0), ("Small", 0.001, 0), ("Far", 1, 1000)])
def test_default_ppo_learns_at_any_scale_and_its_saved_policy_speaks_in_the_environments_units(run, env, scale, offset):
    policy = load_policy(run(env=f"probes:Match{env}-v0", algorithm="ppo", steps=20_000))
    seen = np.array([[-1], [1]]) + offset
    assert policy.act(seen).tolist() == [0, 1]
    assert policy.value(seen) == pytest.approx([scale, scale], rel=0.15)


def test_dqn_can_normalise_observations_far_from_zero(run, device):
    trained = run(env="probes:MatchFar-v0", steps=1500, device=device, normalise_observations=True, **QUICK["dqn"])
    assert load_policy(trained).act([[999], [1001]]).tolist() == [0, 1]


@both
@pytest.mark.parametrize("name", probes.SHOWN)
def test_every_kind_of_observation_is_learned_from(run, quick, name, device):
    convolutions = {"network": {"hidden": [16], "convolutions": [[8, 8, 8]]}, "learning_rate": 0.003}
    trained = run(env=f"probes:{name}-v0", steps=1500, device=device, **quick | convolutions)
    policy = load_policy(trained)
    assert evaluate(policy, 20)["mean"] == 1
    assert policy.act(probes.SHOWN[name].sample()) in (-1, 0)
    assert (policy.snapshot.architecture.network.kind == "cnn") == (
        name in ("SeenHWC", "SeenCHW", "SeenStack", "SeenGrey")
    )


@pytest.mark.parametrize(("env", "goal"), [("Aim", [17]), ("AimGrid", [[1, 1], [1, 1]]), ("AimUnbounded", [2])])
def test_a_gaussian_policy_finds_its_goal_in_the_environments_units(run, env, goal, device):
    policy = load_policy(run(env=f"probes:{env}-v0", steps=8000, device=device, **QUICK["ppo"]))
    np.testing.assert_allclose(policy.act([0.0]), goal, atol=0.3)


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("epsilon", [0, 1])
@pytest.mark.parametrize("env", ["Masked", "MaskMethod"])
def test_dqn_neither_plays_nor_bootstraps_from_an_illegal_action(env, epsilon, double, device):
    exploring = {"epsilon_high": epsilon, "epsilon_low": epsilon, "exploration": 0, "double": double, "dueling": False}
    rig = Rig(env=f"probes:{env}-v0", device=device, **QUICK["dqn"] | exploring | {"learning_rate": 1e-9})
    for network in (rig.learner.network, rig.learner.algorithm.target):
        network.head.weight.data[:] = 0
        network.head.bias.data[:] = torch.tensor([0, 0, 100])
    rig.rounds(3)
    assert set(np.concatenate([chunk.columns["action"] for chunk in rig.log])) == {0, 1}
    assert rig.learner.tally.updates and rig.learner.metrics()["loss"] < 1e-6
    assert max(chunk.columns["error"].max() for chunk in rig.log) < 1e-3


def test_ppo_keeps_to_the_mask_and_so_does_its_saved_policy(run, device):
    trained = run(env="probes:Masked-v0", steps=500, device=device, **QUICK["ppo"])
    assert trained.summary["first_kl"] < 1e-6 and trained.summary["entropy"] < np.log(2)
    assert load_policy(trained).act([[0.0]] * 3, legal=np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("double", "target"), [(True, 2), (False, 5)])
def test_double_dqn_lets_the_online_network_choose_and_the_target_network_judge(double, target):
    fixed = {"double": double, "dueling": False, "n_step": 1, "loss": "mae", "prioritised": False, "gamma": 1}
    rig = Rig(env="probes:Endless-v0", **QUICK["dqn"] | fixed | {"learning_rate": 1e-9, "target_every": 1000})
    for network, values in ((rig.learner.network, [1e-3, 0]), (rig.learner.algorithm.target, [2, 5])):
        network.head.weight.data[:] = 0
        network.head.bias.data[:] = torch.tensor(values)
    assert rig.rounds(2).learner.metrics()["loss"] == pytest.approx(1 + target, abs=0.01)


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
@pytest.mark.parametrize(
    ("kind", "conservative", "dueling"),
    [("mlp", 0, False), ("mlp", 0, True), ("mlp", 0.7, True), ("residual-mlp", 0.7, False)],
)
def test_dqns_steps_are_those_of_autograd_and_torchs_adamw(loss, kind, conservative, dueling, device):
    given = {"loss": loss, "conservative": conservative, "dueling": dueling, "prefetch": 3, "batch_size": 200}
    given |= {"network": {"kind": kind, "hidden": [37, 20]}, "adam_epsilon": 0.1, "weight_decay": 0.3}
    ours = Rig(env="Acrobot-v1", device=device, **QUICK["dqn"] | given | {"max_grad_norm": 0.3}).learner
    theirs, draw = copy.deepcopy(ours.network), torch.Generator().manual_seed(0)
    seen, reward, weight = (torch.randn(600, *shape, generator=draw).to(device) for shape in ([6], [], []))
    action, weight = torch.randint(3, (600, 1), generator=draw).to(device), weight.abs()
    found = ours.algorithm._gradient_steps(seen, seen, action, torch.stack([reward, 0 * reward, weight]))

    adam = torch.optim.AdamW(theirs.parameters(), 0.01, eps=0.1, weight_decay=0.3)
    for rows in torch.arange(600).chunk(3):
        q = (every := theirs(seen[rows])).gather(1, action[rows])[:, 0]
        each = LOSSES[loss](q, reward[rows], reduction="none") + conservative * (every.logsumexp(1) - q)
        adam.zero_grad()
        (weight[rows] * each).mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
        adam.step()
    torch.testing.assert_close(found[2, rows], weight[rows] * each, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(list(ours.network.parameters()), list(theirs.parameters()), atol=2e-5, rtol=0)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1", "Taxi"])
@pytest.mark.parametrize("separate_value", [True, False])
def test_ppos_steps_by_hand_are_those_of_autograd(monkeypatch, env, separate_value):
    given = QUICK["ppo"] | {"env": env, "separate_value": separate_value, "envs": 4, "rollout": 32, "epochs": 6}
    given |= {"minibatch_size": 64, "entropy_weight": 0.3, "adam_epsilon": 0.01, "clip": 0.02}
    monkeypatch.setattr(dense, "_SIDE_BY_SIDE", 0)
    ours = Rig(**given).rounds(2).learner
    monkeypatch.setattr(dense, "is_dense", lambda network: False)
    theirs = Rig(**given).rounds(2).learner
    assert isinstance(theirs.algorithm._step, Graphed) and not isinstance(ours.algorithm._step, Graphed)
    assert ours.metrics()["clip_fraction"] > 0.05
    for name in ppo.REPORTED:
        assert ours.metrics()[name] == pytest.approx(theirs.metrics()[name], rel=0.02, abs=1e-5)
    torch.testing.assert_close(list(ours.network.parameters()), list(theirs.network.parameters()), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "given",
    [
        {"algorithm": "ddpg", "network": {"hidden": [70, 33]}, "normalise_observations": True},
        {"algorithm": "td3", "network": {"hidden": [24, 24], "activation": "tanh"}, "critics": 3, "target_noise": 0.6},
        {"algorithm": "sac", "network": {"hidden": [40, 100]}, "env": "probes:AimGrid-v0", "max_grad_norm": 0.3},
        {"algorithm": "sac", "network": {"hidden": []}, "learn_temperature": False, "critics": 1},
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_the_steps_of_critics_by_hand_are_those_of_autograd(given, count):
    common = {"env": "Pendulum-v1", "learning_starts": 32, "batch_size": 150, "prefetch": 4, "replay_ratio": 19}
    common |= {"adam_epsilon": 0.1, "learning_rate": 0.02, "tau": 0.1, "precision": "float32"}
    ours, theirs = Rig(**common | given), Rig(**common | given)
    assert not isinstance(ours.learner.algorithm._steps, Graphed)
    theirs.learner.algorithm._steps = theirs.learner.algorithm._gradient_steps
    with threads(count):
        for rig in (ours, theirs):
            rig.learner.network.head.bias.data[-1] = 2  # for some rows past the limit of the spread
        ours, theirs = ours.rounds(3).learner, theirs.rounds(3).learner
    assert ours.tally.updates >= 8
    for name in {"critic_loss", "q", "entropy", "temperature"} & set(theirs.metrics()):
        assert ours.metrics()[name] == pytest.approx(theirs.metrics()[name], rel=1e-3)
    torch.testing.assert_close(list(ours.network.parameters()), list(theirs.network.parameters()), atol=2e-5, rtol=0)


def test_the_gradients_by_hand_are_of_the_present_losses():
    """After editing one of these, make its gradient agree, and then renew its fingerprint."""
    assert fingerprint(ppo.Algorithm._gradient_step, split, total_loss, Distribution) == clipped._FINGERPRINT
    assert fingerprint(dqn.Algorithm._loss) == descent._FINGERPRINT
    assert fingerprint(td3.Algorithm._gradient_steps) == criticised._FINGERPRINTS["td3"]
    assert fingerprint(sac.Algorithm._gradient_steps, sac.squashed) == criticised._FINGERPRINTS["sac"]


SUBCLASS = """
from offbook.learner.algorithms import {0}
from offbook.learner.algorithms.{0} import Settings, architecture, defaults, plan
class Algorithm({0}.Algorithm): ...
"""


def test_a_subclass_or_an_edited_loss_is_neither_replaced_by_hand_nor_recorded(tmp_path, monkeypatch):
    def algorithm(name, own=False):
        (path := tmp_path / f"my_{name}.py").write_text(SUBCLASS.format(name))
        return Rig(env="CartPole-v1", **QUICK[name] | ({"algorithm": str(path)} if own else {})).learner.algorithm

    own_ppo, own_dqn, usual = algorithm("ppo", own=True), algorithm("dqn", own=True), algorithm("dqn")
    assert own_ppo._step == own_ppo._gradient_step and own_dqn._steps == own_dqn._gradient_steps
    assert usual._descend._slope and isinstance(usual._steps, Graphed) and not own_dqn._descend._slope
    (path := tmp_path / "my_sac.py").write_text(SUBCLASS.format("sac"))
    own_sac = Rig(env="Pendulum-v1", algorithm=str(path)).learner.algorithm
    assert own_sac._steps == own_sac._gradient_steps
    monkeypatch.setattr(clipped, "total_loss", lambda *given: total_loss(*given))
    monkeypatch.setattr(dqn.Algorithm, "_loss", lambda own, every, action, target: every.sum(1))
    assert isinstance(algorithm("ppo")._step, Graphed) and not algorithm("dqn")._descend._slope


def test_the_target_network_stays_fixed_and_then_takes_buffers_too(device):
    rig = Rig(
        env="probes:Noise-v0", device=device, **QUICK["dqn"] | {"network": {"kind": "residual-mlp"}, "target_every": 19}
    )
    online, target = rig.learner.network, rig.learner.algorithm.target
    initial = weights_of(target)
    assert rig.rounds(1).learner.tally.updates == 3 and (weights_of(target) == initial).all()
    assert rig.rounds(1).learner.tally.updates == 19
    seen = torch.rand(5, 1, device=device)
    assert (weights_of(target) != initial).any() and torch.equal(target(seen), online.eval()(seen))


def noisy_trunk():
    return torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.5))


NOISY = {"network": {"trunk": noisy_trunk, "hidden": []}}


@both
def test_a_network_with_dropout_and_batch_norm_acts_the_same_twice_and_alone(quick):
    snapshot = Rig(env="probes:Noise-v0", **quick | NOISY).rounds(2).learner.snapshot()
    network = Inference(snapshot.architecture)
    network.load(snapshot.weights)
    seen = np.float32([[0.1], [0.5], [0.9]])
    assert (network(seen) == network(seen)).all()
    np.testing.assert_allclose(network(seen[:1]), network(seen)[:1], atol=1e-5)


@pytest.mark.parametrize("env", ["probes:Noise-v0", "probes:Aim-v0"])
def test_at_lag_zero_ppos_first_ratio_is_one(env, device):
    rig = Rig(actors=2, env=env, device=device, **QUICK["ppo"] | NOISY)
    for _ in range(3):
        metrics = rig.rounds(1).learner.metrics()
        assert abs(metrics["first_kl"]) < 1e-6 < metrics["approx_kl"]


@pytest.mark.parametrize("lag", [0, 1])
def test_policy_lag_stays_within_its_setting_however_slow_the_learner(lag):
    rig, rng, lags = (
        Rig(actors=8, env="probes:Noise-v0", **QUICK["ppo"] | {"lag": lag}),
        np.random.default_rng(0),
        set(),
    )
    take = rig.learner.intake.take

    def watching():
        taken = take()
        assert [chunk.stamp.actor for _, chunk in taken] == list(range(8))
        lags.update(rig.learner.version - chunk.stamp.version for _, chunk in taken)
        return taken

    rig.learner.intake.take = watching
    for _ in range(8):
        for actor in rng.integers(8, size=30):
            rig.play(actor)
        rig.learner.step()
    assert max(lags) == lag


@pytest.mark.parametrize("actors", [1, 4])
def test_the_allowance_holds_the_replay_ratio_whatever_the_number_of_actors(actors):
    rig = Rig(actors=actors, env="probes:Noise-v0", **QUICK["dqn"] | {"learning_starts": 0})
    for _ in range(200):
        for actor in range(actors):
            rig.play(actor)
        rig.learner.step()
        played = sum(chunk.steps for chunk in rig.log)
        assert 0 <= played - rig.learner.tally.updates * 64 / 8 <= 3 * 128
    assert played > 1000


def test_the_ladder_of_epsilons_belongs_to_the_run():
    policy = EpsilonGreedy(Actions(choices=(2,)), high=0.4, low=0.05, annealed=1, gamma=1)
    halves = [policy.epsilons(Assignment(actor, 0, range(2 * actor, 2 * actor + 2), 4)) for actor in range(2)]
    assert np.concatenate(halves) == pytest.approx([0.4, 0.2, 0.1, 0.05])
    share, rng = Assignment(0, 0, range(4), 4), np.random.default_rng(0)
    strayed = np.mean([policy.explore(np.array([[1.0, 0]] * 4), None, share, rng) for _ in range(4000)], axis=0)
    assert strayed == pytest.approx([0.2, 0.1, 0.05, 0.025], abs=0.02)


def test_weights_that_diverge_stop_the_run_and_are_never_saved(run, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        run(env="probes:Noise-v0", steps=5000, **QUICK["dqn"] | {"learning_rate": 1e30, "loss": "mse"})
    assert not list(tmp_path.glob("run0/checkpoints/*"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("rate", [100, 1000])
def test_a_temperature_that_diverges_gives_the_same_error_and_no_warning(run, rate):
    settings = {"learning_rate": rate, "learning_starts": 64, "threads": 2, "network": {"hidden": [32]}}
    with pytest.raises(RunError, match="diverged"):
        run(env="Pendulum-v1", algorithm="sac", steps=600, **settings)


def test_a_run_stops_at_the_return_that_it_was_given(run):
    summary = run(env="probes:Match-v0", steps=0, stop={"episode_return": 0.95}, **QUICK["ppo"]).summary
    assert summary["stopped_by"] == "stop.episode_return" and summary["episode_return"] >= 0.95


@pytest.mark.parametrize("preset", ["cartpole-ppo", "cartpole-dqn"])
def test_cartpole_is_learned(run, preset, device):
    assert evaluate(load_policy(run(preset, steps=40_000, device=device)), 20)["mean"] > 150
