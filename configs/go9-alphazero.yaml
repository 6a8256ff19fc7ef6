# Go on a 9 × 9 board by self-play, in half an hour
env: go
env_args:
  size: 9
  komi: 7.5
algorithm: alphazero
stop:
  seconds: 1800
network:
  blocks: 3
self_play:
  opening_moves: 6
