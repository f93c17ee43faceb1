"""Exported policies. This package needs NumPy alone."""
