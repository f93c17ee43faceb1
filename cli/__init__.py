"""The `fastac` command, which parses options, calls the public API and prints the result."""

import atexit
import gc
import os

# fastac uses one BLAS thread. Setting this before NumPy loads avoids starting the others.
os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# numba allocates many objects. Scanning them for reference cycles slows compilation and exit.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
