"""The two loops, joined by hand, so that a test can look at everything that passes between them."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from offbook.actors.loop import Actor
from offbook.cluster import Run, config, sources
from offbook.core import chunks
from offbook.core.plans import assign
from offbook.core.snapshots import Snapshot
from offbook.learner.loop import Learner

ROOT = Path(__file__).parent.parent
OFFBOOK = [sys.executable, "-c", "from offbook.cli.main import main; main()"]


def command(*words, **options):
    return subprocess.run([*OFFBOOK, *map(str, words)], capture_output=True, text=True, timeout=240, **options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def newest_row(driver, run):
    assert driver.poll() is None, driver.communicate()
    return (run.metrics or [{}])[-1]


@contextmanager
def started(*words, **options):
    """A command in a session of its own. Whatever is left of it is ended afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    # A background job ignores Ctrl-C, and nohup a hang-up, and each hands that down. A handler is not handed down.
    before = {sent: signal.signal(sent, signal.default_int_handler) for sent in (signal.SIGINT, signal.SIGHUP)}
    driver = psutil.Popen([*OFFBOOK, *map(str, words)], text=True, start_new_session=True, **pipes)
    for sent, handler in before.items():
        signal.signal(sent, handler)
    try:
        yield driver
    finally:
        for process in filter(is_alive, [*driver.children(recursive=True), driver] if is_alive(driver) else []):
            process.kill()


@contextmanager
def training(out, *words, **options):
    """The driver, once it has made updates, and every process that it has started."""
    with started("train", *words, "stop=null", "--out", out, **options) as driver:
        wait_for(lambda: driver.poll() is not None or any(row["updates"] for row in Run(out).metrics))
        assert driver.poll() is None, driver.communicate()
        family = driver.children(recursive=True)
        try:
            yield driver, family
        finally:
            for process in filter(is_alive, family):
                process.kill()


class Rig:
    def __init__(self, actors=1, incarnation=0, **settings):
        self.job = job = config.resolve(sources.flatten(({"device": "cpu"} | settings).items(), "The test"))
        self.roster = assign(job.plan, range(actors), incarnation, job.task.spaces.game)
        self.learner = self.new_learner()
        with job.code.active():
            self.actors = [Actor(job.settings, job.task, job.plan, share, job.device, 1) for share in self.roster]
        self.log = []

    def new_learner(self):
        with self.job.code.active():
            learner = Learner(self.job.settings, self.job.architecture, self.job.device)
        learner.intake.seat(self.roster)
        return learner

    def play(self, index=0):
        """The actor's next chunk, which the learner receives, or None if it is not allowed one."""
        actor = self.actors[index]
        actor.allowance = self.learner.intake.allowances[index]
        if actor.version < self.learner.version:
            actor.load(Snapshot.decode(self.learner.snapshot().encode()))
        while (chunk := actor.step()) is None and actor.midway:
            pass
        if chunk is not None:
            self.log.append(chunk := chunks.decode(chunks.encode(chunk)))
            self.learner.intake.receive(len(self.log), chunk)
        return chunk

    def rounds(self, count):
        for _ in range(count):
            for index in range(len(self.actors)):
                self.play(index)
            while self.learner.step():
                pass
        return self


def weights_of(module):
    return np.concatenate([tensor.detach().cpu().numpy().ravel() for tensor in module.state_dict().values()])
