"""How many actors a machine gets, and how its cores and its GPU are shared out."""

import math
from dataclasses import dataclass, field

import psutil
import torch

from ..core.dense import SHARED_PRODUCT
from ..core.devices import CPU
from ..core.plans import Plan
from ..core.settings import RunSettings
from ..core.spaces import Spaces
from ..envs.tasks import Task

GPU_ACTORS = 4  # processes take turns on a GPU, so more only wait for each other
COPIES_PER_ACTOR = 4  # with fewer, a batched network call is mostly overhead
SLOW_STEP = 1e-3  # seconds
_OWN_STEP = 1e-4  # what an actor adds to a step
_ACTOR_BYTES = 400 << 20


@dataclass(frozen=True)
class Placement:
    learner_threads: int
    actor_threads: int  # for the network
    env_threads: int  # for an emulator that has threads of its own
    actor_device: torch.device
    # On one machine nothing is reserved, so nothing can wait for ever.
    learner_resources: dict[str, float] = field(default_factory=dict)
    actor_resources: dict[str, float] = field(default_factory=dict)

    @property
    def evaluator_resources(self) -> dict[str, float]:
        """What a simulator may need, and none of what actors compete for."""
        return {name: amount for name, amount in self.actor_resources.items() if name not in ("CPU", "GPU")}


def _is_heavy(spaces: Spaces) -> bool:
    """Whether a network call takes long enough to be worth several threads, or a trip to the GPU."""
    return spaces.game or spaces.observations.has_image


def actors_in_memory() -> int:
    return max(1, int(0.8 * psutil.virtual_memory().available) // _ACTOR_BYTES)


def actors_for_cores(task: Task, cores: int) -> int:
    """While one copy waits for a simulator, another can run."""
    pace = task.pace
    busy = (pace.cpu + _OWN_STEP) / (pace.wall + _OWN_STEP) if pace.wall >= SLOW_STEP else 1
    return round(cores / min(1, busy))


def default_actors(plan: Plan, task: Task, device: torch.device, cores: int) -> int:
    spaces, pace = task.spaces, task.pace
    if pace.wall >= SLOW_STEP:  # it is most of the work
        most = max(1, min(actors_for_cores(task, cores), psutil.virtual_memory().available // 2 // _ACTOR_BYTES))
        return math.ceil(plan.copies / math.ceil(plan.copies / most))  # the fewest that are as fast
    if device.type == "cuda" and _is_heavy(spaces):
        most = min(GPU_ACTORS, cores - 1)
    elif spaces.game or plan.on_policy:
        most = cores  # self-play is most of the work; an on-policy learner rests while its actors play
    else:
        most = cores // 4  # replay makes learning most of the work
    return max(1, most if spaces.game else min(most, plan.copies // COPIES_PER_ACTOR))


def place_on_cluster(settings: RunSettings, device: torch.device) -> Placement:
    """There a worker uses what it has reserved."""
    learner = ({"GPU": 1.0} if device.type == "cuda" else {}) | settings.learner_resources
    actor = {"CPU": 1.0} | settings.actor_resources
    threads, actor_device = max(1, int(actor["CPU"])), torch.device("cuda") if actor.get("GPU") else CPU
    return Placement(
        settings.threads or max(1, int(learner.get("CPU", 1))), threads, threads, actor_device, learner, actor
    )


def actors_on_cluster(
    settings: RunSettings, plan: Plan, task: Task, device: torch.device, total: dict[str, float]
) -> int:
    """As many as the cluster holds now, beside the learner, and as the task can use."""
    placement = place_on_cluster(settings, device)
    others = [placement.learner_resources, *[placement.evaluator_resources] * settings.evaluation.wanted]
    free = {name: amount - sum(held.get(name, 0) for held in others) for name, amount in total.items()}
    fits = min(
        (int(free.get(name, 0) / amount) for name, amount in placement.actor_resources.items() if amount), default=1
    )
    return max(1, min(fits, default_actors(plan, task, CPU, max(1, fits))))


def place(settings: RunSettings, plan: Plan, spaces: Spaces, device: torch.device, cores: int) -> Placement:
    actors, heavy = settings.actors or 0, _is_heavy(spaces)
    crowded = actors > GPU_ACTORS and not spaces.game  # each would hold a CUDA context, for a few copies
    actor_device = device if heavy and device.type == "cuda" and not crowded else CPU
    share = max(1, int(settings.actor_resources.get("CPU") or cores // max(1, actors)))
    if device.type == "cuda" or not heavy:
        wide = device.type == "cpu" and plan.batch_size * max(settings.network.hidden, default=0) ** 2 >= SHARED_PRODUCT
        return Placement(
            settings.threads or (min(2, cores) if wide and not plan.on_policy else 1), 1, share, actor_device
        )
    if actors == 0 or (plan.on_policy and plan.ahead == 1):  # the two sides take turns, so each may have every core
        return Placement(settings.threads or cores, share, share, actor_device)
    if spaces.game:
        return Placement(settings.threads or max(1, cores // 4), share, 1, actor_device)
    least = 1 if plan.on_policy else min(2, cores)  # with replay, actors are idle most of the time
    return Placement(settings.threads or max(least, cores - actors), 1, 1, actor_device)
