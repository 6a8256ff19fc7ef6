"""Keeps a run's evaluator at work as a Ray actor, and replaces it if it fails."""

import time

from ..actors.evaluation import Result
from . import hosts
from .faults import Fault, Ledger
from .members import Member, Site
from .workers import EvaluationWorker

_SLICE = 2.0


class RayEvaluator:
    def __init__(self, site: Site, ledger: Ledger, resources: dict[str, float]) -> None:
        self._site, self._ledger, self.resources = site, ledger, resources
        self.member: Member | None = None
        self._policy: bytes | None = None  # that is to be evaluated
        self._begun: bytes | None = None  # that the member has been given
        self._result: Result | None = None

    @property
    def unplaced_seconds(self) -> float:
        """For which it has waited for a node."""
        return time.monotonic() - self.member.spawned_at if self.member and self.member.where is None else 0

    def begin(self, policy: bytes | None) -> None:
        """In place of any evaluation that is going on."""
        self._policy, self._result = policy, None

    def take_result(self) -> Result | None:
        result, self._result = self._result, None
        return result

    def tend(self) -> None:
        if not self._site.job.settings.evaluation.wanted:
            return
        if self.member is None:
            self.member, self._begun = Member(self._site, hosts.Evaluator, "evaluator", self.resources), None
            self.member.build(EvaluationWorker)
        try:
            for method, result in self.member.receive(self._ledger.leniency("evaluator")):
                if method == "work" and result is not None and self._begun is self._policy:
                    self._result, self._policy = result, None
                    self._ledger.clear("evaluator")  # only a result does: it would meet a fault again, however late
        except Fault as fault:
            self.member.kill()
            self.member = None
            self._ledger.enter("actor", fault, "It is being replaced")
            return
        if self._policy is not None and not self.member.pending("work"):
            self.member.send("work", _SLICE, None if self._begun is self._policy else self._policy)
            self._begun = self._policy
