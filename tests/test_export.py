"""Exported policies, where they are meant to run. test_spaces.py compares ONNX with the trainer on every space."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from rig import ROOT, command
from test_spaces import EVERYTHING, QUICK, Random

from offbook.actors import load_policy
from offbook.cluster import export
from offbook.core.errors import UserError

ALONE = """
import sys
sys.modules.update(torch=None, offbook=None, onnx=None, gymnasium=None)
import numpy, onnxruntime
print(onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": numpy.float32([[999], [1001]])})[0])
"""


def test_one_file_with_the_normaliser_inside_runs_with_onnxruntime_alone(run, tmp_path):
    trained = run(env="probes:MatchFar-v0", steps=2000, **QUICK["ppo"])
    result = command("export", trained.path, "--format", "onnx", "--out", tmp_path / "out/policy.onnx")
    assert result.stderr == "" and "observation: float32 [batch, 1]" in result.stdout
    (file,) = (tmp_path / "out").iterdir()
    assert subprocess.check_output([sys.executable, "-c", ALONE], cwd=file.parent, text=True) == "[0 1]\n"
    assert not any(str(folder).encode() in file.read_bytes() for folder in (ROOT, tmp_path))


def test_atari_and_board_networks_are_exported_without_their_fast_paths(run, connect4, tmp_path):
    rng = np.random.default_rng(0)
    for trained, peak in ((run("pong-ppo", envs=2, steps=1), 255), (connect4, 1)):
        policy = load_policy(trained)
        export(trained, tmp_path / "policy.onnx")
        seen = rng.integers(peak + 1, size=(40, *policy.spaces.observations.shape), dtype=np.uint8)
        masks = {"action_mask": np.eye(7, dtype=bool)[rng.integers(7, size=40)]} if peak == 1 else {}
        action, value = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen} | masks)
        assert (action == policy.act(seen, *masks.values())).all()
        np.testing.assert_allclose(value, policy.value(seen), atol=1e-3)


@pytest.mark.parametrize("env", ["tictactoe", "own_games:Boxes"])
def test_a_games_scores_for_each_cell_and_its_counts_are_exported(run, tmp_path, env):
    policy = load_policy(trained := run(env=env, algorithm="alphazero", games=4, steps=1))
    export(trained, tmp_path / "policy.onnx")
    seen, legal = map(np.array, zip(*(policy.observe([0, move]) for move in range(1, 6)), strict=True))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    action, value = session.run(None, {"observation": seen, "action_mask": legal})
    assert action.tolist() == [policy.move([0, move], simulations=0) for move in range(1, 6)]
    np.testing.assert_allclose(value, policy.value(seen), atol=1e-3)


def test_an_export_overwrites_nothing_but_an_earlier_onnx_file(run, tmp_path):
    trained = run("cartpole-ppo", steps=1)
    for out, format in ((trained.path / "config.yaml", "onnx"), (trained.path, "onnx"), (trained.path, "rllib")):
        with pytest.raises(UserError, match="exists and is not"):
            export(trained, out, format)


def test_a_trunk_that_onnx_cannot_hold_is_refused(run, tmp_path):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum().item() > 0 else -x

    with pytest.raises(UserError, match="cannot be written as ONNX"):
        export(run("cartpole-ppo", network={"trunk": Branching}, steps=1), tmp_path / "policy.onnx")


def test_a_missing_extra_names_its_install_command(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match=r"needs onnxscript.*pip install '.\[onnx\]'"):
        export(run("cartpole-ppo", steps=1), tmp_path / "policy.onnx")


CASES = {
    "box": ("ppo", Box(990, 1010, (2,)), Box(10, 20, (2,)), None),
    "dict": ("dqn", EVERYTHING, Discrete(3, start=-1), "key"),
    "info": ("ppo", Discrete(5), MultiDiscrete([2, 3]), "info"),
    "method": ("ppo", Box(0, 1, (2,)), Discrete(4), "method"),
}
IN_RLLIB = """
import gymnasium, json, sys
from offbook.actors import load_policy
from offbook.cluster.launcher import private_ray
from test_export import CASES, Random

class Compared(gymnasium.Wrapper):
    '''Pays 1 for the very action that `load_policy` takes.'''

    def __init__(self, config):
        super().__init__(gymnasium.wrappers.TimeLimit(Random(*CASES[config["name"]][1:]), 4))
        self.policy = load_policy(config["run"])

    def reset(self, **options):
        self.seen, info = self.env.reset(**options)
        return self.seen, info

    def step(self, action):
        wanted = self.policy.act(self.seen, getattr(self.unwrapped, "mask", None))
        self.seen, _, _, truncated, info = self.env.step(action)
        return self.seen, float(abs(action - wanted).max() < 1e-3), False, truncated, info

with private_ray(dashboard=False, cpus=1):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
    from offbook.cluster.rllib import MasksFromEnv

    returns = {}
    for name, run in json.loads(sys.argv[1]).items():
        module = RLModule.from_checkpoint(f"{run}-module")
        masks = MasksFromEnv if name in ("info", "method") else None
        evaluation = {"explore": False, "num_envs_per_env_runner": 3}
        config = (
            PPOConfig()
            .environment(Compared, env_config={"name": name, "run": run})
            .env_runners(num_env_runners=0, env_to_module_connector=masks)
            .rl_module(rl_module_spec=RLModuleSpec(type(module), model_config=module.model_config))
            .evaluation(evaluation_interval=1, evaluation_duration=6, evaluation_config=evaluation)
        )
        returns[name] = config.build_algo().evaluate()["env_runners"]["episode_return_min"]
print(json.dumps(returns))
"""


@pytest.mark.slow
def test_rllib_loads_the_module_and_its_evaluation_takes_the_policys_own_actions(run, tmp_path, monkeypatch):
    runs = {}
    for name, (algorithm, *spaces) in CASES.items():
        runs[name] = str(run(env=partial(Random, *spaces), steps=256, **QUICK[algorithm]).path)
        export(runs[name], f"{runs[name]}-module", "rllib")
    monkeypatch.setenv("HOME", str(tmp_path))
    result = subprocess.run(
        [sys.executable, "-c", IN_RLLIB, json.dumps(runs)],
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == dict.fromkeys(CASES, 4)
