"""`offbook sweep`, on real Ray Tune."""

import json
import os
import signal

import pytest
from rig import command, contents, is_alive, started, wait_for

from offbook.cluster import Run, sweeps, train
from offbook.core.errors import UserError

PAYING = """
import fcntl, pathlib, time, gymnasium, numpy as np

class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.pay, self.training = config["pay"], 0 < config.worker_index % 7 <= 2
        self.lock = open(pathlib.Path(__file__).with_name(f"lock{config.worker_index}"), "w")
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.pay == 5 and self.training and pathlib.Path(__file__).with_name("slow").exists():
            time.sleep(0.1)
        return 0, np.nan if self.pay == 9 and self.training else self.pay, True, False, {}

    def close(self):
        self.lock.close()
"""


def test_a_plan_is_every_grid_point_with_each_sample_and_each_seed():
    grid, random = ["network.hidden=[8,8],[4]"], ["learning_rate=log:1e-6..1", "epochs=2..4", "clip=-1..1.0", "lag=0,1"]
    sweep = sweeps.plan({"seed": 5}, grid, random, samples=200, seeds=2, episodes=1)
    assert sweep == sweeps.plan({"seed": 5}, grid, random, samples=200, seeds=2, episodes=1)
    assert len(sweep.trials()) == 800 and {flat["seed"] for flat in sweep.trials().values()} == {5, 6}
    drawn = {key: [variant[key] for variant in sweep.variants] for key in sweep.variants[0]}
    assert drawn["network.hidden"] == [[8, 8]] * 200 + [[4]] * 200 and drawn["clip"][:200] == drawn["clip"][200:]
    assert set(drawn["epochs"]) == {2, 3, 4} and set(drawn["lag"]) == {0, 1} and len(set(drawn["clip"])) > 150
    assert 160 < sum(rate < 1e-3 for rate in drawn["learning_rate"]) < 240


@pytest.mark.parametrize(
    ("base", "grid", "random", "message"),
    [
        ({}, ["epoch=1,2"], [], "Did you mean 'epochs'"),
        ({}, ["gamma=0.9,2"], [], "gamma=2 is not valid"),
        ({}, ["gamma=0.9..1"], [], "use --random"),
        ({}, [], ["gamma=log:0..1"], "both above 0"),
        ({}, ["seed=1,2"], [], "--seeds"),
        ({}, [f"{key}={','.join(map(str, range(99)))}" for key in "abc"], [], "2,910,897 trials"),
        ({"stop": None}, [], [], "needs a budget"),
    ],
)
def test_a_mistake_in_any_trial_is_found_before_ray_starts(tmp_path, base, grid, random, message):
    flat = {"env": "CartPole-v1", "algorithm": "ppo"} | ({} if base else {"stop.seconds": 1})
    with pytest.raises(UserError, match=message):
        sweeps.run(sweeps.plan(flat, grid, random, 10, 3, 1), tmp_path / "sweep", False, None, print)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_sweep_is_interrupted_resumed_and_ranked_and_its_best_can_be_trained(tmp_path):
    (tmp_path / "paying.py").write_text(PAYING)
    (tmp_path / "slow").touch()
    words = ["env=paying.py", "algorithm=ppo", "envs=2", "rollout=4", "stop.env_steps=400", "epochs=1", "--seeds", "2"]
    words += ["--grid", "env_args.pay=1,5,9", "--parallel", "2", "--episodes", "2", "--out", "sweep"]
    folder = tmp_path / "sweep"
    with started("sweep", *words, cwd=tmp_path) as driver:
        wait_for(
            lambda: (
                driver.poll() is not None
                or (Run(folder / "002-seed0").metrics and (folder / "results/001-seed0.json").exists())
            )
        )
        family = driver.children(recursive=True)
        os.killpg(driver.pid, signal.SIGINT)
        errors = driver.communicate(timeout=120)[1]
        wait_for(lambda: not any(map(is_alive, family)), 5)
    assert driver.returncode == 130 and "--out sweep --resume" in errors and "Traceback" not in errors, errors
    assert not (folder / "002-seed0/summary.json").exists() and (folder / "002-seed0/checkpoints/000001").exists()

    (tmp_path / "slow").unlink()
    (tmp_path / "paying.py").write_text("raise SystemExit('the edited file')")
    finished = contents(folder / "001-seed0")
    result = command("sweep", "--out", "sweep", "--resume", "--json", cwd=tmp_path)
    assert result.returncode == 0 and "Changed since the sweep began" in result.stderr, result.stderr
    best, worse, failed = json.loads(result.stdout)
    assert (best["settings"], best["scores"], worse["mean"]) == ({"env_args.pay": 5}, [5, 5], 1)
    assert failed["mean"] is None and ["nan in its reward" in error for error in failed["errors"]] == [True, True]
    assert contents(folder / "001-seed0") == finished and (folder / "002-seed0/checkpoints/000002").exists()
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pickle")]

    (tmp_path / "paying.py").write_text(PAYING)
    assert train(folder / "best.yaml", actors=0, out=tmp_path / "best").summary["episode_return"] == 5
