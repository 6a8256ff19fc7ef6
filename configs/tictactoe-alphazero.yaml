# Tic-tac-toe by self-play: unbeatable in seconds
env: tictactoe
algorithm: alphazero
actors: 0
stop:
  env_steps: 60_000
network:
  width: 64
batch_size: 256
learning_starts: 1000
self_play:
  opening_moves: 4
