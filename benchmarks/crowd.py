"""One store and one learner serve 256 synthetic actors, which two processes simulate.

Each actor keeps to the real protocol: it follows its orders, fetches weights when they are newer, and pushes chunks of
real Pong steps within its allowance. The learner is DQN's, which unpacks every chunk into its replay but makes no
updates; it publishes the Nature network's weights anew every `--weights-every` seconds.

usage: crowd.py [--store redis|memory] [--actors N] [--seconds S] [--weights-every S]
"""

import argparse
import json
import struct
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from offbook.actors.loop import Actor
from offbook.cluster import config, sources
from offbook.cluster.launcher import private_ray
from offbook.cluster.redis_store import open_redis
from offbook.cluster.workers import Follower, LearnerWorker, Origin
from offbook.core import chunks
from offbook.core.plans import assign

ROLLOUT, COPIES = 64, 4


class Simulated:
    """Several actors in one process. Their chunks are real ones, stamped anew."""

    def play(self, store, roster, samples, seconds):
        followers = [Follower(store, share) for share in roster]
        sent, allowed, versions = ([0] * len(roster) for _ in range(3))
        fetched, end, began = 0, time.monotonic() + seconds, time.process_time()
        while time.monotonic() < end:
            for index, (share, follower) in enumerate(zip(roster, followers, strict=True)):
                if orders := follower.orders(versions[index], 0.1):  # it has used its allowance, so it waits
                    allowed[index], weights = orders
                    if weights is not None:
                        versions[index], fetched = weights[0], fetched + 1
                while sent[index] * ROLLOUT * COPIES < allowed[index]:
                    header, body = samples[min(sent[index], 1 + sent[index] % (len(samples) - 1))]
                    sent[index] += 1
                    text = json.dumps(header | {"stamp": [share.actor, 0, sent[index], versions[index]]}).encode()
                    store.append(struct.pack("<I", len(text)) + text + body)
        return sum(sent), fetched, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("redis", "memory"), default="redis")
    parser.add_argument("--actors", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--weights-every", type=float, default=10)
    arguments = parser.parse_args()
    settings = {
        "envs": COPIES * arguments.actors,
        "rollout": ROLLOUT,
        "learning_starts": 10**12,
        "replay_capacity": 400_000,
    }
    job = config.resolve(
        sources.read_source(Path(__file__).with_name("configs") / "pong-dqn.yaml") | settings | {"stop.seconds": 1e6}
    )
    roster, worker = assign(job.plan, range(arguments.actors), 0, False), LearnerWorker(job, Origin())
    actor, samples = Actor(job.settings, job.task, job.plan, roster[0], job.device, 1), []
    actor.load(worker.learner.snapshot())
    actor.allowance = 10**9
    while len(samples) < 8:
        if chunk := actor.step():
            header, body = chunks._split(chunks.encode(chunk))
            samples.append((header, bytes(body)))

    with ExitStack() as stack:
        launched = stack.enter_context(private_ray(dashboard=False))
        import ray

        if arguments.store == "redis":
            store = stack.enter_context(open_redis("local")).renew(0)
        else:
            from offbook.cluster.members import Site
            from offbook.cluster.ray_store import RayService

            service = RayService(Site(job, "crowd", launched), arguments.actors, 0)
            store = stack.enter_context(closing(service)).renew(0)
        server = next(
            p for p in psutil.Process().children(True) if "redis-server" in p.name() or "ray::Replay" in p.name()
        )
        worker.join(store, roster, 1)
        worker.start()
        crowds = [ray.remote(Simulated).options(num_cpus=0).remote() for _ in range(2)]
        ray.get([crowd.play.remote(store, [], samples, 0) for crowd in crowds])
        calls = [crowd.play.remote(store, roster[n::2], samples, arguments.seconds) for n, crowd in enumerate(crowds)]
        began, cpu, served, renewed = time.monotonic(), time.process_time(), sum(server.cpu_times()[:2]), 0
        taken, filled = set(), None
        while True:
            over = len(ray.wait(calls, num_returns=2, timeout=0)[0]) == 2
            report = worker.work(0.25, float("inf"), False)
            assert report.store_lost is None
            taken |= {position for position, _ in report.entries}
            if (now := time.monotonic()) - began > (renewed + 1) * arguments.weights_every:
                worker.learner.version, renewed = worker.learner.version + 1, renewed + 1
            if report.entries:
                took, steps = now - began, report.metrics["env_steps"]
                if filled is None and steps > settings["replay_capacity"]:
                    filled = took, steps
            elif over:
                break
        sent, fetched, simulating = map(sum, zip(*ray.get(calls), strict=True))
        assert sent == len(taken) == steps / ROLLOUT / COPIES, "chunks were lost"
        size = sum(len(body) for _, body in samples) / len(samples) / ROLLOUT / COPIES
        print(f"All {sent:,} chunks arrived, once, at {size:.0f} bytes a step")
        print(f"{fetched / took:.0f} fetches of {len(worker.learner.snapshot().encode()) / 1e6:.1f} MB a second")
        for name, spent in (
            ("simulation", simulating),
            ("learner", time.process_time() - cpu),
            ("store", sum(server.cpu_times()[:2]) - served),
        ):
            print(f"The {name} spent {1e6 * spent / sent:.0f} µs of processor time on a chunk")
        if filled and took > filled[0]:
            print(f"{(steps - filled[1]) / (took - filled[0]):.0f} steps a second after the replay had filled")
        print(f"Steps a second: {steps / took:.0f}")


if __name__ == "__main__":
    main()
