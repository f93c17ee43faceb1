"""Stepping models: compiled simulators, batches and Gymnasium."""
