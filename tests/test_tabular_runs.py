"""Exact, tabular and linear methods as runs."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from test_tabular import SMALL, Aim, Echo

from offbook.actors import load_policy
from offbook.cli.main import app
from offbook.cluster import Run, evaluate, export, resume, train
from offbook.core.errors import RunError, UserError
from offbook.envs.finite import Model, model_from_env, textbook_model
from offbook.learner import tabular
from offbook.learner.methods import METHODS


def weights(run):
    return load_file(max(run.path.glob("checkpoints/*/learner.safetensors")))["weights"]


@pytest.mark.parametrize("algorithm", [name for name in METHODS if not METHODS[name].inverse])
def test_each_trains_resumes_and_is_evaluated_and_its_config_repeats_it(run, algorithm):
    env, exact = Aim if algorithm == "linear-dpg" else "small-gridworld", METHODS[algorithm].kind == "exact"
    first = run(env=env, algorithm=algorithm, max_episode_steps=50, steps=16 if exact else 500)
    again = run(first.path / "config.yaml", steps=16 if exact else 500)
    assert_array_equal(*(load_policy(one).snapshot.weights["weights"] for one in (first, again)))
    summary = resume(first, stop={"env_steps": 1000}).summary
    assert summary["stopped_by"] == ("convergence" if exact else "stop.env_steps")
    steps = [row["env_steps"] for row in first.metrics]
    assert steps == sorted(set(steps)) and (exact or steps[-1] == 1000)
    result = evaluate(first, episodes=4)
    assert env is Aim or result["exact"]["value"] == summary["exact_value"]


def test_rounding_is_not_given_as_a_standard_deviation(run):
    solved = run(env="cliff", algorithm="value-iteration", gamma=0.97, steps=10**6)
    assert evaluate(solved, episodes=2)["exact"]["std"] == 0


def test_a_run_learns_what_the_function_does_and_resuming_loses_nothing(run):
    coin = Model(0, [0, 0, 1, 1], 0.5, 0, [0, 1, 0, 3], True)  # each step is an episode, so none is cut by a stop
    for algorithm, settings in (("dyna-q-plus", {"step_size": 0.1}), ("mc-control", {}), ("lstd", {})):
        resumed = resume(run(env=coin, algorithm=algorithm, steps=700, **settings), stop={"env_steps": 2000})
        assert_array_equal(weights(resumed), tabular.learn(algorithm, coin, steps=2000, **settings).weights)


def test_the_commands_solve_evaluate_and_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in ("train env=Taxi-v4 algorithm=Value_Iteration --out best", "train taxi-q-learning --out q", "eval q"):
        app(line.split(), standalone_mode=False)
    said = capsys.readouterr().out
    assert "Reached convergence" in said and said.count("6.32746, which is the optimum") == 2
    app(["eval", "best", "--json", "--episodes", "400"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert result["exact"]["return"] == pytest.approx(7.93) == pytest.approx(result["mean"], abs=2 * result["ci95"])
    app(["report", "."], standalone_mode=False)
    assert "exact_value" in Path("report.html").read_text() and len(Run(Path("q")).metrics) > 40
    best = tabular.value_iteration(model_from_env("Taxi-v4"))
    assert_allclose(load_policy("best").value(np.arange(500)), best.values)


@pytest.mark.parametrize(("algorithm", "sample"), [("dqn", False), ("ppo", False), ("ppo", True)])
def test_a_deep_agent_is_valued_exactly_and_can_be_the_policy_to_predict(run, algorithm, sample):
    deep = run(env=SMALL, algorithm=algorithm, gamma=0.8, max_episode_steps=3, steps=1100)
    result, actions = evaluate(deep, episodes=3000, sample=sample), load_policy(deep).act(np.arange(6))
    exact, values = result["exact"], tabular.evaluate_policy(SMALL, actions)
    assert exact["return"] == pytest.approx(result["mean"], abs=2 * result["ci95"])
    assert exact["optimum"] == pytest.approx(SMALL.start @ tabular.value_iteration(SMALL).values)
    assert (exact["value"] == pytest.approx(SMALL.start @ values)) != sample
    assert exact["gap"] == pytest.approx(exact["optimum"] - exact["value"], abs=1e-8)
    predicted = run(env=SMALL, algorithm="policy-evaluation", policy=deep.path, steps=100)
    assert_allclose(load_policy(predicted).value(np.arange(6)), values)


def test_a_given_policy_is_saved_with_its_values_and_evaluated_as_it_is(run, tmp_path):
    (tmp_path / "mine.py").write_text("def leaning(state): return [0.1, 0.6, 0.2, 0.1]\ndef row(s): return [1, s // 4]")
    names = {"policy": f"{tmp_path}/mine.py:leaning", "features": f"{tmp_path}/mine.py:row"}
    predicted = run(env="small-gridworld", algorithm="lstd", steps=500_000, **names)
    (tmp_path / "mine.py").unlink()
    model, policy, x = (
        textbook_model("small-gridworld"),
        [[0.1, 0.6, 0.2, 0.1]] * 16,
        np.c_[np.ones(16), np.arange(16) // 4],
    )
    fixed = x @ tabular.td_fixed_point(model, x, policy)
    assert_allclose(load_policy(predicted).value(np.arange(16)), fixed, rtol=0.05)
    result = evaluate(predicted, episodes=300)
    assert result["mean"] == pytest.approx(model.start @ tabular.evaluate_policy(model, policy), abs=2 * result["ci95"])
    assert result["exact"]["value_error"] ** 2 == pytest.approx(tabular.value_error(model, fixed, policy), rel=0.05)


def test_features_of_real_numbers_come_from_the_runs_own_copy(run, tmp_path):
    (tmp_path / "mine.py").write_text("def line(seen): return [1, seen[0]]")
    trained = run(
        env=Aim,
        algorithm="linear-dpg",
        features=f"{tmp_path}/mine.py:line",
        actor_step_size=0.02,
        noise=0.1,
        steps=6000,
    )
    (tmp_path / "mine.py").write_text("def line(seen): return [0, 0]")
    assert_allclose(load_policy(trained).act([[-0.5], [0.5]]), [[13], [17]], atol=0.15)
    with pytest.raises(UserError, match="cannot be exported"):
        export(trained, tmp_path / "policy.onnx")


def test_tiles_and_tables_are_exported(run, tmp_path):
    car = run("mountaincar-sarsa", steps=2_000_000, evaluation={"every_steps": 1_000_000}, max_episode_steps=500)
    assert [row["env_steps"] for row in car.evaluations] == [1_000_000, 2_000_000] and car.summary["eval_return"] > -150
    seen = np.random.default_rng(0).uniform([-1.3, -0.08], [0.7, 0.08], (200, 2)).astype(np.float32)
    echo = run(env=Echo, algorithm="q-learning", epsilon=1, steps=1000)
    told = {"mood": np.array([-1, 1]), "place": np.array([[4], [3]])}
    assert load_policy(echo).act(told).tolist() == [[4, -1], [3, 1]]
    for trained, observations, inputs in ((car, seen, {"observation": seen}), (echo, told, told)):
        export(trained, tmp_path / "policy.onnx")
        actions, values = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
        assert_array_equal(actions, load_policy(trained).act(observations))
        assert_allclose(values, load_policy(trained).value(observations), rtol=1e-5)


def test_a_policy_that_never_ends_has_no_value_and_a_task_with_a_stale_table_none_at_all(run, caplog):
    stuck = run(env="cliff", algorithm="sarsa", max_episode_steps=10, steps=1)
    result = evaluate(stuck, episodes=1)
    exact = result["exact"]
    assert (exact["value"], exact["gap"], exact["optimum"], exact["return"]) == (None, None, -13, result["mean"])
    halved = run(
        env="CliffWalking-v1",
        wrappers=[{"ClipReward": {"min_reward": -0.5}}],
        max_episode_steps=10,
        algorithm="td",
        steps=100,
    )
    assert halved.summary["episode_return"] == -5 and "exact" not in evaluate(halved, episodes=1)
    assert "wrapped in ClipReward" in caplog.text


def waiting(pays, flipped=False):
    return Model([0, 0, 1], [0, 1, int(flipped)], 1, [0, 1, 1], [0, 0, pays], [0, 0, 1], start=0, gamma=1)


def test_what_belongs_to_an_earlier_model_is_not_resumed(run):
    solved = run(env=waiting, env_args={"pays": 5}, algorithm="value-iteration", steps=100)
    assert resume(solved, env_args={"pays": -3}).summary["start_value"] == 0
    planned = run(env=waiting, env_args={"pays": 5}, algorithm="dyna-q", step_size=1, steps=100)
    for steps, changes in (
        (200, {"wrappers": ["RecordEpisodeStatistics"]}),
        (300, {"wrappers": [], "env_args": {"flipped": True, "pays": 2}}),
    ):
        summary = resume(planned, stop={"env_steps": steps}, **changes).summary
        assert summary["updates"] == 11 * steps
    assert load_policy(planned).value(1, [0, 1]) == 2


def test_a_resumed_run_keeps_a_given_step_size_and_refuses_a_policy_that_has_changed(run):
    theirs = run(env="FrozenLake-v1", algorithm="q-learning", steps=1)
    predicted = run(env="FrozenLake-v1", algorithm="td", policy=theirs.path, steps=100)
    summary = resume(predicted, step_size=0.5, stop={"episodes": 200}).summary
    assert (summary["step_size"], summary["episodes"], summary["stopped_by"]) == (0.5, 200, "stop.episodes")
    resume(theirs, stop={"env_steps": 100_000})
    with pytest.raises(UserError, match="has changed since"):
        resume(predicted, stop={"episodes": 300})


def test_check_looks_at_the_table(capsys):
    app(["check", "FrozenLake-v1"], standalone_mode=False)
    assert "16 states: value-iteration solves it" in capsys.readouterr().out
    app(["check", "test_exact:Stale", "env_args.pays=2"], standalone_mode=False)
    assert "Warning: Stale does not follow its table" in capsys.readouterr().out


def test_diverging_keeps_the_last_sound_checkpoint(run):
    sound = run("mountaincar-sarsa", steps=1000)
    with pytest.raises(RunError, match="diverged"):
        resume(sound, step_size=9, stop={"env_steps": 10**6})
    assert np.abs(load_policy(sound).snapshot.weights["weights"]).max() < 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actors": 2}, "one process"),
        ({"learning_rate": 0.1}, "Here that is 'step_size'"),
        ({"network": {"hidden": [8]}}, "not a setting of sarsa"),
        ({"kappa": 0.1}, "not a setting of sarsa"),
        ({"algorithm": "qlearning"}, "Did you mean 'q-learning'"),
        ({"env": "tictactoe"}, "board game"),
        ({"env": "ALE/Pong-v5"}, "at most 64"),
        ({"env": "gridworld", "gamma": 1}, "for ever"),
        ({"env": "gridworld", "gamma": 1, "algorithm": "value-iteration"}, "for ever"),
        ({"env": "CartPole-v1", "algorithm": "policy-iteration"}, "has no model"),
        ({"env": "blocking-maze", "algorithm": "policy-iteration"}, "rules change"),
        ({"env": "short-corridor", "algorithm": "value-iteration"}, "look alike"),
        ({"env": lambda: Model(0, 0, 0.5, 0, 1)}, "sum to 0.5, not 1"),
        ({"env_args": {"size": 3}}, "cliff has no env_args.size"),
        ({"policy": "random"}, "Use uniform, a run"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(out=tmp_path / "run", **{"env": "cliff", "algorithm": "sarsa"} | settings)
    assert not (tmp_path / "run").exists()
