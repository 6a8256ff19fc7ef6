import re

import pytest
import torch
from rig import ROOT, contents

from offbook.cluster import config, train
from offbook.configs import presets
from offbook.core.errors import UserError
from offbook.learner.algorithms import ALGORITHMS, find_algorithm

PLAIN = "env: CartPole-v1\nalgorithm: ppo\n"


def settings_of(tmp_path, text, *words):
    (path := tmp_path / "settings.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return config.resolve(config.override(config.read_source(path), config.parse_overrides(list(words)))).settings


@pytest.mark.parametrize(("text", "number"), [("1e6", 10**6), ("1_000_000", 10**6), ("2.5e3", 2500), ("'7'", 7)])
def test_numbers_are_read_as_people_write_them(tmp_path, text, number):
    assert settings_of(tmp_path, PLAIN + f"stop:\n  env_steps: {text}\n").stop.env_steps == number
    settings = settings_of(tmp_path, PLAIN, f"stop.env_steps={text}", "learning_rate=1e-4")
    assert (settings.stop.env_steps, settings.learning_rate) == (number, 0.0001)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert settings_of(tmp_path, (PLAIN + "\nseed: 3\n").replace("\n", "\r\n").encode(encoding)) == settings_of(
        tmp_path, PLAIN, "seed=3"
    )


def test_a_stop_that_the_user_gives_replaces_all_of_the_files(tmp_path):
    text = PLAIN + "stop: {env_steps: 5, episode_return: 9}\n"
    assert settings_of(tmp_path, text, "stop.seconds=3").stop.model_dump(exclude_none=True) == {"seconds": 3}
    assert settings_of(tmp_path, text, "stop=null").stop.model_dump(exclude_none=True) == {}
    assert settings_of(tmp_path, text, "seed=1").stop.env_steps == 5


def test_one_network_setting_leaves_the_others_as_the_spaces_suggest(tmp_path):
    network = settings_of(tmp_path, "env: ALE/Breakout-v5\nalgorithm: dqn\n", "network.hidden=[256]").network
    assert (network.kind, network.hidden) == ("cnn", (256,))


BOMB = "a0: &a0 {x: 1, y: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "seed: 1\nseed: 2\n", 'line 4 .*duplicate key "seed"'),
        (PLAIN + "stop.seconds: 1\nstop: {seconds: 2}\n", "'stop.seconds' twice"),
        (PLAIN + "seed: [1\n", "not valid YAML"),
        (PLAIN + "seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (PLAIN + "seed: " + "[" * 5000, "not valid YAML"),
        ("- 1\n", "key: value"),
        ("enviroment: CartPole-v1\nalgorithm: ppo\n", "No env is named"),
        (BOMB, "more than 1000 settings"),
        ("#" * 2**21, "larger than 1 MB"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_one_message(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        settings_of(tmp_path, text)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("cartpole-ppo", {"learning_rat": 1}, "'learning_rat' is not a setting of ppo. Did you mean 'learning_rate'"),
        ("cartpole-ppo", {"stop": {"second": 1}}, "Did you mean 'stop.seconds'"),
        ("connect4-alphazero", {"simulations": 1}, "Did you mean search.simulations"),
        ("cartpole-ppo", {"gamma": 1.5}, "gamma=1.5 is not valid: .*less than or equal to 1"),
        ("cartpole-ppo", {"network": {"hidden": 64}}, "network.hidden=64 .*Write a list"),
        ("cartpole-ppo", {"network": {"kind": "cnn"}}, "needs images"),
        ("cartpole-ppo", {"network": {"hidden": [65536] * 4}}, "parameters"),
        ("cartpole-ppo", {"envs": 2, "actors": 3}, "Each needs at least one"),
        ("cartpole-ppo", {"redis": "localhost"}, "redis=localhost is not valid"),
        ("cartpole-ppo", {"device": "gpu"}, "device=gpu is not a device"),
        ("cartpole-ppo", {"device": f"cuda:{torch.cuda.device_count()}"}, "GPU that is missing"),
        ("pong-ppo", {"env": "CartPole-v1"}, "not an Atari game"),
        ("cartpole-dqn", {"replay_capacity": 10}, "cannot hold one rollout"),
        ("pong-dqn", {"replay_capacity": 2 * 10**9}, "needs .* GB"),
        ("cartpole_ppo", {}, "neither a preset nor a file. Did you mean 'cartpole-ppo'"),
        (
            None,
            {"env": "cartpole-v1", "algorithm": "ppo"},
            "Unknown environment 'cartpole-v1'. Did you mean 'CartPole-v1'",
        ),
        (None, {"env": "nowhere:Thing-v0", "algorithm": "ppo"}, "needs the module 'nowhere'"),
        (None, {"env": "CartPole-v1", "algorithm": "ppo2"}, "Unknown algorithm 'ppo2'. Did you mean 'ppo'"),
        (None, {"env": "CartPole-v1"}, "No algorithm is named"),
        (None, {"env": "Pendulum-v1", "algorithm": "dqn"}, "does not fit env=Pendulum-v1: dqn needs Discrete actions"),
        (None, {"env": "CartPole-v1", "algorithm": "alphazero"}, "needs a board game"),
        (None, {"env": "connect4", "algorithm": "ppo"}, "two-player game"),
        (None, {"env": "probes:TupleSeen-v0", "algorithm": "ppo"}, "Tuple observation space"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, source, settings, message):
    with pytest.raises(UserError, match=message):
        train(source, out=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


def test_an_existing_run_or_any_other_folder_with_files_is_never_overwritten(run, tmp_path):
    trained = run("cartpole-ppo", steps=1)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"already holds a run.*offbook resume"):
        train("cartpole-ppo", out=trained)
    with pytest.raises(UserError, match="not an empty folder"):
        train("cartpole-ppo", out=tmp_path, resume=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("preset", presets())
def test_every_preset_trains(run, preset, device):
    smaller = {"learning_starts": 200, "replay_capacity": 5000} if "ppo" not in preset else {}
    summary = run(preset, steps=400, device=device, **smaller).summary
    assert summary["env_steps"] >= 400 and summary["updates"] > 0 and summary["device"] == device


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/configs/*.yaml")), ids=lambda path: path.name)
def test_the_benchmarks_settings_are_valid(path):
    assert config.resolve(config.read_source(path)).settings.stop.seconds


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_docs_name_every_setting(algorithm):
    pages = (ROOT / f"docs/{algorithm}.md").read_text() + (ROOT / "docs/settings.md").read_text()
    assert set(config.setting_names(find_algorithm(algorithm).Settings)) <= set(re.findall(r"`([\w.]+)`", pages))
