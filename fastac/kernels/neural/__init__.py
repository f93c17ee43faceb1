"""Kernels of neural agents: float32 networks, action distributions, losses and rollouts."""
