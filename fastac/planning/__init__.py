"""The point-based solver, and the memory that is derived from its policy."""
