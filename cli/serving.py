"""Serves a page, on loopback, and answers that page alone."""

import json
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from ..core.code import explain
from ..core.errors import UserError

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_MOST_BYTES = 1 << 20

Facts = dict[str, Callable[[], Any]]  # what the page may fetch as JSON, by path
Reply = Callable[[bytes], Any]  # to what it posts


def _handler(folder: Path, facts: Facts, reply: Reply) -> type[BaseHTTPRequestHandler]:
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def log_message(self, format: str, *arguments: Any) -> None:
            """The terminal is no place for each request."""

        def _send(self, status: int, body: Any, kind: str = "application/json") -> None:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            with suppress(ConnectionError):  # the page has moved on
                self.send_response(status)
                self.send_header("Content-Type", f"{kind}; charset=utf-8")
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(data)

        def _is_stranger(self) -> bool:
            """Another site's page can send requests here, or point its own name at this address.

            A browser says where a post comes from.
            """
            host = self.headers.get("Host", "")
            origin = self.headers.get("Origin", f"http://{host}" if self.command == "GET" else None)
            if stranger := host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost") or origin != f"http://{host}":
                self._send(403, {"error": "Only the page itself may ask."})
            return stranger

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if self._is_stranger():
                return
            if path in _FILES:
                self._send(200, (folder / _FILES[path][0]).read_bytes(), _FILES[path][1])
            else:
                self._send(*(200, facts[path]()) if path in facts else (404, {"error": "There is no such page."}))

        def do_POST(self) -> None:
            if self._is_stranger():
                return
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or len(length) > 9 or int(length) > _MOST_BYTES:
                return self._send(413, {"error": "The request must give its length, and be under 1 MB."})
            try:
                body = self.rfile.read(int(length))
                with one_at_a_time:
                    self._send(200, reply(body))
            except (ValidationError, UserError) as error:
                self._send(400, {"error": str(error)[:500]})
            except Exception as error:
                self._send(500, {"error": f"That has failed: {explain(error)}"})

    return Handler


@contextmanager
def serving_page(folder: Path, facts: Facts, reply: Reply, port: int) -> Iterator[str]:
    """Yields the address of the page in that folder."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), _handler(folder, facts, reply))
    except OSError as error:
        raise UserError(f"Port {port} cannot be used: {error.strerror}. Leave --port out to take a free one.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def announce(verb: str, address: str, browser: bool) -> None:
    print(f"{verb} at {address} (Ctrl-C ends it)", flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
