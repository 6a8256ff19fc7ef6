"""Every kind of space, from the environment through training to the loaded policy and the ONNX file."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rig import Rig

from offbook.actors import load_policy
from offbook.actors.policies import make_policy
from offbook.cluster import evaluate, export, train
from offbook.cluster.workers import LearnerWorker
from offbook.core.errors import RunError, UserError
from offbook.core.spaces import pick

SMALL = {"envs": 4, "rollout": 16, "network": {"hidden": [16], "convolutions": [[4, 9, 9]]}}
QUICK = {
    "ppo": SMALL | {"algorithm": "ppo", "epochs": 4, "learning_rate": 0.01},
    "dqn": SMALL
    | {"algorithm": "dqn", "learning_starts": 32, "batch_size": 32, "prefetch": 1, "target_every": 8}
    | {"learning_rate": 0.01, "replay_capacity": 2000},
}
SPELLINGS = ["method", "info", "key"]
both = pytest.mark.parametrize("quick", QUICK.values(), ids=QUICK)


def choices_of(space):
    return (
        np.full(space.shape, 2).ravel()
        if isinstance(space, MultiBinary)
        else np.ravel(getattr(space, "nvec", None) if isinstance(space, MultiDiscrete) else space.n)
    )


class Random(gymnasium.Env):
    """Shows samples of any space, and insists on legal actions of any other."""

    def __init__(self, seen, taken, masks=None):
        self.seen, self.action_space, self.spelling = seen, taken, masks
        self.observation_space = seen
        if masks == "key":
            self.observation_space = Dict(inner=seen, action_mask=MultiBinary(int(choices_of(taken).sum())))
        if masks == "method":
            self.action_masks = lambda: self.mask

    def show(self):
        observation, info = self.seen.sample(), {}
        if self.spelling:
            allowed = [
                self.np_random.permutation([1, *self.np_random.integers(2, size=n - 1)])
                for n in choices_of(self.action_space)
            ]
            self.allowed, self.mask = allowed, np.concatenate(allowed).astype(np.int8)
            info = {"action_mask": tuple(allowed) if len(allowed) > 1 else self.mask} if self.spelling == "info" else {}
        return {"action_mask": self.mask, "inner": observation} if self.spelling == "key" else observation, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen.seed(int(self.np_random.integers(2**31)))
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.spelling:
            chosen = np.ravel(action - getattr(self.action_space, "start", 0))
            assert all(allowed[index] for allowed, index in zip(self.allowed, chosen, strict=True)), "illegal"
        observation, info = self.show()
        return observation, float(np.sum(action)) % 3, self.np_random.random() < 0.2, False, info


shapes = st.sampled_from([(), (1,), (3,), (2, 3), (2, 1, 2), (1, 2, 2, 2)])
counts = st.sampled_from([[3], [2, 4, 1], [[2, 3], [3, 2]]]).map(np.array)
discrete = st.builds(Discrete, st.integers(1, 5), start=st.integers(-2, 2))
multi = counts.flatmap(lambda n: st.builds(MultiDiscrete, st.just(n), start=st.sampled_from([0 * n, n - 3])))
binary = st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)]))
boxes = st.one_of(
    st.builds(
        Box, st.sampled_from([-np.inf, -1, 990]), st.just(1010), shapes, st.sampled_from([np.float32, np.float64])
    ),
    st.builds(Box, st.just(0), st.sampled_from([1, 100]), shapes, st.sampled_from([np.uint8, np.int16, np.int64])),
)
images = st.builds(
    Box,
    st.just(0),
    st.just(255),
    st.sampled_from([(36, 37), (2, 36, 37, 3), (37, 36, 3), (3, 36, 37)]),
    st.sampled_from([np.uint8, np.float32]),
)
observations = st.recursive(
    discrete | multi | binary | boxes | images | st.just(Box(0, 1, (2,), bool)),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from(["view", "b.c", "value", "linear"]), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)
choices = st.tuples(discrete | multi | binary, st.sampled_from([None, *SPELLINGS]), st.sampled_from(list(QUICK)))
acting = choices | st.tuples(boxes, st.none(), st.just("ppo"))
EVERYTHING = Dict(
    a=Tuple([Discrete(3, start=-1), Box(0, 9, (3,), np.uint8)]),
    b=Box(0, 255, (36, 40, 3), np.uint8),
    c=Box(990, 1010, (2, 2), np.float64),
)


def play(env, policy, steps):
    """The policy's own steps, which the environment checks."""
    seen = [env.reset(seed=1)[0]]
    masks, actions = [], []
    for _ in range(steps):
        masks.append(env.mask if env.spelling else None)
        actions.append(policy.act(seen[-1], None if env.spelling == "key" else masks[-1]))
        seen.append(env.step(actions[-1])[0])
    return seen[:-1], np.array(masks) if env.spelling else None, np.array(actions)


@pytest.mark.slow
@settings(max_examples=8)
@given(observations, acting)
@example(EVERYTHING, (MultiDiscrete([2, 3], start=[-1, 5]), "key", "dqn"))
@example(EVERYTHING, (MultiBinary(3), "info", "ppo"))
@example(Box(990, 1010, (2,)), (Box(10, 20, (2,)), None, "ppo"))
@example(Dict(view=Box(0, 1, (2,)), linear=Box(0, 1, (1,)), cat=Discrete(2)), (Box(10, np.inf, (1,)), None, "ppo"))
@example(Discrete(4, start=-1), (Discrete(3, start=-1), "method", "dqn"))
def test_the_trainer_the_loaded_policy_and_onnx_agree(seen, acts):
    taken, masks, algorithm = acts
    learners, save = [], LearnerWorker.save
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(LearnerWorker, "save", lambda self: (learners.append(self.learner), save(self))[1])
        make = partial(Random, seen, taken, masks)
        exactly = {"actors": 0, "device": "cpu", "precision": "float32"}  # as a loaded policy computes
        run = train(env=make, out=Path(folder, "run"), stop={"env_steps": 192}, **exactly, **QUICK[algorithm])
        policy = load_policy(run)
        export(run, Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx"))
    played, legal, actions = play(make(), policy, 12)
    leaves = [np.array([pick(one, part.path) for one in played]) for part in policy.spaces.observations.leaves]
    batch = policy.spaces.observations.nest(leaves)
    values = policy.value(batch, legal)
    close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    close(policy.act(batch, legal), actions)

    network, description = learners[-1].algorithm.acting(1)
    space, rule = policy.spaces.observations, make_policy(description, policy.spaces.actions, None)
    stored = np.zeros((12, *space.shape), space.dtype)
    for view, leaf in zip(space.views(stored), leaves, strict=True):
        view[...] = leaf
    outputs = network.eval()(torch.from_numpy(stored)).detach().numpy()
    close(policy.spaces.actions.to_env(rule.best(outputs, legal)), actions)
    close(rule.value(outputs, legal) * network.value_scale.item(), values)

    inputs = leaves + ([] if legal is None else [legal if masks == "key" else legal.astype(bool)])
    exported = session.run(None, {end.name: array for end, array in zip(session.get_inputs(), inputs, strict=True)})
    close(exported[0], actions)
    close(exported[1], values)
    assert exported[0].dtype == taken.dtype and exported[0].shape == (12, *taken.shape)


class Needle(gymnasium.Env):
    """One step. Each element of the action should repeat a bit that one part of the observation shows."""

    observation_space = Dict(
        choice=Discrete(3, start=5),
        nested=Tuple([Box(999, 1001, (1,), np.float64), MultiBinary(2)]),
        picture=Box(0, 255, (36, 36, 3), np.uint8),
    )

    def __init__(self, taken):
        self.action_space = taken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = a, b, c, d = self.np_random.integers(2, size=4)
        nested = np.array([999.0 + 2 * b]), np.array([0, c], np.int8)
        self.seen = {"picture": np.full((36, 36, 3), 255 * d, np.uint8), "nested": nested, "choice": 5 + 2 * a}
        return self.seen, {}

    def step(self, action):
        return (
            self.seen,
            (np.ravel(action - getattr(self.action_space, "start", 0)) == self.bits).mean(),
            True,
            False,
            {},
        )


@pytest.mark.parametrize(
    ("algorithm", "taken"),
    [
        ("ppo", MultiDiscrete([2, 3, 2, 4], start=[0, -1, 7, 0])),
        pytest.param("dqn", MultiBinary((2, 2)), marks=pytest.mark.slow),
    ],
)
def test_every_part_of_a_dict_is_learned_from_and_every_element_of_an_action_is_learned(run, algorithm, taken, device):
    tuned = {
        "envs": 16,
        "normalise_observations": True,
        "learning_rate": 0.003,
        "clip": 0.3,
        "replay_ratio": 4,
        "network": SMALL["network"] | {"hidden": [64]},
    }
    del tuned["clip" if algorithm == "dqn" else "replay_ratio"]
    assert (
        evaluate(run(env=partial(Needle, taken), steps=10_000, device=device, **QUICK[algorithm] | tuned))["mean"]
        > 0.97
    )


@both
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("taken", [Discrete(4, start=-1), MultiDiscrete([3, 2])], ids=["one", "several"])
def test_no_illegal_action_is_played_however_the_mask_is_spelled(run, quick, spelling, taken, device):
    trained = run(env=partial(Random, Box(0, 1, (2,)), taken, spelling), steps=300, device=device, **quick)
    assert load_policy(trained).spaces.masked and evaluate(trained, episodes=5, sample=True)["episodes"] == 5
    assert trained.summary.get("first_kl", 0) < 1e-6


def test_a_policy_that_was_trained_with_masks_does_not_act_without_one(run):
    policy = load_policy(run(env="Taxi-v4", algorithm="ppo", steps=1, rollout=4))
    with pytest.raises(UserError, match="needs `legal`"):
        policy.act(0)
    assert policy.act(0, np.eye(6)[4]) == 4


def first_observations(space):
    chunk = (rig := Rig(env=partial(Random, space, Discrete(2)), **QUICK["dqn"])).play()
    return rig.job.task.spaces, chunk.columns["observation"][0]


def test_the_order_of_a_dicts_keys_makes_no_difference():
    parts = [("x", Box(1, 1, (2,))), ("y", Box(2, 2, (1,))), ("z", Discrete(1, start=3))]
    (spaces, stored), (other_spaces, other) = (first_observations(Dict(order)) for order in (parts, parts[::-1]))
    assert list(Dict(parts[::-1])) == ["z", "y", "x"] and spaces == other_spaces and (stored == other).all()


def test_bytes_stay_bytes_in_the_replay():
    replay = Rig(env=partial(Random, EVERYTHING, Discrete(2)), **QUICK["dqn"]).rounds(1).learner.algorithm.replay
    assert replay.frames(np.arange(1)).nbytes == pytest.approx(36 * 40 * 3 + 3 + 8 + 4 * 4, abs=7)


def test_a_dict_policy_takes_one_observation_a_batch_or_a_list_and_names_what_is_wrong(run):
    policy = load_policy(run(env=partial(Random, EVERYTHING, Box(-1, 1, (2,))), steps=128, **QUICK["ppo"]))
    one, other = EVERYTHING.sample(), EVERYTHING.sample()
    np.testing.assert_allclose(policy.act([one, other]), [policy.act(one), policy.act(other)], atol=1e-5)
    assert (policy.act(one, rng=np.random.default_rng(0)) != policy.act(one)).all()
    for change, message in [
        ({"a": (0,)}, r"observation\['a'\]\[1\], which is missing"),
        ({"c": [1, 2]}, r"observation\['c'\] of shape \(2, 2\)"),
        ({"a": (2, one["a"][1])}, "2, which is outside its space"),
        ({"b": one["b"] / 255}, "whole numbers from 0 to 255"),
    ]:
        with pytest.raises(UserError, match=message):
            policy.act(one | change)


@pytest.mark.parametrize(
    ("seen", "taken", "message"),
    [
        (Dict(x=Discrete(2), mission=Text(5)), Discrete(2), r"observation\['mission'\] is a Text.*FilterObservation"),
        (Discrete(2), Dict(a=Discrete(2)), "Dict action space"),
        (Discrete(10**6), Discrete(2), "1,000,000 categories"),
        (Discrete(2), MultiBinary(13), "each combination"),
    ],
)
def test_a_space_that_cannot_be_learned_is_refused_by_name(seen, taken, message):
    with pytest.raises(UserError, match=message):
        Rig(env=partial(Random, seen, taken), algorithm="dqn")


def test_a_choice_outside_its_space_stops_the_run(run):
    class Straying(Random):
        steps = 0

        def step(self, action):
            self.steps += 1
            return self.steps // 10, 0, False, False, {}

    with pytest.raises(RunError, match="gave 3 in its observation, which is outside its space, at step 30"):
        run(env=partial(Straying, Discrete(3), Discrete(2)), steps=1000, **QUICK["ppo"])
