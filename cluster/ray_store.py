"""The in-memory store as a Ray actor, on the driver's node."""

import uuid
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from .hosts import ReplayService, Whereabouts
from .members import Site
from .socket_store import SocketStore
from .stores import ANSWER_SECONDS, BYTES_A_SECOND, RemoteStore

_START_SECONDS = 60.0


class RayStore(RemoteStore):
    def __init__(self, handle: Any, patience: float) -> None:
        self._handle, self._patience = handle, patience

    def _call(self, method: str, *arguments: Any, wait: float = 0) -> Any:
        try:
            return ray.get(getattr(self._handle, method).remote(*arguments), timeout=self._patience + wait)
        except RayError as error:
            raise self._lost(isinstance(error, GetTimeoutError)) from None


class RayService:
    def __init__(self, site: Site, callers: int, weight_bytes: int) -> None:
        self._site, self._patience = site, ANSWER_SECONDS + weight_bytes / BYTES_A_SECOND
        self._where: Whereabouts | None = None
        self._callers = callers  # that may be blocked in it at once
        self._handle, self._spent = self._spawn(), False  # the first process starts while the learner does

    def _spawn(self) -> Any:
        options = self._site.beside_the_driver()
        return self._site.spawn(ReplayService, "replay", {}, max_concurrency=self._callers, **options)

    def holds(self, callers: int) -> bool:
        """A socket holds any number."""
        return bool(self._site.launched.folder) or callers <= self._callers

    def widen(self, callers: int) -> None:
        """From the next store on."""
        self._callers, self._spent = callers, True

    def renew(self, position: int) -> RemoteStore:
        if self._spent:
            self.close()
            self._handle, self._where = self._spawn(), None
        self._spent = True
        path = (folder := self._site.launched.folder) and f"{folder}/{uuid.uuid4().hex}"
        self._where = RayStore(self._handle, _START_SECONDS)._call("begin", position, path)
        return SocketStore(path, self._patience) if path else RayStore(self._handle, self._patience)

    def close(self) -> None:
        self._site.kill(self._handle, self._where)
