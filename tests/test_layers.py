"""The quick forms of layers and networks, against torch's own."""

import numpy as np
import pytest
import torch
from test_core import board_network

from offbook.core import dense_layers
from offbook.core.dense import Dense, quickest
from offbook.core.devices import CPU, uses_bfloat16
from offbook.core.inference import Inference
from offbook.core.layers import Layer
from offbook.core.networks import Architecture, Network
from offbook.core.settings import NetworkSettings
from offbook.core.spaces import Actions, Observations, Spaces

PLAIN = {"relu": torch.relu, "tanh": torch.tanh, "none": lambda x: x}
ACTIONS = {"choice": Actions(choices=(3,)), "box": Actions(shape=(2,), low=(-1, -1), high=(1, 1), dtype="float32")}


@pytest.mark.parametrize("activation", PLAIN)
@pytest.mark.parametrize("shape", [(3, 4, 5), (256, 24, 400), (256, 200, 100), (8, 2100, 512)])
@pytest.mark.parametrize("intel", [True, False])
def test_a_layer_and_its_gradients_are_torchs_at_any_size(activation, shape, intel, monkeypatch):
    monkeypatch.setattr("offbook.core.layers._INTEL", intel)
    torch.manual_seed(0)
    layer, x = Layer(*shape[1:], activation), torch.randn(shape[:2], requires_grad=True)
    probe, found = torch.randn(shape[::2], requires_grad=True), []
    for y in (layer(x), PLAIN[activation](torch.nn.functional.linear(x, layer.weight, layer.bias))):
        gradients = torch.autograd.grad(y, [x, *layer.parameters()], probe, retain_graph=True)
        (linear,) = torch.autograd.grad(y, layer.weight, probe, create_graph=True)
        found.append([y, *gradients, *torch.autograd.grad(linear.sum(), probe)])  # the last is how TRPO uses it
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), found[1][0], atol=1e-5, rtol=1e-5)


@pytest.mark.skipif(not uses_bfloat16(CPU, "auto"), reason="needs native bfloat16")
def test_only_wide_critics_are_rounded_to_bfloat16_and_not_what_they_see():
    spaces = Spaces(observations=Observations(shape=(4,), dtype="float32"), actions=ACTIONS["box"])
    torch.manual_seed(0)
    network = Network(
        Architecture(spaces=spaces, network=NetworkSettings(hidden=(128, 128)), head="actor-q", critics=1)
    )
    seen, action = torch.randn(128, 4), torch.zeros(128, 2)
    exact, first = network.q_of(seen, action), network.trunk[1](seen)
    wanted = torch.autograd.grad(exact.sum(), network.value_parameters())
    network.place(CPU, "bfloat16")
    assert 0 < (network.q_of(seen, action) - exact).abs().max() < 0.01
    found = torch.autograd.grad(network.q_of(seen, action).sum(), network.value_parameters())
    assert all((ours - theirs).norm() < 0.05 * theirs.norm() for ours, theirs in zip(found, wanted, strict=True))
    assert torch.equal(network.trunk[1](seen), first)


def test_a_compiled_layer_is_torchs_at_any_size_and_with_any_rows_or_units_dead():
    rng, sizes = np.random.default_rng(0), [1, 4, 9, 16, 31, 32, 48, 64, 65, 96, 130]
    for _ in range(200):
        batch, (inputs, outputs) = rng.choice([1, 7, 259, 600]), rng.choice(sizes, 2)
        kind, learns = rng.integers(3).item(), rng.random() < 0.7
        x, weight, bias = (rng.random(size, "f") - 0.5 for size in [(batch, inputs), (outputs, inputs), outputs])
        y = dense_layers.forward(x, weight, bias, kind)
        slope = rng.standard_normal(y.shape, "f") * (rng.random((batch, 1)) < 0.5) * (rng.random(y.shape[1]) < 0.5)
        given = [torch.tensor(held, requires_grad=True) for held in (x, weight, bias)]
        exact = PLAIN[dense_layers.KINDS[kind]](torch.nn.functional.linear(*given))
        slope[:, outputs:] = 0
        wanted = [exact.detach(), *torch.autograd.grad(exact, given, torch.tensor(slope[:, :outputs]))]
        of_x, *own = dense_layers.backward(x, y, slope, weight, kind, True, learns)
        assert not (y[:, outputs:].any() or of_x[:, inputs:].any())
        for ours, theirs in zip([y[:, :outputs], of_x[:, :inputs], *own * learns], wanted, strict=False):
            np.testing.assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("separate", [True, False])
@pytest.mark.parametrize(("activation", "hidden"), [("tanh", (70, 37, 5)), ("relu", (3, 41, 64)), ("relu", ())])
def test_a_small_actor_critic_outside_torch_has_torchs_outputs_and_gradients(actions, separate, activation, hidden):
    spaces = Spaces(observations=Observations(shape=(4,), dtype="float32"), actions=ACTIONS[actions])
    settings = NetworkSettings(hidden=hidden, activation=activation)
    torch.manual_seed(0)
    network = Network(
        Architecture(spaces=spaces, network=settings, head="actor-critic", separate_value=separate, normalise=True)
    )
    quick, seen = quickest(network), torch.randn(205, 4) + 3
    network.normaliser.include(seen.numpy())  # it follows the network from now on
    torch.nn.init.normal_(network.head.weight)
    probe, found = torch.randn_like(network(seen)), []
    for outputs in (quick(seen), network(seen)):
        found.append([outputs, *torch.autograd.grad(outputs, list(network.parameters()), probe)])
    assert type(found[0][0].grad_fn) is not type(found[1][0].grad_fn)
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)
    np.testing.assert_allclose(
        Dense(network)(seen.numpy(), value=False)[:, :-1], found[1][0].detach()[:, :-1], atol=1e-5
    )


@pytest.mark.skipif(not uses_bfloat16(CPU, "auto"), reason="needs native bfloat16")
def test_the_fused_tower_is_close_to_the_plain_network_in_any_batch():
    network, _ = board_network("resnet", 6, 7, 16)
    (inference := Inference(network.architecture)).load(network.state_dict())
    for batch in (1, 7, 150):
        boards = torch.randint(2, (batch, 2, 6, 7), dtype=torch.uint8)
        assert 0 < np.abs(inference(boards.numpy()) - network(boards).detach().numpy()).max() < 0.03


@pytest.mark.parametrize(("side", "changed"), [(36, 1), (38, 1), (36, 0.001)])
def test_stacked_frames_in_bfloat16_give_nearly_the_outputs_and_gradients_of_float32(side, changed):
    observations = Observations(shape=(3, side, 44), dtype="uint8", stacked=True)
    settings = NetworkSettings(kind="cnn", convolutions=((8, 8, 4), (8, 3, 1)), hidden=(16,))
    torch.manual_seed(0)
    network = Network(
        Architecture(spaces=Spaces(observations=observations, actions=ACTIONS["choice"]), network=settings, head="q")
    )
    frames, found = torch.randint(256, (32, *observations.shape), dtype=torch.uint8), []
    frames = frames.where(torch.rand(frames.shape) < changed, frames[0])
    for precision in ("float32", "bfloat16"):
        outputs = network.place(CPU, precision)(frames)
        found.append([outputs, *torch.autograd.grad(outputs.sum(), network.trunk[0].layers[0].weight)])
    inference = Inference(network.architecture, CPU, "bfloat16")
    for _ in range(2):
        inference.load(network.state_dict())
    np.testing.assert_allclose(inference(frames.numpy()), outputs.detach(), atol=2e-3)
    for exact, rounded in zip(*found, strict=True):
        assert 0 < (exact - rounded).norm() < 0.15 * exact.norm()
