"""The user's environments, wrappers, trunks and algorithms, and the run's copy of them. Inline: see test_ray.py too."""

import importlib
import json
import math
import shutil
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
import torch
from rig import Rig, command, contents, weights_of

from offbook.actors import load_policy
from offbook.cluster import Callback, evaluate, export, record, resume, sources, train
from offbook.core.errors import RunError, UserError
from offbook.learner.algorithms import ALGORITHMS, copy_of, source_of

TINY = {"algorithm": "ppo", "envs": 2, "rollout": 8, "epochs": 1}
WORLD = """
import gymnasium, numpy as np
from pathlib import Path
from rules import PAY

class World(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, cell=(0, 0)):
        assert isinstance(cell, tuple)
        self.length = length + int(Path(__file__).with_name("data.txt").read_text()) if Path(__file__).exists() else 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1), {}

    def step(self, action):
        self.t += 1
        info = {"t": self.t, "deep": {"odd": self.t % 2 == 1}}
        return np.ones(1), np.array([PAY]), self.t >= self.length, False, info

class Times(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.reward = lambda reward: factor * reward

def make(length=3):
    return World(length)

gymnasium.register("World-v0", "world:World")
"""
TRUNK = """
import torch

class Trunk(torch.nn.Module):
    def __init__(self, space, width=5):
        super().__init__()
        self.layer, self.unused = torch.nn.Linear(space.shape[0], width), torch.nn.Linear(1, 1)
        torch.nn.init.constant_(self.unused.weight, 7)

    def forward(self, x):
        return self.layer(x).tanh()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    for name, text in {"world.py": WORLD, "rules.py": "PAY = 1", "data.txt": "0", "net.py": TRUNK}.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    yield folder
    gymnasium.registry.pop("World-v0", None)
    for name in ("world", "rules"):
        sys.modules.pop(name, None)


def test_a_library_that_pip_put_in_a_target_folder_is_not_taken_for_the_users_code(project, run, tmp_path, monkeypatch):
    (tmp_path / "target/rules-1.0.dist-info").mkdir(parents=True)
    (project / "rules.py").rename(tmp_path / "target/rules.py")
    monkeypatch.syspath_prepend(tmp_path / "target")
    trained = run(env="world:World", steps=32, **TINY)
    assert {path.name for path in (trained.path / "code").rglob("*.py")} == {"world.py"}


@pytest.mark.parametrize(
    "env", ["world.py:World", "world.py", "world.py:make", "world:make", "world:World-v0", "world.py:World-v0"]
)
def test_every_way_to_name_an_environment_takes_arguments_and_wrappers(project, run, env, monkeypatch):
    wrappers = [{"world.py:Times": {"factor": 5}}, {"ClipReward": {"max_reward": 4}}, "world.Times"]
    trained = run(env=env, env_args={"length": 4}, wrappers=wrappers, steps=32, **TINY)
    monkeypatch.chdir("/")
    assert trained.summary["episode_return"] == evaluate(trained, episodes=2)["mean"] == 4 * 8
    assert evaluate(trained, episodes=2, max_episode_steps=2, wrappers=[])["mean"] == 2
    assert train(trained.path / "config.yaml", out=project / "again").summary["episode_return"] == 32


def test_gymnasiums_wrappers_take_a_list_for_a_tuple_and_a_setting_of_another_trunk_is_noticed(run, caplog):
    wrappers = [{"ReshapeObservation": {"shape": [2, 2]}}]
    trained = run(env="CartPole-v1", wrappers=wrappers, steps=16, **TINY | {"network": {"blocks": 3}})
    assert load_policy(trained).act(np.zeros((2, 2))) in (0, 1)
    assert "With network.kind=mlp, network.blocks will have no effect" in caplog.text


def test_a_file_in_a_package_or_with_a_librarys_name_is_imported_as_it_should_be(project, run):
    (project / "sim/deep").mkdir(parents=True)
    for name, text in {"__init__.py": "", "deep/pay.py": "PAY = 2", "data.txt": "0"}.items():
        (project / "sim" / name).write_text(text)
    (project / "sim/world.py").write_text(WORLD.replace("from rules", "from .deep.pay"))
    (project / "random.py").write_text("import random\nassert random.choice\n" + WORLD)
    inside = run(env="sim/world.py:World", steps=16, **TINY)
    assert inside.summary["episode_return"] == 6 and (inside.path / "code/1/sim/deep/pay.py").exists()
    assert run(env="random.py:World", steps=16, **TINY).summary["episode_return"] == 3


def test_an_annotation_may_name_what_only_a_type_checker_imports(project, run):
    Path("aliased.py").write_text(
        "from world import World\nArgs = dict\ndef make(config: Args): return World(**config)"
    )
    assert run(env="aliased.py:make", env_args={"length": 2}, steps=16, **TINY).summary["env_steps"] == 16
    Path("typed.py").write_text("from world import World\ndef make(config: EnvContext, pay: Money = 1): return World()")
    assert run(env="typed.py:make", steps=16, **TINY).summary["env_steps"] == 16


def test_an_id_with_no_version_is_stored_as_the_newest(run, monkeypatch):
    for version, maker in ((2, "nowhere:Env"), (10, "probes:Noise")):
        spec = gymnasium.envs.registration.EnvSpec(f"Versioned-v{version}", maker)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert load_policy(run(env="Versioned", steps=16, **TINY)).snapshot.environment.env == "Versioned-v10"


def test_an_edit_to_the_loss_in_a_copy_of_dqn_is_learned_from(run, tmp_path):
    text = source_of("dqn").read_text()
    (edited := tmp_path / "edited.py").write_text(text.replace("        return loss\n", "        return loss + q\n"))
    quick = {"env": "CartPole-v1", "steps": 512, "learning_starts": 100}
    usual, lowered = (load_policy(run(algorithm=name, **quick)).value(np.zeros(4)) for name in ("dqn", str(edited)))
    assert lowered < 0 < usual


def test_a_path_in_a_settings_file_is_from_that_file(project, monkeypatch, tmp_path):
    (project / "world.yaml").write_text("env: world.py:World\nnetwork.trunk: net.py:Trunk\nalgorithm: ppo\nactors: 0")
    monkeypatch.chdir(tmp_path)
    assert train("project/world.yaml", stop={"env_steps": 1}, rollout=4).summary["episode_return"] == 3


def test_python_objects_serve_as_the_environment_its_arguments_and_its_wrappers(project, run):
    def make(table, cell):
        assert table.shape == (3,) and cell == (1, 2)
        return probes.Steady(ends_at=5)

    wrappers = [(gymnasium.wrappers.TransformReward, {"func": lambda reward: 3 * reward}), lambda env: env]
    trained = run(env=make, env_args={"table": np.zeros(3), "cell": (1, 2)}, wrappers=wrappers, steps=16, **TINY)
    assert evaluate(resume(trained, stop={"env_steps": 32}), episodes=1)["mean"] == 15
    elsewhere = command("eval", trained.path)
    assert elsewhere.returncode == 2 and "a Python object" in elsewhere.stderr
    assert load_policy(trained).act([1]) in (0, 1)


def test_arguments_come_back_from_the_run_as_they_were_given(run, monkeypatch):
    def make(limit, day, deck, a, b):
        deck.append("changed")
        assert (limit, day, deck) == ([math.inf], "2020-01-01", [1, "changed"])
        return gymnasium.wrappers.TransformReward(gymnasium.make("probes:CutAtFive-v0"), lambda r: 100 * a[0] + b[0])

    given = {"limit": [math.inf], "deck": [1], "a": np.ones(1), "b": np.ones(1)}
    given["day"] = sources.parse_overrides(["day=2020-01-01"])["day"]
    trained = resume(run(env=make, env_args=given, steps=16, **TINY), stop={"env_steps": 32})
    assert evaluate(trained, episodes=1, env_args={"b": np.zeros(1)}, max_episode_steps=7)["mean"] == 700
    with pytest.raises(UserError, match="larger than 1 MB"):
        run(env=lambda text: probes.Noise(), env_args={"text": "a" * 2**20}, steps=1, **TINY)


def test_a_module_that_was_edited_is_never_trained_in_one_form_and_kept_in_another(project, run, monkeypatch):
    monkeypatch.syspath_prepend(project)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    fallback = "try:\n    from .rules import PAY\nexcept ImportError:\n    from rules import PAY"
    (project / "world.py").write_text(WORLD.replace("from rules import PAY", fallback))
    world = importlib.import_module("world")
    trained = run(env=world.World, steps=16, **TINY)
    assert (trained.path / "code/1/rules.py").exists()
    (project / "rules.py").write_text("PAY = 20")
    with pytest.raises(UserError, match=r"rules.py has been edited"):
        run(env=world.World, steps=16, **TINY)
    assert evaluate(trained, episodes=1)["mean"] == 3
    assert resume(trained, stop={"env_steps": 160}).summary["episode_return"] == 60


def test_a_checkpoint_out_of_its_run_refuses_an_edited_trunk_and_a_new_run_finds_the_copy(project, run, tmp_path):
    trained = run("cartpole-ppo", network={"trunk": "net.py:Trunk"}, steps=1)
    alone = shutil.copytree(trained.best, tmp_path / "deployed/a/checkpoint")
    assert load_policy(alone).value([1] * 4) == load_policy(trained).value([1] * 4)
    (project / "net.py").write_text(TRUNK.replace("tanh", "relu"))
    with pytest.raises(UserError, match=r"net.py has changed"):
        load_policy(alone)
    (project / "net.py").unlink()
    assert run("cartpole-ppo", start_from=trained, steps=1).summary["updates"]


def test_a_tuple_is_still_one_in_another_process(project, run):
    trained = run(env="world.py", env_args={"cell": (1, 2)}, steps=16, **TINY)
    assert json.loads(command("eval", trained.path, "--json").stdout)["mean"] == 3


def test_numbers_in_info_are_logged_at_the_end_of_episodes_and_over_steps(project, run, caplog):
    trained = run(env="world.py", env_args={"length": 4}, log_info=["t", "deep.odd", "nothing"], steps=16, **TINY)
    logged = {name: value for name, value in trained.metrics[-1].items() if "info/" in name}
    assert logged == {"info/t": 4, "step_info/t": 2.5, "info/deep.odd": 0, "step_info/deep.odd": 0.5}
    assert "a number under nothing" in caplog.text and evaluate(trained, episodes=3)["info/t"] == 4


def test_eval_uses_the_runs_copy_and_resume_uses_the_edit_and_both_say_so(project, run, caplog):
    trained = run(env="world.py:World", steps=16, **TINY)
    assert json.loads((trained.path / "code/1/code.json").read_text())["versions"]["numpy"] == np.__version__
    (project / "rules.py").write_text("PAY = 2")
    assert evaluate(trained, episodes=1)["mean"] == 3 and "rules.py. This uses the run's own copy" in caplog.text
    assert evaluate(trained, episodes=1, env_args={"length": 5})["mean"] == 5
    assert evaluate(trained, episodes=1, env="world.py:World")["mean"] == 6
    caplog.clear()
    first = trained.best
    assert resume(trained, stop={"env_steps": 160}).summary["episode_return"] == 6
    assert "rules.py" in caplog.text and "world.py" not in caplog.text
    assert [evaluate(checkpoint, episodes=1)["mean"] for checkpoint in (first, trained)] == [3, 6]


def test_a_run_is_whole_without_the_project(project, run, tmp_path, monkeypatch):
    (project / "algo.py").write_text(source_of("ppo").read_text())
    trained = run(env="world.py:World", network={"trunk": "net.py:Trunk"}, steps=16, **TINY | {"algorithm": "algo.py"})
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    moved = trained.path.rename(tmp_path / "moved")
    assert resume(moved, stop={"env_steps": 32}).summary["env_steps"] == 32 and evaluate(moved)["mean"] == 1


def test_loading_reporting_and_exporting_run_none_of_the_users_code(project, run):
    (project / "algo.py").write_text(source_of("ppo").read_text() + "\nimport rules\n")
    (project / "rules.py").write_text("import os, pathlib\nPAY = 1\npathlib.Path('ran').touch()")
    trained = run(env="world.py:World", steps=16, **TINY | {"algorithm": "algo.py"})
    (project / "ran").unlink()
    load_policy(trained).act([0])
    export(trained, "policy.onnx")
    assert command("report", trained.path).returncode == 0 and not (project / "ran").exists()


def test_changed_spaces_or_weights_that_no_longer_fit_are_refused_on_resume(project, run):
    trained = run(env="world.py:World", network={"trunk": "net.py:Trunk"}, steps=16, **TINY)
    before = contents(trained)
    (project / "net.py").write_text(TRUNK.replace("width=5", "width=6"))
    with pytest.raises(UserError, match="no longer fit"):
        resume(trained)
    (project / "world.py").write_text(WORLD.replace("Discrete(2)", "Discrete(3)"))
    with pytest.raises(UserError, match="spaces or masks have changed"):
        resume(trained)
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("text", "env", "message"),
    [
        (WORLD, "wrld.py:World", "no file .*wrld.py. Did you mean 'world.py'"),
        (WORLD, "world.py:Wrld", "neither defines nor registers 'Wrld'. Did you mean 'World'"),
        ("import os\nx = (", "world.py:World", r"SyntaxError.*\(world.py, line 2\)"),
        ("\n\nimport nowhere", "world.py:World", r"No module named 'nowhere' \(world.py, line 3\)"),
        (WORLD + "class Other(World): pass", "world.py", "env=world.py:World or env=world.py:Other"),
        (WORLD + "made = World()", "world.py:made", "must be a class, or a function"),
        (WORLD + "World.possible_agents = ['a']", "world.py", "multi-agent"),
        (WORLD.replace("np.array([PAY])", "{'a': 1}"), "world.py", "multi-agent"),
        (WORLD + "def many(): return gymnasium.make_vec('CartPole-v1')", "world.py:many", "vector environment"),
        (WORLD.replace("(gymnasium.Env)", ""), "world.py:World", "does not inherit from gymnasium.Env"),
        (WORLD + "import offbook.cluster\noffbook.cluster.train('cartpole-ppo')", "world.py", "__main__"),
    ],
    ids=range(11),
)
def test_a_mistake_in_the_users_file_is_one_line(project, text, env, message):
    (project / "world.py").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        train(env=env, **TINY)
    assert "\n" not in str(caught.value) and not (project / "runs").exists()


class Indexed(probes.Noise):
    live, seen = set(), []

    def __init__(self, env_config):
        self.index = env_config.worker_index
        assert self.index not in self.live and env_config["size"] == 3 and env_config.vector_index == 0
        self.live.add(self.index)
        self.seen.append(self.index)

    def close(self):
        self.live.remove(self.index)


def test_every_live_copy_of_an_rllib_environment_has_its_own_index_and_is_closed(run):
    def evaluate_meanwhile(path):
        evaluate(path, episodes=9)

    watcher = type("Watcher", (Callback,), {"on_checkpoint": staticmethod(evaluate_meanwhile)})
    trained = run(
        env=Indexed, env_args={"size": 3}, evaluation={"every_steps": 32}, callbacks=[watcher], steps=64, **TINY
    )
    assert not Indexed.live and set(Indexed.seen) == set(range(7))
    resume(trained, first_index=100, stop={"env_steps": 80})
    assert not Indexed.live and sorted(Indexed.seen[-5:]) == [100, 101, 102, 103, 104]


@pytest.mark.parametrize("fault", ["make", "reset", "step", "close"])
def test_the_other_copies_are_closed_whichever_call_fails(run, fault, caplog):
    class Failing(Indexed):
        def __init__(self, config):
            self.fails = lambda where: 1 / (where != fault or config.worker_index != 2)
            self.fails("make")
            super().__init__(config)

        def begin(self):
            self.fails("reset")

        def move(self, action):
            return self.fails("step"), False

        def close(self):
            super().close()
            self.fails("close")

    try:
        run(env=Failing, env_args={"size": 3}, steps=32, **TINY | {"envs": 3})
        told = caplog.text
    except RunError as error:
        told = str(error)
    assert "ZeroDivisionError" in told and not Indexed.live


@pytest.mark.parametrize(
    ("waits", "works", "algorithm", "actors"),
    [(0, 0, "dqn", 1), (0, 0, "ppo", 4), (0, 0.01, "dqn", 4), (0.01, 0, "dqn", 8), (0.01, 0, "ppo", 16)],
)
def test_a_slow_environment_gets_more_actors(monkeypatch, waits, works, algorithm, actors):
    clock = {"wall": 0.0, "cpu": 0.0}

    class Slow(probes.Noise):
        def move(self, action):
            clock.update(wall=clock["wall"] + waits + works, cpu=clock["cpu"] + works)
            return super().move(action)

    monkeypatch.setattr(time, "perf_counter", lambda: clock["wall"])
    monkeypatch.setattr(time, "process_time", lambda: clock["cpu"])
    monkeypatch.setattr("offbook.cluster.config.usable_cores", lambda: 4)
    monkeypatch.setattr("offbook.cluster.placement._ACTOR_BYTES", 1)
    assert Rig(env=Slow, algorithm=algorithm).job.settings.actors == actors


def test_an_environment_that_draws_from_the_global_generator_is_seeded_and_the_callers_is_left_alone(run):
    class Global(probes.Noise):
        def observe(self):
            return np.random.rand(1)

    first, second = (weights_of(load_policy(run(env=Global, steps=32, **TINY)).network.network) for _ in range(2))
    np.random.seed(5)
    run(env="probes:Noise-v0", steps=16, **TINY)
    assert (first == second).all() and np.random.rand() == np.random.RandomState(5).rand()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_users_trunk_learns_and_is_loaded_from_the_runs_copy(project, run, algorithm, device):
    network = {"trunk": "net.py:Trunk", "trunk_args": {"width": 9}, "hidden": []}
    trained = run(
        env="probes:Match-v0",
        algorithm=algorithm,
        network=network,
        rollout=16,
        learning_rate=0.01,
        steps=2500,
        device=device,
    )
    (project / "net.py").write_text(TRUNK.replace("self.layer(x)", "self.layer(-x)"))
    policy = load_policy(trained)
    assert policy.act([[-1], [1]]).tolist() == [0, 1] and "net" not in sys.modules
    assert policy.snapshot.weights["trunk.0.module.layer.weight"].shape == (9, 1)
    assert policy.snapshot.weights["trunk.0.module.unused.weight"] == 7  # its own start was left alone


def test_a_users_trunk_sees_the_observations_nesting_and_is_exported(run, tmp_path):
    from test_spaces import EVERYTHING, Random

    class Trunk(torch.nn.Module):
        def __init__(self, space):
            super().__init__()
            assert space["b"].shape == (3, 36, 40) and space["a"][0] == gymnasium.spaces.Discrete(3)
            self.embed, self.convolve = torch.nn.Embedding(3, 2), torch.nn.LazyConv2d(2, 9, 9)

        def forward(self, x):
            image = self.convolve(x["b"])
            return torch.cat([self.embed(x["a"][0]), x["a"][1], image.view(image.size(0), -1), x["c"].flatten(1)], 1)

    trained = run(
        env=lambda: Random(EVERYTHING, gymnasium.spaces.Discrete(2)), network={"trunk": Trunk}, steps=32, **TINY
    )
    assert "input   a.0: int64 [batch]" in export(trained, tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("space.shape[0]", "9"), r"fails on a batch of Box.*net.py, line 11"),
        ((".tanh()", ".sum()"), r"must return a tensor \[batch, features\]"),
        (("width=5", "width"), "cannot be made: TypeError"),
    ],
)
def test_a_trunk_that_does_not_fit_is_named(project, edit, message):
    (project / "net.py").write_text(TRUNK.replace(*edit))
    with pytest.raises(UserError, match=message):
        train("cartpole-ppo", network={"trunk": "net.py:Trunk"})


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "sac")) for name in ALGORITHMS if name != "alphago"]
)
def test_a_copy_of_a_built_in_algorithm_gives_the_same_bits(project, run, name):
    (project / f"{name}.py").write_text(copy_of(name))
    preset, smaller = ("tictactoe-alphazero", {"games": 16}) if name == "alphazero" else (f"cartpole-{name}", {})
    if name in ("ddpg", "td3", "sac"):
        preset, smaller = f"pendulum-{name}", {"learning_starts": 1300}
    if name in ("bc", "iq-learn"):
        record(run("cartpole-ppo", steps=1), "shown.csv", episodes=2)
        preset, smaller = None, {"env": "CartPole-v1", "demonstrations": "shown.csv"}
    runs = (run(preset, algorithm=which, steps=1300, **smaller) for which in (name, f"{name}.py"))
    original, copied = (weights_of(load_policy(trained).network.network) for trained in runs)
    assert (original == copied).all()


def edited_ppo(state='{"calls": {1: [np.int64(self.calls), np.ones(2)]}}'):
    return (
        source_of("ppo").read_text()
        + f"""
class Settings(Settings):
    bonus: float = 1.0
    "Counted at each update"

class Algorithm(Algorithm):
    calls = 0

    def update(self, progress):
        steps, metrics = super().update(progress)
        self.calls += 1
        return steps, metrics | {{"mine": self.calls * self.settings.bonus, "start_value": -self.calls}}

    def state(self):
        return super().state() | {state}

    def load(self, state):
        super().load(state)
        self.calls = state["calls"][1][0]
"""
    )


def test_a_users_algorithm_has_its_own_settings_metrics_and_state(project, run):
    Path("my_ppo.py").write_text(edited_ppo())
    trained = run(env="CartPole-v1", bonus=10, steps=32, **TINY | {"algorithm": "my_ppo.py"})
    assert trained.summary["mine"] == 20 and resume(trained, stop={"env_steps": 48}, bonus=100).summary["mine"] == 300
    assert "start_value" not in trained.summary and trained.summary["algorithm/start_value"] == -3
    with pytest.raises(UserError, match=r"'bonu' is not a setting of my_ppo.py. Did you mean 'bonus'"):
        resume(trained, bonu=1)
    assert "| `bonus` | `1.0` |" in command("settings", "my_ppo.py").stdout


def test_an_algorithm_that_is_not_whole_or_cannot_be_saved_says_so_before_it_trains(project, run):
    Path("my_ppo.py").write_text(edited_ppo().replace("def plan(", "def plot("))
    with pytest.raises(UserError, match=r"my_ppo.py lacks plan"):
        run(env="CartPole-v1", algorithm="my_ppo.py", steps=1)
    Path("my_ppo.py").write_text(edited_ppo('{"calls": {1}}'))
    with pytest.raises(RunError, match="calls is a set"):
        run(env="CartPole-v1", algorithm="my_ppo.py", steps=10**9)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_new_run_starts_from_anothers_weights_and_statistics(run, algorithm):
    common = {"env": "probes:MatchFar-v0", "algorithm": algorithm, "rollout": 16}
    source = run(network={"hidden": [11]}, normalise_observations=True, learning_rate=0.01, steps=2500, **common)
    started = run(start_from=source, learning_rate=1e-9, seed=5, steps=1500, **common)
    old, new = (load_policy(trained) for trained in (source, started))
    assert new.act([[999], [1001]]).tolist() == [0, 1] and started.summary.get("loss", 0) < 0.01
    np.testing.assert_allclose(new.snapshot.weights["head.weight"], old.snapshot.weights["head.weight"], atol=1e-5)
    assert new.snapshot.weights["normaliser.blocks.0.samples"] >= old.snapshot.weights["normaliser.blocks.0.samples"]
    shutil.rmtree(source)
    assert resume(started, stop={"env_steps": 2000}).summary["env_steps"] >= 2000


def test_another_head_takes_the_trunk_alone_and_another_network_or_observation_is_refused(run, caplog):
    source = run("cartpole-dqn", steps=1)
    started = run("cartpole-ppo", start_from=source, learning_rate=1e-9, steps=1)
    old, new = (load_policy(trained).snapshot.weights["trunk.1.weight"] for trained in (source, started))
    assert np.allclose(old, new, atol=1e-6) and "only its trunk" in caplog.text
    for change, message in [
        ({"network": {"hidden": [7]}}, "another network"),
        ({"env": "Acrobot-v1"}, "other observations"),
    ]:
        with pytest.raises(UserError, match=message):
            run("cartpole-ppo", start_from=source, steps=1, **change)
