"""MuZero's search on the default model for board games: offbook's side. Prints simulations a second.

usage: muzero_search.py SECONDS
"""

import sys

import torch
from search_task import LEARNED, OPENINGS, SIMULATIONS, simulations_per_second

from offbook.actors.search import LearnedModel, SearchSettings, search
from offbook.core.devices import set_threads
from offbook.core.inference import Inference
from offbook.core.networks import Architecture, Network
from offbook.core.settings import NetworkSettings
from offbook.core.world_model import ModelSettings
from offbook.envs.games import game_spaces, make_game


def main(seconds):
    set_threads(1)
    torch.manual_seed(0)
    game, settings = make_game("connect4"), ModelSettings(**LEARNED)
    architecture = Architecture(
        spaces=game_spaces(game), network=NetworkSettings(hidden=()), head="latent", model=settings
    )
    trained, network = Network(architecture), Inference(architecture)
    trained.model.head.reset_parameters()
    network.load(trained.state_dict())
    model, positions = LearnedModel(network, 1.0, game), game.start(OPENINGS.shape[1])
    for moves in OPENINGS:
        positions = game.play(positions, moves).states
    plain = SearchSettings(simulations=SIMULATIONS)
    print(simulations_per_second(lambda: search(model, model.roots(positions), plain), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
