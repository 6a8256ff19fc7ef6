# Go on a 9 × 9 board as the first AlphaGo learned it. It needs recorded games: records=PATH
env: go
env_args:
  size: 9
  komi: 7.5
algorithm: alphago
network:
  blocks: 3
