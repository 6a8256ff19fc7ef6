"""One suite for every form of the replay service."""

import itertools
import pickle
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
from rig import contents, free_port

from offbook.cluster import StopTraining, resume
from offbook.cluster.redis_store import RedisStore, local_server, open_redis
from offbook.cluster.segments import read_span
from offbook.cluster.socket_store import SocketStore, serve
from offbook.cluster.stores import InProcess, MemoryStore, without_password
from offbook.core.checkpoints import find_checkpoint
from offbook.core.chunks import decode
from offbook.core.errors import RunError, StoreLost, UserError


class Served:
    def __init__(self, folder):
        self.paths = (f"{folder}/{number}" for number in itertools.count())

    def renew(self, position):
        serve(MemoryStore(position), path := next(self.paths))
        return pickle.loads(pickle.dumps(SocketStore(path, 20)))


@pytest.fixture(params=["memory", "socket", "redis"])
def service(request):
    if request.param == "memory":
        yield InProcess()
    elif request.param == "socket":
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Served(folder)
    else:
        with open_redis(request.getfixturevalue("redis_url")) as service:
            yield service


@pytest.fixture
def store(service):
    return service.renew(0)


def test_chunks_are_read_in_order_from_any_position_any_number_of_times(store):
    assert store.read(0, 10) == []
    for chunk in (b"a", b"\0\xff", b"c"):
        store.append(chunk)
    assert store.read(0, 2) == store.read(0, 2) == [(1, b"a"), (2, b"\0\xff")]
    assert (store.read(2, 10), store.read(3, 10, 0.01)) == ([(3, b"c")], [])


def test_trimming_drops_only_what_was_named_and_positions_go_on(store):
    for chunk in (b"a", b"b", b"c"):
        store.append(chunk)
    store.trim(2)
    assert (store.read(0, 10), store.read(2, 10)) == ([(3, b"c")], [(3, b"c")])
    store.trim(3)
    store.append(b"d")
    assert store.read(3, 10) == [(4, b"d")]


def test_a_renewed_store_is_empty_and_counts_on_from_the_position_given(service, store):
    store.append(b"old")
    store.post({"weights": (9, b"old")})
    renewed = service.renew(2**40)
    with suppress(StoreLost):
        store.append(b"late")
    assert (renewed.read(0, 9), renewed.fetch("weights", 0)) == ([], None)
    renewed.append(b"new")
    assert renewed.read(2**40, 10) == [(2**40 + 1, b"new")]


def test_a_board_gives_its_newest_post_and_only_if_it_is_newer(store):
    assert store.fetch("weights", 0) is None
    store.post({"weights": (1, b"one")})
    store.post({"weights": (5, b"five"), "other": (9, b"")})
    assert store.fetch("weights", 0) == store.fetch("weights", 4) == (5, b"five")
    assert store.fetch("weights", 5, 0.01) is store.fetch("orders", 0) is None


def test_a_late_answer_on_a_socket_is_not_taken_for_the_next_one():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        store, held = SocketStore(f"{folder}/socket", 0.05), MemoryStore()
        with pytest.raises(StoreLost, match="died"):
            store.trim(0)
        serve(held, f"{folder}/socket")
        held.append(b"a")
        with held._lock, pytest.raises(StoreLost, match="no answer"):
            store.read(0, 1)
        store._patience = 20
        assert store.fetch("weights", 0) is None


def test_a_waiting_reader_is_woken(store):
    threading.Timer(0.05, store.append, [b"a"]).start()
    assert store.read(0, 1, 20) == [(1, b"a")]
    threading.Timer(0.05, store.post, [{"orders": (1, b"go")}]).start()
    assert store.fetch("orders", 0, 20) == (1, b"go")


def test_nothing_is_lost_between_many_writers(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda writer: [store.append(bytes([writer, n])) for n in range(50)], range(8)))
    positions, chunks = zip(*store.read(0, 1000), strict=True)
    assert positions == tuple(range(1, 401))
    assert all([chunk[1] for chunk in chunks if chunk[0] == writer] == list(range(50)) for writer in range(8))


def test_runs_share_a_redis_and_leave_nothing_in_it(redis_url):
    with open_redis(redis_url) as one:
        (first := one.renew(0)).append(b"first")
        with open_redis(redis_url) as other:
            (second := other.renew(0)).append(b"second")
            assert second.read(0, 9) == [(1, b"second")]
        assert first.read(0, 9) == [(1, b"first")]
    assert redis.Redis.from_url(redis_url).dbsize() == 0


def test_an_unreachable_redis_is_named_without_its_password_and_no_folder_is_made(run, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match=f"Redis at redis://{address} cannot be reached"):
            run("cartpole-ppo", steps=1, redis=f"redis://:secret@{address}")
    assert not list(tmp_path.iterdir())


def test_a_password_and_tls_are_used_and_the_password_is_never_stored(run, redis_server, tmp_path, monkeypatch):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    signing = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(
        [*signing, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    with local_server() as server:
        client = redis.Redis.from_url(server.url)
        for name, value in {
            "bind": "127.0.0.1",
            "tls-cert-file": key.with_name(certificate.name),
            "tls-key-file": key,
            "tls-auth-clients": "no",
            "tls-port": port,
        }.items():
            client.config_set(name, str(value))
        client.config_set("requirepass", "hunter2")
        address = f"127.0.0.1:{port}?ssl_ca_certs={certificate}"
        for url, message in (
            (f"rediss://{address}", "password"),
            (f"rediss://:hunter2@127.0.0.1:{port}", "CERTIFICATE"),
        ):
            with pytest.raises(UserError, match=message) as caught:
                run("cartpole-dqn", steps=1, redis=url)
            assert "hunter2" not in str(caught.value)
        trained = run("cartpole-dqn", steps=1, redis=f"rediss://:hunter2@{address}")
        assert not any(b"hunter2" in data for data in contents(trained).values())
        monkeypatch.setenv("OFFBOOK_REDIS_PASSWORD", "hunter2")
        assert resume(trained, stop={"env_steps": 500}).summary["env_steps"] >= 500


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://:p@ss@host:1/0", "redis://host:1/0"),
        ("rediss://me:pw@host?password=pw&db=2", "rediss://me:@host?db=2"),
        ("redis://host:6379", "redis://host:6379"),
        ("redis://secret@host:6379", "redis://host:6379"),
        ("redis://host:6379/0?password=p@ss&word", "redis://host:6379/0"),
        ("local", "local"),
    ],
)
def test_passwords_are_taken_out_of_urls(url, shown):
    assert without_password(url) == shown


def test_the_store_changes_no_bit_of_a_run(run, redis_server):
    policies = [
        next(run("cartpole-dqn", steps=2000, redis=store).path.glob("checkpoints/*/policy.*"))
        for store in (None, "local")
    ]
    assert policies[0].read_bytes() == policies[1].read_bytes()


@pytest.mark.parametrize("preset", ["cartpole-ppo", "cartpole-dqn"])
def test_an_inline_run_outlasts_a_redis_that_forgets_or_restarts_and_counts_each_chunk_once(run, redis_server, preset):
    with local_server() as server:
        harms = [server.start, lambda: redis.Redis.from_url(server.url).flushall()]

        rows = []

        def harm(metrics):
            if metrics["restarts/store"] == 2:
                raise StopTraining
            rows.append(metrics["restarts/store"])
            if harms and rows.count(2 - len(harms)) == 2:  # the second row since a fault shows that it has a new store
                harms.pop()()

        trained = run(preset, steps=0, stop={"seconds": 60}, redis=server.url, callbacks=[harm])
    manifest = find_checkpoint(trained).manifest
    assert trained.summary["stopped_by"] == "a callback"
    if preset == "cartpole-dqn":
        saved = [decode(data) for _, data in read_span(trained.path / "replay", (1, 2**62), manifest["segments"])]
        assert len({chunk.stamp for chunk in saved}) * 256 == len(saved) * 256 == trained.summary["env_steps"]


def test_a_store_that_can_be_made_but_not_used_for_a_while_is_one_fault(run, redis_server, monkeypatch):
    failures, post = iter(range(3)), RedisStore.post

    def failing(self, posts):
        if next(failures, None) is not None:
            raise StoreLost("No route")
        post(self, posts)

    monkeypatch.setattr(RedisStore, "post", failing)
    monkeypatch.setenv("OFFBOOK_REDIS_PASSWORD", "of another server")
    assert run("cartpole-ppo", steps=1, redis="local", faults={"restarts": 1}).summary["restarts/store"] == 1


def test_a_redis_that_never_comes_back_ends_the_run_with_a_checkpoint_that_says_why(
    run, redis_server, tmp_path, caplog
):
    with local_server() as server, pytest.raises(RunError, match=r"given up waiting for the replay service .*Redis at"):
        run(
            "cartpole-dqn",
            steps=10**9,
            redis=server.url,
            faults={"wait_seconds": 1},
            progress=lambda s: s.metrics and server.stop(),
        )
    assert "The replay service failed (Redis at" in caplog.text
    assert resume(tmp_path / "run0", redis=None, stop={"env_steps": 1}).summary["replay_size"] > 0
