"""Kernels of the point-based solver."""
