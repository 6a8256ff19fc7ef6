import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rig import command
from typer.testing import CliRunner

from offbook.actors import load_policy
from offbook.actors.analysis import analyze
from offbook.cli.main import app
from offbook.cli.messages import describe_summary
from offbook.cli.progress import Display
from offbook.configs import presets
from offbook.core.errors import UserError
from offbook.core.settings import Stop


def test_help_imports_nothing_heavy():
    script = "import sys, offbook.cli.main; print({'torch', 'numpy', 'ray', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert all(name in command("--help").stdout for name in ("train", "resume", "eval", "analyze", "list"))


def test_list_shows_every_preset():
    assert set(presets()) <= set(command("list").stdout.split())


def test_train_resume_and_eval_from_a_folder_with_the_users_own_learner(tmp_path):
    for name in ("learner.py", "core.py", "configs.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    trained = command("train", "env=Acrobot-v1", "algorithm=ppo", "actors=0", "stop.env_steps=2e3", cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    assert trained.returncode == 0 and f"offbook eval runs/{run.name}" in trained.stdout
    assert all(word in trained.stdout for word in ("return", "steps/s", "left")) and "\x1b" not in trained.stdout
    assert "4,096 steps" in command("resume", run, "stop.env_steps=4000").stdout
    assert "nothing was done" in command("resume", run).stdout
    result = json.loads(command("eval", run, "--episodes", 3, "--json").stdout)
    assert set(result) == {"mean", "ci95", "episodes"} and result["episodes"] == 3 and -500 <= result["mean"] < 0


def test_a_mistake_exits_with_two_and_one_line(tmp_path):
    for words, cause in [(["train", "cartpole-ppo", "sed=1"], "'seed'"), (["eval", "nowhere"], "no such folder")]:
        result = command(*words, cwd=tmp_path)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1) and cause in result.stderr


def test_a_setting_written_as_an_option_or_the_reverse_is_shown_its_form(tmp_path):
    assert "written learning_rate=VALUE" in command("train", "cartpole-ppo", "--learning-rate", 1, cwd=tmp_path).stderr
    assert "write --seed" in str(CliRunner().invoke(app, ["eval", "nowhere", "seed=1"]).exception)


def test_a_users_metric_named_stage_is_not_taken_for_alphagos(run, capsys):
    statuses = []
    summary = run("cartpole-ppo", steps=1, progress=statuses.append).summary | {"stage": 2}
    Display().show(replace(statuses[-1], metrics=statuses[-1].metrics | {"stage": 2}))
    assert "  return " in capsys.readouterr().out and "To train on" in describe_summary(statuses[0], summary)


def test_a_resumed_run_that_got_nothing_done_in_its_time_is_not_said_to_have_had_none(run):
    statuses = []
    idle = run("cartpole-ppo", steps=1, progress=statuses.append).summary | {"stopped_by": "stop.seconds", "updates": 0}
    timed = statuses[0].settings.model_copy(update={"stop": Stop(seconds=10)})
    for seconds, remark in (7, "too soon"), (10, "nothing was done"):
        start = replace(statuses[0], settings=timed, resumed=idle | {"seconds": seconds})
        assert remark in describe_summary(start, idle)


def test_eval_plays_a_game_agent_against_fixed_opponents(tictactoe):
    result = json.loads(command("eval", tictactoe.path, "--episodes", 20, "--json").stdout)
    assert list(result["opponents"]) == ["random", "rollouts:100", "rollouts:1000"] and result["episodes"] == 60
    assert all(match["losses"] == 0 and match["wins"] + match["draws"] == 20 for match in result["opponents"].values())
    assert result["opponents"]["random"]["mean"] > 0.8


def test_analyze_gives_a_line_for_each_position(connect4, tmp_path):
    (path := tmp_path / "positions.txt").write_text("121212 18 0 0\n12121\n-\n111111\n")
    lines = command("analyze", connect4.path, "--positions", path, "--simulations", 200, "--json").stdout.splitlines()
    win, block, start, full = map(json.loads, lines)
    assert (win["move"], win["value"], win["policy"]) == (1, 1, [1, 0, 0, 0, 0, 0, 0])
    assert block["move"] == 1 and start["position"] == "-" and full["policy"][0] == 0


def test_analyze_without_simulations_is_the_loaded_policy(connect4, tmp_path):
    (path := tmp_path / "positions.txt").write_text("4\n")
    policy = load_policy(connect4)
    board, _ = policy.observe("4")
    (found,) = analyze(policy, path, 0)
    assert found["move"] == policy.act(board, [True] * 7) + 1
    assert found["value"] == pytest.approx(policy.value(board, [True] * 7), abs=1e-4)


@pytest.mark.parametrize(
    "text",
    ["\ufeff4453\r\n\r\n12\r\n", "4453,1\r12;2", '# note\n  "4453"\tx\n,,\n12  \n\n', "sep=;\n4.453E+03;1\n12.0;2"],
    ids=["windows", "csv", "typed", "spreadsheet"],
)
def test_positions_are_read_as_people_save_them(connect4, tmp_path, text):
    (path := tmp_path / "positions.txt").write_bytes(text.encode())
    assert [found["position"] for found in analyze(load_policy(connect4), path, 0)] == ["4453", "12"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"44\n\n408\n", "line 3: '408' is not a position"),
        (b"44\n1111111\n", "line 2: move 7 of 1111111 is not legal"),
        (b"1212121\n", "line 1: move 7 of 1212121 ends the game"),
        (b'"4,453",1', "'4,453' is not a position"),
        (b"4 453;1", "'4 453' is not a position"),
        (b"4.45E+03", "'4450' is not a position"),
        (b"#N/A", "'#N/A' is not a position"),
        (b"\n", "no positions"),
        ("44".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_position_is_named_by_its_line(connect4, tmp_path, text, message):
    (path := tmp_path / "positions.txt").write_bytes(text)
    with pytest.raises(UserError, match=message):
        next(analyze(load_policy(connect4), path, 0))


def test_a_saved_policy_refuses_what_it_cannot_answer(run, tmp_path):
    policy = load_policy(run("cartpole-ppo", steps=1))
    for arguments, message in [(([0, 0],), r"shape \(4,\)"), (([np.nan] * 4,), "NaN"), (([0] * 4, [0, 0]), "legal")]:
        with pytest.raises(UserError, match=message):
            policy.act(*arguments)
    with pytest.raises(UserError, match="Only a board game"):
        next(analyze(policy, tmp_path, 0))
