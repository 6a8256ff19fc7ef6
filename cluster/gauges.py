"""A run's metrics through `ray.util.metrics`. Prometheus sees each as `ray_offbook_NAME`, with the label `run`."""

from typing import Any

from ray.util.metrics import Gauge

from .faults import ROLES

_PLAIN = {
    "env_steps": "Environment steps, or searched positions",
    "env_steps_per_second": "Steps a second",
    "simulations_per_second": "Simulations of self-play a second",
    "updates_per_second": "Gradient steps a second",
    "replay_size": "Rows in the learner's replay",
    "replay_ratio": "How often a step has been sampled, on average",
    "policy_lag": "Versions by which the newest chunk's weights were behind",
    "actors": "Actors that are playing",
}
_LABELLED = {
    "score": "episode_return, rating or eval_return",
    "loss": "The losses of the newest update",
    "restarts": "Workers that have been replaced, by role",
    "waiting": "The share of its time that each side has lately waited",
}


class Gauges:
    def __init__(self, run: str) -> None:
        self._gauges = {
            name: Gauge(f"offbook_{name}", meaning, ("run", "name") if name in _LABELLED else ("run",))
            for name, meaning in (_PLAIN | _LABELLED).items()
        }
        for gauge in self._gauges.values():
            gauge.set_default_tags({"run": run})

    def show(self, row: dict[str, Any]) -> None:
        for name in _PLAIN:
            self._gauges[name].set(float(row.get(name) or 0))
        labelled = {
            "score": {name: row.get(name) for name in ("episode_return", "rating", "eval_return")},
            "loss": {name: value for name, value in row.items() if name.endswith("loss")},
            "restarts": {role: row.get(f"restarts/{role}", 0) for role in ROLES},
            "waiting": {side: row.get(f"waiting/{side}") for side in ("actors", "learner")},
        }
        for gauge, values in labelled.items():
            for name, value in values.items():
                if value is not None:
                    self._gauges[gauge].set(float(value), {"name": name})
