# Atari Pong from pixels with DQN, the Nature network and a replay of a million steps
env: ALE/Pong-v5
algorithm: dqn
stop:
  env_steps: 1_000_000
atari:
  sticky_actions: 0
replay_capacity: 1_000_000
