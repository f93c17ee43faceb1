"""The updates and the iteration loop of linear natural actor-critic."""
