"""Callbacks, and the trackers that are built on them, with MLflow's local database and W&B's offline mode."""

import json
import shutil
import socket
import threading

import pytest
from mlflow import MlflowClient
from wandb.proto.wandb_internal_pb2 import Record

from offbook.actors import load_policy
from offbook.cluster import Callback, StopTraining, resume
from offbook.core.checkpoints import checkpoint_paths
from offbook.core.errors import RunError, UserError

TINY = {"env": "CartPole-v1", "algorithm": "ppo", "envs": 2, "rollout": 16, "epochs": 1}


class Diary(Callback):
    def __init__(self):
        self.events, self.rows = [], []

    def on_start(self, run, settings):
        self.events.append(("start", run.path.name, settings.envs))

    def on_metrics(self, metrics):
        self.rows.append(metrics)

    def on_checkpoint(self, path):
        self.events.append(("checkpoint", load_policy(path).snapshot.version))

    def on_end(self, summary):
        self.events.append(("end", summary and summary["env_steps"]))


def test_a_callback_hears_of_every_row_and_checkpoint(run):
    trained = run(steps=96, evaluation={"every_steps": 64, "episodes": 1}, callbacks=[diary := Diary()], **TINY)
    assert diary.events == [("start", "run0", 2), ("checkpoint", 3), ("checkpoint", 4), ("end", 96)]
    assert diary.rows == trained.metrics
    assert resume(trained, stop={"env_steps": 128}).summary and diary.events[-1] == ("end", 96)  # it was for that call


def test_a_function_can_stop_a_run_which_then_has_its_checkpoint_and_summary(run):
    def enough(metrics):
        if metrics["updates"]:
            raise StopTraining

    trained = run(steps=10**9, callbacks=enough, **TINY)
    assert trained.summary["stopped_by"] == "a callback" and load_policy(trained).snapshot.version > 1


def test_a_callback_from_a_file_takes_arguments_and_belongs_to_the_run(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import offbook.cluster\nclass Note(offbook.cluster.Callback):\n"
        "    def __init__(self, file): self.file = open(file, 'a')\n"
        "    def on_end(self, summary): print(summary['env_steps'], file=self.file); self.file.close()\n"
    )
    trained = run(steps=32, callbacks=[{f"{tmp_path}/mine.py:Note": {"file": str(tmp_path / "notes")}}], **TINY)
    resume(trained, stop={"env_steps": 64}, callbacks=[Diary()])
    assert (tmp_path / "notes").read_text() == "32\n64\n"


def test_a_failing_callback_ends_the_run_with_its_traceback_and_a_checkpoint(run, tmp_path):
    with pytest.raises(RunError, match=r"(?s)on_metrics failed.*KeyError: 'retrun'"):
        run(steps=10**9, callbacks=[lambda metrics: metrics["retrun"], diary := Diary()], **TINY)
    assert checkpoint_paths(tmp_path / "run0") and diary.events[-1] == ("end", None)


def test_a_traceback_begins_at_the_users_own_code(run):
    with pytest.raises(RunError, match=r"last\):\n  File [^\n]*test_callbacks.py"):
        run("cartpole-ppo", steps=600, callbacks=[lambda metrics: metrics.typo])


def test_the_time_on_checkpoints_never_falls_across_a_resume(run):
    rows = []
    trained = run("cartpole-ppo", steps=600, callbacks=[rows.append])
    resume(trained, stop={"env_steps": 6000}, callbacks=[rows.append])
    spent = [row["time/checkpoints"] for row in rows]
    assert spent == sorted(spent) and trained.summary["time/checkpoints"] > 0


def test_a_hook_that_nothing_would_call_or_a_misspelt_argument_is_refused(run):
    for callback, message in [
        (type("Mine", (Callback,), {"_on_step": print}), "_on_step"),
        ({"wandb": {"projct": "a"}}, "projct"),
    ]:
        with pytest.raises(UserError, match=message):
            run(steps=1, callbacks=[callback], **TINY)


def train_with_a_restore(run, tracker):
    """To step 32, on to 96 in work that is then lost, and from the checkpoint at 32 to 128."""
    trained = run(steps=32, callbacks=[tracker], **TINY)
    resume(trained, stop={"env_steps": 96})
    shutil.rmtree(checkpoint_paths(trained.path)[-1])
    return resume(trained, stop={"env_steps": 128}, learning_rate=0.5, evaluation={"every_steps": 32, "episodes": 1})


@pytest.mark.slow
def test_mlflow_gets_one_run_across_restarts_with_each_step_once(run, tmp_path, caplog):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    trained = train_with_a_restore(run, {"mlflow": {"uri": uri, "experiment": "poles"}})
    client = MlflowClient(uri)
    (tracked,) = client.search_runs([client.get_experiment_by_name("poles").experiment_id])
    steps = [metric.step for metric in client.get_metric_history(tracked.info.run_id, "updates")]
    assert len(steps) == len(set(steps)) and {32, 96, 128} <= set(steps) and not caplog.text
    assert tracked.data.metrics["eval_return"] == trained.summary["eval_return"] and tracked.info.status == "FINISHED"
    assert (tracked.data.params["learning_rate"], tracked.data.tags["now.learning_rate"]) == ("0.001", "0.5")


def wandb_records(path):
    """Its log is LevelDB's: a header, then records behind a checksum, a length and a type, in one block if short."""
    data, offset = path.read_bytes(), 7
    assert len(data) < 32768
    while offset < len(data):
        size = int.from_bytes(data[offset + 4 : offset + 6], "little")
        yield Record.FromString(data[offset + 7 : (offset := offset + 7 + size)])


def test_wandb_gets_one_run_across_restarts_with_each_step_once(run, tmp_path, monkeypatch, caplog):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    trained = train_with_a_restore(run, {"wandb": {"mode": "offline", "project": "poles"}})
    records = [
        record
        for path in sorted(trained.path.glob("trackers/wandb/offline-*/*.wandb"))
        for record in wandb_records(path)
    ]
    runs = [(record.run.run_id, record.run.project) for record in records if record.HasField("run")]
    assert len(runs) >= 3 and len(set(runs)) == 1 and runs[0][1] == "poles" and not caplog.text
    steps = [record.history.step.num for record in records if record.HasField("history")]
    assert steps == sorted(set(steps)) and {32, 96, 128} <= set(steps)


@pytest.mark.slow
def test_a_server_that_never_answers_holds_up_nothing_and_the_rows_are_sent_later(run, tmp_path, monkeypatch, caplog):
    asked, rows_meanwhile = threading.Event(), []

    def go_on_while_it_hangs(metrics):
        rows_meanwhile.extend([metrics] * asked.is_set())
        if len(rows_meanwhile) == 3:
            raise StopTraining

    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setattr("offbook.cluster.trackers.PATIENCE", 0.5)
        held = []
        threading.Thread(target=lambda: (held.append(silent.accept()), asked.set()), daemon=True).start()
        tracker = {"mlflow": {"uri": f"http://127.0.0.1:{silent.getsockname()[1]}"}}
        trained = run(steps=0, stop={"seconds": 120}, callbacks=[tracker, go_on_while_it_hangs], **TINY)
    assert trained.summary["stopped_by"] == "a callback" and "Not every metric has reached mlflow" in caplog.text
    assert json.loads((trained.path / "trackers/mlflow.json").read_text())["sent"] == -1

    resume(trained, stop={"env_steps": 1}, callbacks=[{"mlflow": {"uri": (uri := f"sqlite:///{tmp_path}/mlflow.db")}}])
    (tracked,) = MlflowClient(uri).search_runs(["1"])
    assert len(MlflowClient(uri).get_metric_history(tracked.info.run_id, "updates")) == len(trained.metrics)
