"""What the learner asks of the actors."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """How an algorithm wants its experience made and used."""

    copies: int  # environment copies in the whole run or, for a game, simultaneous games in each actor
    rollout: int  # steps of each copy in a chunk
    ahead: int  # chunks that an actor may send beyond those that the learner has consumed
    on_policy: bool = False  # an update takes one chunk from every actor, and nothing is replayed
    whole_episodes: bool = False  # each copy goes on past `rollout`, to the end of its episode
    self_contained: bool = False  # off-policy: a chunk makes sense without earlier ones, as on-policy it always does
    offline: bool = False  # nobody acts: the replay holds `demonstrations`, and a step is a sample drawn from it
    searches: bool = True  # a game's moves come from a search. Otherwise from AlphaGo's policy networks
    updates_per_step: float = 0.0  # off-policy: calls of the algorithm's `update` that a step earns
    learning_starts: int = 0  # off-policy: steps that earn no updates
    broadcast_every: int = 1  # gradient steps between snapshots
    batch_size: float = 0  # samples in a gradient step, for the metric `replay_ratio`
    replay_bytes: int = 0  # that the learner's machine must have


@dataclass(frozen=True)
class Assignment:
    """One actor's share of the plan."""

    actor: int
    incarnation: int
    copies: range  # its own, among those of the run
    total_copies: int


def assign(plan: Plan, actors: Sequence[int], incarnation: int, game: bool) -> list[Assignment]:
    """An environment's copies are split among the actors. Of a game each has them all."""
    total, count = plan.copies, len(actors)
    if game:
        return [Assignment(actor, incarnation, range(total), total) for actor in actors]
    return [
        Assignment(actor, incarnation, range(total * rank // count, total * (rank + 1) // count), total)
        for rank, actor in enumerate(actors)
    ]
