"""`offbook check`, on a sound environment and on one for each usual mistake."""

import json

import gymnasium
import numpy as np
import pytest
from rig import command

from offbook.cluster.checking import check
from offbook.core.errors import UserError


class Sound(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info()

    def step(self, action):
        self.t += 1
        return self.observe(), self.reward(), self.terminated(), False, self.info()

    def observe(self):
        return self.np_random.random(2)

    def reward(self):
        return 1

    def terminated(self):
        return self.np_random.random() < 0.1

    def info(self):
        return {"t": self.t, "name": "text"}


def variant(**changes):
    return type("Mine", (Sound,), changes)


def leftover(self):
    self.resets = getattr(self, "resets", 0) + (self.t == 0)
    return np.full(2, 1 / self.resets)


def shared(self, board=[0]):  # noqa: B006
    board[0] = board[0] + 1 if self.t else 0
    return np.full(2, 1 / (1 + board[0]))


def exclusive(self, ports=set()):  # noqa: B006
    if ports:
        raise OSError("address in use")
    ports.add(1)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("offbook.envs.checking.STEPS", 500)


@pytest.mark.parametrize("env", [Sound, "CartPole-v1", "Taxi-v4", "Blackjack-v1", "Pendulum-v1", "ALE/Pong-v5"])
def test_a_sound_environment_gets_no_warning_and_a_speed(env):
    facts, warnings = check({"env": env})
    assert warnings == [] and "steps a second" in facts["speed"] and "fits" in facts["ppo"]
    assert ("dqn" in facts) == (env != "Pendulum-v1") and "alphazero" not in facts


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"observe": lambda self: 1 + self.np_random.random(2)}, "outside its space's 0 to 1"),
        ({"observe": lambda self: np.random.rand(2)}, "super().reset(seed=seed)"),
        ({"observe": leftover}, "leaves some state behind"),
        ({"observe": shared}, "Stepping one copy changes another"),
        ({"observe": lambda self: np.zeros(2)}, "never changed"),
        ({"terminated": lambda self: False}, "max_episode_steps"),
        ({"terminated": lambda self: self.t == 20}, "return it as truncated"),
        ({"action_mask": lambda self: [1, 1, 0]}, "action_mask is not read as a mask"),
        ({"reward": lambda self: 0}, "Every reward"),
        ({"info": lambda self: {"action_mask": [1, 1, 0]} if self.t else {}}, "without a mask"),
        ({"action_space": gymnasium.spaces.Box(-np.inf, np.inf, (1,))}, "no bound"),
    ],
)
def test_each_silent_mistake_gets_its_own_warning_and_no_other(changes, warning):
    (found,) = check({"env": variant(**changes)})[1]
    assert warning in found


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda self: np.zeros(2)}, r"reset\(\) of .* unexpected keyword argument 'seed'"),
        ({"reset": lambda self, seed=None: np.zeros(2)}, r"must return \(observation, info\)"),
        ({"step": lambda self, action: (np.zeros(2), 0, False, {})}, "terminated, truncated"),
        ({"observe": lambda self: np.zeros(3)}, r"shape \(3,\), but its space says \(2,\)"),
        ({"observe": lambda self: [0, np.nan]}, "not finite"),
        ({"observe": lambda self: {"x": 1}}, "no numbers as observation"),
        ({"observation_space": gymnasium.spaces.Box(0, 255, (2,), np.uint8)}, "not a whole number from 0 to 255"),
        ({"observation_space": gymnasium.spaces.Discrete(3), "observe": lambda self: 3}, "3 in observation.* 0 to 2"),
        ({"observation_space": gymnasium.spaces.Dict(a=Sound.action_space)}, r"lacks observation\['a'\]"),
        ({"observation_space": None}, "has no observation_space"),
        ({"reward": lambda self: None}, "None as reward"),
        ({"reward": lambda self: 1 / (self.t - 12)}, r"step\(\) of .* ZeroDivisionError.*test_check.py, line"),
        ({"info": lambda self: {"action_mask": [0, 2]}}, "needs 3 entries"),
        ({"info": lambda self: {"action_mask": [0, 0, -np.inf]}}, "1 or True for a legal action"),
        ({"action_masks": lambda self: [0, 0, 0]}, "no legal action"),
        ({"__init__": exclusive}, "second one alive.*address in use.*worker_index"),
    ],
)
def test_a_broken_contract_is_an_error(changes, message):
    with pytest.raises(UserError, match=message):
        check({"env": variant(**changes)})


def test_the_command_keeps_an_environments_prints_out_of_its_json(tmp_path):
    (tmp_path / "mine.py").write_text("import gymnasium\nprint('hello')\ndef make(name): return gymnasium.make(name)")
    result = command("check", "mine.py:make", "env_args.name=Taxi-v4", "--json", cwd=tmp_path)
    facts = json.loads(result.stdout)["facts"]
    assert facts["actions"] == "Discrete(6), with masks" and facts["numbers in info"].startswith("prob")
