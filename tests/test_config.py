import json

import jsonschema
import pytest
import torch
import yaml
from rig import ROOT, contents

from offbook.cli import reference
from offbook.cli.schema import json_schema
from offbook.cluster import config, sources, train
from offbook.configs import presets
from offbook.core.errors import UserError
from offbook.learner.algorithms import ALGORITHMS, find_algorithm

PLAIN = "env: CartPole-v1\nalgorithm: ppo\n"


def settings_of(tmp_path, text, *words):
    (path := tmp_path / "settings.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return config.resolve(sources.override(sources.read_source(path), sources.parse_overrides(list(words)))).settings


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
        (BOMB, "more than 100,000 values"),
        (
            BOMB.replace("{x: *", "{<<: [*").replace(", y: *", ", *").replace("}\n", "]}\n").replace("1]}", "1}", 1),
            "values",
        ),
        (PLAIN + "env_args: {a: &a [*a]}", "holds itself"),
        (PLAIN + "".join(f"k{n}: 1\n" for n in range(1000)), "more than 1000 settings"),
        ("seed:\xa01\n" + PLAIN, "no-break space"),
        ("extends: settings.yaml", "extends itself"),
        ("extends: cartpole_ppo", "extends, is neither a preset nor a file. Did you mean 'cartpole-ppo'"),
        ("#" * 2**21, "larger than 1 MB"),
    ],
    ids=range(15),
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
        (None, {"env": "nowhere:Thing-v0", "algorithm": "ppo"}, "no module 'nowhere'"),
        (None, {"env": "CartPole-v1", "algorithm": "ppo2"}, "Unknown algorithm 'ppo2'. Did you mean 'ppo'"),
        (None, {"env": "CartPole-v1"}, "No algorithm is named"),
        (None, {"env": "Pendulum-v1", "algorithm": "dqn"}, "does not fit env=Pendulum-v1: dqn needs Discrete actions"),
        (None, {"env": "CartPole-v1", "algorithm": "alphazero"}, "needs a board game"),
        (None, {"env": "connect4", "algorithm": "ppo"}, "board game"),
        ("cartpole-ppo", {"algorithm": "dqn"}, r"is not a setting of dqn\..* comes from cartpole-ppo\.$"),
        ("cartpole-ppo", {"epochs": 0}, r"epochs=0 is not valid: [^.]*\.$"),
        ("cartpole-ppo", {"n_steps": 5}, "Here that is 'rollout'"),
        ("cartpole-ppo", {"wrappers": ["TimeLimt"]}, "Did you mean 'TimeLimit'"),
        ("cartpole-ppo", {"wrappers": ["NormalizeObservation"]}, "missing from the saved policy"),
        ("cartpole-ppo", {"env_args": {"gravty": 1}}, "cannot be made: TypeError.*gravty"),
        ("cartpole-ppo", {"callbacks": ["mlflw"]}, "Did you mean 'mlflow'"),
        ("cartpole-ppo", {"start_from": "nowhere"}, "start_from: .*no such folder"),
        ("tictactoe-alphazero", {"max_episode_steps": 5}, "own rules end every game"),
        ("tictactoe-alphazero", {"wrappers": ["TimeLimit"]}, "wrappers does not apply"),
        ("pong-ppo", {"env_args": {"mode": 1}}, "does not apply to the native Atari"),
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


@pytest.mark.parametrize("preset", [name for name in presets() if name != "go9-alphago"])  # which has its own
def test_every_preset_trains(run, preset, device):
    if "cheetah" in preset:
        pytest.importorskip("mujoco")
    replays = preset.endswith(("dqn", "zero", "ddpg", "td3", "sac"))
    smaller = {"learning_starts": 200, "replay_capacity": 5000} if replays else {}
    smaller |= {"batch_size": 64, "games": 4, "search": {"simulations": 2}} if "alphazero" in preset else {}
    smaller |= {"batch_size": 64, "envs": 4, "search": {"simulations": 2}} if "muzero" in preset else {}
    smaller |= {"envs": 4} if preset.startswith("pong") else {}
    if sources.read_source(preset)["algorithm"] not in ALGORITHMS:
        device = "cpu"
    summary = run(preset, steps=400, device=device, **smaller).summary
    assert summary["env_steps"] >= 400 and summary["updates"] > 0 and summary["device"] == device


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/configs/*.yaml")), ids=lambda path: path.name)
def test_the_benchmarks_settings_are_valid(path):
    if "cheetah" in path.name:
        pytest.importorskip("mujoco")
    assert config.resolve(sources.read_source(path)).settings.device == "cpu"


def test_the_reference_and_the_schema_in_the_docs_are_the_codes():
    assert (ROOT / "docs/reference.md").read_text("utf-8") == reference.markdown(), "run: make docs"
    assert (ROOT / "docs/settings.schema.json").read_text("utf-8") == json_schema(), "run: make docs"


@pytest.mark.parametrize(("algorithm", "row"), [("ppo", ["learning_rate", "0.001"]), ("sarsa", ["epsilon", "0.1"])])
def test_a_terminal_gets_one_plain_row_for_each_setting(algorithm, row, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    reference.show(algorithm)
    text = capsys.readouterr().out
    assert [line.split()[:2] for line in text.splitlines() if line.startswith(f"{row[0]} ")] == [row]
    assert not set(text) & set("`|#")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_setting_has_a_meaning(algorithm):
    model = find_algorithm(algorithm).Settings
    assert [setting.key for setting in reference.settings_of(model) if setting.meaning] == [
        *config.setting_names(model)
    ]


def test_the_schema_takes_what_offbook_takes_and_flags_mistakes(run):
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    validator.check_schema(validator.schema)
    for path in [*presets().values(), run("cartpole-dqn", steps=1).path / "config.yaml"]:
        validator.validate(yaml.safe_load(path.read_text()))  # PyYAML reads 1e-3 as text, as some editors do
    validator.validate({"extends": "x", "network.hidden": [8], "env_args.size": 3, "wrappers": [{"A": {"b": 1}}, "C"]})
    validator.validate({"algorithm": "mine.py", "my_setting": 1})
    for wrong in ({"gama": 1}, {"gamma": 2}, {"stop": {"second": 1}}, {"network.kind": "rnn"}, {"seed": "one"}):
        assert not validator.is_valid(wrong), wrong


def test_a_file_extends_a_preset_or_another_file(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/pole.yaml").write_text("extends: cartpole-ppo\nepochs: 3\nnetwork: {hidden: [8]}\n")
    settings = settings_of(tmp_path, "extends: base/pole.yaml\nstop: {seconds: 5}\nnetwork.activation: relu", "envs=2")
    assert (settings.env, settings.rollout, settings.epochs, settings.envs) == ("CartPole-v1", 32, 3, 2)
    assert (settings.network.hidden, settings.network.activation) == ((8,), "relu")
    assert settings.stop.model_dump(exclude_none=True) == {"seconds": 5}


def test_arguments_stay_whole_and_one_entry_of_them_can_be_changed(tmp_path):
    text = "env: probes:Noise-v0\nalgorithm: ppo\nenv_args: {table: {a.b: 1, c: {}, d: 2}, e: &e [1], f: *e}\n"
    arguments = settings_of(tmp_path, text, "env_args.table.d=3").env_args
    assert arguments == {"table": {"a.b": 1, "c": {}, "d": 3}, "e": [1], "f": [1]}
