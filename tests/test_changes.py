import signal
import threading

import pytest
import torch

from offbook.core import changes, layers
from offbook.core.devices import CPU, threads
from offbook.core.inference import Inference
from offbook.core.networks import Architecture, Network
from offbook.core.settings import NetworkSettings
from offbook.core.spaces import Actions, Observations, Spaces
from offbook.core.team import shared_out, team_size

NATURE = (12, 8, 4), (12, 4, 2), (12, 2, 1)


def stacked(shape=(3, 32, 43)):
    return Spaces(observations=Observations(shape=shape, dtype="uint8", stacked=True), actions=Actions(choices=(3,)))


def stem_and_frames(convolutions, changed, standardised=False, shape=(3, 32, 43)):
    spaces = stacked(shape)
    settings = NetworkSettings(kind="cnn", convolutions=convolutions, hidden=())
    torch.manual_seed(0)
    network = Network(Architecture(spaces=spaces, network=settings, head="q", normalise=standardised))
    noise = torch.randint(256, (19, *shape), dtype=torch.uint8)
    frames = noise.where(torch.rand(noise.shape) < changed, noise[0])
    if changed:
        frames[1, :, -1, -1], frames[2, :, 0, 0], frames[7] = 7, 9, noise[7]
    if standardised:
        network.normaliser.include(noise[:, 0].numpy())
        frames = network.normaliser([frames])[0]
    stem = network.place(CPU, "float32").trunk[0]
    for layer in stem.layers:
        torch.nn.init.normal_(layer.bias, std=0.1)
    return stem, frames


def plainly(stem, frames):
    x = frames / 255 if frames.dtype == torch.uint8 else frames
    for layer in stem.layers:
        x = torch.nn.functional.conv2d(x, layer.weight, layer.bias, layer.stride).relu()
    return x


@pytest.mark.parametrize(("standardised", "count"), [(False, 2), (True, 1)])
@pytest.mark.parametrize(
    ("convolutions", "changed", "shape"),
    [
        (NATURE, 0.0005, (3, 32, 43)),
        (NATURE, 0.003, (3, 32, 43)),
        (NATURE, 0, (3, 32, 43)),
        (NATURE, 0.9, (3, 32, 43)),
        (((12, 3, 4), (12, 3, 2), (12, 2, 3)), 0.002, (3, 32, 43)),
        (((12, 6, 4),), 0.002, (3, 32, 43)),
        (((12, 2, 4), (12, 1, 1)), 0.002, (4, 2, 43)),
    ],
)
def test_frames_that_share_a_background_have_the_plain_convolutions_and_gradients(
    standardised, count, convolutions, changed, shape
):
    stem, frames = stem_and_frames(convolutions, changed, standardised, shape)
    plain, weights, found = plainly(stem, frames), list(stem.parameters()), []
    probe = torch.randn_like(plain, requires_grad=True)
    with threads(count):
        ours = stem(frames)
        for y in (ours, plain):
            first = torch.autograd.grad(y, weights, probe, retain_graph=True)
            again = torch.autograd.grad(y, weights, probe, create_graph=True)
            along = sum((gradient * weight.detach()).sum() for gradient, weight in zip(again, weights, strict=True))
            found.append([y, *first, *again, *torch.autograd.grad(along, probe)])  # the last is how TRPO uses it
    assert ("Convolved" in ours.grad_fn.name()) == (changed < 0.5)
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)


def test_a_layer_of_zeros_has_a_gradient_and_a_weight_that_is_not_a_number_shows():
    stem, frames = stem_and_frames(NATURE, 0.002)
    weight = torch.nn.init.zeros_(stem.layers[1].weight)
    ours, theirs = (torch.autograd.grad(y.sum(), weight)[0] for y in (stem(frames), plainly(stem, frames)))
    assert ours.abs().max() > 1
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)
    torch.nn.init.constant_(weight, torch.nan)
    assert stem(frames).isnan().all()


def test_a_frozen_layer_and_a_very_wide_one_have_their_gradients():
    for convolutions in (NATURE, ((12, 8, 4), (1024, 4, 2))):
        stem, frames = stem_and_frames(convolutions, 0.002)
        stem.layers[0].weight.requires_grad_(False)
        last, outputs = stem.layers[-1].weight, (stem(frames), plainly(stem, frames))
        found = (torch.autograd.grad(y.mean(), last, create_graph=True) for y in outputs)
        torch.testing.assert_close(*found)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 2e-2)])
def test_an_actor_keeps_its_background_and_follows_new_scenes_and_new_weights(precision, tolerance, monkeypatch):
    spaces = stacked()
    settings = NetworkSettings(kind="cnn", convolutions=NATURE[:2], hidden=(8192,))
    architecture, kept, again = Architecture(spaces=spaces, network=settings, head="q"), [], changes._Pass.again
    monkeypatch.setattr(changes._Pass, "again", lambda *given: (kept.append(1), again(*given))[1])
    torch.manual_seed(0)
    actor = Inference(architecture, CPU, precision, copies=4)
    for network in (Network(architecture), Network(architecture)):
        actor.load(network.state_dict())
        assert actor.network.trunk[-1]._packed is not None or not layers._ONEDNN or precision == "bfloat16"
        for call in range(70):
            if call in (0, 20):
                scene = torch.randint(256, spaces.observations.shape, dtype=torch.uint8)
            noise = torch.randint(256, (19 if call % 7 == 1 else 4, *scene.shape), dtype=torch.uint8)
            frames = noise.where(torch.rand(noise.shape) < (1 if call >= 60 else 0.0005), scene)
            plain = network.head(network.trunk[1:](plainly(network.trunk[0], frames))).detach()
            ours = torch.from_numpy(actor(frames.numpy()))
            torch.testing.assert_close(ours, plain, atol=tolerance / 10, rtol=tolerance)
    assert len(kept) == 2 * 62  # it looks anew at calls 0 and 32, and at 64 finds no background


def test_an_actor_that_follows_a_residual_network_takes_weights_again_and_again():
    spaces = stacked()
    followed = Architecture(spaces=spaces, network=NetworkSettings(kind="residual-mlp", width=8, blocks=1), head="q")
    settings = NetworkSettings(kind="cnn", convolutions=NATURE)
    architecture = Architecture(spaces=spaces, network=settings, head="q", predicts="drawn", followed=followed)
    actor, frames = Inference(architecture, CPU, "float32", copies=4), stem_and_frames(NATURE, 0.0005)[1]
    for network in (Network(architecture).eval(), Network(architecture).eval()):
        actor.load(network.state_dict())
        torch.testing.assert_close(torch.from_numpy(actor(frames.numpy())), network(frames).detach())


def test_ctrl_c_waits_until_every_part_is_done():
    done, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    with threads(2), pytest.raises(KeyboardInterrupt):
        shared_out(lambda part: (signal.raise_signal(signal.SIGINT), done.append(part)), range(4))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler and sorted(done) == [0, 1, 2, 3]


def test_parts_run_at_once_come_back_in_order_and_pass_on_an_error():
    with threads(2):
        meeting = threading.Barrier(team_size(), timeout=30)
        assert shared_out(lambda part: (meeting.wait(), part)[1], range(6)) == list(range(6))
        with pytest.raises(ZeroDivisionError):
            shared_out(lambda part: 1 / part, [1, 0, 2])
