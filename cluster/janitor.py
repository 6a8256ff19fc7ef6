"""A small process that outlives the driver by a moment, however that ends, and removes what it has left behind.

It reads orders, a line each, until its input closes. Then it kills every process in the sessions that it was given,
and deletes the folders. This file is run as a program, so it imports nothing of offbook's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


class Janitor:
    def __enter__(self) -> "Janitor":
        self.folder = Path(tempfile.mkdtemp(prefix="offbook-", dir="/tmp"))  # a socket's path must be short
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )
        self.mind(str(self.folder))
        return self

    def mind(self, item: int | str) -> None:
        """A session, by its leader's id, or a folder."""
        self._order(True, item)

    def forget(self, item: int | str) -> None:
        self._order(False, item)

    def _order(self, minded: bool, item: int | str) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([minded, item]).encode() + b"\n")
            self._process.stdin.flush()

    def __exit__(self, *exception: object) -> None:
        self._process.communicate(b"null\n")  # said aloud, since a forked simulator may be holding the pipe open


def _kill(sessions: set[int]) -> bool:
    """Returns whether there was anything to kill."""
    found = False
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) in sessions and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                found = True
    return found


def main() -> None:
    items: set[int | str] = set()
    while order := json.loads(sys.stdin.readline() or "null"):
        (items.add if order[0] else items.discard)(order[1])
    for _ in range(100):  # again, for whatever was being started meanwhile
        if not _kill({item for item in items if isinstance(item, int)}):
            break
        time.sleep(0.02)
    for item in items:
        if isinstance(item, str):
            shutil.rmtree(item, ignore_errors=True)


if __name__ == "__main__":
    main()
