"""Baselines for the benchmarks: the same algorithms in tuned C and JAX."""
