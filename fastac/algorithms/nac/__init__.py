"""Natural actor-critic with linear features."""
