"""Starts a private Ray that listens on loopback and contacts nothing."""

import logging
import os
import signal
import site
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what binds every port to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Ray reports even that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
}
_WORKERS = {
    # offbook shares out the machine's GPU and cores itself.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",
}
_OBJECT_STORE_BYTES = 2 << 30  # weights, large chunks and a checkpoint pass through; none stays


class Launched(NamedTuple):
    dashboard: str | None
    token: str | None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def private_ray(dashboard: bool) -> Iterator[Launched]:
    """If the program has connected to Ray itself, that one is used and left running."""
    with _environment(_PRIVATE | _WORKERS), tempfile.TemporaryDirectory(prefix="offbook-ray-") as scratch:
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            yield Launched(None, None)
            return
        # Ray asks cloud metadata addresses what it runs on, unless its home holds this file. No setting stops that.
        home = Path(scratch)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        with suppress(OSError):  # the token belongs in the real home, where Ray's own tools look for it
            (Path.home() / ".ray").mkdir(mode=0o700, exist_ok=True)
            (home / ".ray").symlink_to(Path.home() / ".ray")
        # Ray reads its variable on import, which the user's program may have done already.
        open_to_network, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            with (
                _environment({"PYTHONUSERBASE": site.getuserbase(), "HOME": scratch}),
                warnings.catch_warnings(action="ignore"),
            ):
                context = ray.init(
                    address="local",
                    num_cpus=0,  # workers reserve none, and Ray would start an idle process for each
                    include_dashboard=None if dashboard else False,  # None: if its packages are installed
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                )
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own in place
            token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or home / ".ray" / "auth_token").resolve()
            address = f"http://{context.dashboard_url}" if context.dashboard_url else None
            yield Launched(address, str(token) if address and token.exists() else None)
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = open_to_network
