"""Benchmarks, their baselines and the learning study."""
