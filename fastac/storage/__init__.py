"""The HDF5 file format and its checkpoints. Nothing here imports numba."""
