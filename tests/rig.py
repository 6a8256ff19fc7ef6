"""The two loops, joined by hand, so that a test can look at everything that passes between them."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from offbook.actors.loop import Actor
from offbook.cluster import config
from offbook.core import chunks
from offbook.core.plans import assign
from offbook.core.snapshots import Snapshot
from offbook.learner.loop import Learner

ROOT = Path(__file__).parent.parent
OFFBOOK = [sys.executable, "-c", "from offbook.cli.main import main; main()"]


def command(*words, **options):
    return subprocess.run([*OFFBOOK, *map(str, words)], capture_output=True, text=True, timeout=240, **options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Rig:
    def __init__(self, actors=1, incarnation=0, **settings):
        self.job = job = config.resolve(config.flatten(({"device": "cpu"} | settings).items(), "The test"))
        self.roster = assign(job.plan, actors, incarnation, job.task.spaces.game)
        self.learner = self.new_learner()
        self.actors = [Actor(job.settings, job.task, job.plan, share, job.device, 1) for share in self.roster]
        self.log = []

    def new_learner(self):
        return Learner(self.job.settings, self.job.task.spaces, self.roster, self.job.device)

    def play(self, index=0):
        """The actor's next chunk, which the learner receives, or None if it is not allowed one."""
        actor = self.actors[index]
        actor.allowance = self.learner.intake.allowances[index]
        if actor.version < self.learner.version:
            actor.load(Snapshot.decode(self.learner.snapshot().encode()))
        if (chunk := actor.step()) is not None:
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
