"""Finds the processes of a live run and harms them. The fault suite and benchmarks/soak.py share this."""

import signal
import time
from contextlib import suppress

import psutil
from rig import is_alive, newest_row, wait_for

TITLES = {"actor": ("ray::Actor",), "learner": ("ray::Learner",), "store": ("ray::ReplayService", "redis-server")}
SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}


def processes(driver, role):
    found = []
    for process in filter(is_alive, driver.children(recursive=True)):
        with suppress(psutil.Error):
            found += [process] * any(name.startswith(TITLES[role]) for name in (process.name(), *process.cmdline()[:1]))
    return found


def harm(driver, run, role, how):
    """Returns the seconds until every actor plays again and the learner has taken their steps."""
    before, began = newest_row(driver, run), time.monotonic()
    (victim := processes(driver, role)[0]).send_signal(SIGNALS[how])

    def mended():
        row = newest_row(driver, run)
        return row.get(f"restarts/{role}", 0) > before[f"restarts/{role}"] and row["actors"] >= before["actors"]

    wait_for(mended)
    took = time.monotonic() - began
    wait_for(lambda: not is_alive(victim), 10)
    return took
