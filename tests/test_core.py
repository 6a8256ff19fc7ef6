import ast
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from rig import ROOT

from offbook.core import chunks
from offbook.core.clock import working_seconds
from offbook.core.devices import Graphed, threads
from offbook.core.inference import Inference
from offbook.core.networks import Architecture, Network
from offbook.core.packing import pack, unpack
from offbook.core.settings import NetworkSettings, Stop
from offbook.core.spaces import Actions, Observations, Spaces
from offbook.core.winograd import Convolution

LAYERS = ["core", "envs", "actors", "learner", "cluster", "cli"]
any_array = arrays(st.sampled_from(["u1", "i8", "f4", "?"]), array_shapes(min_side=0))


def imported_by(path):
    """The top-level packages that a file imports, offbook's own layers among them."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inside = package[: len(package) - node.level + 1] if node.level else ()
            yield [*inside, *(node.module or "").split(".")][0]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way_and_only_the_cluster_knows_ray_or_redis(layer):
    imported = {name for path in (ROOT / layer).rglob("*.py") for name in imported_by(path)}
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], "offbook", "pickle"}
    assert imported and not imported & (forbidden if layer == "cluster" else forbidden | {"ray", "redis"})


def test_loading_a_policy_imports_no_ray(tictactoe):
    script = f"import sys, offbook.actors as a; a.load_policy({str(tictactoe.path)!r}); print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@given(st.dictionaries(st.text(max_size=5), any_array, max_size=4))
def test_a_chunk_survives_its_codec(columns):
    sent = chunks.Chunk(chunks.Stamp(1, 2, 3, 2**40), 7, columns, {"returns": [1.5]})
    received = chunks.decode(chunks.encode(sent))
    assert (received.stamp, received.steps, received.notes) == (sent.stamp, 7, sent.notes)
    assert list(received.columns) == list(columns)
    for name, column in columns.items():
        np.testing.assert_array_equal(received.columns[name], column, strict=True)


def test_only_a_repeated_chunk_is_dropped():
    repeats = chunks.RepeatFilter()
    stamps = [(0, 0, 1), (0, 0, 1), (1, 0, 1), (0, 0, 2), (0, 1, 1), (0, 0, 1)]
    assert [repeats.is_new(chunks.Stamp(*stamp, 1)) for stamp in stamps] == [True, False, True, True, True, False]


@given(any_array)
def test_packed_state_comes_back_whole(array):
    state = unpack(pack({"a": {"b": array.T, "big": 2**100}, "scalar": torch.tensor(3.0), "none": None}))
    np.testing.assert_array_equal(state["a"]["b"], array.T, strict=True)
    assert (state["a"]["big"], state["scalar"].shape, state["scalar"], state["none"]) == (2**100, (), 3, None)


def test_progress_follows_the_nearest_limit():
    assert Stop(seconds=10, env_steps=100).progress(2, 50) == 0.5
    assert Stop(seconds=10).progress(20, 0) == 1
    assert Stop(episode_return=5).progress(20, 50) is None


def test_box_actions_are_scaled_where_bounded_and_clipped():
    actions = Actions(kind="Box", shape=(3,), dtype="float32", low=(10, 0, -np.inf), high=(20, np.inf, np.inf))
    assert actions.to_env(np.array([[0.5, 3, -7], [-4, -1, 0]])).tolist() == [[17.5, 4, -7], [10, 0, 0]]


def board_network(kind, rows, columns, width, device="cpu"):
    """With batch norms that have seen something."""
    spaces = Spaces(
        observations=Observations(shape=(2, rows, columns), dtype="uint8"), actions=Actions(choices=(5,)), game=True
    )
    settings = NetworkSettings(kind=kind, width=width, hidden=(8,))
    torch.manual_seed(0)
    network = Network(Architecture(spaces=spaces, network=settings, head="actor-critic"))
    for _ in range(30):
        network(torch.randint(2, (16, 2, rows, columns), dtype=torch.uint8))
    inference = Inference(network.architecture, torch.device(device), "float32")
    inference.load(network.state_dict())
    return network.eval(), inference


@pytest.mark.parametrize(
    "shape", [("resnet", 6, 7, 40), ("resnet", 3, 3, 5), ("resnet", 10, 9, 4), ("residual-mlp", 6, 7, 16)]
)
def test_streamlined_inference_equals_the_plain_network(shape, device):
    network, inference = board_network(*shape, device)
    for batch in (1, *(3, 150) * 4):
        boards = torch.randint(2, (batch, 2, *shape[1:3]), dtype=torch.uint8)
        tolerance = 1e-4 if device == "cpu" else 1e-2  # a GPU's convolutions round to TensorFloat-32
        with threads(1 + batch // 100):
            np.testing.assert_allclose(inference(boards.numpy()), network(boards).detach(), atol=tolerance)


def test_bfloat16_trunks_leave_the_outputs_in_float32_and_close(device):
    network, _ = board_network("resnet", 6, 7, 16)
    boards = torch.randint(2, (8, 2, 6, 7), dtype=torch.uint8)
    exact = network(boards)
    rounded = network.place(torch.device(device), "bfloat16")(boards.to(device)).cpu()
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).abs().max() < 0.05


def test_a_graphed_function_sees_new_arguments_and_has_its_effect_once_a_call(device):
    total = torch.zeros((), device=device)
    graphed = Graphed(lambda x: total.add_(x.sum()) * 1)
    sizes = np.array([1, 1, 1, 2, 1, 2, 2, 2, 1])
    totals = [graphed(torch.full((size,), float(n), device=device)).item() for n, size in enumerate(sizes)]
    assert totals == (sizes * np.arange(9)).cumsum().tolist()


@pytest.mark.parametrize(
    ("rows", "columns", "kernel", "stride", "padding"),
    [(20, 20, 4, 2, 0), (9, 9, 3, 1, 0), (6, 7, 3, 1, 1), (9, 9, 3, 1, 1)],
)
def test_minimal_filtering_equals_a_direct_convolution_and_so_do_its_gradients(rows, columns, kernel, stride, padding):
    torch.manual_seed(0)
    layer, x = Convolution(32, 40, kernel, stride, padding), torch.randn(64, 32, rows, columns, requires_grad=True)
    fast, direct = layer(x), torch.nn.Conv2d.forward(layer, x)
    assert not torch.equal(fast, direct)  # it did take the fast path
    upstream = torch.randn(direct.shape)
    for ours, theirs in zip(
        *([y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)] for y in (fast, direct)), strict=True
    ):
        assert (ours - theirs).norm() < 2e-4 * theirs.norm()


def test_a_residual_tower_trains_the_same_by_minimal_filtering(monkeypatch):
    network, boards = board_network("resnet", 6, 7, 32)[0].train(), torch.randint(2, (64, 2, 6, 7), dtype=torch.uint8)
    fast = network(boards)
    monkeypatch.setattr("offbook.core.winograd.SMALLEST_BATCH", 65)
    assert 0 < (fast - network(boards)).abs().max() < 1e-3


@pytest.mark.parametrize("normalise", [False, True])
def test_stacked_frames_reach_the_convolutions_scaled_or_standardised(normalise, device):
    spaces = Spaces(
        observations=Observations(shape=(3, 36, 40), dtype="uint8", stacked=True), actions=Actions(choices=(2,))
    )
    network = Network(Architecture(spaces=spaces, network=NetworkSettings(kind="cnn"), head="q", normalise=normalise))
    frames = torch.randint(256, (5, 3, 36, 40), dtype=torch.uint8)
    expected = frames / 255
    if normalise:
        expected = (
            (frames - network.normaliser.blocks[0].mean.uniform_(0, 255))
            / network.normaliser.blocks[0].std.uniform_(1, 50)
        ).clamp(-10, 10)
    seen = []
    network.trunk[0].layers[0].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0].cpu()))
    network.place(torch.device(device), "float32")(frames.to(device))
    torch.testing.assert_close(seen[0], expected)


def test_a_runs_clock_stands_still_while_numba_holds_its_compiler():
    from numba.core.compiler_lock import global_compiler_lock

    began, before = time.monotonic(), working_seconds()
    with global_compiler_lock:
        time.sleep(0.05)
    assert 0 <= working_seconds() - before <= time.monotonic() - began - 0.049
