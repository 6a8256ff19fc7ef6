import gc
import itertools
import os
import shutil

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # tests run side by side, where threads that spin would starve them

import pytest
import torch
from hypothesis import settings

from offbook.cluster import train
from offbook.cluster.redis_store import local_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


def pytest_unconfigure():
    gc.unfreeze()  # a command that ran in this process froze Triton's objects, which it would report as leaks at exit


@pytest.fixture(params=DEVICES)
def device(request):
    """A test that takes this runs on every device present."""
    return request.param


@pytest.fixture
def run(tmp_path):
    """Trains inline, in a new folder, for a number of steps."""
    numbers = itertools.count()

    def run(source=None, *, steps, **settings):
        out = tmp_path / f"run{next(numbers)}"
        return train(source, out=out, **{"actors": 0, "device": "cpu", "stop": {"env_steps": steps}} | settings)

    return run


@pytest.fixture(scope="session")
def tictactoe(tmp_path_factory):
    return train("tictactoe-alphazero", out=tmp_path_factory.mktemp("tictactoe"), device="cpu")


@pytest.fixture(scope="session")
def connect4(tmp_path_factory):
    out = tmp_path_factory.mktemp("connect4")
    return train("connect4-alphazero", out=out, actors=0, device="cpu", games=16, stop={"env_steps": 100})


@pytest.fixture(scope="session")
def redis_server():
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")


@pytest.fixture(scope="session")
def redis_url(redis_server):
    with local_server() as server:
        yield server.url


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if shutil.which("chromium") is None:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
