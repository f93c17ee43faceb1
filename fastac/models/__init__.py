"""Finite models, simulators and Gymnasium environments."""
