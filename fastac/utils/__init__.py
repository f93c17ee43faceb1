"""Utilities that know nothing of POMDPs."""
