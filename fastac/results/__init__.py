"""Results as users select, compare and export them. Nothing here imports numba."""
