"""The replay service's interface, and the form of it that lives in memory. It keeps and moves bytes, nothing more."""

import itertools
import re
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from typing import Any, Protocol

from ..core.errors import StoreLost

ANSWER_SECONDS = 8  # after which a store counts as lost
BYTES_A_SECOND = 20e6  # the slowest link that chunks and weights are given time for

Entry = tuple[int, bytes]


class Store(Protocol):
    """An append-only log, and named boards that hold only their newest post. `wait` is in seconds.

    A call that fails raises `StoreLost`, and is never repeated: the run goes on with a new store. So no chunk can be
    stored twice.
    """

    def append(self, chunk: bytes) -> None: ...

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        """The next chunks, with their positions."""

    def trim(self, through: int) -> None:
        """Drops the chunks up to and including this position."""

    def post(self, posts: dict[str, Entry]) -> None:
        """On each board in turn, a version and its data. Versions must rise."""

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        """The newest post, with its version."""


class Service(Protocol):
    def renew(self, position: int) -> Store:
        """An empty store in place of the last, whose first chunk gets `position + 1`. It may raise `StoreLost`."""


class MemoryStore:
    """Safe to call from many threads, as the Ray actor that holds it does."""

    def __init__(self, position: int = 0) -> None:
        self._lock = threading.Lock()
        self._appended = threading.Condition(self._lock)
        # One for each board, so that a post wakes only those who wait for it.
        self._posted: dict[str, threading.Condition] = defaultdict(lambda: threading.Condition(self._lock))
        self._log: deque[Entry] = deque()
        self._boards: dict[str, Entry] = {}
        self._position = position

    def append(self, chunk: bytes) -> None:
        with self._lock:
            self._position += 1
            self._log.append((self._position, chunk))
            self._appended.notify_all()

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        with self._lock:
            self._appended.wait_for(lambda: self._position > after, wait)
            skipped = max(0, len(self._log) - (self._position - after))
            return list(itertools.islice(self._log, skipped, skipped + count))

    def trim(self, through: int) -> None:
        with self._lock:
            while self._log and self._log[0][0] <= through:
                self._log.popleft()

    def post(self, posts: dict[str, Entry]) -> None:
        with self._lock:
            self._boards |= posts
            for board in posts:
                self._posted[board].notify_all()

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        with self._lock:
            newer = self._posted[board].wait_for(lambda: self._boards.get(board, (0,))[0] > newer_than, wait)
            return self._boards[board] if newer else None


class RemoteStore(ABC):
    """Stands for a `MemoryStore` in another process. Every call waits for its result, which keeps them in order."""

    _patience: float

    def _lost(self, silent: bool) -> StoreLost:
        return StoreLost(f"It gave no answer for {self._patience:.0f} s" if silent else "Its process has died")

    @abstractmethod
    def _call(self, method: str, *arguments: Any, wait: float = 0) -> Any: ...

    def append(self, chunk: bytes) -> None:
        self._call("append", chunk, wait=len(chunk) / BYTES_A_SECOND)

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        return self._call("read", after, count, wait, wait=wait)

    def trim(self, through: int) -> None:
        self._call("trim", through)

    def post(self, posts: dict[str, Entry]) -> None:
        self._call("post", posts)

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        return self._call("fetch", board, newer_than, wait, wait=wait)


class InProcess:
    """The service of a run that has one process."""

    def renew(self, position: int) -> Store:
        return MemoryStore(position)


def without_password(url: str) -> str:
    """A Redis URL that is safe to store and to show."""
    url, rest = re.fullmatch(r"(.*?)([?&]\w*password=.*)?", url, re.DOTALL).groups("")  # type: ignore[union-attr]
    kept = [option for option in rest[1:].split("&") if re.match(r"(?!\w*password=)(db|username|ssl_\w+)=", option)]
    # What stands before an @ is a password, after any `user:`.
    url = re.sub(
        r"^(\w+://)?+(?:([^:@/]*):)?.*@", lambda found: (found[1] or "") + (f"{found[2]}:@" if found[2] else ""), url
    )
    return url + (rest[0] + "&".join(kept) if kept else "")
