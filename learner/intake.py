"""Which chunks the learner takes next, and how far each actor may run ahead of it."""

from collections import deque

from ..core.chunks import Chunk, RepeatFilter, Stamp
from ..core.plans import Assignment, Plan

Logged = tuple[int, Chunk]  # with its position in the run's log


class Intake:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._repeats = plan, RepeatFilter()
        self.roster: dict[int, Assignment] = {}
        self.allowances: dict[int, int] = {}
        self.raised: set[int] = set()  # actors with news, until whoever tells them empties this
        # On-policy, a batch is one chunk from every actor: leaving out a late one would bias it against slow states.
        # Off-policy, all share one queue, in the order of the log.
        self._queues: dict[int, deque[Logged]] = {} if plan.on_policy else {0: deque()}

    def seat(self, roster: list[Assignment]) -> None:
        """An actor whose assignment is new starts with a new allowance."""
        before, self.roster = self.roster, {share.actor: share for share in roster}
        kept = {actor for actor, share in self.roster.items() if before.get(actor) == share}
        first = self._plan.ahead * self._plan.rollout
        self.allowances = {
            s.actor: self.allowances[s.actor] if s.actor in kept else first * len(s.copies) for s in roster
        }
        self.raised = (self.raised & kept) | (self.roster.keys() - kept)
        if self._plan.on_policy:
            self._queues = {actor: self._queues[actor] if actor in kept else deque() for actor in self.roster}

    def forget(self) -> None:
        """Drops the chunks that have not been taken."""
        for queue in self._queues.values():
            queue.clear()

    @property
    def ready(self) -> bool:
        return bool(self._queues) and all(self._queues.values())

    def _is_seated(self, stamp: Stamp) -> bool:
        return stamp.actor in self.roster and self.roster[stamp.actor].incarnation == stamp.incarnation

    def receive(self, position: int, chunk: Chunk) -> bool:
        """Returns whether it was wanted. Off-policy, what a dead actor has left is as good as any."""
        wanted = self._repeats.is_new(chunk.stamp) and (self._is_seated(chunk.stamp) or not self._plan.on_policy)
        if wanted:
            self._queues[chunk.stamp.actor if self._plan.on_policy else 0].append((position, chunk))
        return wanted

    def take(self) -> list[Logged]:
        """Raises the senders' allowances by the steps taken."""
        taken = [queue.popleft() for queue in self._queues.values()]
        for _, chunk in taken:
            if self._is_seated(chunk.stamp):
                self.allowances[chunk.stamp.actor] += chunk.steps
                self.raised.add(chunk.stamp.actor)
        return taken
