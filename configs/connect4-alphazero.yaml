# Connect Four by self-play: a strong player in five minutes
env: connect4
algorithm: alphazero
stop:
  seconds: 300
self_play:
  opening_moves: 16
