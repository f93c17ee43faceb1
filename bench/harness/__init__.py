"""Timing, process isolation and comparison with a baseline."""
