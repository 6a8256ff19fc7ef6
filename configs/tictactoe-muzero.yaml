# Tic-tac-toe with MuZero, which is not told the rules
env: tictactoe
algorithm: muzero
actors: 0
threads: 1  # the network is too small to share out
stop:
  env_steps: 300_000
network:
  kind: mlp
  hidden: [128]
model:
  latent: 64
  dynamics: [128]
  prediction: 128
self_play:
  opening_moves: 5
