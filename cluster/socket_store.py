"""The in-memory store, called through a Unix socket. On one machine that takes a tenth of the time of a call by Ray.

It asks for no password, so the socket must be in a folder that other users cannot enter.
"""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer
from typing import Any

import msgpack

from .stores import Entry, RemoteStore, Store


class _Server(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 4096  # past it, a caller is refused and not kept waiting


def _messages(connection: socket.socket) -> Any:
    return msgpack.Unpacker(connection.makefile("rb", 0), read_size=1 << 18, use_list=False, max_buffer_size=0)


def serve(store: Store, path: str) -> None:
    """For as long as the process lasts, with a thread for each caller."""

    class Caller(BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):  # it has gone
                for method, arguments in _messages(self.request):
                    self.request.sendall(msgpack.packb(getattr(store, method)(*arguments)))

    threading.Thread(target=_Server(path, Caller).serve_forever, daemon=True).start()


class SocketStore(RemoteStore, threading.local):
    """Each thread has its own connection."""

    def __init__(self, path: str, patience: float) -> None:
        self._path, self._patience = path, patience
        self._line: tuple[socket.socket, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SocketStore, (self._path, self._patience)

    def _connect(self) -> tuple[socket.socket, Any]:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(self._patience)
        connection.connect(self._path)
        return connection, _messages(connection)

    def _call(self, method: str, *arguments: Any, wait: float = 0) -> Any:
        line, self._line = self._line, None  # one that has failed is out of step, and is not used again
        try:
            connection, answers = line = line or self._connect()
            connection.settimeout(self._patience + wait)
            connection.sendall(msgpack.packb((method, arguments)))
            result = answers.unpack()
        except (OSError, msgpack.OutOfData) as error:
            raise self._lost(isinstance(error, TimeoutError)) from None
        self._line = line
        return result

    def read(self, after: int, count: int, wait: float = 0) -> list[Entry]:
        return list(super().read(after, count, wait))
