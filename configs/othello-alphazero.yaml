# Othello by self-play, in ten minutes
env: othello
algorithm: alphazero
stop:
  seconds: 600
