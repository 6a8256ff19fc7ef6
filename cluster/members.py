"""One of a run's Ray actors as the driver sees it: calls in flight, and the ways in which it can fail.

Nothing here waits. Import it only once Ray is connected.
"""

import itertools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..core.errors import ActorCrash, RunError, StoreLost, UserError
from . import hosts
from .config import Job
from .faults import Fault
from .hosts import Whereabouts
from .launcher import Launched
from .stores import ANSWER_SECONDS

SILENCE = 3.0  # seconds after which its node is asked whether a worker is frozen
_LEAST_HANG = ANSWER_SECONDS + 2  # a worker that is waiting for a frozen store says so before this
_serials = itertools.count(1)  # Ray's names must differ, also from those of actors that are still dying
_remote = cache(ray.remote)


class Site:
    """What the members of one run share."""

    def __init__(self, job: Job, name: str, launched: Launched) -> None:
        self.job, self.name, self.launched = job, name, launched
        self.node = ray.get_runtime_context().get_node_id()
        self.stirred = threading.Event()  # set whenever a call ends
        self.crowd = 0  # the number of actors
        self.slowest: dict[str, float] = {}  # by method and role: the longest that a call has taken

    def pause(self, seconds: float) -> None:
        """For up to this long, until a call ends."""
        self.stirred.wait(seconds)
        time.sleep(0.002 + self.crowd / 5000)  # each look at a large crowd is then worth its while
        self.stirred.clear()
        if lost := self.launched.lost():
            raise RunError(f"Ray's own process {lost[0]} has died, and every worker depends on it.")

    def spawn(self, kind: type, name: str, resources: dict[str, float], *arguments: Any, **options: Any) -> Any:
        custom = {key: amount for key, amount in resources.items() if amount and key not in ("CPU", "GPU", "memory")}
        options |= {"num_cpus": resources.get("CPU", 0), "num_gpus": resources.get("GPU", 0), "resources": custom}
        options |= {"name": f"{self.name}/{name}#{next(_serials)}", "memory": resources.get("memory") or None}
        options["enable_task_events"] = False  # Ray would keep a record of each of millions of calls
        return _remote(kind).options(**options).remote(*arguments)

    def beside_the_driver(self) -> dict[str, Any]:
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.node, soft=False)}

    def on_its_node(self, function: Callable[[Whereabouts], Any], where: Whereabouts) -> Future[Any]:
        if where.node != self.node:
            there = NodeAffinitySchedulingStrategy(where.node, soft=False)
            return (
                _remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=there).remote(where).future()
            )
        done: Future[Any] = Future()
        done.set_result(function(where))
        return done

    def kill(self, handle: Any, where: Whereabouts | None) -> None:
        ray.kill(handle)
        if where is not None:
            self.on_its_node(hosts.end, where)

    def describe_lack(self, resources: dict[str, float]) -> str:
        wanted = {name: amount for name, amount in resources.items() if amount}
        total = ray.cluster_resources()
        absent = [name for name, amount in wanted.items() if total.get(name, 0) < amount]
        asked = ", ".join(f"{amount:g} {name}" for name, amount in wanted.items()) or "a process"
        return f"{asked} ({f'the cluster has no {absent[0]} for it' if absent else 'no node has that free'})"


class Call(NamedTuple):
    method: str
    future: Future[Any]
    ended: list[float]  # when, once it has
    patience: float  # the least that it is given, as a multiple of `faults.hang_seconds`


class Member:
    def __init__(self, site: Site, kind: type, name: str, resources: dict[str, float], **options: Any) -> None:
        self._site, self._role, self.name = site, kind.__name__, name
        self._handle = site.spawn(kind, name, resources, name, **options)
        self._calls: deque[Call] = deque()
        self._asking: Future[bool] | None = None
        self.where: Whereabouts | None = None  # once it has a node
        self.built = False
        self.spawned_at = self._heard_at = self._asked_at = time.monotonic()
        self._delivered: list[float] = []  # when it first did, and last
        self._track("hello", self._handle.hello.remote(), 10)
        home = str(Path.home()) if site.launched.private else None
        self._track("prepare", self._handle.prepare.remote(replace(site.job.code, objects={}), home), 10)

    def build(self, worker: type, *arguments: Any) -> None:
        self._track("build", self._handle.build.remote(worker, self._site.job, *arguments), 10)

    def send(self, method: str, *arguments: Any, patience: float = 10) -> None:
        self._track(method, self._handle.call.remote(method, *arguments), patience)

    def _track(self, method: str, reference: Any, patience: float) -> None:
        if not self._calls:
            self._heard_at = time.monotonic()
        self._calls.append(call := Call(method, reference.future(), [], patience))
        ended, stirred = call.ended, self._site.stirred

        def note(future: Future[Any]) -> None:  # the driver may be busy, and look much later
            ended.append(time.monotonic())
            stirred.set()

        call.future.add_done_callback(note)

    def has_delivered(self) -> None:
        """Only time in which it has got somewhere counts as work."""
        self._delivered = [*self._delivered[:1], self._heard_at]

    def pending(self, *methods: str) -> int:
        return sum(call.method in methods for call in self._calls) if methods else len(self._calls)

    def receive(self, leniency: float = 1) -> Iterator[tuple[str, Any]]:
        """The results that have come, in order: `StoreLost` may be one. Raises a `Fault`, or an error that is final."""
        while self._calls and self._calls[0].ended:
            method, future, (now,), _ = self._calls.popleft()
            result = self._result(method, future)
            if method == "hello":
                self.where = result
            else:
                key = f"{self._role} {method}"
                self._site.slowest[key] = max(self._site.slowest.get(key, 0), now - self._heard_at)
            self.built |= method == "build"
            self._heard_at, self._asking = now, None
            yield method, result
        if self._calls and self.where is not None:
            self._watch(self._calls[0], self.where, leniency)

    def _result(self, method: str, future: Future[Any]) -> Any:
        try:
            result = future.result()
        except RayTaskError as error:
            if isinstance(error.cause, StoreLost):
                return error.cause
            if isinstance(error.cause, ActorCrash):
                raise self._fault("raised", error.cause.trace) from None
            if isinstance(error.cause, RunError | UserError):
                raise error.cause from None
            raise self._fault("raised", error.traceback_str.rstrip()) from None
        except RayError as error:
            lines = str(error).strip().splitlines()
            out_of_memory = [line for line in lines[:1] if "memory" in line]
            raise self._fault("died", lines[-1] if self.where is None else "".join(out_of_memory)) from None
        if method in ("hello", "prepare", "build"):
            return result
        result, printed = result
        if printed and not self._site.launched.echoes:
            with suppress(OSError, UnicodeError):  # the terminal may have closed
                sys.stdout.write("".join(f"({self.name}) {line}\n" for line in printed.splitlines()))
        return result

    def _watch(self, call: Call, where: Whereabouts, leniency: float) -> None:
        now, site = time.monotonic(), self._site
        if (silent := now - self._heard_at) < SILENCE:
            return
        if self._asking is None and now - self._asked_at >= SILENCE:
            self._asking, self._asked_at = site.on_its_node(hosts.is_frozen, where), now
        if self._asking is not None and self._asking.done():
            asked, self._asking = self._asking, None
            if asked.exception() is None and asked.result():
                raise self._fault("was frozen")
        usual = site.slowest.get(f"{self._role} {call.method}", 0)
        if silent > leniency * max(call.patience * site.job.settings.faults.hang_seconds, 10 * usual, _LEAST_HANG):
            raise self._fault(
                "hung", f"It gave no sign for {silent:.0f} s. If it is only slow, raise faults.hang_seconds."
            )

    def _fault(self, how: str, detail: str = "") -> Fault:
        worked = self._delivered[-1] - self._delivered[0] if self._delivered else 0.0
        if how == "died" and self.where is None and "never ran" in detail:  # Ray had sent it to a node that was going
            how, detail = "lost its node", ""
        if how != "raised" and self.where is not None and self.where.node != self._site.node:
            with suppress(RayError):
                if not any(node["Alive"] and node["NodeID"] == self.where.node for node in ray.nodes()):
                    how, detail = "lost its node", ""
        return Fault(self.name, how, detail, worked)

    def kill(self) -> None:
        self._calls.clear()
        self._site.kill(self._handle, self.where)
