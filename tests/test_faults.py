"""Real Ray and Redis, with processes killed and frozen. `pytest -m slow` runs every fault in every algorithm."""

import gc
import itertools
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress

import numpy as np
import probes
import pytest
from harm import SIGNALS, TITLES, harm, processes
from rig import ROOT, Rig, command, is_alive, newest_row, started, training, wait_for

from offbook.actors import load_policy
from offbook.cluster import Callback, Run, faults, resume, scale
from offbook.cluster.segments import read_span
from offbook.core.checkpoints import checkpoint_paths, find_checkpoint
from offbook.core.chunks import decode
from offbook.core.errors import RunError, UserError
from offbook.core.plans import assign
from offbook.core.settings import FaultSettings

REDIS = "redis=local" if shutil.which("redis-server") else "redis=null"
COMMON = ["actors=2", "dashboard=false", "checkpoint_seconds=2"]
RUNS = {
    "ppo": ["cartpole-ppo", "lag=1"],
    "dqn": ["cartpole-dqn", "replay_capacity=10_000_000"],
    "alphazero": ["tictactoe-alphazero", "games=32", "learning_starts=100"],
}
EVERY = list(itertools.product(TITLES, SIGNALS))
QUICK = [("ppo", "redis=null", [("actor", "freeze"), ("store", "kill"), ("learner", "kill")])]
WHOLE = [pytest.param(name, store, EVERY, marks=pytest.mark.slow) for name in RUNS for store in ("redis=null", REDIS)]


@pytest.fixture(autouse=True)
def probes_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    )
    monkeypatch.setenv("PROBE_FOLDER", str(tmp_path))


def assert_sound(run):
    """Each step is shown once and, with a replay, is on disk once."""
    steps, manifest = [row["env_steps"] for row in run.metrics], find_checkpoint(run).manifest
    assert steps == sorted(steps) and all(
        np.isfinite(weight).all() for weight in load_policy(run).snapshot.weights.values()
    )
    if "replay_size" in manifest["metrics"]:
        saved = [decode(data) for _, data in read_span(run.path / "replay", (1, 2**62), manifest["segments"])]
        assert len({chunk.stamp[:3] for chunk in saved}) == len(saved)
        assert sum(chunk.steps for chunk in saved) == manifest["metrics"]["env_steps"]


@pytest.mark.parametrize(("name", "store", "harms"), QUICK + WHOLE)
def test_a_run_outlasts_each_fault_and_then_a_sigterm_to_its_whole_group(tmp_path, name, store, harms):
    run = Run(tmp_path / "run")
    with training(run.path, *RUNS[name], *COMMON, store) as (driver, family):
        for role, how in harms:
            wait_for(lambda: checkpoint_paths(run.path) and newest_row(driver, run).get("actors") == 2)
            versions = newest_row(driver, run)["version"]
            print(f"{name}, {store}: {role} {how}: back after {harm(driver, run, role, how):.1f} s")
            assert newest_row(driver, run)["version"] >= versions
            family += driver.children(recursive=True)
        updates = newest_row(driver, run)["updates"]
        wait_for(lambda: newest_row(driver, run)["updates"] > updates)
        os.killpg(driver.pid, signal.SIGTERM)
        errors = driver.communicate(timeout=60)[1]
        assert not any(map(is_alive, family))
    assert driver.returncode == 143 and "Traceback" not in errors, errors
    final = find_checkpoint(run).manifest["metrics"]
    assert final["updates"] > updates and final.get("policy_lag", 0) <= (1 if name == "ppo" else 10**3)
    assert all(final[f"restarts/{role}"] >= sum(harmed == role for harmed, _ in harms) for role in TITLES)
    assert_sound(run)


def test_after_sigkill_of_the_driver_nothing_is_left_and_the_same_command_goes_on(tmp_path):
    run, words = Run(tmp_path / "run"), [*RUNS["dqn"], "actors=1", "checkpoint_seconds=2", REDIS, "--resume"]
    with training(run.path, *words) as (driver, family):
        wait_for(lambda: checkpoint_paths(run.path))
        with pytest.raises(UserError, match="another process"):
            resume(run, actors=0)
        scratch = [word for process in family for word in process.cmdline() if word.startswith("--session_dir=")]
        driver.kill()
        wait_for(lambda: not any(map(is_alive, family)), 15)
    assert scratch and not os.path.exists(scratch[0].partition("=")[2])
    steps = find_checkpoint(run).manifest["metrics"]["env_steps"]
    again = command(
        "train", *(word for word in words if word != "actors=1"), f"stop.env_steps={steps + 1}", "--out", run.path
    )
    assert f"from its checkpoint at {steps:,} steps" in again.stdout and run.summary["env_steps"] > steps
    assert_sound(run)


@pytest.mark.slow
def test_a_run_is_scaled_while_it_starts_and_says_so_when_ray_itself_dies(tmp_path):
    run = Run(tmp_path / "run")
    with started("train", "cartpole-ppo", "actors=2", "dashboard=false", "stop=null", "--out", run.path) as driver:
        wait_for((run.path / "config.yaml").exists)
        assert scale(run, 1) == "Scaling from 2 to 1 actor."
        wait_for(lambda: newest_row(driver, run).get("actors") == 1)
        family = driver.children(recursive=True)
        next(process for process in family if is_alive(process) and process.name() == "raylet").kill()
        errors = driver.communicate(timeout=60)[1]
        wait_for(lambda: not any(map(is_alive, family)), 15)
    assert driver.returncode == 1 and "raylet has died" in errors and "Traceback" not in errors, errors


@pytest.mark.slow
def test_a_run_is_scaled_up_and_down_with_its_simulators_closed_and_a_closed_terminal_checkpoints_it(tmp_path):
    run, (screen, terminal) = Run(tmp_path / "run"), pty.openpty()
    words = "env=probes:Locking", "algorithm=ppo", "envs=6", "rollout=16", "actors=1", "dashboard=false"
    with training(run.path, *words, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as (
        driver,
        family,
    ):
        os.set_blocking(screen, False)

        def plays_with(count):
            with suppress(BlockingIOError):
                os.read(screen, 1 << 16)
            return newest_row(driver, run)["actors"] == len(processes(driver, "actor")) == count

        assert command("scale", run.path, "actors=3").stdout == "Scaling from 1 to 3 actors.\n"
        wait_for(lambda: plays_with(3))
        with pytest.raises(UserError, match="Each needs at least one"):
            scale(run, 7)
        scale(run, 2)
        wait_for(lambda: plays_with(2))
        os.close(screen)
        os.killpg(driver.pid, signal.SIGHUP)
        driver.wait(60)
        assert not any(map(is_alive, family))
    final = find_checkpoint(run).manifest["metrics"]
    assert driver.returncode == 129 and "actors: 2" in (run.path / "config.yaml").read_text()
    assert (
        final["restarts/actor"] == 0 and final["env_steps"] == final["updates"] / 10 * 6 * 16
    )  # every batch was whole
    closed = [path.read_text() for path in tmp_path.glob("*-*")]
    assert closed == [os.environ["HOME"]] * (1 + 3 * 6)
    with pytest.raises(UserError, match="not being trained"):
        scale(run, 2)


@pytest.mark.slow
def test_a_hung_environment_is_replaced_one_that_prints_is_cut_off_and_one_that_keeps_raising_stops_the_run(tmp_path):
    words = "env=probes:Unwell", "algorithm=dqn", "envs=2", "actors=1", "dashboard=false", "learning_starts=0"
    result = command("train", *words, "faults={hang_seconds: 2, restarts: 2}", "--out", tmp_path / "run")
    hung, raised, stopped = (line for line in result.stderr.splitlines() if "Actor 0" in line)
    assert "Actor 0 hung" in hung and "OSError: the simulator is on fire). It is being replaced" in raised
    assert result.returncode == 1 and "3 faults in a row" in stopped and 'probes.py", line' in result.stderr
    assert "(actor-0) chatter" in result.stdout and "prints too much" in result.stdout and len(result.stdout) < 1e6
    assert len({path.read_text() for path in tmp_path.glob("life*")}) == 3  # each replacement had seeds of its own
    assert find_checkpoint(tmp_path / "run").manifest["metrics"]["updates"] > 0
    assert_sound(Run(tmp_path / "run"))


@pytest.mark.slow
def test_an_actor_that_alone_cannot_reach_redis_is_named_and_not_waited_for_in_silence(tmp_path, redis_server):
    words = "env=probes:Partitioned", "algorithm=ppo", "envs=1", "actors=1", "dashboard=false", "faults.restarts=0"
    result = command("train", *words, REDIS, "--out", tmp_path / "run")
    assert result.returncode == 1 and "Actor 0 cannot reach the replay service.\nRedis at local" in result.stderr


@pytest.mark.slow
def test_a_killed_evaluator_is_replaced_and_evaluations_go_on(tmp_path):
    run, words = Run(tmp_path / "run"), ("actors=1", "dashboard=false", "evaluation.every_seconds=1")
    with training(run.path, "cartpole-ppo", *words) as (driver, family):
        wait_for(lambda: run.evaluations)
        next(process for process in family if is_alive(process) and process.name().startswith("ray::Evaluator")).kill()
        wait_for(lambda: newest_row(driver, run)["restarts/actor"] == 1)
        before = len(run.evaluations)
        wait_for(lambda: len(run.evaluations) > before)


def test_lost_nodes_and_faults_that_are_far_apart_never_add_up():
    ledger = faults.Ledger(FaultSettings(restarts=1), {"restarts/actor": 5})
    for how, worked in [("lost its node", 0), ("died", 25), ("raised", 400)] * 3:
        ledger.enter("actor", faults.Fault("actor-0", how, "", worked), "")
    ledger.enter("actor", faults.Fault("actor-1", "died"), "")
    assert ledger.restarts["actor"] == 15
    with pytest.raises(RunError, match=r"Actor 0 raised, with 2 faults in a row.\nthe traceback"):
        ledger.enter("actor", faults.Fault("actor-0", "raised", "the traceback", 25), "")


def test_an_inline_run_that_hangs_says_where(run, caplog):
    class Stuck(probes.Noise):
        def __init__(self, config):
            self.stuck = config.worker_index

        def move(self, action):
            while self.stuck and "Nothing has come back" not in caplog.text:
                time.sleep(0.01)
            return super().move(action)

    run(env=Stuck, algorithm="ppo", envs=1, rollout=2, steps=1, faults={"hang_seconds": 0.1})
    assert "The run is at" in caplog.text


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_replaced_actors_chunks_raise_no_allowance_and_only_a_replay_takes_them(algorithm):
    rig = Rig(actors=2, env="probes:Noise-v0", algorithm=algorithm, envs=2, rollout=8)
    intake, late = rig.learner.intake, rig.play(1)
    rig.play(0)
    intake.seat([rig.roster[0], assign(rig.job.plan, [0, 1], 1, False)[1]])
    before = intake.allowances[1]
    assert not intake.receive(3, late)  # a repeat
    while rig.learner.step():
        pass
    assert intake.allowances[1] == before and rig.learner.tally.env_steps == (0 if algorithm == "ppo" else 16)


def test_the_earlier_of_two_drivers_stops_where_locks_do_not_work(run, tmp_path, monkeypatch):
    monkeypatch.setattr("offbook.cluster.runs._try_lock", lambda file: None)
    first = run("cartpole-dqn", steps=1)

    def intrude(metrics):
        resume(first, stop={"env_steps": 2048})

    with pytest.raises(RunError, match=r"taken .* over"):
        resume(first, stop={"env_steps": 10**9}, callbacks=[intrude])
    assert first.summary["env_steps"] == find_checkpoint(first).manifest["metrics"]["env_steps"] == 2048
    assert_sound(first)


FULL_DISK = """
import errno, json, os, pathlib, sys
from offbook.cluster import Run, resume, train
from offbook.core.checkpoints import find_checkpoint
from offbook.core.errors import RunError

disk, ballast, outcomes = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[1], "ballast"), []
run = train("cartpole-dqn", out=disk / "run", stop={"env_steps": 1500})
for room in (0, 8, 24, 60, 150, 300):
    before = find_checkpoint(run).manifest["metrics"]["env_steps"]
    ballast.write_bytes(bytes(os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize - room * 1024))
    try:
        resume(run, stop={"env_steps": before + 1500})
    except RunError as error:
        now = find_checkpoint(run).manifest["metrics"]["env_steps"]
        outcomes.append("No space left" in str(error) and now == before)
    ballast.unlink()
    resume(run, stop={"env_steps": before + 1})
steps = [row["env_steps"] for row in run.metrics]
print(json.dumps([outcomes, steps == sorted(steps), [path.name for path in disk.rglob("*partial")]]))
"""


def test_a_full_disk_stops_the_run_wherever_it_strikes_and_the_last_checkpoint_goes_on(tmp_path):
    mounted = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=8m none {tmp_path} && exec "$@"',
        "sh",
    ]
    if shutil.which("unshare") is None or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    output = subprocess.check_output([*mounted, sys.executable, "-c", FULL_DISK, tmp_path], text=True)
    assert json.loads(output) == [[True] * 6, True, []]


@pytest.mark.slow
def test_disk_use_levels_off_over_200_checkpoints(run):
    sizes = []

    class Scales(Callback):
        def on_checkpoint(self, path):
            held = [file for folder in ("checkpoints", "replay") for file in (path.parents[1] / folder).rglob("*")]
            sizes.append(sum(file.stat().st_size for file in held))

    small = {"envs": 2, "rollout": 16, "replay_capacity": 300, "learning_starts": 10**6, "network": {"hidden": [4]}}
    run(
        env="probes:Noise-v0",
        algorithm="dqn",
        steps=32 * 200,
        evaluation={"every_steps": 32, "episodes": 1},
        callbacks=[Scales],
        **small,
    )
    assert len(sizes) == 200 and max(sizes[100:]) < 1.3 * max(sizes[:50])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "alphazero"])
def test_memory_is_flat_while_twenty_times_the_replay_goes_through(run, name):
    used = {}

    def measure(metrics):
        gc.collect()
        used[metrics["env_steps"]] = tracemalloc.get_traced_memory()[0]

    settings = {"replay_capacity": 2000, "replay_ratio": 0.2, "learning_starts": 100, "checkpoint_seconds": 0.2}
    run(RUNS[name][0], steps=2000, **settings)  # imports and compiles
    tracemalloc.start()
    try:
        run(RUNS[name][0], steps=40_000, callbacks=[measure], **settings)
    finally:
        tracemalloc.stop()
    early, late = (
        [size for steps, size in used.items() if low < steps <= high] for low, high in ((0, 20_000), (20_000, 10**6))
    )
    assert min(late[-2:]) - max(early) < 200_000


@pytest.mark.slow
@pytest.mark.parametrize("store", ["redis=null", REDIS])
def test_so_is_that_of_every_process_of_a_run_through_ray(tmp_path, store):
    run, used = Run(tmp_path / "run"), []
    words = (
        "replay_capacity=50_000",
        "replay_ratio=0.25",
        "envs=32",
        "actors=1",
        "dashboard=false",
        "checkpoint_seconds=1",
    )
    with training(run.path, "cartpole-dqn", *words, store) as (driver, _):
        for steps in (300_000, 1_300_000):
            wait_for(lambda steps=steps: newest_row(driver, run)["env_steps"] > steps)
            used.append(
                [held.memory_full_info().uss for held in (driver, *(processes(driver, role)[0] for role in TITLES))]
            )
    assert (np.diff(used, axis=0) < 15e6).all(), used  # those million steps are 35 MB
