"""Whether the actors or the learner hold a run back, and what to change."""

from ..cluster.driver import Status
from .messages import command

_SETTLED_SECONDS = 8
_IDLE = 0.25  # the share of its time that a side must wait, for the other to be the limit


def describe_limit(status: Status) -> tuple[str, str] | None:
    """The finding and the advice, once there are any. Inline, there is nothing to balance."""
    metrics, settings = status.metrics, status.settings
    if settings.STAGES:  # each has a balance of its own
        return None
    if "waiting/actors" not in metrics or not metrics["updates"] or metrics["seconds"] < _SETTLED_SECONDS:
        return None
    actors, learner = metrics["waiting/actors"], metrics["waiting/learner"]
    shares = f"actors wait {actors:.0%} of the time, the learner {learner:.0%}."
    if max(actors, learner) < _IDLE:
        return f"Both sides are busy: {shares}", "Only more of both would be faster."
    if min(actors, learner) >= _IDLE and getattr(settings, "lag", 1) == 0:
        return f"The sides take turns: {shares}", "lag=1 would let them work at once."
    if learner > actors:
        return f"The actors are the limit: {shares}", _more_actors(status)
    less = "epochs" if hasattr(settings, "epochs") else "replay_ratio"
    faster = "Give it a GPU, or lower" if status.device == "cpu" else "Use larger batches, or lower"
    return f"The learner is the limit: {shares}", f"More actors will not help. {faster} {less}."


def _more_actors(status: Status) -> str:
    playing, most = status.metrics["actors"], getattr(status.settings, "envs", 4096)
    if playing < (status.settings.actors or 0):
        return "Not all of them have a node yet. Add nodes."
    if playing >= most:
        return "Each has one copy of the environment. Resume with a larger envs, and more actors."
    if status.ray.private and playing >= status.actors_for_cores:
        return "They have every core. Use a larger machine, or a cluster."
    more = min(2 * playing, most, status.actors_for_cores if status.ray.private else most)
    return f"Try: {command('scale', status.run, f'actors={more}')}"
