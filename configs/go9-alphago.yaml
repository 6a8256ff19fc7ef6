# Go on a 9 × 9 board as the first AlphaGo learned it. It needs recorded games: records=PATH
env: go
env_args:
  size: 9
  komi: 7.5
algorithm: alphago
improving:
  games: 48_000
network:
  blocks: 3
