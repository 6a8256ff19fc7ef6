"""The processes that hold a run's workers. Ray's dashboard and the process list name each by its class.

This module imports no torch, so that a host can say at once that it has found a node.
"""

import importlib
import os
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TextIO

import psutil

from ..core.code import Code
from ..core.loading import libraries
from .socket_store import serve
from .stores import MemoryStore

MOST_PRINTED = 256 << 10  # bytes of the user's prints that a worker passes on
MOST_LOGGED = 8 << 20  # in a worker's log, which compiled code can write to directly
_LOG_SECONDS = 10


class Whereabouts(NamedTuple):
    node: str
    pid: int
    born: float  # tells the process from a later one with its id


def _settle_in() -> Whereabouts:
    import ray

    with suppress(OSError):
        os.setpgid(0, 0)  # so that its simulators can be ended with it
    return Whereabouts(ray.get_runtime_context().get_node_id(), os.getpid(), psutil.Process().create_time())


class _Limited:
    """An environment may print at every step, for days."""

    def __init__(self, log: TextIO, printed: list[str]) -> None:
        self._log, self._printed, self._left = log, printed, MOST_PRINTED

    def write(self, text: str) -> int:
        if self._left > 0:
            self._left -= len(text)
            passed = text[:MOST_PRINTED] + "\n(It prints too much. The rest is dropped.)\n" * (self._left <= 0)
            self._printed.append(passed)
            self._log.write(passed)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


class Host:
    """Its worker is built by a call, since Ray hides an error raised in `__init__`."""

    def __init__(self, name: str) -> None:
        self._name, self._log = name, sys.stderr  # the log that the dashboard opens on
        self._printed: list[str] = []
        self._logged_at = float("-inf")
        self._worker: Any = None

    def __repr__(self) -> str:
        return self._name

    def hello(self) -> Whereabouts:
        return _settle_in()

    def prepare(self, code: Code, home: str | None) -> None:
        """Before the job arrives, which may hold the user's classes."""
        with libraries():
            importlib.import_module(".workers", __package__)
        self._code, self._for_life = code, ExitStack()
        self._for_life.enter_context(code.active())
        if home is not None:
            os.environ["HOME"] = home  # a private Ray was started with a scratch one
        sys.stdout, sys.stderr = _Limited(sys.stdout, self._printed), _Limited(sys.stderr, self._printed)

    def build(self, kind: type, job: Any, *arguments: Any) -> None:
        self._code.objects = job.code.objects
        self._worker = kind(job, *arguments)

    def call(self, method: str, *arguments: Any) -> tuple[Any, str]:
        """The result, and what has been printed since the last."""
        result = getattr(self._worker, method)(*arguments)
        if method == "work" and time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            print(time.strftime("%F %T"), self._worker.progress(), file=self._log, flush=True)
        for descriptor in (1, 2):
            with suppress(OSError):
                if os.fstat(descriptor).st_size > MOST_LOGGED:
                    os.ftruncate(descriptor, 0)
                    os.lseek(descriptor, 0, os.SEEK_SET)
        printed, self._printed[:] = "".join(self._printed), []
        return result, printed


class Learner(Host):
    pass


class Actor(Host):
    pass


class Evaluator(Host):
    pass


class ReplayService(MemoryStore):
    def __init__(self) -> None:
        """Its process is started before the log's position is known."""

    def begin(self, position: int, socket: str | None) -> Whereabouts:
        super().__init__(position)
        if socket:
            serve(self, socket)
        return _settle_in()

    def __repr__(self) -> str:
        return "replay service"


def is_frozen(where: Whereabouts) -> bool:
    """On that node: whether the process has been stopped, which no wait would mend."""
    with suppress(psutil.Error):
        process = psutil.Process(where.pid)
        return process.create_time() == where.born and process.status() == psutil.STATUS_STOPPED
    return False


def end(where: Whereabouts) -> None:
    """On that node: kills the process, if it is still there, and whatever it has started."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(where.pid)
        if process.create_time() != where.born:
            return
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    with suppress(OSError):
        os.killpg(where.pid, 9)
