"""The compiler of the kernels: decorators, argument types and the disk cache, on top of numba."""
