"""Sampling and visitation on a finite model."""
