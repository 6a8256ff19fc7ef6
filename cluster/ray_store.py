"""The in-memory store as a Ray actor, on the driver's node."""

from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from ..core.errors import StoreLost
from .hosts import ReplayService, Whereabouts
from .members import Site
from .stores import ANSWER_SECONDS, Entry

_START_SECONDS = 60.0
_BYTES_A_SECOND = 20e6  # the slowest link that weights are given time for


class RemoteStore:
    """Every call waits for its result, which keeps a caller's calls in order. See `stores.Store`."""

    def __init__(self, handle: Any, patience: float) -> None:
        self._handle, self._patience = handle, patience

    def _call(self, method: str, *arguments: Any, wait: float = 0) -> Any:
        try:
            return ray.get(getattr(self._handle, method).remote(*arguments), timeout=self._patience + wait)
        except GetTimeoutError:
            raise StoreLost(f"It gave no answer for {self._patience:.0f} s") from None
        except RayError:
            raise StoreLost("Its process has died") from None

    def append(self, chunk: bytes) -> None:
        self._call("append", chunk, wait=len(chunk) / _BYTES_A_SECOND)

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        return self._call("read", after, count, wait, wait=wait)

    def trim(self, through: int) -> None:
        self._call("trim", through)

    def post(self, posts: dict[str, Entry]) -> None:
        self._call("post", posts)

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        return self._call("fetch", board, newer_than, wait, wait=wait)


class RayService:
    def __init__(self, site: Site, callers: int, weight_bytes: int) -> None:
        self._site, self._patience = site, ANSWER_SECONDS + weight_bytes / _BYTES_A_SECOND
        self._where: Whereabouts | None = None
        self.callers = callers  # that may be blocked in it at once
        self._handle, self._spent = self._spawn(), False  # the first process starts while the learner does

    def _spawn(self) -> Any:
        options = self._site.beside_the_driver()
        return self._site.spawn(ReplayService, "replay", {}, max_concurrency=self.callers, **options)

    def widen(self, callers: int) -> None:
        """From the next store on."""
        self.callers, self._spent = callers, True

    def renew(self, position: int) -> RemoteStore:
        if self._spent:
            self.close()
            self._handle, self._where = self._spawn(), None
        self._spent = True
        self._where = RemoteStore(self._handle, _START_SECONDS)._call("begin", position)
        return RemoteStore(self._handle, self._patience)

    def close(self) -> None:
        self._site.kill(self._handle, self._where)
