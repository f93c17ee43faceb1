"""A Gymnasium environment as a model."""
