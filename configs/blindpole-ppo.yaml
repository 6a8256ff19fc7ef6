# Balance a pole without seeing its speeds, with recurrent PPO
env: CartPole-v1
wrappers:
  - offbook.envs.wrappers:KeepElements: {indices: [0, 2]}
algorithm: ppo
memory: gru
actors: 0
stop:
  env_steps: 200_000
