"""Sampling on a simulator or an environment."""
