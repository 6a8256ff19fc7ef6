"""Whole runs through real Ray and a real Redis, each in a process of its own, as a user starts them."""

import importlib.util
import ipaddress
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import pytest
from rig import ROOT, command, is_alive, training, wait_for

from offbook.cluster import Run
from offbook.core.checkpoints import find_checkpoint

HAS_DASHBOARD = importlib.util.find_spec("aiohttp_cors") is not None
REDIS = "redis=local" if shutil.which("redis-server") else "redis=null"  # the tests of the store skip, saying why
ON_POLICY = ("cartpole-impala",), ("cartpole-ppo", "lag=1")


@pytest.fixture(autouse=True)
def probes_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    )
    monkeypatch.setenv("PROBE_FOLDER", str(tmp_path))


def test_self_play_shows_its_progress_listens_on_loopback_and_survives_ctrl_c(tmp_path, device):
    out, (screen, terminal) = tmp_path / "run", pty.openpty()
    words = "connect4-alphazero", "actors=2", "games=32", "learning_starts=100", REDIS, f"device={device}"
    with training(out, *words, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as (driver, family):
        sockets = [
            socket for process in filter(is_alive, [driver, *family]) for socket in process.net_connections("inet")
        ]
        os.killpg(driver.pid, signal.SIGINT)  # as the terminal does
        errors = driver.communicate(timeout=120)[1]
        wait_for(lambda: not any(map(is_alive, family)), 5)
    assert any(socket.status == "LISTEN" for socket in sockets)
    assert all(is_loopback(address.ip) for socket in sockets for address in (socket.laddr, socket.raddr) if address)
    assert driver.returncode == 130 and f"offbook resume {out}" in errors and "Traceback" not in errors
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    assert "rating" in shown and "simulations/s" in shown and "\x1b[" in shown
    assert "http://127.0.0.1:" in shown or not HAS_DASHBOARD

    stopped = find_checkpoint(out).manifest["metrics"]
    assert stopped["updates"] > 0 and not (out / "summary.json").exists()
    resumed = command("resume", out, f"stop.env_steps={stopped['env_steps'] + 500}", "redis=null", "dashboard=false")
    assert resumed.returncode == 0, resumed.stderr
    summary = Run(out).summary
    assert summary["replay_size"] == summary["env_steps"] > stopped["env_steps"]
    assert summary["simulations"] > stopped["simulations"]


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


@pytest.mark.skipif(not (shutil.which("strace") and shutil.which("ip")), reason="needs strace and iproute2")
def test_a_local_run_tries_to_contact_no_other_address(tmp_path):
    """In a network namespace that has only loopback, so that an attempt is seen and gets nowhere."""
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed here")
    tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", tmp_path / "trace"]
    # A program that has imported Ray already, which is the harder case.
    script = "import ray; from offbook.cluster import train; train('cartpole-dqn', actors=1, stop={'seconds': 3})"
    (home := tmp_path / "home").mkdir()
    subprocess.run(
        [*isolated, *tracing, sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(home)},
        check=True,
        timeout=240,
    )
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert addresses and all(map(is_loopback, addresses)), addresses
    assert not (home / "ray_bootstrap_config.yaml").exists()


@pytest.mark.parametrize(
    "words",
    [*(pytest.param(words, marks=pytest.mark.slow) for words in ON_POLICY), ("cartpole-dqn", REDIS)],
    ids=["impala", "ppo", "dqn"],
)
def test_two_actors_learn_cartpole(tmp_path, words, device):
    (tmp_path / "learner.py").write_text("raise SystemExit('the wrong module')")
    result = command(
        "train",
        *words,
        "actors=2",
        "dashboard=false",
        f"device={device}",
        "stop.env_steps=30_000",
        "--out",
        "run",
        cwd=tmp_path,
    )
    assert (result.returncode, result.stderr) == (0, "")
    run = Run(tmp_path / "run")
    assert run.summary["episode_return"] > (40 if "cartpole-impala" in words else 80)  # at random it is 22
    if "cartpole-impala" in words:
        assert max(row.get("policy_lag", 0) for row in run.metrics) <= 2 * 4 and 0.8 < run.summary["mean_rho"] <= 1
    elif "lag=1" in words:
        assert run.summary["env_steps"] == 30 * 1024 and max(row.get("policy_lag", 0) for row in run.metrics) <= 1
    else:
        assert run.summary["updates"] == (run.summary["env_steps"] - 1000) // 128 * 8


@pytest.mark.slow
def test_a_nan_in_an_actor_reaches_the_user_as_one_message(tmp_path):
    result = command(
        "train", "env=probes:NanReward-v0", "algorithm=dqn", "actors=1", "dashboard=false", "--out", tmp_path / "run"
    )
    assert (
        result.returncode == 1 and result.stderr.count("\n") == 2 and "nan in its reward, at step 70" in result.stderr
    )


def test_sigterm_checkpoints_an_inline_run_and_is_not_taken_for_done(tmp_path):
    with training(tmp_path / "run", "cartpole-dqn") as (driver, _):
        driver.terminate()
        driver.communicate(timeout=60)
    assert driver.returncode == 143 and find_checkpoint(tmp_path / "run").manifest["metrics"]["updates"] > 0


def test_a_program_starts_a_second_ray_with_another_token(tmp_path):
    """Where the home cannot be written, each has a new one."""
    program = """
import os, ray
from offbook.cluster.launcher import private_ray
for token in "first", "second":
    os.environ["RAY_AUTH_TOKEN"] = token
    with private_ray(dashboard=False):
        print(token, len(ray.nodes()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=240, cwd=tmp_path)
    assert printed.split() == ["first", "1", "second", "1"]
