"""Sample Factory's own Atari settings, which are those of `../configs/pong-ppo.yaml`. Prints steps a second.

usage: sample_factory_pong.py SECONDS

It runs in one process, which on two cores is quicker than its workers are, in turns or side by side.
"""

import os
import sys
import tempfile
import time

import ale_py  # noqa: F401  (it registers the games)
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.train import make_runner
from sf_examples.atari.train_atari import parse_atari_args, register_atari_components


class Clock(AlgoObserver):
    """Notes when each batch has been learned from, and ends the run."""

    def __init__(self, seconds):
        self.seconds, self.marks = seconds, []

    def on_training_step(self, runner, training_iteration_since_resume):
        if (steps := runner.env_steps.get(0, 0)) and not (self.marks and self.marks[-1][1] == steps):
            self.marks.append((time.perf_counter(), steps))
            if self.marks[-1][0] - self.marks[0][0] > self.seconds:
                runner.cfg.train_for_env_steps = 0


def main(seconds):
    register_atari_components()
    cores, clock = len(os.sched_getaffinity(0)), Clock(float(seconds))
    with tempfile.TemporaryDirectory() as folder:
        given = "--env=atari_pong --device=cpu --summaries_use_frameskip=False --normalize_input=False"
        given += f" --serial_mode=True --num_workers=2 --num_envs_per_worker=4 --train_dir={folder}"
        _, runner = make_runner(parse_atari_args(given.split()))
        runner.register_observer(clock)
        runner.init()
        torch.set_num_threads(cores)
        runner.run()
    (began, first), (ended, last) = clock.marks[0], clock.marks[-1]
    print((last - first) / (ended - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
