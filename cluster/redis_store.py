"""The replay service on Redis Streams, and a private server for `redis=local`."""

import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import redis
from redis.connection import parse_url

from ..core.errors import StoreLost, UserError
from .janitor import Janitor
from .stores import ANSWER_SECONDS, Entry, without_password

PASSWORD_VARIABLE = "OFFBOOK_REDIS_PASSWORD"
_START_SECONDS = 10
_KEPT_SECONDS = 24 * 3600  # since a key was last written, so that a driver that is killed leaves none for ever


@dataclass(frozen=True)
class Server:
    shown: str
    options: dict[str, Any] = field(repr=False)  # with the password

    def connect(self) -> Any:
        timeouts: dict[str, Any] = {
            "socket_connect_timeout": 3,
            "socket_timeout": ANSWER_SECONDS,
            "protocol": 2,
            "socket_read_size": 1 << 20,
        }
        return redis.Redis.from_pool(redis.ConnectionPool(**timeouts | self.options))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise StoreLost(f"Redis at {self.shown} has failed: {error}") from None


@dataclass(frozen=True)
class RedisStore:
    """The log and each board are streams, in which entry n has the id 0-n. See `stores.Store`."""

    server: Server
    prefix: str
    server_run: str  # changes when the server restarts, which the client would otherwise hide

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "client"}

    @cached_property
    def client(self) -> Any:
        return self.server.connect()

    def append(self, chunk: bytes) -> None:
        with self.server.reporting():
            if not self.client.xadd(f"{self.prefix}:log", {"": chunk}, id="0-*", nomkstream=True):
                raise self._forgotten()

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        return self._read("log", after, count, wait)

    def trim(self, through: int) -> None:
        """This is also where a silent restart is noticed."""
        log = f"{self.prefix}:log"
        with self.server.reporting():
            calls = self.client.pipeline(transaction=False).xtrim(log, minid=f"0-{through + 1}", approximate=False)
            _, exists, facts = calls.expire(log, _KEPT_SECONDS).info("server").execute()
        if not exists or str(facts.get("run_id")) != self.server_run:
            raise self._forgotten()

    def post(self, posts: dict[str, Entry]) -> None:
        calls = self.client.pipeline(transaction=False)
        for board, (version, data) in posts.items():
            key = f"{self.prefix}:{board}"
            calls.xadd(key, {"": data}, id=f"0-{version}", maxlen=1, approximate=False).expire(key, _KEPT_SECONDS)
        with self.server.reporting():
            for result in calls.execute(raise_on_error=False):  # its own error would quote the data
                if isinstance(result, Exception):
                    raise result

    def fetch(self, board: str, newer_than: int, wait: float = 0) -> Entry | None:
        return next(iter(self._read(board, newer_than, 1, wait)), None)

    def _read(self, name: str, after: int, count: int, wait: float) -> list[Entry]:
        block = max(1, round(wait * 1000)) if wait else None  # to Redis, 0 means for ever
        with self.server.reporting():
            streams = self.client.xread({f"{self.prefix}:{name}": f"0-{after}"}, count=count, block=block)
        return [(int(entry[2:]), fields[b""]) for _, entries in streams for entry, fields in entries]

    def _forgotten(self) -> StoreLost:
        return StoreLost(f"Redis at {self.server.shown} has been restarted or flushed")


class RedisService:
    """Each store has keys of its own, so runs can share a server, and a late write to an old store does no harm."""

    def __init__(self, server: Server, local: "LocalServer | None") -> None:
        self._server, self._local = server, local
        self._prefix, self._stores = f"offbook:{uuid.uuid4().hex}", 0
        self.client, self.has_password = server.connect(), bool(server.options["password"])

    def clear(self) -> None:
        if keys := list(self.client.scan_iter(f"{self._prefix}:*", count=1000)):
            self.client.unlink(*keys)

    def renew(self, position: int) -> RedisStore:
        if self._local is not None and self._stores:
            self._local.start()
        self._stores += 1
        prefix = f"{self._prefix}:{self._stores}"
        with self._server.reporting():
            self.clear()
            self.client.xgroup_create(f"{prefix}:log", "made", mkstream=True)  # the one way to make an empty stream
            if position:  # which remembers its last id
                self.client.xadd(f"{prefix}:log", {"": b""}, id=f"0-{position}", maxlen=0, approximate=False)
            return RedisStore(self._server, prefix, str(self.client.info("server").get("run_id")))


def _server(url: str, shown: str) -> Server:
    options: dict[str, Any] = dict(parse_url(url))
    options["password"] = options.get("password") or (None if shown == "local" else os.environ.get(PASSWORD_VARIABLE))
    if "ssl_ca_certs" in options:  # other nodes need not have the file
        options["ssl_ca_data"] = Path(options.pop("ssl_ca_certs")).read_text()
    return Server(shown, options)


@contextmanager
def open_redis(address: str, patient: bool = False) -> Iterator[RedisService]:
    """Its keys are deleted afterwards. Unless `patient`, a server that cannot be reached now is the user's mistake."""
    with ExitStack() as stack:
        local, shown = stack.enter_context(local_server()) if address == "local" else None, without_password(address)
        try:
            service = RedisService(_server(local.url if local else address, shown), local)
            version = str(stack.enter_context(service.client).info("server")["redis_version"])
        except (ValueError, TypeError):  # its text may quote a part of the password
            raise UserError(f"redis={shown} is not valid. Use redis=local or redis=redis://HOST:PORT.") from None
        except redis.AuthenticationError:
            wanted = "another" if service.has_password else "a"
            raise UserError(
                f"Redis at {shown} wants {wanted} password. Runs do not store it: set {PASSWORD_VARIABLE}."
            ) from None
        except (redis.RedisError, OSError) as error:
            if not (patient and isinstance(error, redis.ConnectionError | redis.TimeoutError)):
                raise UserError(f"Redis at {shown} cannot be reached: {error}") from None
        else:
            if int(version.partition(".")[0]) < 7:
                raise UserError(f"Redis at {shown} is version {version}. offbook needs 7 or later.")
        try:
            yield service
        finally:
            with suppress(redis.RedisError):
                if local is None:
                    service.clear()


class LocalServer:
    """A private server. It has no port, only a socket in a folder that other users cannot enter."""

    def __init__(self, program: str, janitor: Janitor) -> None:
        self._program, self._janitor = program, janitor
        self._socket = janitor.folder / "socket"
        self.url = f"unix://{self._socket}"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """In place of any that there is."""
        self.stop()
        log = self._socket.with_name("log")
        options = {"port": 0, "unixsocket": self._socket, "dir": log.parent, "logfile": log, "save": "", "hz": 100}
        self.process = subprocess.Popen(
            [self._program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        self._janitor.mind(self.process.pid)
        deadline = time.monotonic() + _START_SECONDS
        while not self._socket.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"redis-server did not start. {log.read_text()[-300:] if log.exists() else ''}")
            time.sleep(0.01)
        time.sleep(0.02)  # the socket appears just before it listens

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self._janitor.forget(self.process.pid)
            self._socket.unlink(missing_ok=True)


@contextmanager
def local_server() -> Iterator[LocalServer]:
    if (program := shutil.which("redis-server")) is None:
        raise UserError("redis=local needs redis-server on PATH: `apt install redis-server` or `brew install redis`.")
    with Janitor() as janitor:
        server = LocalServer(program, janitor)
        try:
            server.start()
            yield server
        finally:
            server.stop()
