"""When a fault is survived, when it ends the run, and what the user is told meanwhile."""

import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..core.errors import RunError, notice
from ..core.settings import FaultSettings

# A worker that has done this many seconds of work has shown that the fault before was not one that keeps coming back.
PROVEN = {"raised": 300.0}
PROVEN_OTHERWISE = 20.0
ROLES = ("actor", "learner", "store")
_FIRST_NOTICE, _NEXT_NOTICES = 2.0, 60.0


@dataclass
class Fault(Exception):
    who: str
    how: str  # raised, died, was frozen, hung, lost its node, failed
    detail: str = ""
    worked: float = 0.0  # seconds, before it


class LearnerLost(Exception):
    """The run must go back to its last checkpoint."""


class Abandoned(Exception):
    """The run was interrupted while it had no learner to save."""


class Ledger:
    """Counts faults: all of each role's, and those in a row of each worker's."""

    def __init__(self, settings: FaultSettings, metrics: dict[str, int]) -> None:
        self._settings = settings
        self.restarts = {role: metrics.get(f"restarts/{role}", 0) for role in ROLES}
        self._in_a_row: Counter[str] = Counter()
        self._hangs: Counter[str] = Counter()

    def leniency(self, who: str) -> float:
        """What looked like a hang may have been a slow step, so each replacement is given longer."""
        return 2.0 ** min(3, self._hangs[who])

    def clear(self, who: str) -> None:
        self._in_a_row[who] = 0

    def enter(self, role: str, fault: Fault, remedy: str) -> None:
        """Raises if the fault has come back too often."""
        who = fault.who
        if fault.worked >= PROVEN.get(fault.how, PROVEN_OTHERWISE):
            self.clear(who)
        self._in_a_row[who] += fault.how != "lost its node"
        self._hangs[who] += fault.how == "hung"
        what = f"{who.capitalize().replace('-', ' ')} {fault.how}"
        if self._in_a_row[who] > self._settings.restarts:
            again = f", with {self._in_a_row[who]} faults in a row" * bool(self._settings.restarts)
            raise RunError(f"{what}{again}." + f"\n{fault.detail}" * bool(fault.detail))
        self.restarts[role] += 1
        cause = f" ({fault.detail.splitlines()[-1].rstrip('.')})" if fault.detail else ""
        notice(f"{what}{cause}. {remedy}.")


class Wait:
    """Says what the run is waiting for, and ends it if that never comes."""

    def __init__(self, settings: FaultSettings) -> None:
        self._limit = settings.wait_seconds
        self._since: float | None = None
        self._told_at = float("-inf")

    def check(self, why: str | Callable[[], str] | None) -> None:
        """A function is called only when there is something to say."""
        now = time.monotonic()
        if why is None:
            self._since, self._told_at = None, float("-inf")
            return
        text = why if callable(why) else lambda: why
        self._since = now if self._since is None else self._since
        if now - self._since > self._limit:
            raise RunError(f"After {self._limit:g} s (faults.wait_seconds), the run has given up waiting for {text()}.")
        if now - self._since >= _FIRST_NOTICE and now - self._told_at >= _NEXT_NOTICES:
            self._told_at = now
            notice(f"Waiting for {text()}.")


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """For an inline run, which has nobody to replace: says where it is whenever it has not been fed for a while."""
    thread, ended, fed = threading.get_ident(), threading.Event(), threading.Event()

    def watch() -> None:
        waited, gap = 0.0, seconds
        while not ended.wait(gap):
            if fed.is_set():
                waited, gap = 0.0, seconds
            else:
                waited, gap = waited + gap, 2 * gap
                frame = traceback.extract_stack(sys._current_frames()[thread])[-1]
                notice(
                    f"Nothing has come back for {waited:.0f} s. The run is at {frame.filename}, line {frame.lineno}."
                )
            fed.clear()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield fed.set
    finally:
        ended.set()
