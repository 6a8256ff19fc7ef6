"""Which chunks the learner takes next, and how far each actor may run ahead of it."""

from collections import deque

from ..core.chunks import Chunk, RepeatFilter
from ..core.plans import Assignment, Plan

Logged = tuple[int, Chunk]  # with its position in the run's log


class Intake:
    def __init__(self, plan: Plan, roster: list[Assignment]) -> None:
        self._repeats = RepeatFilter()
        # On-policy, a batch is one chunk from every actor: leaving out a late one would bias it against slow states.
        # Off-policy, all share one queue, in the order of the log.
        self._on_policy = plan.on_policy
        self._queues: list[deque[Logged]] = [deque() for _ in range(len(roster) if plan.on_policy else 1)]
        self.allowances = [plan.ahead * plan.rollout * len(share.copies) for share in roster]

    @property
    def ready(self) -> bool:
        return all(self._queues)

    def receive(self, position: int, chunk: Chunk) -> None:
        if self._repeats.is_new(chunk.stamp):
            self._queues[chunk.stamp.actor if self._on_policy else 0].append((position, chunk))

    def take(self) -> list[Logged]:
        """Raises the senders' allowances by the steps taken."""
        taken = [queue.popleft() for queue in self._queues]
        for _, chunk in taken:
            self.allowances[chunk.stamp.actor] += chunk.steps
        return taken
