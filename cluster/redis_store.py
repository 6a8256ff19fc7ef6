"""The replay service on Redis Streams, and a private server for `redis=local`."""

import ctypes
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import redis

from ..core.errors import RunError, UserError
from .stores import Entry, without_password

_PR_SET_PDEATHSIG = 1
_START_SECONDS = 10


class RedisStore:
    """The log and each board are streams, in which entry n has the id 0-n. See `stores.Store`."""

    def __init__(self, url: str, prefix: str) -> None:
        self._url, self._prefix = url, prefix
        self._log, self._marker = f"{prefix}:log", f"{prefix}:alive"

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return RedisStore, (self._url, self._prefix)

    @cached_property
    def client(self) -> Any:
        return redis.Redis.from_url(self._url, socket_connect_timeout=3, socket_timeout=30, protocol=2)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise RunError(f"Redis at {without_password(self._url)} has failed: {error}") from None

    def clear(self) -> None:
        if keys := list(self.client.scan_iter(f"{self._prefix}:*", count=1000)):
            self.client.delete(*keys)

    def reset(self, position: int) -> None:
        with self._reporting():
            self.clear()
            self.client.set(self._marker, b"")
            if position:  # an empty stream remembers its last id
                self.client.xadd(self._log, {"": b""}, id=f"0-{position}", maxlen=0, approximate=False)

    def append(self, chunk: bytes) -> None:
        with self._reporting():
            self.client.xadd(self._log, {"": chunk}, id="0-*")

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        return self._read(self._log, after, count, wait)

    def trim(self, through: int) -> None:
        with self._reporting():
            if not self.client.exists(
                self._marker
            ):  # the client reconnects without a word, and all would wait for ever
                raise RunError("Redis has lost the run's data. Was it restarted or flushed?")
            self.client.xtrim(self._log, minid=f"0-{through + 1}", approximate=False)

    def post(self, board: str, version: int, data: bytes) -> None:
        with self._reporting():
            self.client.xadd(f"{self._prefix}:{board}", {"": data}, id=f"0-{version}", maxlen=1, approximate=False)

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        return next(iter(self._read(f"{self._prefix}:{board}", newer_than, 1, wait)), None)

    def size(self) -> int:
        return int(self.client.xlen(self._log))

    def _read(self, key: str, after: int, count: int, wait: float) -> list[Entry]:
        block = max(1, round(wait * 1000)) if wait else None  # to Redis, 0 means for ever
        with self._reporting():
            streams = self.client.xread({key: f"0-{after}"}, count=count, block=block)
        return [(int(entry[2:]), fields[b""]) for _, entries in streams for entry, fields in entries]


@contextmanager
def open_redis(address: str) -> Iterator[RedisStore]:
    """A store with keys of its own, so that runs can share a server. They are deleted afterwards."""
    with ExitStack() as stack:
        url = stack.enter_context(local_server()) if address == "local" else address
        store, shown = RedisStore(url, f"offbook:{uuid.uuid4().hex}"), without_password(address)
        try:
            version = str(stack.enter_context(store.client).info("server")["redis_version"])
        except (ValueError, TypeError):  # its text may quote a part of the password
            raise UserError(f"redis={shown} is not valid. Use redis=local or redis=redis://HOST:PORT.") from None
        except redis.AuthenticationError:
            raise UserError(
                f"Redis at {shown} wants another password. Runs do not store it: give redis=redis://:PASSWORD@HOST:PORT."
            ) from None
        except redis.RedisError as error:
            raise UserError(f"Redis at {shown} cannot be reached: {error}") from None
        if int(version.partition(".")[0]) < 7:
            raise UserError(f"Redis at {shown} is version {version}. offbook needs 7 or later.")
        try:
            store.reset(0)
            yield store
        finally:
            with suppress(redis.RedisError):
                store.clear()


@contextmanager
def local_server() -> Iterator[str]:
    """The URL of a private server. It has no port, only a socket in a folder that other users cannot enter."""
    if (program := shutil.which("redis-server")) is None:
        raise UserError("redis=local needs redis-server on PATH: `apt install redis-server` or `brew install redis`.")
    with tempfile.TemporaryDirectory(prefix="offbook-redis-", dir="/tmp") as folder:  # a socket's path must be short
        socket, log = Path(folder, "socket"), Path(folder, "log")
        options = {"port": 0, "unixsocket": socket, "dir": folder, "logfile": log, "save": "", "hz": 100}
        server = subprocess.Popen(
            [program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C, which still needs it for a checkpoint
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not socket.exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise UserError(f"redis-server did not start. {log.read_text()[-300:] if log.exists() else ''}")
                time.sleep(0.01)
            time.sleep(0.02)  # the socket appears just before it listens
            yield f"unix://{socket}"
        finally:
            server.kill()
            server.wait()


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
