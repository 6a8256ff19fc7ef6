# Shogi by self-play, through OpenSpiel: it beats a random player in ten minutes
env: openspiel:shogi
algorithm: alphazero
max_episode_steps: 512  # as in the paper
stop:
  seconds: 600
# A new network must stumble on mates, or every game is a draw and teaches nothing.
search:
  simulations: 32
  c_puct: 3
  prior_temperature: 1.5
self_play:
  opening_moves: 120
  temperature_moves: 512
td_lambda: 0.97
