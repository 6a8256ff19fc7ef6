"""Tiny environments with known answers. Importing this module registers them as `probes:Name-v0`."""

import fcntl
import os
import socket
import time
import uuid
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Probe(gymnasium.Env):
    """Subclasses define `move`. The observation is the step's number unless they say otherwise."""

    observation_space = Box(-1e4, 1e4, (1,), np.float32)
    action_space = Discrete(2)

    def __init__(self, continuous=False, **options):
        vars(self).update(options)
        if continuous:
            self.action_space = Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        self.t += 1
        reward, terminated = self.move(action)
        return self.observe(), reward, terminated, False, self.info()

    def begin(self):
        pass

    def observe(self):
        return np.array([self.t], np.float32)

    def info(self):
        return {}


class Steady(Probe):
    """Pays 1 at every step and always looks the same. It ends at `ends_at`, if ever."""

    ends_at = None

    def observe(self):
        return np.ones(1, np.float32)

    def move(self, action):
        return 1.0, self.t == self.ends_at


class Chain(Probe):
    """Pays 1 on its last step."""

    length = 2

    def move(self, action):
        return float(self.t == self.length), self.t == self.length


class Reusing(Chain):
    """Returns the same array every time."""

    length = 3

    def begin(self):
        self.array = getattr(self, "array", np.zeros(1, np.float32))

    def observe(self):
        self.array[0] = self.t
        return self.array


class Match(Probe):
    """One step, which pays `scale` for the action that the observation shows."""

    scale, offset = 1.0, 0.0

    def begin(self):
        self.wanted = self.np_random.integers(2)

    def observe(self):
        return np.array([self.offset + 2 * self.wanted - 1], np.float32)

    def move(self, action):
        if isinstance(self.action_space, Box):
            return self.scale * (1 - ((action[0] - 13 - 4 * self.wanted) / 4) ** 2), True
        return self.scale * (action == self.wanted), True


class Shown(Match):
    """`Match`, seen through any space: everything is at its lowest value, or at its highest."""

    def observe(self):
        space = self.observation_space
        if isinstance(space, Discrete):
            return space.start + self.wanted * (space.n - 1)
        return space.high if self.wanted else space.low

    def move(self, action):
        assert self.action_space.contains(action)
        return float(action - self.action_space.start == self.wanted), True


class Aim(Probe):
    """One step, which pays more the nearer the action is to `goal`."""

    def move(self, action):
        assert self.action_space.contains(action)
        return -float(np.abs(action - self.goal).sum()), True


class Masked(Probe):
    """Of three actions the last is never legal, and the first only at even steps."""

    action_space = Discrete(3)

    def mask(self):
        return np.array([self.t % 2 == 0, True, False], np.int8)

    def info(self):
        return {"action_mask": self.mask()}

    def move(self, action):
        assert action == 1 or (action == 0 and self.t % 2 == 1), "an illegal action was played"
        return 0.0, False


class MaskMethod(Masked):
    info, action_masks = Probe.info, Masked.mask


class Noise(Probe):
    def observe(self):
        return self.np_random.random(1, np.float32)

    def move(self, action):
        return self.np_random.random(), self.np_random.random() < 0.1


class ShortOrLong(Probe):
    def begin(self):
        self.length = self.np_random.choice([1, 100])

    def move(self, action):
        return 1.0, self.t == self.length


class Faulty(Noise):
    """Goes wrong at each copy's step `at`."""

    at, steps = 70, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at:
            if self.fault == "raise":
                raise OSError("the simulator is on fire")
            if self.fault == "reward":
                reward = float("nan")
            else:
                observation[0] = float("nan")
        return observation, reward, *rest


class Locking(Noise):
    """Holds a lock by its index, and notes in the folder $PROBE_FOLDER that it was closed, and with which HOME."""

    def __init__(self, config):
        self.lock = Path(os.environ["PROBE_FOLDER"], f"lock{config.worker_index}").open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        time.sleep(0.3)
        self.lock.close()
        Path(os.environ["PROBE_FOLDER"], str(uuid.uuid4())).write_text(os.environ["HOME"])


class Unwell(Noise):
    """Prints 1 kB a step. In its first life it then hangs, and in every later one it raises."""

    def __init__(self, config):
        self.watched, self.steps = config.worker_index == 1, 0

    def move(self, action):
        print("chatter " * 128)
        self.steps += self.watched
        if self.steps == 200:
            lives = list(Path(os.environ["PROBE_FOLDER"]).glob("life*"))
            Path(os.environ["PROBE_FOLDER"], f"life{len(lives)}").write_text(str(self.np_random_seed))
            if not lives:
                time.sleep(1000)
            raise OSError("the simulator is on fire")
        return super().move(action)


class Partitioned(Noise):
    """In an actor's process, no connection to a Unix socket can be made any more."""

    def __init__(self, config):
        if config.worker_index:
            socket.AF_UNIX = 999


def register(name, kind, limit=None, **options):
    gymnasium.register(f"{name}-v0", f"probes:{kind.__name__}", max_episode_steps=limit, kwargs=options)


register("CutAtFive", Steady, limit=5)
register("EndsAtFive", Steady, ends_at=5)
register("Endless", Steady)
register("Chain", Chain)
register("Reusing", Reusing)
register("Match", Match)
register("MatchLarge", Match, scale=1000.0)
register("MatchSmall", Match, scale=0.001)
register("MatchFar", Match, offset=1000.0)
register("Masked", Masked, limit=7)
register("MaskMethod", MaskMethod, limit=7)
register("Noise", Noise, limit=12)
register("ShortOrLong", ShortOrLong)
register("NanReward", Faulty, fault="reward")
register("NanObservation", Faulty, fault="observation")
register("Raising", Faulty, fault="raise")
register("Aim", Aim, action_space=Box(10, 20, (1,)), goal=17)
register("AimGrid", Aim, action_space=Box(-2, 2, (2, 2), np.float64), goal=1)
register("AimUnbounded", Aim, action_space=Box(-np.inf, np.inf, (1,)), goal=2)
SHOWN = {
    "SeenDiscrete": Discrete(5, start=-2),
    "SeenDouble": Box(-1, 1, (2, 3), np.float64),
    "SeenScalar": Box(-1, 1, ()),
    "SeenBytes": Box(0, 255, (7,), np.uint8),
    "SeenIntegers": Box(0, 3, (2,), np.int64),
    "SeenHWC": Box(0, 255, (36, 40, 3), np.uint8),
    "SeenCHW": Box(0, 255, (3, 36, 40), np.uint8),
    "SeenStack": Box(0, 255, (2, 36, 40, 3), np.uint8),
    "SeenGrey": Box(0, 1, (36, 36)),
}
for name, space in SHOWN.items():
    register(name, Shown, observation_space=space, action_space=Discrete(2, start=-1))
