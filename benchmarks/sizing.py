"""How many actors one learner and one Redis can serve, from what each part costs on one core."""

import os
import tempfile
from pathlib import Path

from offbook.cluster import config, sources, train
from offbook.cluster.redis_store import open_redis

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
CASES = {
    "connect4-alphazero": {},
    "pong-ppo": {},
    "pong-dqn": {"learning_starts": 0},
    "cartpole-dqn": {"learning_starts": 0},
}
COPIES = 4  # in an actor


def redis_seconds(weight_bytes):
    """The server's processor time for one turn of an actor: orders, new weights, a chunk."""
    with open_redis("local") as service:
        store, chunk = service.renew(0), os.urandom(16_000)
        store.post({"weights": (1, os.urandom(weight_bytes))})
        before = store.client.info("cpu")
        for turn in range(1, 201):
            store.post({"orders": (turn, b"[0, 0, 0]")})
            store.fetch("orders", turn - 1), store.fetch("weights", 0), store.append(chunk), store.read(turn - 1, 1)
        after = store.client.info("cpu")
    return sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user")) / 200


print("| Preset | An actor's steps a second | A learner's | Actors for a learner | For a Redis | Weights to each |")
print("|---|---|---|---|---|---|")
for preset, changes in CASES.items():
    plan = config.resolve(sources.read_source(preset)).plan
    game = preset.endswith("alphazero")
    with tempfile.TemporaryDirectory() as folder:
        run = train(preset, actors=0, device="cpu", stop={"seconds": 12}, out=folder, **changes)
        first, last = next(row for row in run.metrics if row["seconds"] > 4), run.metrics[-1]
        weight_bytes = next(Path(folder).glob("checkpoints/*/policy.*")).stat().st_size
    spent = {
        name: last.get(name, 0) - first.get(name, 0)
        for name in ("env_steps", "time/environment", "time/acting", "time/learning")
    }
    acting = spent["env_steps"] / (spent["time/environment"] + spent["time/acting"])
    learning = spent["env_steps"] / spent["time/learning"]
    turns = acting / (plan.copies if game else COPIES * plan.rollout)
    cells = (
        f"{acting:,.0f} | {learning:,.0f} | {learning / acting:.1f} | {1 / turns / redis_seconds(weight_bytes):,.0f}"
    )
    print(f"| `{preset}` | {cells} | {turns * weight_bytes / 1e6:.0f} MB/s |", flush=True)
