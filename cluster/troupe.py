"""Keeps the wanted number of actors playing: replaces those that fail, and shares the copies among those there are.

Each actor has a seat (an `Assignment`). Whenever an actor or the store is replaced, the seat gets a new incarnation,
and with it new seeds and a new allowance.
"""

import itertools
import time
from dataclasses import dataclass, replace

from ..core.errors import StoreLost
from ..core.plans import Assignment, assign
from . import hosts
from .faults import Fault, Ledger
from .members import Member, Site
from .placement import Placement
from .stores import Store
from .workers import ActorWorker

ARRIVAL = 5.0  # seconds that an actor gets to find a node, before its copies go to the others
CLOSING = 60.0  # and to close its environments
_QUEUED_CALLS = 2  # so that it does not idle while the driver writes a checkpoint
_CUT_OFF = "cannot reach the replay service"
_CALLS_A_SECOND = 200  # of all actors together


@dataclass
class _Player:
    member: Member
    seat: Assignment | None = None  # as it has been told
    holds: range | None = None  # the copies that it has made
    cut_off_at: int | None = None  # `store_answers` when it lost the store


class Troupe:
    def __init__(self, site: Site, ledger: Ledger, incarnation: int) -> None:
        self._site, self._ledger, self._job = site, ledger, site.job
        self.wanted = site.job.settings.actors or 1
        self.incarnation = incarnation - 1  # the newest that has been given out
        self.roster: dict[int, Assignment] = {}
        self._players: dict[int, _Player] = {}
        self._leaving: list[tuple[Member, float]] = []
        self._store: Store | None = None
        self.store_answers = 0  # how often the learner has found the store in order

    @property
    def playing(self) -> int:
        return sum(self._is_playing(number) for number in self.roster)

    def _is_playing(self, number: int) -> bool:
        player = self._players.get(number)
        return player is not None and player.seat == self.roster[number] and not player.member.pending("seat")

    @property
    def ready(self) -> bool:
        """Whether the learner can get anywhere."""
        return bool(self.playing) and (not self._job.plan.on_policy or self.playing == len(self.roster))

    @property
    def placed(self) -> int:
        return sum(player.member.where is not None for player in self._players.values())

    def use(self, store: Store | None) -> None:
        self._store = store
        for player in self._players.values():
            player.cut_off_at = None
        self._reseat(*self.roster)

    def _reseat(self, *numbers: int) -> None:
        self.incarnation += 1
        for number in self.roster.keys() & numbers:
            self.roster[number] = replace(self.roster[number], incarnation=self.incarnation)

    def tend(self, placement: Placement, most: int | None = None) -> None:
        """One look at every actor. `most` holds some back for the time being."""
        self._site.crowd = self.wanted
        self._hear()
        self._staff(self.wanted if most is None else min(most, self.wanted), placement)
        self._share_out()
        self._direct(placement)

    def _hear(self) -> None:
        for number, player in list(self._players.items()):
            try:
                for method, result in player.member.receive(self._ledger.leniency(player.member.name)):
                    if isinstance(result, StoreLost):
                        self._doubt(player, str(result))
                        self._reseat(number)  # a chunk of its may be missing
                    elif method == "work" and result:
                        player.cut_off_at = None
                        player.member.has_delivered()
            except Fault as fault:
                self._release(number, gently=fault.how in ("raised", _CUT_OFF))
                self._ledger.enter("actor", fault, "It is being replaced")
        self.see_off()

    def _doubt(self, player: _Player, cause: str) -> None:
        """If the learner goes on reaching the store, the fault is this actor's."""
        if player.cut_off_at is None:
            player.cut_off_at = self.store_answers
        elif self.store_answers - player.cut_off_at > _QUEUED_CALLS + 1:
            raise Fault(player.member.name, _CUT_OFF, cause)

    def see_off(self) -> bool:
        """Returns whether all who are leaving have gone."""
        for leaving in list(self._leaving):
            member, deadline = leaving
            try:
                list(member.receive())
            except Exception as error:  # calls that were queued behind a fault fail too, and `close` still comes
                if isinstance(error, Fault) and error.how != "raised":
                    deadline = 0
            if not member.pending() or time.monotonic() > deadline:
                member.kill()
                self._leaving.remove(leaving)
        return not self._leaving

    def _release(self, number: int, gently: bool = True) -> None:
        self.let_go(self._players.pop(number).member, gently)
        self._reseat(number)

    def let_go(self, member: Member, gently: bool = True) -> None:
        if gently and member.where is not None and (member.built or member.name == "evaluator"):  # it may have copies
            member.send("close")
            self._leaving.append((member, time.monotonic() + CLOSING))
        else:
            member.kill()

    def _staff(self, wanted: int, placement: Placement) -> None:
        by_worth = sorted(self._players, key=lambda number: (self._players[number].member.where is None, number))
        for number in by_worth[wanted:]:
            self._release(number)
        free = (
            number for number in itertools.chain(list(self.roster), itertools.count()) if number not in self._players
        )
        for number in itertools.islice(free, wanted - len(self._players)):
            member = Member(self._site, hosts.Actor, f"actor-{number}", placement.actor_resources)
            member.build(ActorWorker)
            self._players[number] = _Player(member)

    def _share_out(self) -> None:
        """An environment's copies are made anew when they move, so that waits until all who are coming have come."""
        present = [number for number in sorted(self._players) if self._players[number].member.built]
        now, game = time.monotonic(), self._job.task.spaces.game
        members = (player.member for player in self._players.values())
        coming = any(not m.built and (m.where is not None or now - m.spawned_at < ARRIVAL) for m in members)
        if present == sorted(self.roster) or (coming and not game):
            return
        self.incarnation += 1
        before, seats = self.roster, assign(self._job.plan, present, self.incarnation, game)
        self.roster = {
            seat.actor: kept if (kept := before.get(seat.actor)) and kept.copies == seat.copies else seat
            for seat in seats
        }

    def _direct(self, placement: Placement) -> None:
        seated = [(self._players[n], seat) for n, seat in self.roster.items() if n in self._players]
        seated = [(player, seat) for player, seat in seated if player.member.built]
        moving = not self._job.task.spaces.game
        for player, seat in seated:
            if moving and player.holds not in (None, seat.copies):
                player.member.send("close")
                player.holds = player.seat = None
        # No copy is made while the last with its index may be alive.
        closing = moving and (self._leaving or any(p.member.pending("close") for p in self._players.values()))
        seconds = min(5.0, max(0.25, len(seated) / _CALLS_A_SECOND))
        for player, seat in seated if self._store is not None else ():
            if player.seat != seat and not (closing and player.holds is None) and not player.member.pending("seat"):
                player.member.send("seat", seat, placement, self._store)
                player.seat, player.holds = seat, seat.copies
            if player.seat == seat:
                for _ in range(_QUEUED_CALLS - player.member.pending("work")):
                    # One step of all its copies, or one move of all its games, may take far longer than a call should.
                    slow = 10 * self._job.task.pace.wall * len(seat.copies) / self._job.settings.faults.hang_seconds
                    player.member.send("work", seconds, patience=max(1 if moving else 10, slow))

    def dismiss(self) -> None:
        """Then call `see_off` until they have gone."""
        for number in list(self._players):
            self._release(number)
