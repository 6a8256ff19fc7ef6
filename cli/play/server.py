"""Serves the page, on loopback, and answers that page alone."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, StrictInt, ValidationError

from ...actors.agents import Agent
from ...core.code import explain
from ...core.errors import UserError
from .table import Table

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_MOST_BYTES = 1 << 20


class _Question(BaseModel):
    moves: list[StrictInt] = Field(max_length=100_000)
    simulations: StrictInt | None = None


def _handler(table: Table) -> type[BaseHTTPRequestHandler]:
    one_at_a_time = threading.Lock()  # the network has scratch memory

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def log_message(self, format: str, *arguments: Any) -> None:
            """The terminal is no place for each move."""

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
            """Another site's page can send requests here, or point its own name at this address."""
            host = self.headers.get("Host", "")
            local = host.rsplit(":", 1)[0] in ("127.0.0.1", "localhost")
            if stranger := not local or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
                self._send(403, {"error": "Only the page itself may ask."})
            return stranger

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if self._is_stranger():
                return
            if path in _FILES:
                self._send(200, Path(__file__).with_name(_FILES[path][0]).read_bytes(), _FILES[path][1])
            else:
                self._send(*(200, table.describe()) if path == "/game" else (404, {"error": "There is no such page."}))

        def do_POST(self) -> None:
            if self._is_stranger():
                return
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or len(length) > 9 or int(length) > _MOST_BYTES:
                return self._send(413, {"error": "The request must give its length, and be under 1 MB."})
            try:
                question = _Question.model_validate_json(self.rfile.read(int(length)))
                with one_at_a_time:
                    self._send(200, table.view(question.moves, question.simulations))
            except (ValidationError, UserError) as error:
                self._send(400, {"error": str(error)[:500]})
            except Exception as error:
                self._send(500, {"error": f"The game has failed: {explain(error)}"})

    return Handler


@contextmanager
def serving(agent: Agent, title: str, simulations: int | None = None, port: int = 0) -> Iterator[str]:
    """Yields the page's address."""
    handler = _handler(Table(agent, title, simulations))
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        raise UserError(f"Port {port} cannot be used: {error.strerror}. Leave --port out to take a free one.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
