# Tic-tac-toe by self-play: unbeatable in seconds
env: tictactoe
algorithm: alphazero
actors: 0
threads: 1  # the network is too small to share out
stop:
  env_steps: 60_000
network:
  kind: residual-mlp
  width: 64
  hidden: []
search:
  simulations: 32
replay_ratio: 4
learning_starts: 1000
self_play:
  opening_moves: 4
