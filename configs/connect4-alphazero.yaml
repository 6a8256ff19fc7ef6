# Connect Four by self-play: a strong player in five minutes
env: connect4
algorithm: alphazero
stop:
  seconds: 300
network:
  blocks: 4
search:
  simulations: 14
self_play:
  opening_moves: 24
  temperature_moves: 12
  restarts: 0.5
window: 0.2
replay_ratio: 2
batch_size: 512
broadcast_every: 8
