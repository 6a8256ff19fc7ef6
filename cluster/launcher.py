"""Starts a private Ray that listens on loopback and contacts nothing, or joins the cluster that the user names."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..core.cores import usable_cores
from ..core.errors import UserError
from .janitor import Janitor
from .stores import without_password

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Ray reports even that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what binds every port to loopback
    # offbook shares out the machine's GPU and cores itself.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_maximum_startup_concurrency": str(usable_cores()),  # else it is 1, since Ray is told of no cores
}
_OBJECT_STORE_BYTES = 1 << 30  # weights, large chunks and a checkpoint pass through; none stays


class Launched(NamedTuple):
    dashboard: str | None = None
    token: str | None = None  # the file that holds what the dashboard asks for
    private: bool = False
    folder: str | None = None  # a private Ray's, for sockets: no other user can enter it
    echoes: bool = True  # Ray itself shows what its workers print
    resources: dict[str, float] = {}  # a cluster's, in all  # noqa: RUF012
    lost: Callable[[], list[str]] = list  # the processes of a private Ray that it cannot do without, and has lost


def cluster_address(ray_address: str | None) -> str | None:
    """The Ray that a run is to use, unless it is to start its own."""
    ray = sys.modules.get("ray")
    connected = ray is not None and hasattr(ray, "is_initialized") and ray.is_initialized()
    return ray_address or ("auto" if connected or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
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
def _replaced(holder: Any, name: str, value: Any) -> Iterator[None]:
    """For what Ray has no setting for."""
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


def _token_variable(scratch: Path) -> dict[str, str]:
    """Points Ray at the token in the real home, where its own tools look, and makes one there as Ray itself would."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
        return {}
    folder = Path.home() / ".ray"
    token = (folder if os.access(folder if folder.exists() else folder.parent, os.W_OK) else scratch) / "auth_token"
    token.parent.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError), open(os.open(token, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(token)}


@contextmanager
def _connected(before_start: Callable[[ExitStack], None], **options: Any) -> Iterator[Any]:
    import ray
    from ray._private import utils, worker
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    on_terminate = signal.getsignal(signal.SIGTERM)
    command = " ".join(
        f"redis={without_password(word[6:])}" if word.startswith("redis=") else word for word in sys.argv
    )
    if command != " ".join(sys.argv):  # the dashboard shows the driver's process, as `ps` does
        ray._raylet.setproctitle(command)  # type: ignore[attr-defined]
    # The driver reports each fault in its own words.
    with _replaced(worker, "print_to_stdstream", lambda *arguments, **options: None):
        try:
            with ExitStack() as starting, warnings.catch_warnings(action="ignore"):
                starting.enter_context(
                    _replaced(utils, "get_entrypoint_name", lambda: command)
                )  # the dashboard shows it
                before_start(starting)
                AuthenticationTokenLoader.instance().reset_cache()  # it holds the token of any earlier Ray
                context = ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own in place
            yield context
        finally:
            ray.shutdown()


@contextmanager
def private_ray(dashboard: bool, cpus: int = 0) -> Iterator[Launched]:
    with Janitor() as janitor, environment(_QUIET | _PRIVATE | _token_variable(janitor.folder)):
        from ray._private import ray_constants, services, worker
        from ray._private.node import Node

        class Daemon(services.ConsolePopen):
            """In a session of its own, where a closed terminal does not end it before the last checkpoint."""

            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options, start_new_session=True)
                janitor.mind(self.pid)

        def before_start(starting: ExitStack) -> None:
            # Ray asks cloud metadata addresses what it runs on, unless its home holds this file. No setting stops that.
            (janitor.folder / "ray_bootstrap_config.yaml").write_text("{}")
            starting.enter_context(environment({"PYTHONUSERBASE": site.getuserbase(), "HOME": str(janitor.folder)}))
            starting.enter_context(_replaced(services, "ConsolePopen", Daemon))
            for unused in ["start_log_monitor", *["start_api_server", "start_monitor"] * (not dashboard)]:
                starting.enter_context(_replaced(Node, unused, lambda *arguments, **options: None))  # a second each

        # Ray reads its variable on import, which the user's program may have done already.
        with (
            _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
            _connected(
                before_start,
                address="local",
                num_cpus=cpus,  # a run's workers reserve none, and Ray would start an idle process for each
                include_dashboard=None if dashboard else False,  # None: if its packages are installed
                object_store_memory=_OBJECT_STORE_BYTES,
            ) as context,
            ExitStack() as ending,
        ):
            node = worker.global_worker.node
            ending.callback(node.kill_monitor, check_alive=False)  # Ray would wait a second for it
            janitor.mind(node.get_session_dir_path())
            vital = {name: node.all_processes[name][0].process for name in ("gcs_server", "raylet")}
            address = f"http://{context.dashboard_url}" if context.dashboard_url else None
            yield Launched(
                address,
                os.environ.get("RAY_AUTH_TOKEN_PATH"),
                private=True,
                folder=str(janitor.folder),
                echoes=False,
                lost=lambda: [name for name, process in vital.items() if process.poll() is not None],
            )


def check_reachable(address: str) -> None:
    """Ray would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal()):
        raise UserError(
            f"ray_address={address} is not valid. On a node of the cluster, use auto or HOST:PORT. From elsewhere, use "
            "`ray job submit --address http://HOST:8265 -- offbook train ...`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Ray at {address} cannot be reached: {error}.") from None


@contextmanager
def joined_ray(address: str) -> Iterator[Launched]:
    """If the program has connected to Ray itself, that one is used and left connected."""
    with environment(_QUIET), ExitStack() as stack:
        import ray

        if ray.is_initialized():
            yield Launched(resources=ray.cluster_resources())
            return
        if address != "auto":
            check_reachable(address)
        try:
            stack.enter_context(_connected(lambda starting: None, address=address))
        except Exception as error:
            raise UserError(f"Ray at ray_address={address} cannot be joined: {' '.join(str(error).split())}") from None
        yield Launched(echoes=False, resources=ray.cluster_resources())
