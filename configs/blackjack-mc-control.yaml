# Monte Carlo with exploring starts finds the best play
env: blackjack
algorithm: mc-control
exploring_starts: true
epsilon: 0
stop:
  env_steps: 20_000_000
