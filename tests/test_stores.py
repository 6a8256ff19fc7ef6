"""One suite for both forms of the replay service."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from rig import contents

from offbook.cluster.redis_store import local_server, open_redis
from offbook.cluster.stores import MemoryStore, without_password
from offbook.core.errors import RunError, UserError


@pytest.fixture(params=["memory", "redis"])
def store(request):
    if request.param == "memory":
        yield MemoryStore()
    else:
        with open_redis(request.getfixturevalue("redis_url")) as store:
            yield store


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
    assert (store.size(), store.read(0, 10), store.read(2, 10)) == (1, [(3, b"c")], [(3, b"c")])
    store.trim(3)
    store.append(b"d")
    assert store.read(3, 10) == [(4, b"d")]


def test_a_reset_store_is_empty_and_counts_on_from_the_position_given(store):
    store.append(b"old")
    store.post("weights", 9, b"old")
    store.reset(2**40)
    assert (store.size(), store.fetch("weights", 0)) == (0, None)
    store.append(b"new")
    assert store.read(2**40, 10) == [(2**40 + 1, b"new")]


def test_a_board_gives_its_newest_post_and_only_if_it_is_newer(store):
    assert store.fetch("weights", 0) is None
    store.post("weights", 1, b"one")
    store.post("weights", 5, b"five")
    assert store.fetch("weights", 0) == store.fetch("weights", 4) == (5, b"five")
    assert store.fetch("weights", 5, 0.01) is store.fetch("orders", 0) is None


def test_a_waiting_reader_is_woken(store):
    threading.Timer(0.05, store.append, [b"a"]).start()
    assert store.read(0, 1, 20) == [(1, b"a")]
    threading.Timer(0.05, store.post, ["orders", 1, b"go"]).start()
    assert store.fetch("orders", 0, 20) == (1, b"go")


def test_nothing_is_lost_between_many_writers(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda writer: [store.append(bytes([writer, n])) for n in range(50)], range(8)))
    positions, chunks = zip(*store.read(0, 1000), strict=True)
    assert positions == tuple(range(1, 401))
    assert all([chunk[1] for chunk in chunks if chunk[0] == writer] == list(range(50)) for writer in range(8))


def test_runs_share_a_redis_and_leave_nothing_in_it(redis_url):
    with open_redis(redis_url) as first:
        first.append(b"first")
        with open_redis(redis_url) as second:
            second.append(b"second")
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


def test_a_password_is_used_and_never_stored(run, redis_server):
    with local_server() as url:
        redis.Redis.from_url(url).config_set("requirepass", "hunter2")
        with pytest.raises(UserError, match="password"):
            run("cartpole-dqn", steps=1, redis=url)
        assert not any(
            b"hunter2" in data
            for data in contents(run("cartpole-dqn", steps=1, redis=f"{url}?password=hunter2")).values()
        )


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


@pytest.mark.parametrize(
    ("fault", "message"), [("flushall", "lost the run's data"), ("shutdown", "Redis at .* has failed")]
)
def test_a_redis_that_forgets_or_dies_ends_the_run_with_a_message(run, redis_server, fault, message):
    with local_server() as url, pytest.raises(RunError, match=message):
        harm = getattr(redis.Redis.from_url(url), fault)
        run("cartpole-ppo", steps=10**9, redis=url, progress=lambda status: status.metrics and harm())
