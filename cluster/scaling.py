"""`offbook scale`: a request for a number of actors, left where the run's driver looks, and its answer.

That is a file in the run's folder or, on a cluster, a key in Ray's own store.
"""

import json
import os
import shlex
import textwrap
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from ..core.errors import RunError, UserError
from . import runs
from .launcher import check_reachable, environment, joined_ray

ANSWER_SECONDS = 60
_NAMESPACE = b"offbook"
_LOOK_SECONDS = 0.5
_REQUEST, _ANSWER = ".scale-request", ".scale-answer"


class Mailbox(Protocol):
    def put(self, name: str, data: bytes) -> None: ...

    def take(self, name: str) -> bytes | None: ...


class InFolder:
    def __init__(self, run: Path) -> None:
        self._run = run

    def put(self, name: str, data: bytes) -> None:
        (partial := self._run / f"{name}.{os.getpid()}").write_bytes(data)
        partial.replace(self._run / name)

    def take(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            data = (self._run / name).read_bytes()
            (self._run / name).unlink()
            return data
        return None


class InRay:
    """For a run that is known by its folder's path, on the driver's node."""

    def __init__(self, run: str) -> None:
        from ray.experimental import internal_kv

        self._store: Any = internal_kv
        self._run = run

    def put(self, name: str, data: bytes) -> None:
        self._store._internal_kv_put(f"{name}:{self._run}", data, namespace=_NAMESPACE)

    def take(self, name: str) -> bytes | None:
        if (data := self._store._internal_kv_get(f"{name}:{self._run}", namespace=_NAMESPACE)) is not None:
            self._store._internal_kv_del(f"{name}:{self._run}", namespace=_NAMESPACE)
        return data

    def live_runs(self) -> list[str]:
        return [
            key.decode().removeprefix("live:") for key in self._store._internal_kv_list("live:", namespace=_NAMESPACE)
        ]


class Listener:
    """The driver's end."""

    def __init__(self, run: Path, on_cluster: bool) -> None:
        self._in_ray = InRay(str(run.resolve())) if on_cluster else None
        self._boxes: list[Mailbox] = [InFolder(run), *filter(None, [self._in_ray])]
        self._looked_at = 0.0
        for box in self._boxes:
            box.take(_REQUEST)  # meant for a driver that has gone
        if self._in_ray is not None:
            self._in_ray.put("live", b"1")

    def serve(self, scale: Callable[[int], str]) -> None:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        for box in self._boxes:
            if (data := box.take(_REQUEST)) is not None:
                request = json.loads(data)
                try:
                    answer = {"done": scale(request["actors"])}
                except UserError as error:
                    answer = {"refused": str(error)}
                box.put(_ANSWER, json.dumps(answer | {"id": request["id"]}).encode())

    def close(self) -> None:
        if self._in_ray is not None:
            with suppress(Exception):  # the cluster may be what has failed
                self._in_ray.take("live")


def scale(run: str | os.PathLike[str], actors: int, ray_address: str | None = None) -> str:
    """Changes the number of actors in a live run, and returns what its driver says.

    With `ray_address`, `run` is the folder's path on the cluster, or just its name. From outside the cluster, the
    address is its dashboard's: `http://HOST:8265`.
    """
    if type(actors) is not int or not 1 <= actors <= 4096:
        raise UserError(f"actors={actors} is not valid: a live run can have from 1 to 4,096.")
    if ray_address is None:
        if not Path(run, runs.CONFIG).is_file():
            raise UserError(f"{run} is not a run here. If it is on a cluster, add ray_address=http://HOST:8265.")
        if not runs.is_live(Path(run)):
            raise UserError(
                f"{run} is not being trained. Go on with: offbook resume {shlex.quote(str(run))} actors={actors}"
            )
        try:
            return _ask(InFolder(Path(run)), actors)
        except OSError as error:
            raise UserError(f"The request cannot be left in {run}: {error.strerror}.") from None
    if ray_address.startswith(("http://", "https://")):
        return _through_a_job(os.fspath(run), actors, ray_address)
    with joined_ray(ray_address):
        live, wanted = InRay("").live_runs(), os.fspath(run).rstrip("/")
        found = [path for path in live if path == wanted or path.endswith("/" + wanted.removeprefix("./"))]
        if len(found) > 1:
            raise UserError(f"{wanted} could be any of these runs: {', '.join(found)}.")
        if not found:
            raise UserError(f"The cluster has no live run {wanted}. It has: {', '.join(live) or 'none'}.")
        return _ask(InRay(found[0]), actors)


def _ask(box: Mailbox, actors: int) -> str:
    identity, deadline = uuid.uuid4().hex, time.monotonic() + ANSWER_SECONDS
    box.put(_REQUEST, json.dumps({"id": identity, "actors": actors}).encode())
    try:
        while time.monotonic() < deadline:
            if (answer := json.loads(box.take(_ANSWER) or "{}")).get("id") == identity:
                if "refused" in answer:
                    raise UserError(answer["refused"])
                return answer["done"]
            time.sleep(0.1)
    except KeyboardInterrupt:
        box.take(_REQUEST)
        raise
    box.take(_REQUEST)
    raise RunError(f"The run's driver has not answered in {ANSWER_SECONDS} s. It may be starting, or it may have died.")


def _through_a_job(run: str, actors: int, address: str) -> str:
    """A dashboard's one way in is to run a job, so this command is run again inside the cluster."""
    from ray.job_submission import JobSubmissionClient

    parts = urlsplit(address)
    check_reachable(f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}")
    try:
        with environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}):  # or these would win over it
            client = JobSubmissionClient(address)
        job = client.submit_job(
            entrypoint=shlex.join(["offbook", "scale", "--", run, f"actors={actors}", "ray_address=auto"])
        )
        deadline = time.monotonic() + 3 * ANSWER_SECONDS
        while not (status := client.get_job_status(job)).is_terminal() and time.monotonic() < deadline:
            time.sleep(0.3)
        said = (client.get_job_logs(job).strip().splitlines() or [f"The job {job} is still {status}."])[-1]
    except Exception as error:
        raise UserError(f"Ray's dashboard at {address} has refused: {textwrap.shorten(str(error), 400)}") from None
    if status != "SUCCEEDED":
        raise UserError(said.removeprefix("Error: "))
    return said
