# Connect Four with MuZero, which is not told the rules
env: connect4
algorithm: muzero
stop:
  seconds: 1800
self_play:
  opening_moves: 24
  temperature_moves: 12
  restarts: 0.5
