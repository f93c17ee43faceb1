"""Scheduling, resuming, sharding and merging of runs."""
