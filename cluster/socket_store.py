"""The in-memory store, called through a Unix socket. On one machine that takes a tenth of the time of a call by Ray.

Calls are pickled, as Ray's are. So the socket must be in a folder that other users cannot enter.
"""

import pickle
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any

from ..core.errors import StoreLost
from .stores import RemoteStore, Store


class _Server(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


def serve(store: Store, path: str) -> None:
    """For as long as the process lasts, with a thread for each caller."""

    class Caller(StreamRequestHandler):
        def handle(self) -> None:
            with suppress(EOFError, OSError, pickle.UnpicklingError):  # it has gone, perhaps in the middle of a call
                while True:
                    method, arguments = pickle.load(self.rfile)
                    self.wfile.write(pickle.dumps(getattr(store, method)(*arguments)))

    threading.Thread(target=_Server(path, Caller).serve_forever, daemon=True).start()


class SocketStore(RemoteStore, threading.local):
    """Each thread has its own connection."""

    def __init__(self, path: str, patience: float) -> None:
        self._path, self._patience = path, patience
        self._socket: socket.socket | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SocketStore, (self._path, self._patience)

    def _call(self, method: str, *arguments: Any, wait: float = 0) -> Any:
        connection, self._socket = self._socket, None  # one that has failed is out of step, and is not used again
        try:
            if connection is None:
                (connection := socket.socket(socket.AF_UNIX)).settimeout(self._patience)
                connection.connect(self._path)
            connection.settimeout(self._patience + wait)
            connection.sendall(pickle.dumps((method, arguments)))
            with connection.makefile("rb") as answer:
                result = pickle.load(answer)
        except TimeoutError:
            raise StoreLost(f"It gave no answer for {self._patience:.0f} s") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise StoreLost("Its process has died") from None
        self._socket = connection
        return result
