"""A Ray cluster of several nodes on one machine. Each has a network namespace of its own, with no route out, and its
own /mnt and /tmp/ray, so that they share no disk that a run uses.

`isolated(function)` runs a function of this kind in a process that is the head node.
"""

import inspect
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rig import ROOT, wait_for

HEAD = "10.77.0.1"
DASHBOARD = f"http://{HEAD}:8265"
_OWN_DISK = "mount -t tmpfs none /mnt && mkdir -p /tmp/ray && mount -t tmpfs none /tmp/ray && ip link set lo up"


def isolated(function, folder, seconds=400):
    """In namespaces that end, with every process in them, when the function does."""
    unshare = ["unshare", "--net", "--mount", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if (
        not (shutil.which("unshare") and shutil.which("ip"))
        or subprocess.run([*unshare, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs iproute2, and namespaces to be allowed")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_JOB_STOP_WAIT_TIME_S": "25",
    }
    environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    module = Path(inspect.getfile(function)).stem
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r}); import {module}; {module}.{function.__name__}()"
    )
    # The shell stays as the namespace's first process, to reap orphans.
    script = f"{_OWN_DISK} && {shlex.join([sys.executable, '-c', program])}; exit $?"
    result = subprocess.run(
        [*unshare, "bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=seconds
    )
    print(result.stdout)
    assert result.returncode == 0, result.stderr[-6000:]


def sh(script):
    subprocess.run(script, shell=True, check=True)


class Cluster:
    def __init__(self, **head_environment):
        sh(f"ip link add switch type bridge && ip addr add {HEAD}/24 dev switch && ip link set switch up")
        self._count = 1
        self._start([], HEAD, f"--head --port=6380 --num-cpus=0 --dashboard-host={HEAD}", head_environment)

    def _start(self, enter, address, options, environment):
        words = shlex.split(f"ray start --node-ip-address={address} --object-store-memory=200000000 {options}")
        started = subprocess.run([*enter, *words], env=os.environ | environment, capture_output=True, text=True)
        assert started.returncode == 0, started.stdout + started.stderr

    def add(self, options):
        """Returns a function that cuts the node off."""
        self._count = number = self._count + 1
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", f"{_OWN_DISK} && echo && exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        holder.stdout.readline()
        enter, address = ["nsenter", f"--target={holder.pid}", "--net", "--mount"], f"10.77.0.{number}"
        sh(f"ip link add port{number} master switch up type veth peer name eth0 netns {holder.pid}")
        sh(f"{shlex.join(enter)} sh -c 'ip addr add {address}/24 dev eth0 && ip link set eth0 up'")
        self._start(enter, address, f"--address={HEAD}:6380 {options}", {})
        return lambda: sh(f"ip link set port{number} down")


def until(run, job, condition):
    """Until the run's newest metrics meet a condition, while its job lives."""
    client, identity = job

    def met():
        assert not client.get_job_status(identity).is_terminal(), client.get_job_logs(identity)
        return run.metrics and condition(run.metrics[-1])

    try:
        wait_for(met)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{run.metrics[-1:]}\n{client.get_job_logs(identity)}") from None
    return run.metrics[-1]
