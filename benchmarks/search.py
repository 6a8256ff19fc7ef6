"""offbook's side of `search_task`. Prints simulations a second.

usage: search.py NETWORK SECONDS [DEVICE]
"""

import sys

import torch
from search_task import HEAD_CHANNELS, NETWORKS, OPENINGS, SIMULATIONS, simulations_per_second

from offbook.actors.search import NetworkModel, SearchSettings, search
from offbook.core.devices import set_threads
from offbook.core.inference import Inference
from offbook.core.networks import Architecture, Network
from offbook.core.settings import NetworkSettings
from offbook.envs.games import game_spaces, make_game


def main(name, seconds, device="cpu"):
    set_threads(1)
    torch.manual_seed(0)
    game, (blocks, width) = make_game("connect4"), NETWORKS[name]
    resnet = NetworkSettings(kind="resnet", blocks=blocks, width=width, head_channels=HEAD_CHANNELS, hidden=())
    every_plane = game.observe
    game.observe = lambda states: every_plane(states)[:, :2].copy()  # the stones alone, as the peer's network has
    settings = resnet if blocks else NetworkSettings(kind="mlp", hidden=(width, width))
    architecture = Architecture(spaces=game_spaces(game), network=settings, head="actor-critic")
    network = Inference(architecture, torch.device(device))
    network.load(Network(architecture).state_dict())
    roots = game.start(OPENINGS.shape[1])
    for moves in OPENINGS:
        roots = game.play(roots, moves).states
    plain = SearchSettings(simulations=SIMULATIONS, solve=False)  # PUCT alone, as mctx does it
    print(simulations_per_second(lambda: search(NetworkModel(game, network), roots, plain), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
