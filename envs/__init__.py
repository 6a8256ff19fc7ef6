"""Batched Gymnasium and Atari environments, and compiled board games."""
