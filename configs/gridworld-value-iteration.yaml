# The textbook's gridworld, solved exactly
env: gridworld
algorithm: value-iteration
