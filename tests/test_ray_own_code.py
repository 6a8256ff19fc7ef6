"""The user's code in real Ray actors: from files that then change or vanish, from a script, and from a notebook."""

import json
import os
import signal
import subprocess
import sys

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from rig import command, is_alive, started, training, wait_for
from test_own_code import TRUNK, WORLD, edited_ppo

from offbook.cluster import Run

SIMULATOR = """
import fcntl, pathlib, subprocess, sys, time
import world

class Simulator(world.World):
    '''Holds a lock by its index, as it might a port, and a child process that takes seconds to end.'''

    def __init__(self, config):
        super().__init__()
        self.folder = pathlib.Path(config["folder"])
        self.index = config.worker_index + config.vector_index
        self.lock = open(self.folder / f"lock{self.index}", "w")
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        (self.folder / f"child{self.child.pid}").touch()

    def step(self, action):
        time.sleep(1 if (self.folder / "slow").exists() else 0.001)
        return super().step(action)

    def close(self):
        time.sleep(5 if self.index else 0)
        self.child.kill()
        self.child.wait()
        self.lock.close()
"""


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in ({"world.py": WORLD, "rules.py": "PAY = 1", "data.txt": "0"} | files).items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.slow
def test_actors_and_the_learner_use_the_runs_copy_though_the_files_are_gone_before_they_start(tmp_path):
    project = write(tmp_path / "project", **{"net.py": TRUNK, "my_ppo.py": edited_ppo()})
    words = ["env=project/world.py:World", "algorithm=project/my_ppo.py", "network.trunk=project/net.py:Trunk"]
    words += ["wrappers=project/world.py:Times", "actors=1", "dashboard=false", "envs=2", "rollout=8", "bonus=7"]
    with started("train", *words, "stop.env_steps=32", "--out", "run", cwd=tmp_path) as driver:
        wait_for(lambda: driver.poll() is not None or (tmp_path / "run/code/1").exists())
        (project / "rules.py").write_text("raise SystemExit('the edited file')")
        for name in ("world.py", "net.py", "my_ppo.py"):
            (project / name).unlink()
        errors = driver.communicate(timeout=200)[1]
    assert (driver.returncode, errors) == (0, "")
    summary = Run(tmp_path / "run").summary
    assert (summary["episode_return"], summary["mine"]) == (2, 14)


@pytest.mark.slow
def test_simulators_have_indices_of_their_own_and_are_closed_on_ctrl_c_in_the_middle_of_a_slow_rollout(tmp_path):
    write(tmp_path, **{"simulator.py": SIMULATOR})
    words = ["env=simulator.py:Simulator", f"env_args.folder={tmp_path}", "algorithm=ppo", "envs=4", "rollout=64"]
    words += ["actors=2", "dashboard=false", "evaluation.every_steps=256", "evaluation.episodes=2"]
    run = Run(tmp_path / "run")
    with training(run.path, *words, cwd=tmp_path) as (driver, family):
        wait_for(lambda: run.evaluations)
        (tmp_path / "slow").touch()  # a rollout now takes longer than actors are waited for
        os.killpg(driver.pid, signal.SIGINT)
        errors = driver.communicate(timeout=120)[1]
        children = [int(path.name.removeprefix("child")) for path in tmp_path.glob("child*")]
        assert len(children) == 7 and not any(map(psutil.pid_exists, children))
        wait_for(lambda: not any(map(is_alive, family)), 5)
    assert driver.returncode == 130 and "Traceback" not in errors
    assert run.evaluations[0]["eval_return"] == 3 and run.evaluations[0]["env_steps"] == 256


@pytest.mark.slow
def test_a_class_from_a_notebook_trains_on_ray_actors(tmp_path):
    write(tmp_path)
    cells = [
        "import world, torch\nfrom offbook.cluster import evaluate, train\nfrom offbook.actors import load_policy",
        "SCALE = 5\nclass Mine(world.World):\n"
        "    def step(self, action):\n        seen, reward, *rest = super().step(action)\n"
        "        return seen, SCALE * reward, *rest",
        TRUNK,
        "run = train(env=Mine, algorithm='ppo', network={'trunk': Trunk}, actors=1, dashboard=False, rollout=8, "
        "stop={'env_steps': 1}, evaluation={'every_seconds': 99, 'episodes': 2})",
        "print(run.summary['episode_return'], run.summary['eval_return'], evaluate(run)['mean'], "
        "load_policy(run).act([0]) in (0, 1))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client = NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
    client.execute()
    assert notebook.cells[-1].outputs[0].text == "15.0 15.0 15.0 True\n"


@pytest.mark.slow
def test_a_scripts_class_is_found_again_by_the_command_line_only_if_the_script_is_guarded(tmp_path):
    call = "train(env=World, algorithm='ppo', actors=0, rollout=4, stop={'env_steps': 1}, out=__file__[:-3])"
    head = WORLD + "from offbook.cluster import train\n"
    write(tmp_path, **{"guarded.py": f"{head}if __name__ == '__main__':\n    {call}", "bare.py": head + call})
    for name in ("guarded", "bare"):
        subprocess.run([sys.executable, tmp_path / f"{name}.py"], check=True)
    assert json.loads(command("eval", tmp_path / "guarded", "--json").stdout)["mean"] == 3
    refused = command("eval", tmp_path / "bare")
    assert refused.returncode == 2 and "env=file.py:Name" in refused.stderr
